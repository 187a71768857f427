"""How long one message takes: in a steady stream, and beside another workspace's bulks.

- `steady`: a direct producer sends 200 messages a second. Kafka Streams commits every 10 ms.
- `neighbours`: one workspace sends bulks of 20 MB back to back, while another publishes singly.
"""

import asyncio
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

import uvloop

from bench import load, rig, workload
from bench.load import LONE, PAUSE
from bench.peers import contenders
from bench.rig import WORKSPACE, Rig, Series
from streams import kafka
from streams.kafka import OFFSET_END, TopicPartition
from tests.harness import Bus

STEADY_RATE = 200
STEADY = 800
STEADY_WARM_UP = 20_000
BULK = 1800
BULKS_PER_ROUND = 6


def measure_steady(on: Rig) -> Series:
    series: Series = defaultdict(list)
    warm_up, size = on.sized(STEADY_WARM_UP), on.sized(STEADY)
    starts: dict[str, contenders.Start] = {
        "somgate": contenders.somgate,
        "Kafka Streams": partial(contenders.kafka_streams, commit_ms=10),
    }
    with ExitStack() as stack:
        buses = {name: stack.enter_context(on.bus()) for name in starts}
        for name, bus in buses.items():
            rig.fill_intake(bus, range(warm_up))
            process = stack.enter_context(contenders.running(starts[name], bus, "steady"))
            rig.wait_until_drained(bus, process, workload.fates(range(warm_up))["accepted"])
        for round_, name in rig.in_turn(list(starts), on.rounds + 1):
            first = warm_up + round_ * size
            times = _steady(buses[name], range(first, first + size))
            if round_:
                series[f"{name} p50"].append(median(times))
                series[f"{name} p99"].append(rig.percentile(times, 0.99))
        for bus in buses.values():
            rig.check_topics(bus, range(warm_up + (on.rounds + 1) * size))
    return series


def _steady(bus: Bus, numbers: range) -> list[float]:
    """Milliseconds from each produce call until a read-committed consumer has the message."""
    items, headers = [workload.item(n) for n in numbers], [("authorization", rig.authorization(bus))]
    producer: Any = kafka.producer(bus.settings, {"linger.ms": 0, "enable.idempotence": True})
    producer.list_topics(bus.topics.intake)
    consumer = kafka.reader(bus.settings)
    consumer.assign([TopicPartition(bus.topics.accepted, each, OFFSET_END) for each in range(rig.PARTITIONS)])
    consumer.poll(1.2)  # time for both clients to connect
    sent_at: dict[bytes, float] = {}

    def send() -> None:
        began = time.perf_counter()
        for number, item in enumerate(items):
            time.sleep(max(0, began + number / STEADY_RATE - time.perf_counter()))
            sent_at.setdefault(item.body, time.perf_counter())
            producer.produce(bus.topics.intake, item.body, item.key, headers=headers)
        producer.flush()

    (sender := threading.Thread(target=send)).start()
    times = []
    for _ in range(workload.fates(numbers)["accepted"]):
        record: Any = consumer.poll(30)
        if record is None:
            raise rig.WrongCountError("a message did not reach the accepted topic")
        times.append((time.perf_counter() - sent_at[record.value()]) * 1000)
    sender.join()
    consumer.close()
    return times


def measure_beside_bulks(on: Rig) -> Series:
    series: Series = defaultdict(list)
    with on.bus() as bus:
        port = bus.start().ingresses[0].port
        bus.changes.create_workspace("neighbour")
        ours, theirs = rig.authorization(bus), rig.authorization(bus, "neighbour")
        sent, per_round = 0, BULK * on.sized(BULKS_PER_ROUND)

        def lone() -> bytes:
            nonlocal sent
            sent += 1
            return load.singles(WORKSPACE, ours, range(sent - 1, sent))[0]

        async def beside(bulks: list[bytes]) -> list[float]:
            busy = asyncio.create_task(load.run([port], [iter(bulks)]))
            return await load.one_by_one(port, (lone() for _ in iter(busy.done, True)), PAUSE)

        uvloop.run(load.one_by_one(port, [lone() for _ in range(on.sized(LONE))], 0))
        for round_, name in rig.in_turn(["quiet", "beside bulks"], on.rounds):
            if name == "quiet":
                times = uvloop.run(load.one_by_one(port, [lone() for _ in range(on.sized(2 * LONE))], PAUSE))
            else:
                firsts = range(round_ * per_round, (round_ + 1) * per_round, BULK)
                times = uvloop.run(beside([load.bulk("neighbour", theirs, range(at, at + BULK)) for at in firsts]))
            series[name].append(rig.percentile(times, 0.99))
        rig.check_topics(bus, range(sent), range(on.rounds * per_round))
    return series
