"""500 live streams on one ingress: its memory, and how soon a kill reaches them all.

The workspace has 2,000 links, and 500 of them are on air. In each round, all streams connect at once to a new ingress,
and each takes every link. Memory is that ingress's peak resident size, less its size before. Then 30 stories are
killed, one at a time. A kill's time runs from its 202 until the last stream has its link.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import median
from typing import Any, cast

import uvloop

from bench import load, rig
from bench.rig import WORKSPACE, Rig, Series, WrongCountError
from tests.harness import Role
from tests.ingress.large_exchanges import resident_mb
from tests.messages import encode
from tests.story_messages import Desk

STREAMS = 500
LINKS = 2000
ON_AIR = 500
KILLS = 30
_ROUTE = f"/v1/tenants/{WORKSPACE}"
_PATIENCE = 120  # seconds


class _Stream(asyncio.Protocol):
    """It only looks for one text at a time, so that 500 of them take little of the machine."""

    def __init__(self) -> None:
        self._tail = b""
        self.expect(b"event: caught_up")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def expect(self, text: bytes) -> None:
        self._text = text
        self.seen_at: asyncio.Future[float] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        if not self.seen_at.done() and self._text in (data := self._tail + data):
            self.seen_at.set_result(time.perf_counter())
        self._tail = data[-64:]

    def connection_lost(self, error: Exception | None) -> None:
        if not self.seen_at.done():
            self.seen_at.set_exception(WrongCountError(f"a stream ended with {self._tail!r}"))


async def _open(port: int, authorization: str) -> _Stream:
    _, stream = await asyncio.get_running_loop().create_connection(_Stream, "127.0.0.1", port)
    stream.transport.write(load.request(f"{_ROUTE}/links/stream", authorization, b"", "GET"))
    return stream


async def _last_of(streams: list[_Stream]) -> float:
    return max(await asyncio.wait_for(asyncio.gather(*(each.seen_at for each in streams)), _PATIENCE))


def _publishes(authorization: str, messages: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    return (load.request(f"{_ROUTE}/messages", authorization, encode(each)) for each in messages)


async def _seed(port: int, producer: str, desks: list[Desk]) -> None:
    stages = (
        [each.snapshot() for each in desks],
        [each.event("link.committed", compliance_gate_status="CLEARED") for each in desks],
        [each.event("telling.started") for each in desks[-len(desks) * ON_AIR // LINKS :]],
    )
    for messages in stages:
        if (statuses := (await load.run([port], [_publishes(producer, messages)] * 64))[1]).keys() != {202}:
            raise WrongCountError(f"the statuses were {dict(statuses)}")


async def _round(ingress: Role, producer: str, auditor: str, doomed: list[Desk], count: int) -> dict[str, float]:
    port, before = ingress.port, resident_mb(ingress)
    streams = await asyncio.gather(*(_open(port, auditor) for _ in range(count)))
    await _last_of(streams)

    publisher, delays = await load.connect(port), []
    for desk in doomed:
        await asyncio.sleep(0.1)
        for stream in streams:
            stream.expect(desk.link_id.encode())
        await publisher.send(_publishes(producer, [desk.snapshot("KILLED")]))
        answered_at = time.perf_counter()
        delays.append((await _last_of(streams) - answered_at) * 1000)
    figures = {"MB": rig.peak_megabytes(ingress.process.pid) - before, "p50": median(delays), "slowest": max(delays)}
    for each in (publisher, *streams):
        each.transport.close()
    return figures


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    with on.bus() as bus:
        ingress, desks = bus.start().ingresses[0], [Desk() for _ in range(on.sized(LINKS))]
        producer, auditor = rig.authorization(bus), rig.authorization(bus, role="auditor")
        uvloop.run(_seed(ingress.port, producer, desks))
        for _ in range(on.rounds):
            doomed = [desks.pop(0) for _ in range(on.sized(KILLS))]
            ingress.stop().start().wait()
            for name, value in uvloop.run(_round(ingress, producer, auditor, doomed, on.sized(STREAMS))).items():
                series[name].append(value)
    return series
