"""The committer: one thread that turns each batch into one Kafka transaction."""

import asyncio
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from streams.bus.clock import now_ms
from streams.bus.logs import exit_now, warn_seldom
from streams.bus.runtime import resolve
from streams.engine import metrics
from streams.engine.outputs import Replies
from streams.engine.state.batch import Batch, Buffer
from streams.engine.state.changelog_writer import ChangelogWriter
from streams.engine.state.kept_replies import Packed
from streams.engine.state.store import Entries
from streams.kafka import KafkaException, Sender
from streams.kafka.marker_wait import MarkerWait

_UNSENT_BYTES = 8 << 20  # of replies, before the next ones wait for Kafka to take them
_UNSENT_SECONDS = 5


class Committer:
    """Commits what it is given at once. The next batch builds up meanwhile."""

    def __init__(
        self, buffer: Buffer, writer: ChangelogWriter, sender: Sender | None, replies: Replies[Any, Any] | None
    ) -> None:
        self.lock = threading.Condition(threading.Lock())  # hold it to change the open batch, then `release`
        self.committed: dict[int, int] = {}  # the next intake offset of each partition
        self._buffer = buffer
        self._writer = writer
        self._sender = sender
        self._replies = replies
        self._unsent_bytes = 0  # at most
        self._closing = False
        self._due = False
        self._loop = asyncio.get_running_loop()
        self._flying = False
        self._taken_at = time.monotonic()
        self._marker_wait = MarkerWait()
        self._moved: asyncio.Future[None] | None = None  # awaited until a commit ends
        self._send_replies(buffer.store.kept_replies.take(writer.last))  # their worker may have died before it did
        self._thread = threading.Thread(target=self._run, name="committer", daemon=True)
        self._thread.start()

    def commit(self, batch: Batch) -> None:
        """topology.md says what a crash after each step leaves."""
        changes = _changelog_entries(batch)
        self._writer.send(changes, batch.outputs, self._replies.to_keep(batch) if self._replies else ())  # 1
        self._writer.check_fence(changes)  # 2
        if batch.only_looks_up:  # the fence has shown that what they read is current, and they have no outcome
            self.reply(batch)
            batch.replies.clear()
        self._writer.commit()  # 3
        self.reply(batch)  # 4
        self.keep(batch, changes)  # 5

    def reply(self, batch: Batch) -> None:
        if self._replies:
            self._send_replies(self._replies.packed(batch))

    def _send_replies(self, records: Iterable[Packed]) -> None:
        if (sender := self._sender) is None:
            return
        if self._unsent_bytes > _UNSENT_BYTES:
            sender.client.flush(_UNSENT_SECONDS)
            self._unsent_bytes = 0
        sender.poll()
        try:
            for value, key, partition in records:
                sender.client.produce(sender.topic, value, key, partition, sender.delivered)
                self._unsent_bytes += len(value)
        except (BufferError, KafkaException) as error:  # the outcomes stand, and a retry learns them
            warn_seldom("Replies could not be sent", cause=str(error))
            sender.stale = True

    def keep(self, batch: Batch, changes: Mapping[int, Entries]) -> None:
        merged: dict[bytes, bytes | None] = {}
        last: dict[bytes, bytes | None] = {}
        packed: dict[bytes, bytes] = {}
        for partition, changed in batch.partitions.items():
            for key in changed.entries.keys() & merged.keys():  # a shared row, of which the last write counts
                last[key] = batch.written[key]
            merged |= changes[partition]
            packed |= changed.packed
        applied = {partition: self._writer.last[partition] + 1 for partition in changes}
        self._buffer.store.apply(merged | last, applied, packed, batch.indexed)
        self.committed |= batch.reached

    def _run(self) -> None:
        try:
            while batch := self._next():
                began = time.monotonic()
                try:
                    self.commit(batch)
                except KafkaException as failure:
                    self._writer.abort_unwritten(failure)
                    self.commit(batch)
                ended = time.monotonic()
                _count(batch, ended - began)
                if batch.replies:  # their clients are about to send more. Others would only be delayed.
                    self._marker_wait.note_commit(began, ended)
                for _, action in batch.afterwards:
                    action()
                batch.ending.at = ended
                del batch  # its answers may be megabytes, and the next may be long in coming
        except BaseException as error:
            exit_now("A commit failed", error)

    def _next(self) -> Batch | None:
        with self.lock:
            self._buffer.flying, self._buffer.flying_indexed, self._flying = {}, {}, False
            if moved := self._moved:
                self._loop.call_soon_threadsafe(resolve, moved, None)
            self.lock.wait_for(lambda: self._due or self._closing)
            self._due = False
            batch, self._flying = self._buffer.take(), True
            self._taken_at = time.monotonic()
            if (moved := self._moved) and batch.full:
                self._loop.call_soon_threadsafe(resolve, moved, None)
        return batch if batch.partitions else None

    @property
    def busy(self) -> bool:
        return self._flying or self._due

    @property
    def markers_seconds(self) -> float:
        """Until Kafka has probably finished the last transaction."""
        return self._marker_wait.left(time.monotonic())

    @property
    def open_seconds(self) -> float:
        return time.monotonic() - self._taken_at

    def release(self, *, hold_for_more: bool = False) -> None:
        """Let the open batch go. A full one is never held."""
        with self.lock:
            batch = self._buffer.open
            if batch.partitions and (batch.full or not hold_for_more):
                self._due = True
                self.lock.notify()

    async def commit_now(self) -> None:
        """Let the open batch go, and wait until it has been committed."""
        self.release()
        while self.busy:
            await self.pause(0.1)

    async def room(self) -> None:
        """Wait until the open batch can take more."""
        while self._buffer.open.full:
            await self.pause(0.1)

    async def pause(self, seconds: float) -> None:
        """Wait until the commit in flight has ended, but no longer than this."""
        with self.lock:
            if not self.busy:
                return
            self._moved = moved = self._loop.create_future()
        timer = self._loop.call_later(seconds, resolve, moved, None)
        try:
            await moved
        finally:
            timer.cancel()
            self._moved = None

    async def close(self) -> None:
        """Commit what has been processed, then stop."""
        with self.lock:
            self._closing = True
            self.lock.notify()
        await asyncio.to_thread(self._thread.join)


def _changelog_entries(batch: Batch) -> dict[int, Entries]:
    # Packs go first: a standby that sees the progress entry must already have what they hold.
    return {partition: dict(each.packs(partition)) | each.entries for partition, each in batch.partitions.items()}


def _count(batch: Batch, seconds: float) -> None:
    for (metric, labels), count in batch.counts.items():
        metric.labels(*labels).inc(count)
    metrics.COMMIT.observe(seconds)
    if batch.oldest is not None:
        metrics.BATCH.observe(batch.records)
        metrics.LATENCY.observe((now_ms() - batch.oldest) / 1000)
