"""Work that follows one workspace's records in one partition: its kept snapshots, and its own topics."""

import struct
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from streams.delivery.copy import ACCEPTED, Copy
from streams.delivery.queue import entries
from streams.delivery.queue.log import STEP, Head
from streams.delivery.reading import Stored, decode_stored
from streams.engine.batch import Headers
from streams.engine.outputs import Topic
from streams.engine.tables import Table

STEP_BYTES = 1 << 20
_IDLE_SECONDS = 60  # how seldom a position is stored that has passed only others' records
_PARTITION = struct.Struct(">H")
_REMOVING = -1

OnGap = Callable[
    [str, str, int, int], None
]  # the workspace, the topic that lacks them, the partition, how many offsets


class Job(ABC):
    """Its position is committed with what it writes, so each record counts exactly once."""

    def __init__(self, copy: Copy, positions: Table, source: bytes, workspace: str, partition: int, name: str) -> None:
        self.source, self.workspace, self.partition = source, workspace, partition
        self._copy = copy
        self._positions = positions
        self._key = position_key(workspace, partition, name)
        self.position = stored_position(positions, self._key)  # None: it has not begun
        self._stored, self._stored_at = self.position, time.monotonic()

    def step(self, on_gap: OnGap) -> bool:
        """Whether it is level with the copy."""
        start, end = self.position or 0, self._copy.ends[self.source][self.partition]
        has_work = start < self._copy.latest(self.source, self.workspace, self.partition)
        reached = (self._work(start, end) if has_work else None) or max(start, end)
        gap = 0 if self.position is None else self._copy.unseen(self.source, self.partition, start, reached)
        if gap:
            on_gap(self.workspace, self.topic.name, self.partition, gap)
        self.position = reached
        idle_for_long = reached != self._stored and time.monotonic() - self._stored_at > _IDLE_SECONDS
        if has_work or gap or idle_for_long or self._stored is None:
            self._store(reached)
        return reached >= end

    def _store(self, position: int | None) -> None:
        if position is None:
            self._positions.delete(self._key)
        else:
            self._positions.put(self._key, b"%d" % position)
        self.position, self._stored, self._stored_at = position, position, time.monotonic()

    topic: Topic

    @abstractmethod
    def _work(self, start: int, end: int) -> int | None:
        """The offset to go on from, if it stopped short of the end."""


def position_key(workspace: str, partition: int, name: str) -> bytes:
    return _prefix(workspace, partition) + name.encode()


def stored_position(positions: Table, key: bytes) -> int | None:
    return None if (stored := positions.get(key)) is None else int(stored)


def _prefix(workspace: str, partition: int | None = None) -> bytes:
    return workspace.encode() + b"\0" + (b"" if partition is None else _PARTITION.pack(partition))


def _headers(record: Stored) -> Headers:
    return list(record.headers.items())


class OwnTopicJob(Job):
    """A new topic, or one that was made again, is filled from what its source still holds."""

    topic: Topic

    def __init__(
        self,
        copy: Copy,
        positions: Table,
        source: bytes,
        workspace: str,
        partition: int,
        topic: Topic,
        to: int,
        ids: str,
    ) -> None:
        """`to` is the partition of `topic`, and `ids` are those of both topics."""
        super().__init__(copy, positions, source, workspace, partition, ids)
        self.topic = topic
        self._to = to

    def _work(self, start: int, end: int) -> int | None:
        size = 0
        for count, record in enumerate(self._copy.records(self.source, self.workspace, self.partition, start)):
            self.topic.send_soon(key=record.key, value=record.value, partition=self._to, headers=_headers(record))
            if (size := size + len(record.value)) > STEP_BYTES or count == STEP:
                return record.offset + 1
        return None


class KeptSnapshots:
    """Each story's latest snapshot, by workspace, partition and group. Every instance has all of them."""

    def __init__(self, copy: Copy, heads: Table, bodies: Table, positions: Table, topic: Topic, ids: str) -> None:
        """`ids` are those of the accepted topic and of `topic`. If either changes, the jobs begin again."""
        self.copy, self.heads, self.bodies, self.positions = copy, heads, bodies, positions
        self.topic, self.ids = topic, ids

    def have(self, workspace: str, partition: int, offset: int) -> bool:
        """Whether they include every snapshot below this offset, which the copy has reached."""
        position = stored_position(self.positions, position_key(workspace, partition, self.ids))
        return position is not None and position >= min(offset, self.copy.latest(ACCEPTED, workspace, partition))

    def have_all(self, workspace: str, offsets: Sequence[int]) -> bool:
        return all(self.have(workspace, partition, offset) for partition, offset in enumerate(offsets))

    def listing(self, workspace: str, after: bytes) -> Iterator[tuple[bytes, Head]]:
        prefix = _prefix(workspace)
        found = self.heads.scan(prefix, prefix + after + b"\0")
        return ((key[len(prefix) :], entries.decode_head(value)) for key, value in found)

    def head(self, workspace: str, partition: int, group: bytes) -> Head | None:
        stored = self.heads.get(_prefix(workspace, partition) + group)
        return None if stored is None else entries.decode_head(stored)

    def record(self, workspace: str, head: Head) -> Stored | None:
        """The story's latest, which may be later than `head`."""
        stored = self.bodies.get(_prefix(workspace, head.partition) + head.group)
        return None if stored is None else decode_stored(stored)


class SnapshotJob(Job):
    def __init__(self, kept: KeptSnapshots, workspace: str, partition: int) -> None:
        super().__init__(kept.copy, kept.positions, ACCEPTED, workspace, partition, kept.ids)
        self.topic = kept.topic
        self._kept = kept
        self._prefix = _prefix(workspace, partition)
        self._removed_to = b""

    @property
    def removing(self) -> bool:
        return self.position == _REMOVING

    def _work(self, start: int, end: int) -> int | None:
        heads = list(islice(self._copy.heads(self.workspace, self.partition, start, end), STEP))
        latest, size = {head.group: head for head in heads if head.is_snapshot}, 0
        for head in sorted(latest.values(), key=lambda head: head.offset):
            record = self._copy.record(self.workspace, head)
            assert record is not None
            self._kept.bodies.put(self._prefix + head.group, entries.encode(record))
            self._kept.heads.put(self._prefix + head.group, entries.encode(head))
            self._send(head, record)
            if (size := size + len(record.value)) > STEP_BYTES:
                return head.offset + 1
        return heads[-1].offset + 1 if len(heads) == STEP else None

    def _send(self, head: Head, record: Stored | None) -> None:
        key = f"{self.workspace}/{head.story_id}".encode()
        value, headers = (record.value, _headers(record)) if record else (None, None)
        self.topic.send_soon(key=key, value=value, partition=self.partition, headers=headers)

    def remove(self) -> bool:
        """One step in removing the snapshots. Whether that is done."""
        if self.position is None:
            return True
        found = list(islice(self._kept.heads.scan(self._prefix, self._removed_to), STEP))
        for key, value in found:
            self._kept.heads.delete(key)
            self._kept.bodies.delete(key)
            self._send(entries.decode_head(value), None)
        done = len(found) < STEP
        self._removed_to = b"" if done else found[-1][0]
        self._store(None if done else _REMOVING)
        return done
