"""Puts the ingress's own refusals on the refused topic."""

from collections import Counter
from functools import partial
from typing import Any

from ingress import metrics
from ingress.guards.limits import RateLimiter
from streams import kafka
from streams.gateway.stages import Labels, labels_of
from streams.gateway.verdict import Refused
from streams.kafka import KafkaException
from streams.records import OVERSIZED_EXCERPT, Arrival, refusal_record
from streams.settings import KafkaSettings

SAMPLES_PER_SECOND = 10  # for each rule and connection
_ALWAYS_SAMPLED = {"rate.limited", "bus.overloaded", "producer.not_registered", "principal.not_verified"}
_CONFIG = {"enable.idempotence": True, "queue.buffering.max.kbytes": 32_768, "message.timeout.ms": 30_000}


class RefusalLog:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._max_bytes = settings.max_message_bytes
        self._sender = kafka.sender(settings, topic, _CONFIG)
        self._samples = RateLimiter()
        self._attempts: Counter[str] = Counter()

    def record(self, refused: Refused, arrival: Arrival, body: bytes | None) -> None:
        """`body` is None if it was not read. Callers that cannot be limited otherwise are sampled."""
        attempts = None
        if arrival.producer is None or refused.rule in _ALWAYS_SAMPLED:
            kind = f"{refused.rule} {arrival.producer}"
            self._attempts[kind] += 1
            if self._samples.wait(kind, SAMPLES_PER_SECOND):
                metrics.UNRECORDED.labels(refused.rule, "sampled").inc()
                return
            attempts = self._attempts.pop(kind)
        whole = body is not None and refused.status_code != 413 and len(body) <= self._max_bytes
        labels = labels_of(body or b"") if whole else Labels()
        cut = not whole or (attempts is not None and len(body or b"") > 4 * OVERSIZED_EXCERPT)
        value = refusal_record(refused, labels, arrival, body or b"", cut=cut, attempts=attempts)
        sender = self._sender
        try:
            sender.poll()
            sender.client.produce(sender.topic, value, labels.key, on_delivery=partial(self._delivered, refused.rule))
        except (BufferError, KafkaException):
            metrics.UNRECORDED.labels(refused.rule, "failed").inc()

    def _delivered(self, rule: str, error: Any, _: Any) -> None:
        if error is not None:
            self._sender.delivered(error)
            metrics.UNRECORDED.labels(rule, "failed").inc()

    def close(self) -> None:
        self._sender.client.flush(3)
