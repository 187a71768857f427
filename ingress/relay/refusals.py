"""Puts the ingress's own refusals on the refused topic, or has a worker do so if only the tables tell their story."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from ingress import metrics
from ingress.limits.rates import RateLimiter
from ingress.settings import IngressSettings
from streams import kafka
from streams.bus.clock import now_ms
from streams.gateway.keys import UUID_LENGTH
from streams.gateway.parsing.document import strip_bom
from streams.gateway.stages import Rejected, labels_of
from streams.gateway.stories.sequence import KILL_TYPES
from streams.gateway.verdict import Refused
from streams.kafka import KafkaException, Sender, partition_of
from streams.kafka.topics import Layout
from streams.registry.view import Registry
from streams.wire.attestation import HEADER, Attestation, Attester, Kind
from streams.wire.records import OVERSIZED_EXCERPT, Arrival, TurnedAway, encode_turned_away, refusal_record

SAMPLES_PER_SECOND = 10  # for each rule and connection
KILLS_PER_SECOND = 100  # of a connection, that are spared the sampling. A worker raises an alarm for each.
MOST_OTHER_IDS = 500  # in a sample, which bounds what a flood costs in reading and in records
_ALWAYS_SAMPLED = {"rate.limited", "bus.overloaded", "producer.not_registered", "principal.not_verified"}
_ALWAYS_SAMPLED |= {"producer.unauthenticated"}  # an ended token names its connection, but spends no rate
_BURST_END_SECONDS = 0.5
_POLL_SECONDS = 1
_CONFIG = {"enable.idempotence": True, "queue.buffering.max.kbytes": 32_768, "message.timeout.ms": 30_000}


@dataclass
class _Skipped:
    """The attempts since the last sample. If no further one comes, the last of them becomes a sample."""

    timer: asyncio.TimerHandle
    last: tuple[Refused, Arrival, bytes | None]
    attempts: int = 0
    other_ids: list[str] = field(default_factory=list)

    def keep_last_id(self) -> None:
        """So that its message can be looked up. Nobody can look up that of an unidentified caller."""
        _, arrival, body = self.last
        if arrival.workspace and body and self.attempts <= MOST_OTHER_IDS:
            with suppress(ValueError, RecursionError):  # it still counts among the attempts
                self.other_ids.append(_decode_id(strip_bom(body)).message_id)


class _Identified(msgspec.Struct, gc=False):
    message_id: Annotated[str, msgspec.Meta(max_length=UUID_LENGTH)]


_decode_id = msgspec.json.Decoder(_Identified).decode


def names_a_kill(body: bytes) -> bool:
    """Cheap enough for a flood, and true of some other messages too."""
    return any(b'"%b"' % each.encode() in body for each in KILL_TYPES)


class RefusalLog:
    def __init__(self, settings: IngressSettings, layout: Layout, registry: Registry) -> None:
        self._max_bytes, self._partitions, self._registry = settings.max_message_bytes, layout.partitions, registry
        self._refused = kafka.sender(settings, layout.topics.refused, _CONFIG)
        # No request waits for these, and they take no room from publishes.
        self._intake = kafka.sender(settings, layout.topics.intake, _CONFIG)
        self._attester = Attester(settings.keys, settings.environment)
        self._name, self._serial = secrets.token_urlsafe(8), 0
        self._closed = False
        self._samples = RateLimiter()
        self._skipped: dict[str, _Skipped] = {}

    def record(self, refused: Refused, arrival: Arrival, body: bytes | None) -> None:
        """`body` is None if it is not to be had. Callers that cannot be limited otherwise are sampled."""
        if arrival.producer is not None and (refused.rule not in _ALWAYS_SAMPLED or self._is_spared(arrival, body)):
            self._write(refused, arrival, body, None)
            return
        kind, attempt = f"{refused.rule} {arrival.producer}", (refused, arrival, body)
        if (skipped := self._skipped.get(kind)) is None:
            timer = asyncio.get_running_loop().call_later(_BURST_END_SECONDS, self._write_sample, kind)
            skipped = self._skipped[kind] = _Skipped(timer, attempt)
        else:
            metrics.UNRECORDED.labels(refused.rule, "sampled").inc()  # the attempt before this one
            skipped.keep_last_id()
        skipped.last, skipped.attempts = attempt, skipped.attempts + 1
        if not self._samples.wait(kind, SAMPLES_PER_SECOND):
            self._write_sample(kind)

    def _is_spared(self, arrival: Arrival, body: bytes | None) -> bool:
        return names_a_kill(body or b"") and not self._samples.wait(f"kills {arrival.producer}", KILLS_PER_SECOND)

    def _write_sample(self, kind: str) -> None:
        skipped = self._skipped.pop(kind)
        skipped.timer.cancel()
        self._write(*skipped.last, skipped.attempts, tuple(skipped.other_ids))

    def _write(
        self,
        refused: Refused,
        arrival: Arrival,
        body: bytes | None,
        attempts: int | None,
        other_ids: tuple[str, ...] = (),
    ) -> None:
        whole = body is not None and refused.status_code != 413 and len(body) <= self._max_bytes
        raw = body or b""
        cut = not whole or (attempts is not None and len(raw) > 4 * OVERSIZED_EXCERPT)
        rejected = Rejected(refused, replace(labels_of(raw), other_ids=other_ids), cut, attempts)
        if arrival.workspace and (rejected.labels.needs_tables or rejected.labels.is_kill):
            self._pass_to_judge(TurnedAway(rejected, arrival, raw[:OVERSIZED_EXCERPT] if cut else raw))
        else:
            self._write_record(rejected, arrival, raw)

    def _pass_to_judge(self, made: TurnedAway) -> None:
        value, key, arrival = encode_turned_away(made), made.rejected.labels.key, made.arrival
        self._serial += 1
        partition = self._serial % self._partitions if key is None else partition_of(key, self._partitions)
        who = arrival.workspace or "", arrival.producer or ""
        attestation = Attestation(Kind.REFUSAL, partition, self._name, self._serial, now_ms(), *who)
        attestation.registry_change = self._registry.last_change
        headers = [(HEADER, self._attester.sign(attestation, value))]
        # Without its story no erasure would find it, so it must then hold no content.
        untied = partial(self._write_record, replace(made.rejected, cut=True), arrival, b"")
        self._produce(self._intake, value, key, untied, partition=partition, headers=headers)

    def _write_record(self, rejected: Rejected, arrival: Arrival, raw: bytes) -> None:
        refused, labels = rejected.refused, rejected.labels
        value = refusal_record(refused, labels, arrival, raw, cut=rejected.cut, attempts=rejected.attempts)
        self._produce(self._refused, value, labels.key, lambda: metrics.UNRECORDED.labels(refused.rule, "failed").inc())

    def _produce(
        self, sender: Sender, value: bytes, key: bytes | None, failed: Callable[[], None], **more: Any
    ) -> None:
        def delivered(error: Any, _: Any) -> None:
            if error is not None:
                sender.delivered(error)
                failed()

        try:
            sender.poll()
            sender.client.produce(sender.topic, value, key, on_delivery=delivered, **more)
        except (BufferError, KafkaException):
            failed()

    def poll(self) -> None:
        """Learns of failures, for as long as the event loop runs."""
        asyncio.get_running_loop().call_later(_POLL_SECONDS, self.poll)
        if not self._closed:
            with suppress(KafkaException):  # the next write meets it too, and counts it
                self._intake.poll()
                self._refused.poll()

    def close(self) -> None:
        self._closed = True
        for kind in list(self._skipped):
            self._write_sample(kind)
        self._intake.client.flush(3)
        self._refused.client.flush(3)
