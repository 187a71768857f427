"""A queue as the rest of the process sees it. All that touches it goes through `run`, in its workspace's share."""

import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from streams.bus.clock import now_ms
from streams.bus.logs import fields, log
from streams.delivery.alarms.queue_alarms import QueueAlarms
from streams.delivery.queue.log import Head
from streams.delivery.services import Services
from streams.delivery.serving import queue_store
from streams.delivery.serving.admission import QueueAdmission
from streams.delivery.serving.owned_queue import OwnedQueue
from streams.delivery.serving.polls import Polls
from streams.delivery.sharing import defects
from streams.delivery.sharing.defects import DEFECT, DefectError
from streams.delivery.sharing.shares import Shares
from streams.delivery.steps import Steps
from streams.gateway.verdict import RefusalError, refuse
from streams.registry.model import Connection
from streams.wire.queue_requests import UNCONFIRMED_SECONDS

T = TypeVar("T")

_RELOAD_SECONDS = 1  # the least between two loads, so that a lasting defect makes no hot loop
_LEVEL_SECONDS = 5
_DELETED = refuse("producer.not_registered", "The connection is deleted.")
_UPKEEP = " upkeep"  # the lane of all queues that nobody is polling


class GuardedQueue:
    def __init__(
        self,
        services: Services,
        shares: Shares,
        admission: QueueAdmission,
        partition: int,
        connection: Connection,
        ends_in_kafka: list[int],
    ) -> None:
        self.connection = connection
        self.owned: OwnedQueue | None = None  # None: it is yet to be loaded, or loaded again
        self._services, self._shares, self._partition = services, shares, partition
        self._admission, self._ends_in_kafka = admission, ends_in_kafka
        self._name = connection.client_id.encode()
        self._changed = False  # since the queue was last told of the registry
        self._load_at = 0.0
        self._cleared_to = 0  # the epoch before which it has no entries
        self._planned: set[str] = set()
        self.alarms = QueueAlarms(services, admission, partition, connection)

    def change(self, connection: Connection) -> None:
        """Of the connection, or of its workspace's removals. The queue is told before its next step."""
        self.connection, self._changed = connection, True
        if self.owned:
            self.owned.due_at = 0
        if connection.deleted_at is not None:
            self._plan("removal", self._remove, chore=False)
            self._plan("closing alarms", self.alarms.close_all, chore=False)

    def arrived(self, partition: int, stop: int, kinds: list[tuple[Head, int]]) -> None:
        """Each head stands for so many that a filter cannot tell from it."""
        if (owned := self.owned) is None:
            return
        try:
            if wanted := sum([count for head, count in kinds if owned.wants(head)]):
                owned.arrived(partition, stop, wanted)
                self.alarms.notice(owned)
        except Exception as error:
            defects.reported(error, self.connection.workspace, self.connection.client_id)
            self.owned = None
            self._plan("refusing", lambda: _refuse_passing(owned.polls), chore=False)
            return
        if wanted and owned.polls.waiting:
            owned.due_at = 0
            self.plan(0)

    def plan(self, now: int) -> None:
        """Asks for the time that it needs by now."""
        if (owned := self.owned) is None:
            if monotonic() >= self._load_at:
                self._plan("load", lambda: self.run(_plan_again), chore=False)
            return
        if owned.due_at <= now:
            if owned.polls.has_pulls:
                self._plan("delivery", lambda: self.run(_turn), chore=False)
            elif owned.polls.waiting:
                self._plan("looks", lambda: self.run(_turn), chore=True)
            else:
                self._plan("upkeep", lambda: self.run(_turn), chore=True, lane=_UPKEEP)
        if owned.polls.unconfirmed and owned.polls.overdue():
            self._plan("taking back", lambda: self.run(self._take_back), chore=False)
        if self.alarms.due_at <= now:
            self._plan("alarms", lambda: self.run(self.alarms.turn), chore=False, lane=self.alarms.lane)
        if owned.queue.state.epoch > self._cleared_to:
            self._plan("clearing", lambda: self.run(self._clear), chore=True)

    def _plan(self, kind: str, begin: Callable[[], Steps[bool | None]], *, chore: bool, lane: str = "") -> None:
        """At most one of each kind. The work says whether more is due at once."""

        def work() -> Steps[None]:
            more = None
            with suppress(RefusalError, TimeoutError):  # it is planned again if it is still due
                more = yield from begin()
            self._planned.remove(kind)
            if more:
                self.plan(now_ms())

        if kind not in self._planned:
            self._planned.add(kind)
            connection = self.connection
            self._shares.add(work(), connection.workspace, self._partition, lane or connection.client_id, chore=chore)

    def run(self, handler: Callable[[OwnedQueue], Steps[T]]) -> Steps[T]:
        """Raises RefusalError or TimeoutError. After a defect, the queue is as it was before that step."""
        load_at = self._load_at
        while self.owned is None and monotonic() < load_at:
            yield False
        self._require_living()
        if self.owned is None and self._load_at != load_at:  # another has just tried
            raise DefectError(DEFECT)
        connection, buffer = self.connection, self._services.app.buffer
        if self.owned is None:
            yield from defects.guarded(self._load(), buffer, connection.workspace, connection.client_id)
        owned = self.owned
        assert owned is not None
        steps = defects.guarded(self._follow(owned, handler), buffer, connection.workspace, connection.client_id)
        while self.owned is owned:
            self._require_living()
            waiting = list(owned.polls.waiting.values())
            try:
                more = next(steps)
            except StopIteration as stop:
                result: T = stop.value
                return result
            except DefectError:
                self.owned = None
                owned.polls.refuse(waiting, DEFECT)
                raise
            yield more
        self._require_living()
        raise DefectError(DEFECT)

    def _require_living(self) -> None:
        if self.connection.deleted_at is not None:
            raise RefusalError(_DELETED)

    def _load(self) -> Steps[None]:
        yield from ()
        self._load_at = monotonic() + _RELOAD_SECONDS
        self.owned = OwnedQueue(self._services, self.connection, self._ends_in_kafka, now_ms())
        self._ends_in_kafka = [sys.maxsize] * len(self._ends_in_kafka)  # they say nothing of a later load
        self._changed = True

    def _follow(self, owned: OwnedQueue, handler: Callable[[OwnedQueue], Steps[T]]) -> Steps[T]:
        """Each step begins with the registry as it is, and ends with a whole change."""
        steps = handler(owned)
        while True:
            if self._changed:
                self._changed = False
                owned.change(self.connection)
                if self.connection.suspended:
                    owned.polls.refuse_all(refuse("producer.not_registered", "The connection is suspended."))
            try:
                more = next(steps)
            except StopIteration as stop:
                _save_if_due(owned)
                self.alarms.notice(owned)
                result: T = stop.value
                return result
            except (RefusalError, TimeoutError):
                _save_if_due(owned)
                raise
            _save_if_due(owned)
            yield more

    def confirm(self, lease: int) -> None:
        """At once, so that no backlog of work can cost a client its lease."""
        Polls.unstore(self._services, self._name, lease)
        if self.owned:
            self.owned.polls.unconfirmed.pop(lease, None)

    def _take_back(self, owned: OwnedQueue) -> Steps[bool]:
        """Only once the requests have been read to their end, because a confirmation may be among them."""
        overdue = owned.polls.overdue()
        yield from self._admission.level(self._partition, _LEVEL_SECONDS)
        for lease in overdue:
            if ingress := owned.polls.give_up(lease):
                event = f"An ingress did not confirm an answer in {UNCONFIRMED_SECONDS} s. Its messages are taken back"
                about = {"workspace": self.connection.workspace, "consumer": self.connection.client_id}
                log.warning(event, extra=fields(**about, ingress=ingress))
                owned.queue.undo_pull(lease)
        owned.changed(now_ms())
        return True

    def _clear(self, owned: OwnedQueue) -> Steps[None]:
        epoch = owned.queue.state.epoch
        yield from queue_store.remove_before(self._services.exceptions, self._name, epoch)
        self._cleared_to = epoch

    def _remove(self) -> Steps[None]:
        """Its polls are told at once, and its entries go as a chore."""
        yield from ()
        owned, self.owned = self.owned, None
        (owned.polls if owned else Polls(self._services, self._name, now_ms())).close(_DELETED)
        self._plan("emptying", self._empty, chore=True)

    def _empty(self) -> Steps[None]:
        if self._services.queues.get(self._name) is not None:
            yield from queue_store.remove_before(self._services.exceptions, self._name, queue_store.ALL_EPOCHS)
            self._services.queues.delete(self._name)


def _turn(owned: OwnedQueue) -> Steps[bool]:
    yield from ()
    return owned.turn(now_ms())


def _plan_again(_: OwnedQueue) -> Steps[bool]:
    """The first turn counts the backlog, which is a chore unless somebody is polling."""
    yield from ()
    return True


def _refuse_passing(polls: Polls) -> Steps[None]:
    """The stored ones are loaded with the queue."""
    yield from ()
    polls.refuse([poll for poll in polls.waiting.values() if not poll.stored], DEFECT)


def _save_if_due(owned: OwnedQueue) -> None:
    if owned.queue.must_save:
        owned.save(now_ms())
