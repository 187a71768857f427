"""From the start of a publish until a waiting poll has the message, beside a stuck story.

In `stuck`, two clients nack a story's first messages, with a delay of a second, whenever they come. 100,000 wait behind
the first. Each round times 200 messages of other stories, against a queue with no stuck story.
"""

import asyncio
import time
from collections import defaultdict

import uvloop

from bench import load, rig, workload
from bench.consumer import Consumer, connected
from bench.load import LONE, PAUSE
from bench.queues.rates import LONGEST_WAIT, fill_accepted, wait_for_backlog
from bench.rig import Rig, Series, WrongCountError
from tests.harness import Bus

STUCK_STORY = "stuck"
BEHIND_STUCK = 100_000
_NACK_DELAY = 1


async def deliveries(
    bus: Bus, workspace: str, authorization: str, consumer: Consumer, numbers: range, clients: int = 1
) -> list[float]:
    """Each message's milliseconds. The next is sent once the last is acked, and its client polls again."""
    arrivals: asyncio.Queue[tuple[str, float]] = asyncio.Queue()

    async def client() -> None:
        while True:
            messages, arrived = await consumer.pull(wait=LONGEST_WAIT, visibility=10), time.perf_counter()
            if stuck := [message for message in messages if message.story_id == STUCK_STORY]:
                await consumer.settle("nack", stuck, delay_seconds=_NACK_DELAY)
            if others := [message for message in messages if message.story_id != STUCK_STORY]:
                await consumer.settle("ack", others)
                for message in others:
                    arrivals.put_nowait((message.envelope.message_id, arrived))

    times = []
    async with connected(consumer), asyncio.TaskGroup() as tasks:
        polls = [tasks.create_task(client()) for _ in range(clients)]
        connection = await load.connect(bus.ingresses[0].port)
        for number in (each for each in numbers if workload.fate(each) == "accepted"):
            request = iter(load.singles(workspace, authorization, range(number, number + 1)))
            await asyncio.sleep(PAUSE)
            began = time.perf_counter()
            await connection.send(request)
            message_id, arrived = await asyncio.wait_for(arrivals.get(), 60)
            if message_id.encode() not in workload.item(number).body:
                raise WrongCountError(f"the poll returned {message_id}, which was not the last message sent")
            times.append((arrived - began) * 1000)
        connection.transport.close()
        for each in polls:
            each.cancel()
    return times


def measure_stuck(on: Rig) -> Series:
    """Two workspaces of one bus. Two clients share each queue, so that one polls while the other nacks."""
    series: Series = defaultdict(list)
    with on.bus() as bus:
        bus.start(deliveries=1)
        size, stuck = on.sized(2 * LONE), 1 + on.sized(BEHIND_STUCK)
        names = [bus.changes.create_workspace(name).name for name in ("stuck", "usual")]
        tokens = {name: rig.authorization(bus, name) for name in names}
        consumers = {name: Consumer(bus, name, max_receives=None) for name in names}
        fill_accepted(bus, "stuck", [STUCK_STORY], stuck)
        uvloop.run(wait_for_backlog(consumers["stuck"], stuck))
        for round_, name in rig.in_turn(names, on.rounds + 1):
            numbers = range(round_ * size, (round_ + 1) * size) if round_ else range(size // 4)
            times = uvloop.run(deliveries(bus, name, tokens[name], consumers[name], numbers, clients=2))
            if round_:
                series[name].append(rig.percentile(times, 0.99))
        uvloop.run(wait_for_backlog(consumers["stuck"], stuck, timeout=30))
    return series
