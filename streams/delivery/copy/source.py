"""Reads a topic for the copy: its committed records, how far each partition has been read, and what was lost."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from streams import kafka
from streams.bus.logs import fields, log
from streams.bus.settings import KafkaSettings
from streams.delivery.copy.reading import Stored
from streams.engine.fetch.cursor import Loss
from streams.engine.fetch.feed import Feed
from streams.kafka import Admin, TopicPartition
from streams.kafka.renewal import DamagedError, OffsetGoneError

_CONFIG = {
    "auto.offset.reset": "error",
    "enable.partition.eof": True,  # which tells at once of a marker that no record follows
    "socket.timeout.ms": 15_000,
    "queued.max.messages.kbytes": 2048,  # the event loop copies all that has arrived in one go
    "fetch.max.bytes": 1 << 20,  # librdkafka inflates all that it fetches
    "max.partition.fetch.bytes": 128 << 10,
}
_MOST_RECORDS = 500
_WAIT_SECONDS = 0.1
_FIRST_PAUSE = 0.02  # each pause that ends costs the event loop a turn
_FETCH_WAIT_MS = 100  # a partition that has missed a fetch waits this long for the next
_LONE_FETCH_WAIT_MS = 1000


@dataclass
class Stretch:
    """What lies in a partition between its last end and this one."""

    end: int = 0  # may pass the last record: markers and aborted records have offsets too
    records: list[Stored] = field(default_factory=list)
    lost: list[range] = field(default_factory=list)


class _StrayOffsetError(Exception):
    """The CRC does not cover a batch's first offset."""


async def stretches(
    settings: KafkaSettings, admin: Admin, topic: str, starts: list[int], is_stuck: Callable[[], bool]
) -> AsyncIterator[tuple[int, Stretch]]:
    """With their partitions, for ever. Raises SetupError, LookupError or KafkaException.

    librdkafka reads a sound topic. At a damaged batch it would wait, or lose the batches that follow. So from the first
    sign of trouble the intake's reader goes on, which costs more and loses only what is damaged.
    """
    ends, cause = list(starts), "Kafka has records, but does not give them"
    reader = await asyncio.to_thread(_SoundReader, settings, admin, topic, starts)
    thread = ThreadPoolExecutor(1)  # of its own, so that no slow question to Kafka holds up a kill
    try:
        while not is_stuck():
            for partition, stretch in (await asyncio.wrap_future(thread.submit(reader.read))).items():
                ends[partition] = stretch.end
                yield partition, stretch
    except (DamagedError, OffsetGoneError, _StrayOffsetError) as error:
        cause = str(error)
    finally:
        thread.submit(reader.close)

    log.warning("Copying with the slower reader until the next start", extra=fields(topic=topic, cause=cause))
    feed = Feed(settings, topic, dict(enumerate(ends)), admin)
    try:
        while True:
            for partition, fetched in (await feed.fetch(wait=_WAIT_SECONDS)).items():
                records = [Stored(each.offset, each.key, each.headers, each.value) for each in fetched.records]
                lost = [_reported(topic, partition, loss) for loss in fetched.losses]
                yield partition, Stretch(fetched.next, records, lost)
            await asyncio.sleep(0)
    finally:
        await feed.close()


def _reported(topic: str, partition: int, loss: Loss) -> range:
    if loss.offsets.start or loss.cause != "retention":  # a new copy begins wherever the topic does
        log.error("Records could not be copied", extra=fields(topic=topic, **loss.details(partition)))
    return loss.offsets


class _SoundReader:
    """For one thread at a time. Every method blocks."""

    def __init__(self, settings: KafkaSettings, admin: Admin, topic: str, starts: list[int]) -> None:
        self._admin = admin
        self._topic = topic
        self._ends = list(starts)
        self._found: defaultdict[int, Stretch] = defaultdict(Stretch)
        for partition, first in admin.offsets(topic, range(len(starts)), earliest=True).items():
            if first > starts[partition]:
                expired = _reported(topic, partition, Loss(range(starts[partition], first), "retention"))
                self._found[partition], self._ends[partition] = Stretch(first, lost=[expired]), first
        fetch_wait = _FETCH_WAIT_MS if len(starts) > 1 else _LONE_FETCH_WAIT_MS
        self._reader = kafka.reader(settings, _CONFIG | {"fetch.wait.max.ms": fetch_wait})
        self._reader.find_leaders(topic)
        self._reader.assign([TopicPartition(topic, partition, end) for partition, end in enumerate(self._ends)])
        self._arrivals = kafka.follow(self._reader, _MOST_RECORDS, _FIRST_PAUSE)

    def read(self) -> dict[int, Stretch]:
        """By partition. Waits a moment if nothing has arrived."""
        records: list[Any] = next(self._arrivals)
        for record in records:
            partition, offset = record.partition(), record.offset()
            if record.error():  # the end of the partition
                self._move(partition, offset)
            elif offset == self._ends[partition] or self._move(partition, offset):
                headers, _ = kafka.headers_of(record)
                self._found[partition].records.append(Stored(offset, record.key(), headers, record.value() or b""))
                self._ends[partition] = self._found[partition].end = offset + 1
            else:
                raise _StrayOffsetError(f"Partition {partition} gave the offset {offset} out of turn")
        for place in self._reader.positions():
            self._move(place.partition, place.offset)
        found, self._found = self._found, defaultdict(Stretch)
        return found

    def _move(self, partition: int, offset: int) -> bool:
        """Over markers and aborted records. False if it cannot move there."""
        if offset <= self._ends[partition] or self._is_past_the_end(partition, offset):
            return False
        self._ends[partition] = self._found[partition].end = offset
        return True

    def _is_past_the_end(self, partition: int, offset: int) -> bool:
        """A queue that went there would skip all that is yet to come. The client forgets the end at a failed fetch."""
        _, known_end = self._reader.client.get_watermark_offsets(TopicPartition(self._topic, partition), cached=True)
        return offset > known_end and offset > self._admin.offsets(self._topic, [partition])[partition]

    def close(self) -> None:
        self._reader.close()
