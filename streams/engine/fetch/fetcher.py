"""Asks the intake partitions' leaders for committed batches, and keeps them compressed."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from streams.bus.logs import warn_seldom
from streams.bus.settings import KafkaSettings, SetupError
from streams.engine.fetch import record_batches
from streams.engine.fetch.cursor import Advance, Cursor
from streams.kafka import Admin
from streams.kafka.admin_client import Address
from streams.kafka.broker_requests import ERRORS, Connector
from streams.kafka.fetch_connection import FetchConnection

_READ_COMMITTED = 1
_WAIT_MS = 500
_PARTITION_BYTES = 1 << 20
_RESPONSE_BYTES = 8 << 20
_PREFETCH_BYTES = 4 << 20
_FETCH_TIMEOUT_MS = 15_000
_METADATA_TIMEOUT_MS = 2000
_REMADE_SECONDS = 3  # a topic that has been made again brings a take-over by then, which closes this fetcher
_RETRY_SECONDS = 0.05

Leader = tuple[Address, tuple[int, ...]]  # with the partitions that it leads


class Fetcher:
    """Make it on the event loop. Reconnects for ever, with a warning; the watchdog ends a worker that is stuck."""

    def __init__(self, settings: KafkaSettings, topic: str, starts: Mapping[int, int], admin: Admin) -> None:
        self._connector = Connector(settings)
        self._topic = topic
        self._admin = admin
        self._cursors = {partition: Cursor(partition, start) for partition, start in starts.items()}
        self._fetched: deque[tuple[Advance, int]] = deque()  # each with its size
        self._prefetched = 0
        self._leaders_with_more: set[Address] = set()
        self._arrived = asyncio.Event()
        self._room = asyncio.Event()
        self._room.set()
        self._task = asyncio.create_task(self._follow_leaders())

    @property
    def has_more(self) -> bool:
        """Whether a leader held back records that did not fit its last answer."""
        return bool(self._leaders_with_more)

    def take(self) -> Advance | None:
        """Raises what ended the fetching, if anything has."""
        if self._task.done():
            self._task.result()
        if not self._fetched:
            self._arrived.clear()
            return None
        advance, size = self._fetched.popleft()
        self._prefetched -= size
        if self._prefetched < _PREFETCH_BYTES:
            self._room.set()
        return advance

    async def wait(self, seconds: float) -> None:
        """Until there may be something to take."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._arrived.wait()

    def stop_waiting(self) -> None:
        self._arrived.set()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _follow_leaders(self) -> None:
        """One task for each leader. A leader that fails must not disturb the others."""
        running: dict[Leader, asyncio.Task[None]] = {}
        brokers = deque(self._connector.seeds)
        try:
            while True:
                try:
                    with closing(await self._connector.connect(brokers[0], _METADATA_TIMEOUT_MS)) as connection:
                        while True:
                            metadata = await connection.send(MetadataRequest([self._topic], False))
                            addresses = {node: (host, port) for node, host, port, *_ in metadata.brokers}
                            brokers += [each for each in addresses.values() if each not in brokers]
                            await self._fetch_for_a_while(running, self._leaders(metadata, addresses))
                except ERRORS as error:
                    event = "Cannot ask Kafka for a topic's leaders"
                    warn_seldom(event, topic=self._topic, broker=brokers[0], cause=repr(error))
                    brokers.rotate(-1)
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            for task in running.values():
                task.cancel()

    def _leaders(self, metadata: Any, addresses: Mapping[int, Address]) -> set[Leader]:
        led = defaultdict(list)
        for _, partition, leader, *_ in metadata.topics[0][-1]:
            if partition in self._cursors and leader in addresses:
                led[addresses[leader]].append(partition)
        return {(address, tuple(sorted(partitions))) for address, partitions in led.items()}

    async def _fetch_for_a_while(self, running: dict[Leader, asyncio.Task[None]], leaders: set[Leader]) -> None:
        for moved in running.keys() - leaders:
            running.pop(moved).cancel()
        for leader in leaders - running.keys():
            running[leader] = asyncio.create_task(self._fetch_from(*leader))
        if leaderless := self._cursors.keys() - {each for _, partitions in leaders for each in partitions}:
            warn_seldom("Partitions have no leader", topic=self._topic, partitions=sorted(leaderless))
        else:
            await asyncio.wait(running.values(), timeout=1, return_when=asyncio.FIRST_COMPLETED)
        for ended in [leader for leader, task in running.items() if task.done()]:
            running.pop(ended).result()
        await asyncio.sleep(_RETRY_SECONDS)

    async def _fetch_from(self, leader: Address, partitions: tuple[int, ...]) -> None:
        cursors = deque(self._cursors[partition] for partition in partitions)
        try:
            with closing(await FetchConnection.open(self._connector, leader, _FETCH_TIMEOUT_MS)) as connection:
                while True:
                    await self._room.wait()
                    places = [
                        (each.partition, each.fetch_offset, _RESPONSE_BYTES if each.looking_back else _PARTITION_BYTES)
                        for each in cursors
                    ]
                    request = FetchRequest(_WAIT_MS, 1, _RESPONSE_BYTES, _READ_COMMITTED, [(self._topic, places)])
                    response = await connection.send(request)
                    answers = [answer for _, answers in response.topics for answer in answers]
                    answers.sort(key=lambda answer: bool(answer[1]))  # one partition's error must not starve the rest
                    more = [await self._read(answer, cursors[0]) for answer in answers]
                    (self._leaders_with_more.add if any(more) else self._leaders_with_more.discard)(leader)
                    cursors.rotate(-1)  # only the first partition is sure to get a batch that is over the bounds
        except ERRORS as error:
            warn_seldom("Fetching failed, and is tried again", topic=self._topic, broker=leader, cause=repr(error))
        finally:
            self._leaders_with_more.discard(leader)

    async def _read(self, answer: tuple[Any, ...], favoured: Cursor) -> bool:
        """One partition's part of a response. Whether the partition has more."""
        partition, code, _, end, _, aborted, *_, data = answer
        cursor, advance = self._cursors[partition], None
        if code == errors.OffsetOutOfRangeError.errno and cursor.looking_back:
            cursor.end_look(farthest=True)
        elif code == errors.OffsetOutOfRangeError.errno:
            advance = await self._pass_retention(cursor)
        elif code == errors.CorruptRecordException.errno:
            ends = await asyncio.to_thread(self._admin.offsets, self._topic, [partition], stable=True)
            advance = cursor.examine([], end := ends[partition], called_corrupt=True)
        elif code == errors.TopicAuthorizationFailedError.errno:
            raise SetupError(f"This Kafka user may not read {self._topic}. `somgate doctor` lists the missing rights.")
        elif code:
            raise errors.for_code(code)(f"partition {partition}")
        elif cursor.offset < end:
            batches = list(record_batches.split(data or b"", distrust_lengths=cursor.looking_back))
            advance = cursor.read(batches, aborted or ())
            if advance is None and (batches or cursor is favoured):
                event = "Kafka has records, but does not give them. They are asked for again"
                warn_seldom(event, topic=self._topic, partition=partition, offset=cursor.offset)
                advance = cursor.examine(batches, end)
        if advance:
            self._fetched.append((advance, size := len(data or b"")))
            self._prefetched += size
            self._arrived.set()
            if self._prefetched >= _PREFETCH_BYTES:
                self._room.clear()
        return advance is not None and bool(cursor.offset < end)

    async def _pass_retention(self, cursor: Cursor) -> Advance:
        starts = await asyncio.to_thread(self._admin.offsets, self._topic, [cursor.partition], earliest=True)
        if (first := starts[cursor.partition]) <= cursor.offset:
            warn_seldom("A partition ends before its reader's offset", topic=self._topic, partition=cursor.partition)
            await asyncio.sleep(_REMADE_SECONDS)
            raise LookupError(f"partition {cursor.partition} of {self._topic} ends before offset {cursor.offset}")
        return cursor.skip_to(first, "retention")
