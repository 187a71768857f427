"""Feeds a bulk request's events to the intake, a few chunks at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest

import msgspec
from aiohttp import web

from ingress.context import Context
from ingress.publish import record, traceparent_of
from streams.attestation import Kind
from streams.gateway.keys import skim_key
from streams.gateway.stages import too_large
from streams.gateway.verdict import refuse
from streams.kafka import partition_of
from streams.records import Reply, reply_of
from streams.registry.model import Connection

# A workspace's bulks share a small window, so that they never queue far ahead of another's lone publish.
CHUNK_EVENTS = 200
CHUNK_EVENTS_BESIDE_SINGLES = 50
CHUNK_BYTES = 1 << 20
CHUNKS_IN_FLIGHT = 3

_windows: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CHUNKS_IN_FLIGHT))
_UNSENT = reply_of(0, refuse("bus.overloaded", "The bus fell behind, so this event was not sent."))

_Event = tuple[int, msgspec.Raw, bytes | None, int | None]  # its place in the request, bytes, key and partition


class BulkSender:
    def __init__(self, context: Context, request: web.Request, connection: Connection) -> None:
        self._context = context
        self._request = request
        self._connection = connection
        self._window = _windows[connection.workspace]
        self._replies: list[Reply] = []
        self._stalled = False  # then later snapshots must not overtake one whose fate is unknown

    async def send(self, events: Sequence[msgspec.Raw]) -> list[Reply]:
        """A reply for each event, in the order given."""
        self._replies = [_UNSENT] * len(events)
        queue, sent = await self._in_sending_order(events), 0
        async with asyncio.TaskGroup() as chunks:
            while sent < len(queue) and await self._enter_window():
                most = CHUNK_EVENTS_BESIDE_SINGLES if self._context.bus.serving_singles else CHUNK_EVENTS
                answers = self._send_chunk(queue[sent : sent + most])
                sent += len(answers)
                chunks.create_task(self._collect(answers))
                await asyncio.sleep(0)
        return self._replies

    async def _in_sending_order(self, events: Sequence[msgspec.Raw]) -> list[_Event]:
        """In runs of one partition, which keeps each story's order. A transaction pays for each partition."""
        limit, partitions = self._context.settings.max_message_bytes, self._context.bus.partitions
        by_partition: defaultdict[int | None, list[_Event]] = defaultdict(list)
        for place, event in enumerate(events):
            if len(event) > limit:
                record(self._context, self._request, too_large(limit), bytes(event), self._connection)
                self._replies[place] = reply_of(0, too_large(limit))
            else:
                key = skim_key(event)
                home = None if key is None else partition_of(key, partitions)
                by_partition[home].append((place, event, key, home))
            if place % 250 == 0:
                await asyncio.sleep(0)
        runs = (
            [each[at : at + CHUNK_EVENTS] for at in range(0, len(each), CHUNK_EVENTS)] for each in by_partition.values()
        )
        return [event for run in chain.from_iterable(zip_longest(*runs)) if run for event in run]

    async def _enter_window(self) -> bool:
        try:
            async with asyncio.timeout(self._context.settings.verdict_wait_seconds):
                await self._window.acquire()
        except TimeoutError:
            return False
        if self._stalled:
            self._window.release()
        return not self._stalled

    def _send_chunk(self, events: list[_Event]) -> dict[int, asyncio.Future[Reply]]:
        """Sends the first of `events`, and more up to a bound in bytes or a failure."""
        who, traceparent = (self._connection.workspace, self._connection.client_id), traceparent_of(self._request)
        answers, size = {}, 0
        for place, event, key, home in events:
            answers[place] = self._context.bus.ask(
                Kind.PUBLISH, *who, bytes(event), key, traceparent, partition=home, in_bulk=True
            )
            self._stalled |= answers[place].done()
            if self._stalled or (size := size + len(event)) > CHUNK_BYTES:
                break
        return answers

    async def _collect(self, answers: dict[int, asyncio.Future[Reply]]) -> None:
        try:
            for place, answer in answers.items():
                self._replies[place] = reply = await answer
                self._stalled |= reply.status == 503
        finally:
            self._window.release()
