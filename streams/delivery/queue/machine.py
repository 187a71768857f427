"""The queue: a position in the log, and the exceptions to it. docs/delivery-design.md explains it.

Times are milliseconds since the epoch.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from streams.delivery.queue.backlog import Backlog
from streams.delivery.queue.dead_letters import DeadLetters
from streams.delivery.queue.entries import Entries, Held, Item, QueueState
from streams.delivery.queue.groups import Group, Groups
from streams.delivery.queue.log import STEP, Filter, Head, Log
from streams.delivery.queue.snapshots_first import SnapshotsFirst, held_in

MAX_OPEN = 50_000  # messages that are out, delayed or next in turn. A queue holds these in memory.
MAX_ANSWER_BYTES = 4_000_000

Render = Callable[[Item, int, int], bytes | None]  # from an item, its receive count and its lease. None: it is gone.


MessageState = Literal[
    "waiting",
    "held",  # behind an earlier message of its story
    "in_flight",
    "delayed",
    "dead",
    "superseded",
    "filtered",
    "before_start",
    "skipped",  # it lies before where the last seek went
    "starting",  # the queue is still going through the latest snapshots, and may or may not come to it
    "settled",  # acked, discarded, or not wanted by the filter of the time
    "erased",
    "gone",  # by retention
]


class Ref(NamedTuple):
    """What a receipt handle stands for."""

    partition: int
    offset: int
    group: bytes
    lease: int
    is_snapshot: bool


class Status(NamedTuple):
    waiting: int
    in_flight: int
    dead: int
    expired: int
    oldest_waiting_at: int | None
    last_pull_at: int | None


class Expired(NamedTuple):
    messages: int
    unseen_offsets: int  # gone before anyone had read them, so they may have held no message for this queue


class Queue:
    """Call `advance` first whenever the time has moved. Only `ack` and `reschedule` work before it is `level`."""

    def __init__(self, log: Log, table: Entries, state: QueueState, wants: Filter, max_receives: int | None) -> None:
        self.state = state
        self.max_receives = max_receives
        self.dead_letters = DeadLetters(table, state)
        self.backlog = Backlog(log, wants, state.positions)
        self.expired_to = [0] * len(state.positions)
        self._log = log
        self._wants = wants
        self._snapshots = SnapshotsFirst(log, wants, state)
        self._groups = Groups(table)
        self._starts = [0] * len(state.positions)
        self._expired = 0
        self._now = 0
        for group in list(self._groups.all.values()):
            self._groups.schedule(group)

    @property
    def level(self) -> bool:
        """Whether the log has reached the queue. A new owner's may lag behind the last one's."""
        reached = all(map(int.__le__, self.state.positions, self._log.ends))
        return reached and ((before := self.state.snapshots_before) is None or self._log.kept_up_to(before))

    @property
    def next_due(self) -> int | None:
        """No message that is out or delayed comes back before this."""
        return self._groups.next_due

    def advance(self, now: int) -> None:
        self._now = now
        for group in self._groups.come_due(now):
            self._review(group)

    def pull(self, most: int, visibility: int, lease: int, render: Render) -> list[bytes] | None:
        """None if it has found nothing yet, and has more to read. A visibility of 0 is a look."""
        read_all = self._fill(most)
        answer: list[bytes] = []
        groups, room = list(islice(self._groups.ready.values(), most)), MAX_ANSWER_BYTES
        for group in groups:
            self._release_held(group, most - len(answer))
            before = len(answer)
            for item in group.items[: most - before]:
                if len(answer) > before and self._is_exhausted(item, item.receives + 1):
                    break  # its last chance must not depend on the message before it
                if (message := render(item, item.receives + 1, lease if visibility else 0)) is None:
                    self._expire(group, item)
                elif (room := room - len(message) - 1) < 0 and answer:
                    break
                else:
                    answer.append(message)
                    if visibility:
                        item.receives, item.until, item.lease = item.receives + 1, self._now + visibility, lease
                        self._groups.changed(item)
            self._groups.schedule(group)
            if room < 0 or len(answer) == most:
                break
        return answer if answer or (read_all and not groups) else None

    def _fill(self, most: int) -> bool:
        """Read on until `most` new messages are ready, so that they take turns with those that came back."""
        groups, fresh = self._groups, 0
        for group in groups.ready.values():
            if (fresh := fresh + sum([not item.receives for item in group.items])) >= most:
                return True
        if groups.item_count >= MAX_OPEN:
            return True
        if self.state.snapshots_before is not None:
            for count, opening in enumerate(self._snapshots.read()):
                fresh += self._open_story(*opening)
                if fresh >= most or count == STEP:
                    return False
        for count, head in enumerate(self.backlog.read()):
            fresh += head is not None and self._admit(head)
            if fresh >= most or count == STEP:
                return False
        return True

    def _open_story(self, key: bytes, snapshot: Head | None, held: Held | None) -> bool:
        if snapshot is None and held is None:
            return False
        group = self._groups.open(key)
        if snapshot:
            self._groups.add(group, Item(snapshot, kept=True))
        if held:
            self._groups.hold(group, held)
            self._release_held(group, 1)
        return True

    def _admit(self, head: Head) -> bool:
        """Whether it is ready, and not held behind its story."""
        group = self._groups.open(head.group)
        if not group.due and not group.held:
            self._groups.add(group, Item(head))
            return True
        held = group.held or Held(head.partition, head.offset, head.at, 0)
        held.count += 1
        self._groups.hold(group, held)
        return False

    def _release_held(self, group: Group, wanted_items: int) -> None:
        if (held := group.held) is None or len(group.items) >= wanted_items:
            return
        count = held.count
        for head in self._log.of_group(group.key, held.first, self.state.positions[held.partition]):
            if self._wants(head):
                if len(group.items) == wanted_items:
                    self._groups.hold(group, Held(head.partition, head.offset, head.at, max(1, count)))
                    return
                self._groups.add(group, Item(head))
                count -= 1
        self._expired += max(0, count)
        self._groups.hold(group, None)

    def ack(self, refs: Sequence[Ref]) -> list[Head]:
        """The messages that these acks are the first for."""
        acked = [item.head for ref in refs if (item := self._take(ref))]
        for ref in refs:
            if ref.is_snapshot:
                self.dead_letters.snapshot_acked(ref.group, ref.offset)
                for item in group.items if (group := self._groups.all.get(ref.group)) else ():
                    if item.head.offset < ref.offset and item.head.is_snapshot and not item.superseded:
                        item.superseded = True
                        self._groups.changed(item)
        self._review_those_of(refs)
        return acked

    def _take(self, ref: Ref) -> Item | None:
        if (group := self._groups.all.get(ref.group)) and (item := group.item_at(ref.offset)):
            self._groups.remove(group, item)
            return item
        if item := self.dead_letters.get(ref.partition, ref.offset):
            self.dead_letters.remove(item)
            return item
        return self.dead_letters.take_superseded(ref.partition, ref.offset) if ref.is_snapshot else None

    def reschedule(self, refs: Sequence[Ref], after: int, *, still_out: bool, unhandled: bool = False) -> list[bool]:
        """Extend, or nack. For each: whether its handle still held the message."""
        items = [group.item_at(ref.offset) if (group := self._groups.all.get(ref.group)) else None for ref in refs]
        held = [bool(item and item.lease and item.lease == ref.lease) for item, ref in zip(items, refs, strict=True)]
        for item, holds in zip(items, held, strict=True):
            if item and holds and item.lease:  # a call may repeat a handle
                item.until, item.lease = self._now + after, item.lease if still_out else 0
                item.receives -= unhandled
                self._groups.changed(item)
        self._review_those_of(refs)
        return held

    def undo_pull(self, lease: int) -> None:
        """For an answer that reached nobody."""
        for group in [group for group in self._groups.all.values() if group.due]:
            if items := [item for item in group.items if item.lease == lease]:
                for item in items:
                    item.receives, item.until, item.lease = item.receives - 1, 0, 0
                    self._groups.changed(item)
                self._review(group)

    def redrive(self, item: Item) -> bool:
        """Of a dead letter that is not superseded. False if the queue has no room for it now."""
        if self._groups.item_count >= MAX_OPEN:
            return False
        self.dead_letters.remove(item)
        self._groups.add(self._groups.open(item.head.group), Item(item.head, item.kept))
        return True

    def expire_dead_letter(self, item: Item) -> None:
        self.dead_letters.remove(item)
        self._expired += 1

    def _review_those_of(self, refs: Sequence[Ref]) -> None:
        for key in dict.fromkeys(ref.group for ref in refs):
            if group := self._groups.all.get(key):
                self._review(group)

    def _review(self, group: Group) -> None:
        """Decide what becomes of each item that is not out."""
        for item in list(group.items):
            if 0 < item.until <= self._now:
                item.until = item.lease = 0
                self._groups.changed(item)
            if item.lease:
                continue
            if not self._wants(item.head):
                self._groups.remove(group, item)
            elif item.superseded:
                self._groups.remove(group, item)
                self.dead_letters.remember_superseded(item)
            elif item.head.offset < self._starts[item.head.partition] and not item.kept:
                self._expire(group, item)
            elif self._is_exhausted(item, item.receives):
                self._groups.remove(group, item)
                self.dead_letters.add(item)
        self._groups.schedule(group)

    def _is_exhausted(self, item: Item, receives: int) -> bool:
        return self.max_receives is not None and receives >= self.max_receives and not item.head.ends_story

    def _expire(self, group: Group, item: Item) -> None:
        self._groups.remove(group, item)
        self._expired += 1

    def expire(self, starts: Sequence[int]) -> bool:
        """One step in giving up what lies before the log's starts. Whether that is done."""
        for partition, start in enumerate(starts):
            if self.expired_to[partition] >= start:
                continue
            unread = list(islice(self.backlog.read({partition: start}), STEP))
            dead, no_more_dead = self.dead_letters.expire(partition, start)
            self._expired += dead + sum(head is not None for head in unread)
            if len(unread) == STEP or not no_more_dead:
                return False
            self._starts[partition] = self.expired_to[partition] = start
            for group in list(self._groups.all.values()):
                if (held := group.held) and held.partition == partition and held.first < start:
                    self._expired += max(0, held.count - self._recount(group, held, start))
                if not group.items or group.items[0].head.partition == partition:
                    self._review(group)
        return True

    def drop_dead_letters(self, which: Filter) -> Iterator[None]:
        """Yields between steps."""
        start = 0, 0
        while found := list(islice(self.dead_letters.starting_at(*start), STEP + 1)):
            for item in found[:STEP]:
                if which(item.head):
                    self.dead_letters.remove(item)
            if len(found) <= STEP:
                return
            start = found[-1].head.partition, found[-1].head.offset
            yield

    def apply_filter(self) -> None:
        """After the filter has changed: drop what is no longer wanted. What is out goes when it comes back."""
        for group in list(self._groups.all.values()):
            if group.held:
                self._recount(group, group.held, group.held.first)
            self._review(group)

    def _recount(self, group: Group, held: Held, start: int) -> int:
        self._groups.hold(
            group, held_in(self._log, self._wants, group.key, start, self.state.positions[held.partition])
        )
        return group.held.count if group.held else 0

    def count(self) -> bool:
        """One step. Whether `status` has all that is waiting."""
        return self._snapshots.count() and self.backlog.count()

    def status(self) -> Status:
        waiting, in_flight = len(self.backlog) + self._snapshots.waiting, 0
        times = [at for at in (self.backlog.oldest(), self._snapshots.oldest) if at is not None]
        for group in self._groups.all.values():
            here = [item.head.at for item in group.items if not item.lease]
            in_flight += len(group.items) - len(here)
            waiting += len(here) + (group.held.count if group.held else 0)
            times += here[:1] or ([group.held.at] if group.held else [])
        state = self.state
        expired = state.expired + self._expired
        return Status(waiting, in_flight, state.dead, expired, min(times, default=None), state.last_pull_at)

    def state_of(self, head: Head) -> MessageState:
        state, group = self.state, self._groups.all.get(head.group)
        if group and (item := group.item_at(head.offset)):
            return "in_flight" if item.lease else "delayed" if item.until else "held" if group.due else "waiting"
        if self.dead_letters.get(head.partition, head.offset):
            return "dead"
        if self.dead_letters.was_superseded(head):
            return "superseded"
        if not self._wants(head):
            return "filtered"
        if head.offset >= state.positions[head.partition] or (group and group.held and head.offset >= group.held.first):
            return "held" if group and group.due else "waiting"
        if state.began and head.offset < state.began[head.partition]:
            return "starting" if state.snapshots_before else "skipped" if state.epoch else "before_start"
        return "settled"

    @property
    def must_save(self) -> bool:
        """Before this transaction ends. Anything else that is unsaved would be worked out again."""
        return self.dead_letters.written or bool(self._expired)

    def save(self) -> Expired:
        """Writes the exceptions, and says what has expired since the last call. The caller stores `state`."""
        self._groups.save()
        expired = Expired(self._expired, self.backlog.passed_unseen())
        self.state.expired += sum(expired)
        self._expired, self.dead_letters.written = 0, False
        return expired
