"""One workspace's publish-to-poll time, while another does what it can to the delivery role.

The other has 1,000 consumers and 20,000 messages that none has pulled. Each case is set against a quiet turn of its
round. Its clients run in a process of their own, and pause for a second after a refusal.

- `seeks`: 8 clients seek their queues to before the first message, again and again.
- `status`: 16 clients ask for their queues' status.
- `looks`: 128 clients look into one queue, and each answer has 4 MB.
- `consumers`: 4 clients ask for the list of consumers.
- `reset`: the workspace is reset, as the turn begins. Before each further round it gets 2,000 new messages.
"""

import asyncio
import multiprocessing
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from multiprocessing.connection import Connection as Pipe
from statistics import median

import uvloop

from bench import load, rig, workload
from bench.consumer import Consumer, many_consumers
from bench.queues.latency import deliveries
from bench.queues.rates import fill_accepted, wait_for_backlog
from bench.rig import WORKSPACE, Rig, Series, WrongCountError
from tests.harness import Bus

CONSUMERS = 1000
BACKLOG = 20_000
TIMED = 50  # messages in a turn
_REFILL = 2000
_NOISY = "noisy"
_CALM_SECONDS = 1


def _make_noise(port: int, requests: list[bytes], once: bool, pipe: Pipe) -> None:
    """In its own process. It says when it has begun, and gives the statuses once it is told to stop."""

    async def client(connection: load.Connection, request: bytes) -> None:
        while True:
            before = connection.statuses[200]
            await connection.send(iter([request]))
            if connection.statuses[200] == before:
                await asyncio.sleep(1)
            if once or pipe.poll():
                return

    async def main() -> Counter[int]:
        connections = [await load.connect(port) for _ in requests]
        pipe.send(None)
        await asyncio.gather(*map(client, connections, requests))
        return sum((each.statuses for each in connections), Counter[int]())

    pipe.send(uvloop.run(main()))
    pipe.recv()


@contextmanager
def _noise(bus: Bus, case: str, requests: list[bytes]) -> Iterator[None]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    ours, theirs = context.Pipe()
    process = context.Process(target=_make_noise, args=(bus.ingresses[0].port, requests, case == "reset", theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield
        ours.send(None)
        statuses = ours.recv()
    finally:
        process.kill()
        process.join()
    if not statuses[200] or statuses.keys() - {200, 429, 503}:
        raise WrongCountError(f"the statuses of {case} were {dict(statuses)}")
    time.sleep(_CALM_SECONDS)


def _loops(bus: Bus, consumers: list[Consumer]) -> dict[str, list[bytes]]:
    seek = b'{"to":"2020-01-01T00:00:00Z"}'
    return {
        "seeks": [each.raw("seek", seek, "POST") for each in consumers[1:9]],
        "status": [each.raw("status") for each in consumers[9:25]],
        "looks": [consumers[0].raw("messages?max=1000&visibility=0")] * 128,
        "consumers": [_as_admin(bus, "GET", "consumers")] * 4,
    }


def _as_admin(bus: Bus, method: str, path: str) -> bytes:
    return load.request(f"/v1/tenants/{_NOISY}/{path}", f"Bearer {bus.admin_token}", b"", method)


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    many, backlog, timed = map(on.sized, (CONSUMERS, BACKLOG, TIMED))
    with on.bus() as bus:
        bus.changes.create_workspace(_NOISY)
        consumers = many_consumers(bus, _NOISY, many)
        victim, authorization = Consumer(bus), rig.authorization(bus.start(deliveries=1))
        noisy_authorization, starts = rig.authorization(bus, _NOISY), count(0, timed)
        fill_accepted(bus, _NOISY, [workload.story_id(n) for n in range(workload.STORIES)], backlog)
        uvloop.run(wait_for_backlog(consumers[-1], backlog))

        def turn() -> list[float]:
            start = next(starts)
            return uvloop.run(deliveries(bus, WORKSPACE, authorization, victim, range(start, start + timed)))

        def compare(case: str, requests: list[bytes], quiet: list[float]) -> None:
            with _noise(bus, case, requests):
                times = turn()
            series[case].append(median(times))
            series[f"{case} quiet"].append(median(quiet))

        turn()  # it warms up
        for _ in range(on.rounds):
            quiet = turn()
            for case, requests in _loops(bus, consumers).items():
                compare(case, requests, quiet)
        for round_ in range(on.rounds):
            if round_:
                refill = [load.bulk(_NOISY, noisy_authorization, range(at, at + 500)) for at in range(0, _REFILL, 500)]
                uvloop.run(load.one_by_one(bus.ingresses[0].port, refill, 0, only=200))
                time.sleep(_CALM_SECONDS)
            compare("reset", [_as_admin(bus, "POST", "reset")], turn())
            uvloop.run(wait_for_backlog(consumers[-1], 0))
    return series
