"""`push`: draining a backlog of 2,500 messages by webhook, against pulling it by tens and acking each answer.

The endpoint is an aiohttp server in this process, on loopback, which answers 204 at once. Pushing is timed from its
first request until the queue has taken the last ack. Each message must come exactly once.
"""

import asyncio
import time
from collections import defaultdict

import msgspec
import uvloop
from aiohttp import web

from bench import http_rate, rig, workload
from bench.consumer import Consumer, Message, connected
from bench.queues import rates
from bench.rig import WORKSPACE, Rig, Series, WrongCountError
from somgate import processes
from tests.harness import Bus

PER_ROUND = 2500
_PATIENCE = 300


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    size = on.sized(PER_ROUND)
    with on.bus() as bus:
        bus.values["push_allow"] = "127.0.0.1/32"
        authorization = rig.authorization(bus.start(deliveries=1))
        turns = [(None, name) for name in ("push", "pull")] + list(rig.in_turn(["push", "pull"], on.rounds))
        for number, (round_, name) in enumerate(turns):
            connection, _ = bus.changes.create_connection(WORKSPACE, name="bench", role="consumer")
            consumer, numbers = Consumer(bus, made=connection), range(number * size, (number + 1) * size)
            http_rate.bulks(bus, authorization, numbers)
            uvloop.run(rates.wait_for_backlog(consumer, count := workload.fates(numbers)["accepted"]))
            if name == "push":
                rate = uvloop.run(_push(bus, consumer, connection.client_id, count))
            else:
                rate = uvloop.run(rates.drain(consumer, count, most=10, clients=1))
            bus.changes.delete(connection.client_id)
            if round_ is not None:
                series[name].append(rate)
        rig.check_topics(bus, range(len(turns) * size))
    return series


async def _push(bus: Bus, consumer: Consumer, client_id: str, count: int) -> float:
    ids: list[str] = []
    began, all_came, port = 0.0, asyncio.Event(), processes.free_port()

    async def receive(request: web.BaseRequest) -> web.Response:
        nonlocal began
        began = began or time.perf_counter()
        ids.append(msgspec.json.decode(await request.read(), type=Message).envelope.message_id)
        if len(ids) == count:
            all_came.set()
        return web.Response(status=204)

    await (runner := web.ServerRunner(web.Server(receive, access_log=None))).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        await asyncio.to_thread(bus.changes.update_connection, client_id, push_url=f"http://127.0.0.1:{port}/")
        async with asyncio.timeout(_PATIENCE), connected(consumer):
            await all_came.wait()
            while (status := await consumer.status())["waiting"] or status["in_flight"]:
                pass
        ended = time.perf_counter()
    finally:
        await runner.cleanup()
    if not len(ids) == len(set(ids)) == count:
        raise WrongCountError(f"{len(ids)} messages were pushed, {len(set(ids))} of them distinct, not {count}")
    return count / (ended - began)
