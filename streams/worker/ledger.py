"""The stages' view of the past, on the worker's tables."""

from collections.abc import Set
from typing import NamedTuple, Protocol

from streams.gateway.stages import DAY_MS, Candidate
from streams.gateway.story import Story
from streams.worker import entries
from streams.worker.batch import Buffer
from streams.worker.entries import EARLIER_USAGE, USAGE

_EXPIRE_EVERY_MS = 1000
_EXPIRED_PACKS_PER_TURN = 256
_EXPIRED_BYTES_PER_TURN = 256 << 10


class Table(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...

    def __setitem__(self, key: bytes, value: bytes, /) -> None: ...


class Tables(NamedTuple):
    stories: Table
    ids: Table


class TableLedger:
    """Lives for one assignment. Use it only while holding the committer's lock."""

    def __init__(self, tables: Tables, buffer: Buffer, partitions: int, id_retention_ms: int) -> None:
        self._stories, self._ids = tables
        self._buffer = buffer
        self._partitions = partitions
        self._retention = id_retention_ms
        self._expired_up_to: dict[int, bytes] = {}
        self._expire_at: dict[int, int] = {}
        self._stored_usage: dict[tuple[str, int], int] = {}
        self._new_usage: dict[tuple[str, int], int] = {}
        self.contended_ids: Set[bytes] = frozenset()

    def digest(self, id_key: bytes, at: int) -> bytes | None:
        if (value := self._ids.get(id_key)) is None:
            return None
        digest, accepted_at = entries.split_id_value(value)
        return digest if at - accepted_at < self._retention else None

    def contended(self, id_key: bytes) -> bool:
        return id_key in self.contended_ids

    def story(self, story_key: bytes) -> Story | None:
        value = self._stories.get(story_key)
        return None if value is None else entries.decode_story(value)

    def accepted_today(self, producer: str, at: int) -> int:
        """Each partition counts for itself, and every worker has a copy of all partitions."""
        key = producer, day = producer, at // DAY_MS
        if key not in self._stored_usage:
            self._stored_usage[key] = sum(self._usage(each, producer, day) for each in range(self._partitions))
        return self._stored_usage[key] + self._new_usage.get(key, 0)

    def _usage(self, partition: int, producer: str, day: int) -> int:
        counted_day, count = self._counted(partition, producer, USAGE)
        if counted_day > day:
            counted_day, count = self._counted(partition, producer, EARLIER_USAGE)
        return count if counted_day == day else 0

    def _counted(self, partition: int, producer: str, kind: bytes) -> tuple[int, int]:
        value = self._buffer.get(entries.usage_key(partition, producer, kind))
        return entries.decode_usage(value) if value else (0, 0)

    def _count(self, partition: int, producer: str, day: int, more: int) -> None:
        """Two days are kept, because time can step back: with a forward, or with the broker's clock."""
        latest, total = self._counted(partition, producer, USAGE), self._usage(partition, producer, day) + more
        if 0 < latest[0] < day:
            self._buffer.put(entries.usage_key(partition, producer, EARLIER_USAGE), entries.encode(latest))
        kind = EARLIER_USAGE if day < latest[0] else USAGE
        self._buffer.put(entries.usage_key(partition, producer, kind), entries.encode((day, total)))

    def record(self, accepted: Candidate, at: int) -> None:
        self._ids[accepted.id_key] = entries.id_value(accepted.digest, at)
        if accepted.story is not None:
            self._stories[accepted.story_key] = entries.encode(accepted.story)
        key = accepted.terms.producer, at // DAY_MS
        self._new_usage[key] = self._new_usage.get(key, 0) + 1

    def put_story(self, story_key: bytes, story: Story) -> None:
        self._stories[story_key] = entries.encode(story)

    def finish(self, partition: int, at: int) -> None:
        """After a partition's records, of which the newest has the time `at`."""
        for (producer, day), count in sorted(self._new_usage.items()):
            self._count(partition, producer, day, count)
        self._new_usage.clear()
        self._stored_usage.clear()
        if at >= self._expire_at.get(partition, 0) and at > self._retention:
            self._expire(partition, at)

    def _expire(self, partition: int, at: int) -> None:
        store, after = self._buffer.store, self._expired_up_to.get(partition, b"")
        packs = store.packs_before(partition, at - self._retention, after, _EXPIRED_PACKS_PER_TURN)
        room = _EXPIRED_BYTES_PER_TURN
        for key in packs:
            self._buffer.changes.entries[key] = None
            self._expired_up_to[partition] = key
            if (room := room - len(store.get(key) or b"")) < 0:
                return
        if len(packs) < _EXPIRED_PACKS_PER_TURN:
            self._expire_at[partition] = at + _EXPIRE_EVERY_MS
