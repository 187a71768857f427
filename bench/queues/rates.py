"""Queues in bulk: draining a backlog, publishing beside idle consumers, and the memory of a long backlog.

- `queue`: four clients pull 8,000 messages with max=500, and ack each answer. Each message must come exactly once.
- `idle-consumers`: the HTTP load runs while 50 consumers, which want only tellings, poll with wait=20. It is set
  against a bus with a delivery process and no consumer.
- `behind`: the delivery process's peak resident size, while it copies and counts 1,000,000 snapshots that its consumer
  has not pulled, and then serves 20,000 of them.
"""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import uvloop

from bench import http_rate, rig, workload
from bench.consumer import Consumer, UnavailableError, connected, many_consumers
from bench.rig import Rig, Series, WrongCountError
from streams.bus.clock import iso, now_ms
from tests.harness import Bus

CLIENTS = 4
MOST = 500
IDLE = 50
LONGEST_WAIT = 20
PER_ROUND = 8000
PER_IDLE_ROUND = 4000
BEHIND = 1_000_000
PULLED_WHILE_BEHIND = 20_000


async def wait_for_backlog(consumer: Consumer, count: int, timeout: float = 900) -> None:
    deadline, waiting = time.monotonic() + timeout, None
    async with connected(consumer):
        while waiting != count:
            if time.monotonic() > deadline or (waiting or 0) > count:
                raise WrongCountError(f"the queue counts {waiting} waiting, not {count}")
            await asyncio.sleep(0.2)
            with suppress(UnavailableError):  # it answers once it has caught up
                waiting = (await consumer.status())["waiting"]


async def drain(consumer: Consumer, count: int, most: int = MOST, clients: int = CLIENTS) -> float:
    """Messages a second, until at least `count` have been pulled and their acks answered."""
    seen: set[str] = set()
    began = ended = time.perf_counter()

    async def client() -> None:
        nonlocal ended
        while len(seen) < count:
            if messages := await consumer.pull(max=most, wait=1):
                ids = {message.envelope.message_id for message in messages}
                if len(ids) < len(messages) or ids & seen:
                    raise WrongCountError("a message was offered twice")
                seen.update(ids)
                await consumer.settle("ack", messages)
                ended = time.perf_counter()
            elif time.perf_counter() > ended + 60:
                raise WrongCountError(f"the queue gave {len(seen)} of {count} messages")

    async with connected(consumer):
        await asyncio.gather(*(client() for _ in range(clients)))
    return len(seen) / (ended - began)


def _numbers(on: Rig, per_round: int) -> list[range]:
    """The warm-up's messages, and each round's. The first snapshot of every story costs more, and is in the former."""
    ends = [0, *(on.sized(workload.STORIES + round_ * per_round) for round_ in range(on.rounds + 1))]
    return [range(*each) for each in pairwise(ends)]


def measure_drain(on: Rig) -> Series:
    """The bulk route has a bus of its own, where no delivery role takes CPU from it."""
    series: Series = defaultdict(list)
    with on.bus() as bus, on.bus() as plain:
        tokens = {bus: rig.authorization(bus.start(deliveries=1)), plain: rig.authorization(plain.start())}
        consumer = Consumer(bus)

        def turn(name: str, numbers: range) -> float:
            if name == "bulk":
                return http_rate.bulks(plain, tokens[plain], numbers)
            http_rate.bulks(bus, tokens[bus], numbers)
            uvloop.run(wait_for_backlog(consumer, count := workload.fates(numbers)["accepted"]))
            return uvloop.run(drain(consumer, count))

        warm_up, *rounds = _numbers(on, PER_ROUND)
        for name in ("queue", "bulk"):
            turn(name, warm_up)
        for round_, name in rig.in_turn(["queue", "bulk"], on.rounds):
            series[name].append(turn(name, rounds[round_]))
        uvloop.run(wait_for_backlog(consumer, 0, timeout=10))
        for each in (bus, plain):
            rig.check_topics(each, range(rounds[-1].stop))
    return series


def measure_idle(on: Rig) -> Series:
    """The consumers are in the publisher's workspace, so each message is tested against all their filters."""
    series: Series = defaultdict(list)
    with on.bus() as polled, on.bus() as alone:
        buses = {"polling": polled.start(deliveries=1), "none": alone.start(deliveries=1)}
        consumers = {"polling": many_consumers(polled, rig.WORKSPACE, IDLE, message_types=["telling.*"]), "none": []}
        tokens = {name: rig.authorization(bus) for name, bus in buses.items()}
        warm_up, *rounds = _numbers(on, PER_IDLE_ROUND)
        for name, bus in buses.items():
            uvloop.run(_publish_beside(consumers[name], bus, tokens[name], warm_up))
        for round_, name in rig.in_turn(list(buses), on.rounds):
            numbers = rounds[round_]
            series[name].append(uvloop.run(_publish_beside(consumers[name], buses[name], tokens[name], numbers)))
        for bus in buses.values():
            rig.check_topics(bus, range(rounds[-1].stop))
    return series


async def _publish_beside(consumers: list[Consumer], bus: Bus, authorization: str, numbers: range) -> float:
    async def poll(consumer: Consumer, wait: float) -> None:
        while not await consumer.pull(wait=wait):
            wait = LONGEST_WAIT
        raise WrongCountError("an idle consumer was offered a message")

    async with connected(*consumers), asyncio.TaskGroup() as tasks:
        # The first waits are spread, so that polls end and begin as often as they do in the long run.
        polls = [tasks.create_task(poll(each, n * LONGEST_WAIT / IDLE)) for n, each in enumerate(consumers)]
        await asyncio.sleep(1)
        rate = await http_rate.send_singles(bus, authorization, numbers)
        for each in polls:
            each.cancel()
    return rate


def measure_behind(on: Rig) -> Series:
    """One run. The backlog is written straight to the accepted topic, since judging it would take minutes."""
    with on.bus() as bus:
        consumer, (role,) = Consumer(bus.start(deliveries=1)), bus.deliveries
        uvloop.run(wait_for_backlog(consumer, 0))
        behind = on.sized(BEHIND)
        fill_accepted(bus, rig.WORKSPACE, [workload.story_id(n) for n in range(workload.STORIES)], behind)
        uvloop.run(wait_for_backlog(consumer, behind))
        uvloop.run(drain(consumer, on.sized(PULLED_WHILE_BEHIND)))
        return {"MB": [rig.peak_megabytes(role.process.pid)]}


def fill_accepted(bus: Bus, workspace: str, story_ids: list[str], count: int) -> None:
    """Snapshots of these stories in turn, with the key and the headers that a worker gives them."""
    producer = rig.filler(bus)
    template, correlation_id = workload.template(workload.FEW_ASSETS), workload.snapshot()["correlation_id"]
    shared = {"workspace": workspace, "producer": "bench", "message_type": "story.context"}
    shared |= {"correlation_id": correlation_id, "received_at": iso(now_ms())}
    for number in range(count):
        sequence, at = divmod(number, len(story_ids))
        story_id = story_ids[at]
        own = {"message_id": workload.MESSAGE_ID % number, "story_id": story_id, "intake": f"0:{number}"}
        body = template % (number, story_id.encode(), b"ACTIVE", sequence + 1)
        producer.produce(bus.topics.accepted, body, story_id, headers=shared | own)
        if number % 20_000 == 0:
            producer.flush()
    producer.flush()
