"""A reader and a sender that replace themselves once they have lost touch.

A cluster that is coming or going can answer that it has no brokers. librdkafka then forgets all that it
knew, and may never connect again (its issue 5301). That looks like an outage, in which a new client
does no harm. So these do not try to tell the two apart.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from streams.bus.logs import fields, log, warn_seldom
from streams.bus.settings import SetupError

_QUIET_SECONDS = 2
_ANSWER_SECONDS = 2
_REPORT_SECONDS = 1  # at most: it needs no broker, and takes under a millisecond
_DAMAGE = (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED, KafkaError.INVALID_MSG)


class DamagedError(SetupError):
    def __init__(self, record: Any) -> None:
        self.topic: str = record.topic()
        super().__init__(
            f"Partition {record.partition()} of {self.topic} has a damaged batch near offset {record.offset()} "
            f"({record.error().str()}). See 'A damaged batch' in docs/recovery.md."
        )


class OffsetGoneError(Exception):
    """A reader's position is no longer within its partition."""

    def __init__(self, record: Any) -> None:
        self.topic: str = record.topic()
        super().__init__(f"Partition {record.partition()} of {self.topic}: {record.error().str()}")


class Reader:
    """A consumer of assigned partitions, for one thread at a time. A new client goes on where the old one was.

    It gives records and ends of partitions. Other errors are logged, or raised as SetupError,
    OffsetGoneError or KafkaException. With `skip_damage`, a damaged batch is logged too.
    """

    def __init__(self, make: Callable[[], Consumer], *, skip_damage: bool = False) -> None:
        self._make = make
        self._skip_damage = skip_damage
        self.skipped: dict[tuple[str, int], int] = {}  # the damaged batch last reported
        self.client = make()
        self._starts: dict[tuple[str, int], int] = {}
        self._heard_at = time.monotonic()

    def assign(self, places: list[TopicPartition]) -> None:
        for topic in {place.topic for place in places if place.offset < 0}:
            self.find_leaders(topic)
        self.client.assign(places)
        self._starts = _offsets_of(places)
        self._heard_at = time.monotonic()

    def find_leaders(self, topic: str) -> None:
        """Or the first fetch from a new topic waits up to a second. That fetch will report any failure."""
        with suppress(KafkaException):
            self.client.list_topics(topic, _ANSWER_SECONDS)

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
        return record if record is None or record.error() is None else next(iter(self._without_errors([record])), None)

    def consume(self, most: int, timeout: float) -> list[Message]:
        records = self.client.consume(most, timeout)
        self._keep_in_touch(heard=bool(records), may_block=timeout > 0)
        return self._without_errors(records)

    def _without_errors(self, records: list[Any]) -> list[Message]:
        kept, damaged = [], {}
        for record in records:
            if (error := record.error()) is None or error.code() == KafkaError._PARTITION_EOF:
                kept.append(record)
            elif error.code() in _DAMAGE:
                damaged[record.topic(), record.partition()] = record
            elif error.fatal():
                raise KafkaException(error)
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise SetupError(f"This Kafka user may not read {record.topic()}. `somgate doctor` says what to grant.")
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise OffsetGoneError(record)
            else:
                warn_seldom("Reading from Kafka failed, and is tried again", topic=record.topic(), cause=error.str())
        for name, record in damaged.items():
            self._pass_damage(name, record)
        return kept

    def _pass_damage(self, name: tuple[str, int], event: Any) -> None:
        """librdkafka would fetch the batch for ever, and does not say where it ends. So try each next offset."""
        if not self._skip_damage:
            raise DamagedError(event)
        if self.skipped.get(name) != event.offset():
            self.skipped[name] = event.offset()
            log.error(f"{DamagedError(event)} It is left out.")
        further = TopicPartition(*name, max(event.offset(), self._starts[name]) + 1)
        self.remove([further])
        self.add(further)

    def _keep_in_touch(self, *, heard: bool, may_block: bool) -> None:
        if heard:
            self._heard_at = time.monotonic()
        elif may_block and self._starts and time.monotonic() - self._heard_at > _QUIET_SECONDS:
            topic, _ = next(iter(self._starts))
            try:
                self.client.list_topics(topic, _ANSWER_SECONDS)
            except KafkaException:
                log.info("Reconnecting to Kafka", extra=fields(reading=topic))
                self.renew(self.positions())
            self._heard_at = time.monotonic()

    def renew(self, places: list[TopicPartition]) -> None:
        old, self.client = self.client, self._make()
        self.assign(places)
        old.close()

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
        self.stale = False  # set it to have the client replaced at the next `poll`

    def delivered(self, error: KafkaError | None, _: Any = None) -> None:
        if error is not None:
            warn_seldom("Kafka did not take a record", topic=self.topic, cause=error.str())
            self.stale |= error.code() == KafkaError._MSG_TIMED_OUT

    def poll(self) -> None:
        """Serve delivery reports. After a time-out, whatever else was queued is reported as failed too."""
        self.client.poll(0)
        if self.stale:
            log.info("Reconnecting to Kafka", extra=fields(writing=self.topic))
            self.client.purge()
            # Some reports come just after `purge` has returned, and would be lost with the client.
            if unreported := self.client.flush(_REPORT_SECONDS):
                log.warning("Records were dropped without a report", extra=fields(topic=self.topic, count=unreported))
            self.client, self.stale = self._make(), False
