"""One assignment's work, from the end of its take-over to the next rebalance: fetch, process, commit."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import faust

from streams.bus.clock import now_ms
from streams.bus.logs import fields, log
from streams.engine import faust_edge, metrics
from streams.engine.app import App
from streams.engine.commit import Committer
from streams.engine.fetch.cursor import Loss
from streams.engine.fetch.feed import Feed, Slice
from streams.engine.fetch.record_batches import MAX_INFLATED_BYTES, Record
from streams.engine.group.assignment import Assignment
from streams.kafka import Admin, Sender
from streams.wire import changelog
from streams.wire.changelog import Progress

_GATHER_SECONDS = 0.01  # between fetches, while a commit is in flight anyway
_IDLE_SECONDS = 0.1
_HOLD_SECONDS = 2  # the longest that a batch stays open for more
_HOLD_SECONDS_WITH_OTHERS = 0.5  # another instance may be waiting for it
_SHARE_SECONDS = 0.1  # after a commit, what nobody waits for stays this long to share the next one
_TURNS_SECONDS = 0.2  # between two fetches, so that work that was put off can catch up with a backlog
_TURN_PACKS = 1 << 63  # plus the turn, it takes the offset's place in a pack's key
_LOSSES = {
    "retention": "retention removed them before they were judged",
    "damaged": "their batch is damaged",
    "too_large": f"their batch inflates past {MAX_INFLATED_BYTES:,} bytes",
}


class Part(NamedTuple):
    """One intake partition's share of a fetch."""

    partition: int
    records: list[Record]
    losses: list[Loss]  # the engine logs and counts them
    progress: Progress  # its `senders` are the agent's to change, and are committed with the offset


class Fetch:
    """An agent may look at `parts` and await things first. It writes only while it goes through `in_transaction`."""

    def __init__(self, task: "Task", slices: dict[int, Slice], turn: int | None = None) -> None:
        progress = task.assignment.progress
        self.turn = turn  # its number within the partition, if this is for work that the agent has put off
        self.in_backlog = turn is None and task.saturated  # more records are waiting behind these
        self.parts = [Part(number, each.records, each.losses, progress[number]) for number, each in slices.items()]
        self.processed = asyncio.Event()
        self._task = task
        self._slices = slices

    @property
    def revoked(self) -> bool:
        """Then its records are the next owner's, and `in_transaction` gives nothing."""
        return self._task.closed

    def commit_earlier(self) -> None:
        """Have what earlier fetches wrote committed now. Call it before waiting for another instance."""
        self._task.committer.release()

    def in_transaction(self) -> Iterator[Part]:
        """Do not await in this loop: the committer waits for its end."""
        if not self.revoked:
            with self._task.committer.lock:
                for part in self.parts:
                    self._task.begin(part.partition)
                    yield part
                    if self.turn is None:
                        self._task.finish(part, self._slices[part.partition].next)
                    else:
                        self._task.finish_turn(part, self.turn)
            self.processed.set()


async def fetches(stream: faust.StreamT[bytes]) -> AsyncIterator[Fetch]:
    """Faust spends more on an event than most agents do on a record, so an event is a whole fetch."""
    async for event in stream.events():
        yield (fetch := faust_edge.content_of(event))
        if not (fetch.revoked or fetch.processed.is_set()):
            raise RuntimeError("the agent must go through all of `fetch.in_transaction()`")


class Task:
    def __init__(self, app: App, assignment: Assignment, admin: Admin, replies: Sender | None) -> None:
        starts = {partition: progress.next for partition, progress in assignment.progress.items()}
        self.assignment = assignment
        self.closed = False
        self.committer = Committer(app.buffer, assignment.writer, replies, app.reply_topic)
        self.committer.committed |= starts
        self._app = app
        self._buffer = app.buffer
        self._partitions = app.topics.partitions
        self._feed = Feed(app.settings, app.topics.intake.name, starts, admin)
        self._due = {timer: time.monotonic() + timer.seconds for timer in app.timers}
        self._woken = False
        app.on_wake = self._wake
        if app.expiring:
            app.expiring.start_afresh()
        if assignment.standby:
            assignment.standby.start()

    async def run(self, deliver: Callable[[Fetch], Awaitable[None]]) -> None:
        """Hand the agent one fetch at a time. Faust drops an event only in a rebalance, which ends the task."""
        committer, feed, listener = self.committer, self._feed, self._app.listener
        held = took_turns = False
        longest = _HOLD_SECONDS_WITH_OTHERS if self.assignment.standby else _HOLD_SECONDS
        while True:
            await committer.room()
            if not feed.behind:
                await committer.pause(_GATHER_SECONDS)
            if self._woken:
                await asyncio.sleep(0)
            wait = committer.markers_seconds if held else _IDLE_SECONDS
            if took_turns or committer.busy or self._woken:
                wait = 0
            if listener.has_room and (slices := await feed.fetch(wait=wait)):
                await deliver(fetch := Fetch(self, slices))
                await fetch.processed.wait()
            took_turns = await self._take_turns(deliver)
            self._woken = False
            self._run_timers()
            if self._app.on_round:
                with committer.lock:
                    self._app.on_round(self._within)
            # Fetches and transactions have high fixed costs. So the batch stays open through a backlog,
            # and until the last commit has ended and what arrived meanwhile has joined it.
            held = committer.busy or committer.markers_seconds > 0 or (feed.behind and committer.open_seconds < longest)
            may_share = committer.open_seconds < _SHARE_SECONDS and listener.can_wait
            committer.release(hold_for_more=held or may_share)

    async def _take_turns(self, deliver: Callable[[Fetch], Awaitable[None]]) -> bool:
        """A turn may be long, and the committer cannot begin during one. So each has a transaction of its own."""
        taken, until = False, time.monotonic() + _TURNS_SECONDS
        while time.monotonic() < until:
            if (partition := self._app.listener.next_turn(in_backlog=self._feed.behind)) is None:
                break
            await self.committer.commit_now()
            turn = (self.assignment.progress[partition].turns or 0) + 1
            await deliver(fetch := Fetch(self, {partition: Slice()}, turn))
            await fetch.processed.wait()
            await self.committer.commit_now()
            taken = True
        return taken

    def _wake(self) -> None:
        self._woken = True
        self._feed.stop_waiting()

    @property
    def saturated(self) -> bool:
        return self._feed.behind

    def begin(self, partition: int) -> None:
        self._buffer.turn_to(partition % self._partitions)

    def finish(self, part: Part, next_offset: int) -> None:
        partition, records, losses, progress = part
        batch, writes = self._buffer.open, self._buffer.open.partitions[partition % self._partitions]
        for loss in losses:
            _report(partition, loss)
        if records:
            first, last = records[0].appended_at, records[-1].appended_at
            batch.records += len(records)
            batch.read_bytes += sum([len(record.value) for record in records])
            batch.oldest = min(batch.oldest or first, first)
            writes.latest = max(writes.latest, last)
            if self._app.expiring:
                self._app.expiring.expire(partition % self._partitions, last)
        progress.next = batch.reached[partition] = next_offset
        if partition < self._partitions or not writes.next:
            writes.next = next_offset
        self._store_progress(partition)

    def finish_turn(self, part: Part, turn: int) -> None:
        writes = self._buffer.open.partitions[part.partition % self._partitions]
        writes.latest = max([writes.latest, *(changelog.split_timed(value)[1] for value in writes.packed.values())])
        writes.next, part.progress.turns = _TURN_PACKS + turn, turn
        self._store_progress(part.partition)

    def _store_progress(self, partition: int) -> None:
        """It goes last, so a standby that sees it has all the rest. And it puts the partition under the fence."""
        progress = changelog.encode(self.assignment.progress[partition])
        self._app.progress.put(changelog.partition_key(b"", partition), progress)
        self._buffer.writes = None

    def _run_timers(self) -> None:
        now = time.monotonic()
        for timer in [timer for timer, due in self._due.items() if due <= now]:
            self._due[timer] = now + timer.seconds
            with self.committer.lock:
                for partition in self.assignment.epochs:
                    with self._within(partition):
                        timer.function(partition)

    @contextmanager
    def _within(self, partition: int) -> Iterator[None]:
        """Work that writes nothing costs no transaction."""
        batch = self._buffer.open
        was_open, sent = partition in batch.partitions, batch.sent
        self.begin(partition)
        yield
        writes = batch.partitions[partition]
        if writes.packed:  # they make a pack's key
            writes.latest, writes.next = max(writes.latest, now_ms()), self.assignment.progress[partition].next
        if was_open or writes.entries or writes.packed or batch.sent != sent:
            self._store_progress(partition)
        else:
            self._buffer.writes = None
            del batch.partitions[partition]

    async def close(self) -> None:
        """Commit what has been processed. Call it once `run` has been cancelled."""
        self.closed = True
        self._app.listener.revoked()
        await self.committer.close()
        standby = self.assignment.standby
        await asyncio.gather(self._feed.close(), *([asyncio.to_thread(standby.close)] if standby else []))


def _report(partition: int, loss: Loss) -> None:
    log.critical(f"Intake records were lost: {_LOSSES[loss.cause]}", extra=fields(**loss.details(partition)))
    metrics.LOST.labels(loss.cause).inc(len(loss.offsets))
