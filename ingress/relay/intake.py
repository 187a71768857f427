"""Writes requests to the intake topic, and waits for the workers' replies."""

import asyncio
import secrets
import time
from bisect import bisect
from collections.abc import Iterable
from typing import Any

from ingress import metrics
from ingress.relay.exchange import Exchange, Pending, report_untaken
from ingress.settings import IngressSettings
from streams.bus import clock
from streams.bus.clock import now_ms
from streams.bus.logs import warn_of_clock
from streams.bus.recent import Recent
from streams.bus.runtime import resolve
from streams.gateway.keys import UUID_LENGTH, Skimmed
from streams.gateway.verdict import refusal, refuse
from streams.kafka import KafkaException, Sender, partition_of
from streams.kafka.topics import Layout
from streams.registry.view import Registry
from streams.wire.attestation import HEADER, Attestation, Attester, Kind
from streams.wire.records import Reply, reply_of, unpack_replies

_REMEMBERED = 100_000
# A lone message leaves at once. The more are waiting, the longer they gather, so that the broker gets
# a few large requests: by the number waiting from which it applies, the time in milliseconds. librdkafka also
# spins while messages are due, and five or more of their partition are unacknowledged.
_GATHER_MS = {0: 0, 1: 1, 4: 3, 32: 12}
_LANES_FROM = tuple(_GATHER_MS)
_BULK_FROM = 16


class Homes:
    """Remembers from verdicts on which partition a story is. A wrong guess costs a forward, as no guess does."""

    def __init__(self) -> None:
        self._by_link: Recent[tuple[str, str], int | None] = Recent(_REMEMBERED)
        self._by_correlation: Recent[tuple[str, str], int | None] = Recent(_REMEMBERED)

    def guess(self, workspace: str, message: Skimmed) -> int | None:
        """None: its record key's partition."""
        if message.story_id is not None or message.correlation_id is None:
            return None
        if message.link_id and (home := self._by_link.get((workspace, message.link_id.lower()))) is not None:
            return home
        return self._by_correlation.get((workspace, message.correlation_id.lower()))

    def learn(self, workspace: str, message: Skimmed, home: int | None) -> None:
        """Of an accepted message."""
        for homes, name in ((self._by_link, message.link_id), (self._by_correlation, message.correlation_id)):
            if name and len(name) <= UUID_LENGTH:
                homes[workspace, name.lower()] = home


class _PendingVerdict(Pending, gc=False):
    sender: Sender
    signed_at: int
    written: bool = False

    def delivered(self, error: Any, record: Any) -> None:
        self.written = error is None
        if error is None:
            if abs((appended_at := record.timestamp()[1]) - self.signed_at) > clock.TOLERANCE_MS:
                metrics.CLOCK_AHEAD.set((ahead := clock.follow_broker(self.signed_at, appended_at)) / 1000)
                if ahead:
                    warn_of_clock(ahead)
        else:
            self.sender.delivered(error)
            self.fail("bus.publish_failed", f"Kafka did not take the message ({error.name()}).")

    def fail(self, rule_id: str, what: str) -> None:
        resolve(self.future, reply_of(self.ticket, refuse(rule_id, what)))


class Intake(Exchange[_PendingVerdict]):
    def __init__(
        self, settings: IngressSettings, layout: Layout, registry: Registry, loop: asyncio.AbstractEventLoop
    ) -> None:
        """Blocks. Raises KafkaException."""
        super().__init__(settings, registry)
        self.partitions = layout.partitions
        self.homes = Homes()
        self._loop = loop
        self._attester = Attester(settings.keys, settings.environment)
        self._last_single = float("-inf")
        buffer_bytes = settings.max_buffered_bytes + settings.max_bulk_bytes
        self._senders = [self._new_sender(layout.topics.intake, ms, buffer_bytes) for ms in _GATHER_MS.values()]
        # Serials rise only within one producer, so each attests under a name of its own.
        self._lanes = [(secrets.token_urlsafe(8), sender) for sender in self._senders]
        self._replies = self._new_reader(loop, layout.topics.replies, layout.found[layout.topics.replies])
        metrics.WAITING.set_function(self._waiting.__len__)
        loop.call_soon_threadsafe(self._sweep)
        loop.call_soon_threadsafe(self.probe)  # its append time checks our clock

    def follow_replies(self, layout: Layout) -> None:
        """From any thread, after the topics have changed."""
        self._replies.follow(layout.found[layout.topics.replies])

    def probe(self, partition: int | None = None) -> asyncio.Future[Reply]:
        return self.ask(Kind.PROBE, "", "", b"{}", None, partition=partition)

    def probe_all(self) -> list[asyncio.Future[Reply]]:
        return [self.probe(partition=each) for each in range(self.partitions)]

    async def after_all_earlier(self) -> int:
        """Once every partition is judged up to now, by a worker that knows our registry. Raises RefusalError."""
        return latest_of(await asyncio.gather(*self.probe_all()))

    def ask(
        self,
        kind: Kind,
        workspace: str,
        producer: str,
        body: bytes,
        key: bytes | None,
        traceparent: str | None = None,
        *,
        tracestate: str | None = None,
        partition: int | None = None,
        follows: int | None = None,
        follows_id: str | None = None,
        quota: str | None = None,
    ) -> asyncio.Future[Reply]:
        """Always resolves within the wait, with a 503 at worst. Those with `follows` keep their order."""
        self.last_ticket = ticket = self.last_ticket + 1
        name, sender = self._lanes[bisect(_LANES_FROM, len(self._waiting) if follows is None else _BULK_FROM) - 1]
        deadline = time.monotonic() + self._settings.verdict_wait_seconds
        waiting = _PendingVerdict(ticket, self._loop.create_future(), deadline, sender, now_ms())
        if self.room <= 0:
            waiting.fail("bus.overloaded", f"{len(self._waiting):,} messages are waiting for verdicts already.")
            return waiting.future
        if kind is Kind.PUBLISH and follows is None:
            self._last_single = time.monotonic()
        if partition is None:
            partition = ticket % self.partitions if key is None else partition_of(key, self.partitions)
        caller = workspace, producer, traceparent, self._replies.reply_to, ticket
        attestation = Attestation(
            kind, partition, name, ticket, waiting.signed_at, *caller, tracestate=tracestate, follows=follows
        )
        attestation.registry_change, attestation.follows_id = self._registry.last_change, follows_id
        attestation.quota = quota
        headers = [(HEADER, self._attester.sign(attestation, body))]
        try:
            sender.client.produce(sender.topic, body, key, partition, waiting.delivered, headers=headers)
        except (BufferError, KafkaException) as error:
            report_untaken(sender, error)
            waiting.fail("bus.publish_failed", "Kafka is not taking messages.")
        else:
            self._waiting[ticket] = waiting
        return waiting.future

    @property
    def room(self) -> int:
        """How many more messages may wait."""
        return self._settings.max_waiting - len(self._waiting)

    @property
    def serving_singles(self) -> bool:
        """Whether anyone has published a single message in the last second."""
        return time.monotonic() - self._last_single < 1

    def _resolve(self, pack: bytes) -> None:
        for reply in unpack_replies(pack):
            if waiting := self._waiting.pop(reply.ticket, None):
                resolve(waiting.future, reply)

    def _time_out(self, waiting: _PendingVerdict) -> None:
        del self._waiting[waiting.ticket]
        wait = f"{self._settings.verdict_wait_seconds:g} s"
        if waiting.written:
            waiting.fail("message.in_flight", f"The message is on the intake topic, with no verdict after {wait}.")
        else:
            waiting.fail("bus.publish_failed", f"Kafka did not acknowledge the message within {wait}.")

    def close(self) -> None:
        self._replies.close()


def latest_of(replies: Iterable[Reply]) -> int:
    """When the broker appended the last of their requests. Raises RefusalError."""
    times = []
    for reply in replies:
        if reply.status >= 500 or reply.appended_at is None:  # a request that was taken for a copy has no time
            rule = reply.rule if reply.status >= 500 else "bus.overloaded"
            what = "The workers did not answer, so this was not finished."
            raise refusal(rule, what, reply.retry_after or 1, fix="Ask again after Retry-After.")
        times.append(reply.appended_at)
    return max(times)
