"""The load on a queue service: producers that publish back to back, and a consumer that pulls and acks.

Every message must reach the consumer exactly once before a turn ends.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from statistics import median
from typing import NamedTuple, Protocol

from bench import rig, workload
from bench.load import PAUSE
from bench.rig import WrongCountError

STORIES = 1000
MOST = 100  # messages a pull
_PATIENCE = 120  # seconds


class Snapshot(NamedTuple):
    message_id: str
    story_id: str
    body: bytes


Publish = Callable[[Snapshot], Awaitable[None]]  # returns once the message is accepted


class Puller(Protocol):
    async def pull(self) -> list[str]:
        """Waits for messages, and gives their ids."""

    async def ack(self) -> None:
        """Those of the last pull."""


class Service(Protocol):
    def producer(self) -> AbstractAsyncContextManager[Publish]: ...

    def consumer(self) -> AbstractAsyncContextManager[Puller]: ...


class Traffic:
    """One service's stories. Like a newsroom's, a story has one snapshot in flight at a time."""

    def __init__(self, service: Service) -> None:
        self.sent = 0
        self._service = service
        self._stories = deque((number, 1) for number in range(STORIES))  # each with its next sequence number
        self._unseen: set[str] = set()
        self._unacked = 0
        self._arrived_at = 0.0
        for number in range(STORIES):
            workload.template(number=number)  # made before any clock runs

    async def _publish(self, publish: Publish) -> tuple[float, float]:
        """When it began, and when it was accepted."""
        number, sequence = self._stories.popleft()
        self.sent += 1
        snapshot = Snapshot(*workload.update(self.sent, number, sequence))
        self._unseen.add(snapshot.message_id)
        self._unacked += 1
        began = time.perf_counter()
        await publish(snapshot)
        self._stories.append((number, sequence + 1))
        return began, time.perf_counter()

    @asynccontextmanager
    async def _consuming(self) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Gives a function that waits until all that was sent is acked."""
        acked = asyncio.Event()

        async def consume(puller: Puller) -> None:
            while True:
                if ids := await puller.pull():
                    self._arrived_at = time.perf_counter()
                    if len(self._unseen.intersection(ids)) != len(ids):
                        raise WrongCountError("a message was offered twice, or was never sent")
                    self._unseen.difference_update(ids)
                    await puller.ack()
                    self._unacked -= len(ids)
                    acked.set()

        async def caught_up() -> None:
            while self._unacked:
                acked.clear()
                try:
                    await asyncio.wait_for(acked.wait(), _PATIENCE)
                except TimeoutError:
                    raise WrongCountError(f"{self._unacked} messages did not reach the consumer") from None

        async with self._service.consumer() as puller, asyncio.TaskGroup() as tasks:
            consumer = tasks.create_task(consume(puller))
            yield caught_up
            await caught_up()
            consumer.cancel()

    async def _back_to_back(self, connections: int, goes_on: Callable[[float], bool]) -> dict[str, float]:
        times: list[float] = []

        async def produce(publish: Publish) -> None:
            while goes_on(time.perf_counter() - began):
                async with asyncio.timeout(_PATIENCE):
                    sent_at, accepted_at = await self._publish(publish)
                times.append((accepted_at - sent_at) * 1000)

        async with AsyncExitStack() as stack:
            producers = [await stack.enter_async_context(self._service.producer()) for _ in range(connections)]
            async with self._consuming():
                began = time.perf_counter()
                await asyncio.gather(*map(produce, producers))
                ended = time.perf_counter()
        latency = {"p50": median(times), "p99": rig.percentile(times, 0.99)}
        return {"rate": len(times) / (ended - began), **latency, "behind": max(0, self._arrived_at - ended) * 1000}

    async def _send(self, connections: int, messages: int) -> None:
        last = self.sent + max(1, messages)
        await self._back_to_back(connections, lambda _: self.sent < last)

    async def warm_up(self, messages: int) -> None:
        """Mostly in large batches, which is quick, and then in small ones."""
        await self._send(64, messages - messages // 20)
        await self._send(4, messages // 20)

    async def turn(self, connections: int, seconds: float) -> dict[str, float]:
        """Messages a second, their milliseconds, and how long after the last one the consumer had them all."""
        return await self._back_to_back(connections, lambda passed: passed < seconds)

    async def lone(self, messages: int) -> dict[str, float]:
        """The median milliseconds of a publish while nobody pulls, and from a publish to a waiting consumer."""
        alone, delivered = [], []
        async with self._service.producer() as publish, asyncio.timeout(_PATIENCE):
            for _ in range(messages):
                await asyncio.sleep(PAUSE)
                began, accepted_at = await self._publish(publish)
                alone.append(accepted_at - began)
            async with self._consuming() as caught_up:
                for _ in range(messages):
                    await caught_up()
                    await asyncio.sleep(PAUSE)
                    began, _ = await self._publish(publish)
                    await caught_up()
                    delivered.append(self._arrived_at - began)
        return {"lone": median(alone) * 1000, "to consumer": median(delivered) * 1000}
