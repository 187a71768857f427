"""Reads the changelog into the local store: to restore, and to follow other instances' partitions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from streams import kafka
from streams.bus.settings import KafkaSettings, SetupError
from streams.engine import metrics
from streams.engine.state.store import Store, is_older
from streams.engine.stream_topics import StreamTopics
from streams.kafka import TopicPartition
from streams.wire import changelog
from streams.wire.changelog import OWNER, PROGRESS, OwnerRecord, partition_key

_CONFIG = {
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "queued.min.messages": 10_000,
    "fetch.max.bytes": 1 << 20,  # compressed, and a changelog compresses well
    "max.partition.fetch.bytes": 128 << 10,
}
_RUN_BYTES = 1 << 20  # while they are applied, a pack's entries take many times its size


def _in_runs(records: list[Any]) -> Iterator[list[Any]]:
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record)
        if size >= _RUN_BYTES or end == len(records):
            yield records[start:end]
            start, size = end, 0


@dataclass
class Seen:
    """How far the local store has come in one changelog partition."""

    offset: int
    epoch: int = -1  # the offset of the latest owner record, if one was read in this assignment
    owner: OwnerRecord | None = None
    next_intake: int = 0
    turns: int = 0


class ChangelogReader:
    """For one thread at a time. Others may read `seen`, which moves only after the store has."""

    def __init__(self, settings: KafkaSettings, topics: StreamTopics, store: Store, app_version: int) -> None:
        self._topics = topics
        self._store = store
        self._app_version = app_version
        self._consumer = kafka.reader(settings, _CONFIG)
        self.seen = {partition: Seen(store.applied(partition)) for partition in range(topics.partitions)}
        for partition, seen in self.seen.items():
            if stored := store.get(partition_key(OWNER, partition)):
                seen.owner = self._checked_owner(stored)
            if stored := store.get(partition_key(PROGRESS, partition)):
                self._note_progress(seen, stored)
        starts = {partition: seen.offset or kafka.OFFSET_BEGINNING for partition, seen in self.seen.items()}
        self._consumer.assign([TopicPartition(topics.changelog.name, *start) for start in starts.items()])

    def leave(self, partitions: Iterable[int]) -> None:
        """From now on the committer writes these to the store."""
        self._consumer.remove([TopicPartition(self._topics.changelog.name, p) for p in partitions])

    def also_read(self, topic: str, offset: int) -> None:
        self._consumer.find_leaders(topic)
        self._consumer.add(TopicPartition(topic, 0, offset))

    def step(self) -> list[Any]:
        """Apply what has arrived, waiting a moment if nothing has. Returns other topics' records."""
        return [other for run in _in_runs(kafka.take(self._consumer, 2000, 0.1)) for other in self._apply(run)]

    def _apply(self, records: list[Any]) -> list[Any]:
        topic, shared = self._topics.changelog.name, self._store.shared_prefixes
        changes: dict[bytes, bytes | None] = {}
        last: dict[int, Any] = {}
        ends: dict[int, int] = {}
        owners: dict[int, tuple[OwnerRecord, int]] = {}
        others = []
        for record in records:
            if record.error():  # the end of a partition
                if record.topic() == topic:
                    ends[record.partition()] = record.offset()
            elif record.topic() != topic:
                others.append(record)
            else:
                key, value = record.key(), record.value()
                if key[0] not in shared or not is_older(value, changes.get(key)):
                    changes[key] = value
                last[record.partition()] = record
                if key[0] == OWNER[0]:
                    owners[record.partition()] = self._checked_owner(record.value()), record.offset()
                elif key[0] == PROGRESS[0]:
                    self._store.kept_replies.note(record)

        applied = {partition: record.offset() + 1 for partition, record in last.items()}
        if changes:
            self._store.apply(changes, applied)
            metrics.RESTORED.inc(len(records) - len(others))
        for partition in applied.keys() | ends.keys():
            seen = self.seen[partition]
            if partition in owners:
                seen.owner, seen.epoch = owners[partition]
            if stored := changes.get(partition_key(PROGRESS, partition)):
                self._note_progress(seen, stored)
            seen.offset = max(seen.offset, applied.get(partition, 0), ends.get(partition, 0))
        return others

    def _note_progress(self, seen: Seen, stored: bytes) -> None:
        """An earlier intake's offset would make records of the new one look processed."""
        progress = changelog.decode_progress(stored)
        current = progress.intake_id == self._topics.intake.id
        seen.next_intake, seen.turns = (progress.next, progress.turns or 0) if current else (0, 0)

    def _checked_owner(self, value: bytes) -> OwnerRecord:
        owner = changelog.decode_owner(value)
        if owner.format > changelog.FORMAT:
            raise SetupError(f"The changelog has format {owner.format}, which needs a newer somgate.")
        if owner.app_version > self._app_version:
            raise SetupError(f"The changelog's tables have version {owner.app_version}, which needs a newer somgate.")
        return owner

    def close(self) -> None:
        self._consumer.close()
