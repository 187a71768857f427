"""Long-lived Kafka clients that replace themselves once they have lost touch.

A cluster that is coming or going can answer that it has no brokers. librdkafka then forgets all that it
knew, and may never connect again (its issue 5301). That looks like an outage, in which a new client
does no harm. So these do not try to tell the two apart.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from streams.logs import fields, log

_QUIET_SECONDS = 2
_ANSWER_SECONDS = 2


class Admin:
    """Other calls than `asking` go straight to the current client."""

    def __init__(self, make: Callable[[], AdminClient]) -> None:
        self._make = make
        self.client = make()

    @contextmanager
    def asking(self) -> Iterator[AdminClient]:
        """After a failure the next caller gets a new client, which has no stale leaders either."""
        client = self.client
        try:
            yield client
        except KafkaException:
            client.poll(0)  # for its error callback
            self.client = self._make()
            raise

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)


class Reader:
    """A consumer of assigned partitions, for one thread at a time. A new client goes on where the old one was."""

    def __init__(self, make: Callable[[], Consumer]) -> None:
        self._make = make
        self.client = make()
        self._starts: dict[tuple[str, int], int] = {}
        self._heard_at = time.monotonic()

    def assign(self, places: list[TopicPartition]) -> None:
        for topic in {place.topic for place in places if place.offset < 0}:
            with suppress(KafkaException):  # without a known leader, finding a partition's start takes half a second
                self.client.list_topics(topic, _ANSWER_SECONDS)
        self.client.assign(places)
        self._starts = _offsets_of(places)
        self._heard_at = time.monotonic()

    def add(self, place: TopicPartition) -> None:
        self.client.incremental_assign([place])
        self._starts |= _offsets_of([place])

    def remove(self, places: list[TopicPartition]) -> None:
        self.client.incremental_unassign(places)
        for name in _offsets_of(places):
            del self._starts[name]

    def positions(self) -> list[TopicPartition]:
        """Where each partition will be read next. Markers and aborted records count as read."""
        reached = _offsets_of(self.client.position([TopicPartition(*name) for name in self._starts]))
        return [TopicPartition(*name, max(start, reached[name])) for name, start in self._starts.items()]

    def poll(self, timeout: float) -> Message | None:
        record = self.client.poll(timeout)
        self._keep_in_touch(heard=record is not None, may_block=timeout > 0)
        return record

    def consume(self, most: int, timeout: float) -> list[Message]:
        records = self.client.consume(most, timeout)
        self._keep_in_touch(heard=bool(records), may_block=timeout > 0)
        return records

    def _keep_in_touch(self, *, heard: bool, may_block: bool) -> None:
        if heard:
            self._heard_at = time.monotonic()
        elif may_block and self._starts and time.monotonic() - self._heard_at > _QUIET_SECONDS:
            topic, _ = next(iter(self._starts))
            try:
                self.client.list_topics(topic, _ANSWER_SECONDS)
            except KafkaException:
                log.info("Reconnecting to Kafka", extra=fields(reading=topic))
                places, old, self.client = self.positions(), self.client, self._make()
                self.assign(places)
                old.close()
            self._heard_at = time.monotonic()

    def close(self) -> None:
        self.client.close()


def _offsets_of(places: list[TopicPartition]) -> dict[tuple[str, int], int]:
    return {(place.topic, place.partition): place.offset for place in places}


class Sender:
    """A producer outside transactions, for one thread at a time. Pass each delivery report to `delivered`."""

    def __init__(self, make: Callable[[], Producer], topic: str) -> None:
        self.topic = topic
        self.client: Any = make()
        self._make = make
        self._timed_out = False

    def delivered(self, error: KafkaError | None, _: Any = None) -> None:
        if error is not None and error.code() == KafkaError._MSG_TIMED_OUT:
            self._timed_out = True

    def poll(self) -> None:
        """Serve delivery reports. After a time-out, whatever else was queued is reported as failed too."""
        self.client.poll(0)
        if self._timed_out:
            log.info("Reconnecting to Kafka", extra=fields(writing=self.topic))
            self.client.purge()
            self.client.poll(0)
            self.client, self._timed_out = self._make(), False
