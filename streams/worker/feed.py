"""Fetches the assigned intake partitions, from the stored offsets on."""

import asyncio
import time
from bisect import bisect
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from streams import kafka
from streams.kafka import Admin, KafkaError, KafkaException, TopicPartition
from streams.settings import KafkaSettings

MAX_RECORDS = 500
MAX_BYTES = 2 << 20  # judging takes time by the byte, and Kafka's own bounds count compressed bytes
_CONFIG = {
    "auto.offset.reset": "error",  # a loss must be noticed, not skipped
    "fetch.wait.max.ms": 500,
    "max.partition.fetch.bytes": 1 << 20,
}


@dataclass
class Slice:
    """One partition's share of a fetch."""

    records: list[Any] = field(default_factory=list)
    next: int = 0  # may pass the last record: markers and aborted records have offsets too
    lost: range | None = None  # offsets that retention removed unread


Fetch = dict[int, Slice]


class Feed:
    def __init__(self, settings: KafkaSettings, topic: str, starts: Mapping[int, int], admin: Admin) -> None:
        self.behind = False  # the last fetch was as large as allowed
        self._topic = topic
        self._admin = admin
        self._next = dict(starts)
        self._left_over: list[Any] = []
        self._looked_at = time.monotonic()
        self._waiter = ThreadPoolExecutor(1, "feed")
        self._consumer = kafka.reader(settings, _CONFIG)
        self._consumer.assign([TopicPartition(topic, partition, start) for partition, start in starts.items()])

    async def fetch(self, *, wait: bool) -> Fetch:
        """What has arrived, which may be nothing even after the `wait` of a moment. Raises KafkaException."""
        loop = asyncio.get_running_loop()
        records: list[Any] = self._left_over or self._consumer.consume(MAX_RECORDS, 0)
        if wait and not records:
            records = await loop.run_in_executor(self._waiter, kafka.take, self._consumer, MAX_RECORDS, 0.1)
        fitting = max(1, bisect([*accumulate(map(len, records))], MAX_BYTES))
        records, self._left_over = records[:fitting], records[fitting:]
        self.behind = len(records) == MAX_RECORDS or bool(self._left_over)
        fetch: Fetch = {}
        overtaken = []
        record: Any
        for record in records:
            if (error := record.error()) is None:
                partition = record.partition()
                (fetch.get(partition) or fetch.setdefault(partition, Slice())).records.append(record)
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                overtaken.append(record.partition())
            elif error.fatal():
                raise KafkaException(error)
        for partition, fetched in fetch.items():
            fetched.next = self._next[partition] = fetched.records[-1].offset() + 1
        if overtaken or time.monotonic() - self._looked_at > 1:
            self._pass_markers(fetch)
        for partition in overtaken:
            await loop.run_in_executor(self._waiter, self._skip_loss, fetch, partition)
        return fetch

    def _pass_markers(self, fetch: Fetch) -> None:
        """Store offsets beyond trailing markers, so that they show as neither lag nor loss."""
        self._looked_at = time.monotonic()
        unjudged = {record.partition() for record in self._left_over}
        for place in self._consumer.positions():
            if place.offset > self._next[place.partition] and place.partition not in unjudged:
                fetch.setdefault(place.partition, Slice()).next = self._next[place.partition] = place.offset

    def _skip_loss(self, fetch: Fetch, partition: int) -> None:
        wanted = self._next[partition]
        first = kafka.offsets(self._admin, self._topic, [partition], earliest=True)[partition]
        if first <= wanted:
            raise KafkaException(KafkaError(KafkaError.OFFSET_OUT_OF_RANGE, f"intake partition {partition} shrank"))
        fetched = fetch.setdefault(partition, Slice())
        fetched.lost, fetched.next = range(wanted, first), first
        self._next[partition] = first
        self._consumer.remove([TopicPartition(self._topic, partition)])
        self._consumer.add(TopicPartition(self._topic, partition, first))

    def close(self) -> None:
        self._waiter.shutdown()
        self._consumer.close()
