"""Feeds a bulk request's events to the intake in waves. A worker plans each: see `streams.gateway.stories.planning`."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, zip_longest

import msgspec

from ingress.routes.publish import Attempt, trace_of
from streams.bus.logs import warn_seldom
from streams.gateway.keys import UUID_LENGTH, record_key
from streams.gateway.stages import too_large
from streams.gateway.stories.planning import Step, clue_of
from streams.gateway.verdict import Refused, refuse
from streams.registry.model import Connection
from streams.wire import bulk_plans
from streams.wire.attestation import Kind
from streams.wire.bulk_plans import QUOTA_SPENT, QUOTA_UNSURE, TURNED_BACK, Plan
from streams.wire.records import Reply, reply_of

# A workspace's bulks share a small window, so that they never queue far ahead of another's lone publish.
CHUNK_EVENTS = 200
CHUNK_BYTES = 1 << 20
_SHRINKING_BESIDE_SINGLES = 4  # of both, because a worker's time goes by the bytes too
CHUNKS_IN_FLIGHT = 3

_PLANNED_BESIDE_SINGLES = 1000  # events, because a worker judges nothing while it plans
_LEAST_PLANNED = 100
_PLANNED_GROWTH = 8  # a plan takes this many times the events that the last wave settled
_SURE_WAVES = 30  # further ones begin only within `_PATIENCE` times the wait for a verdict
_PATIENCE = 3
_EVENTS_PER_TURN = 250

_windows: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CHUNKS_IN_FLIGHT))
_UNSENT = refuse("bus.overloaded", "The bus fell behind, so this event was not sent.")
_BEHIND = "An earlier event of this story in the bulk failed so, and this one was not sent."
_UNPLANNED = Step(None, 0, None)


class _Event(msgspec.Struct, gc=False):
    place: int  # in the request
    body: msgspec.Raw
    key: bytes | None
    message_id: str | None
    clue: msgspec.Raw
    step: Step  # of the last plan that had it
    quota: str | None = None


_Sent = tuple[_Event, asyncio.Future[Reply]]


class BulkSender:
    """Sends no event of a story once an earlier one is known to need a retry, unless that is for the quota."""

    def __init__(self, attempt: Attempt, connection: Connection) -> None:
        self._attempt = attempt
        self._context = attempt.context
        self._who = connection.workspace, connection.client_id
        self._window = _windows[connection.workspace]
        self._trace = trace_of(attempt.request)
        self._replies: dict[int, Reply] = {}  # by place in the request
        self._awaited: dict[int, _Sent] = {}
        self._last: dict[int | None, tuple[_Event, int]] = {}  # by chain: the last one sent, and its ticket
        self._broken: set[int | None] = set()  # chains of which this wave sends no more
        self._failed: dict[bytes | None, tuple[int, Refused]] = {}  # by line: from where, and what its events get
        self._stalled = False  # after a 503, more would only add to the bus's trouble
        self._quota_spent = False

    async def send(self, bodies: Sequence[msgspec.Raw]) -> list[Reply]:
        """A reply for each event, in the order given."""
        limit, events = self._context.settings.max_message_bytes, []
        for place, body in enumerate(bodies):
            if len(body) <= limit:
                clue = clue_of(body)
                key = record_key(clue.story_id, clue.correlation_id)
                message_id = clue.message_id if len(clue.message_id or "") == UUID_LENGTH else None
                events.append(_Event(place, body, key, message_id, msgspec.Raw(bulk_plans.encode(clue)), _UNPLANNED))
            await _give_way(place)
        await self._send_in_waves(events)
        for place, body in enumerate(bodies):  # only now are the stories there to which these refusals belong
            if place not in self._replies:
                self._turn_away(place, body, too_large(limit) if len(body) > limit else _UNSENT)
                await _give_way(place if len(body) <= limit else 0)
        return [self._replies[place] for place in range(len(bodies))]

    async def _send_in_waves(self, left: list[_Event]) -> None:
        deadline = time.monotonic() + _PATIENCE * self._context.settings.verdict_wait_seconds
        waves, most, is_fruitless = 0, len(left), False
        while left and not self._stalled:
            if waves >= _SURE_WAVES and time.monotonic() > deadline:
                warn_seldom("A bulk ran out of time, as its events had to wait for each other", producer=self._who[1])
                return
            if (plan := await self._plan(left[:most])) is None:
                return
            wave = self._wave_of(plan, left, past_quota=is_fruitless)
            await self._send_wave(wave)
            if self._failed:
                for number, event in enumerate(left):
                    self._fail_behind(event)
                    await _give_way(number)
            settled = [self._replies[event.place].status for event in wave if event.place in self._replies]
            waves, most, is_fruitless = waves + 1, _LEAST_PLANNED + _PLANNED_GROWTH * len(settled), 202 not in settled
            left = [event for event in left if event.place not in self._replies]

    async def _plan(self, events: list[_Event]) -> Plan | None:
        """None if no worker has answered."""
        bus = self._context.bus
        events = events[:_PLANNED_BESIDE_SINGLES] if bus.serving_singles else events
        events = _within_bytes(events, bulk_plans.MAX_QUESTION_BYTES, lambda event: event.clue)
        question = bulk_plans.encode([event.clue for event in events])
        reply = await bus.ask(Kind.PLAN, *self._who, question, events[0].key)
        return bulk_plans.plan_in(reply.body) if reply.status == 200 else None

    def _wave_of(self, plan: Plan, left: list[_Event], *, past_quota: bool) -> list[_Event]:
        """As many events as the quota has left cannot take it from each other, and later ones wait for them.

        `past_quota` lets those be refused meanwhile, or a run of refusals would take a wave for every few.
        """
        self._quota_spent |= plan.quota_left == 0
        sure = len(left) if plan.quota_left is None or self._quota_spent else plan.quota_left
        wave = []
        for number, (event, step) in enumerate(zip(left, plan.steps, strict=False)):
            event.step = step
            event.quota = QUOTA_SPENT if self._quota_spent else None if number < sure else QUOTA_UNSURE
            if step.chain is not None and (number < sure or past_quota):
                wave.append(event)
        return wave

    async def _send_wave(self, wave: list[_Event]) -> None:
        self._last.clear()
        self._broken.clear()
        queue, taken = _in_sending_order(wave), 0
        async with asyncio.TaskGroup() as chunks:
            while taken < len(queue) and await self._enter_window():
                share = _SHRINKING_BESIDE_SINGLES if self._context.bus.serving_singles else 1
                next_ones = queue[taken : taken + CHUNK_EVENTS // share]
                chunk = _within_bytes(next_ones, CHUNK_BYTES // share, lambda event: event.body)
                taken += len(chunk)
                chunks.create_task(self._collect(self._send_chunk(chunk)))
                await asyncio.sleep(0)

    async def _enter_window(self) -> bool:
        try:
            async with asyncio.timeout(self._context.settings.verdict_wait_seconds):
                await self._window.acquire()
        except TimeoutError:
            self._stalled = True
            return False
        # A failure can come before the verdicts that `_collect` is still waiting for.
        for event, answer in list(self._awaited.values()):
            if answer.done():
                self._settle(event, answer.result())
        if self._stalled:
            self._window.release()
        return not self._stalled

    def _send_chunk(self, events: list[_Event]) -> list[_Sent]:
        bus, (traceparent, tracestate) = self._context.bus, self._trace
        ask = partial(bus.ask, Kind.PUBLISH, *self._who, traceparent=traceparent, tracestate=tracestate)
        sent = []
        for event in events:
            step = event.step
            if self._stalled or step.chain in self._broken or self._fail_behind(event):
                continue
            before, ticket = self._last.get(step.chain, (None, 0))
            follows, its_id = (ticket, before.message_id) if before and before.place in self._awaited else (0, None)
            body, home = bytes(event.body), step.partition
            answer = ask(body, event.key, partition=home, follows=follows, follows_id=its_id, quota=event.quota)
            self._last[step.chain] = event, bus.last_ticket
            self._awaited[event.place] = event, answer
            sent.append((event, answer))
            if answer.done():
                self._settle(event, answer.result())
        return sent

    async def _collect(self, sent: list[_Sent]) -> None:
        try:
            for event, answer in sent:
                self._settle(event, await answer)
        finally:
            self._window.release()

    def _settle(self, event: _Event, reply: Reply) -> None:
        if self._awaited.pop(event.place, None) is None:
            return
        if reply.status == TURNED_BACK:
            self._broken.add(event.step.chain)
            return
        self._replies[event.place] = reply
        if reply.rule == "bus.overloaded":  # the ingress's own refusal, which no worker has recorded
            self._turn_away(event.place, event.body, msgspec.json.decode(reply.body, type=Refused))
        if reply.status == 503:
            self._stalled = True
        elif reply.rule == "quota.exceeded":
            self._quota_spent = True
            if event.quota != QUOTA_SPENT:
                self._broken.add(event.step.chain)
        elif reply.retry_after and event.step.line is not None:
            self._failed[event.step.line] = event.place, refuse(reply.rule, _BEHIND, reply.retry_after)

    def _fail_behind(self, event: _Event) -> bool:
        """Whether an earlier event of its story has to be retried, so that this one fails too."""
        failure = self._failed.get(event.step.line)
        if failure is None or event.place <= failure[0] or event.place in self._replies:
            return False
        self._turn_away(event.place, event.body, failure[1])
        return True

    def _turn_away(self, place: int, body: msgspec.Raw, refused: Refused) -> None:
        self._attempt.record(refused, bytes(body))
        self._replies[place] = reply_of(0, refused)


def _in_sending_order(wave: list[_Event]) -> list[_Event]:
    """In runs of one partition, which keeps each chain's order. A transaction pays for each partition."""
    by_partition: defaultdict[int, list[_Event]] = defaultdict(list)
    for event in wave:
        by_partition[event.step.partition].append(event)
    runs = (
        [each[at : at + CHUNK_EVENTS] for at in range(0, len(each), CHUNK_EVENTS)] for each in by_partition.values()
    )
    return [event for run in chain.from_iterable(zip_longest(*runs)) if run for event in run]


def _within_bytes(events: list[_Event], most: int, part: Callable[[_Event], msgspec.Raw]) -> list[_Event]:
    """The first of `events`, and as many more as fit."""
    size = 0
    for number, event in enumerate(events):
        size += len(part(event))
        if size > most:
            return events[: max(1, number)]
    return events


async def _give_way(number: int) -> None:
    if number % _EVENTS_PER_TURN == 0:
        await asyncio.sleep(0)
