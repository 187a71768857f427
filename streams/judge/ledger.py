"""The stages' view of the past, on the topology's tables."""

from collections.abc import Set
from typing import NamedTuple

from streams.engine.tables import ExpiringTable, Table
from streams.gateway.stages import DAY_MS, Candidate
from streams.gateway.story import Story
from streams.judge import entries


class Tables(NamedTuple):
    stories: Table
    ids: ExpiringTable
    quotas: Table
    earlier_quotas: Table


class TableLedger:
    """Use it only within a transaction."""

    def __init__(self, tables: Tables, partitions: int) -> None:
        self._stories, self._ids, self._quotas, self._earlier_quotas = tables
        self._partitions = partitions
        self._stored_usage: dict[tuple[str, int], int] = {}
        self._new_usage: dict[tuple[str, int], int] = {}
        self.contended_ids: Set[bytes] = frozenset()

    def digest(self, id_key: bytes, at: int) -> bytes | None:
        return self._ids.get(id_key, at)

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

    def record(self, accepted: Candidate, at: int) -> None:
        self._ids.put(accepted.id_key, accepted.digest, at)
        if accepted.story is not None:
            self._stories.put(accepted.story_key, entries.encode(accepted.story))
        key = accepted.terms.producer, at // DAY_MS
        self._new_usage[key] = self._new_usage.get(key, 0) + 1

    def put_story(self, story_key: bytes, story: Story) -> None:
        self._stories.put(story_key, entries.encode(story))

    def store_usage(self, partition: int) -> None:
        """After a partition's records. Two days are kept, because time can step back: with a forward, or a clock."""
        for (producer, day), more in sorted(self._new_usage.items()):
            key = entries.usage_key(partition, producer)
            latest, total = _counted(self._quotas, key), self._usage(partition, producer, day) + more
            if 0 < latest[0] < day:
                self._earlier_quotas.put(key, entries.encode(latest))
            (self._earlier_quotas if day < latest[0] else self._quotas).put(key, entries.encode((day, total)))
        self._new_usage.clear()
        self._stored_usage.clear()

    def _usage(self, partition: int, producer: str, day: int) -> int:
        counted_day, count = _counted(self._quotas, key := entries.usage_key(partition, producer))
        if counted_day > day:
            counted_day, count = _counted(self._earlier_quotas, key)
        return count if counted_day == day else 0


def _counted(table: Table, key: bytes) -> tuple[int, int]:
    return entries.decode_usage(value) if (value := table.get(key)) else (0, 0)
