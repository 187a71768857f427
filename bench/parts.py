"""Costs of single parts: the stages as a snapshot grows, and three ways of fetching.

The stateless stages are the size, JSON, digest, SOM and grant checks. Four calls into native libraries already take
three times as long as parsing alone: parsing takes 12 µs, the schemas 14, the canonical form 9 and the hash 3.
msgspec's sorted encoder cannot make the canonical form, because it does not write `1.0` and `1e-7` as stored digests
need.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from bench import rig, workload
from bench.peers.stages import GATEWAY, TERMS, Judge
from bench.rig import Rig, Series, WrongCountError
from streams import kafka
from streams.engine.fetch.feed import Feed
from streams.gateway.parsing import document
from tests.harness import Bus

ASSETS = (50, 500)
JUDGED = 500
FETCHED = 40_000


def measure_assets(on: Rig) -> Series:
    """Microseconds for all stages, with reading and writing the story's state."""
    series: Series = defaultdict(list)
    for _, count in rig.in_turn([str(count) for count in ASSETS], on.rounds):
        template = workload.template(int(count))
        bodies = [template % (number, b"story", b"ACTIVE", number) for number in range(JUDGED)]
        table: dict[bytes, bytes] = {}
        judge = Judge(table.get, table.__setitem__)
        began = time.process_time()
        outcomes = [judge(body, 0, "0:0") for body in bodies]
        series[count].append((time.process_time() - began) * 1e6 / JUDGED)
        if not all(outcome and outcome[0] == "accepted" for outcome in outcomes):
            raise WrongCountError("a snapshot was not accepted")
    return series


def measure_stages(on: Rig) -> Series:
    """Microseconds for a snapshot's stateless stages, and for parsing it alone."""
    series: Series = defaultdict(list)
    bodies = [item.body for item in map(workload.item, range(workload.STORIES)) if item.fate == "accepted"]
    steps: dict[str, Callable[[bytes], object]] = {
        "stateless": partial(GATEWAY.examine, terms=TERMS),
        "parsing": document.parse,
    }
    for _, name in rig.in_turn(list(steps), on.rounds):
        began = time.process_time()
        for body in bodies:
            steps[name](body)
        series[name].append((time.process_time() - began) * 1e6 / len(bodies))
    return series


def measure_fetching(on: Rig) -> Series:
    """Microseconds per record on the thread that would also judge it."""
    series: Series = defaultdict(list)
    with on.bus() as bus:
        rig.fill_intake(bus, range(FETCHED))
        for _, name in rig.in_turn(["somgate", "aiokafka", "librdkafka"], on.rounds):
            began = time.thread_time()
            uvloop.run({"somgate": _with_feed, "aiokafka": _with_aiokafka, "librdkafka": _with_librdkafka}[name](bus))
            series[name].append((time.thread_time() - began) * 1e6 / FETCHED)
    return series


async def _with_feed(bus: Bus) -> None:
    feed = Feed(bus.settings, bus.topics.intake, dict.fromkeys(range(rig.PARTITIONS), 0), kafka.admin(bus.settings))
    left = FETCHED
    while left:
        left -= sum(len(fetched.records) for fetched in (await feed.fetch(wait=True)).values())
    await feed.close()


async def _with_aiokafka(bus: Bus) -> None:
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(bootstrap_servers=bus.settings.kafka, **options) as consumer:
        consumer.assign([TopicPartition(bus.topics.intake, each) for each in range(rig.PARTITIONS)])
        left = FETCHED
        while left:
            for records in (await consumer.getmany(timeout_ms=100)).values():
                left -= len([(record.value, record.headers, record.offset, record.timestamp) for record in records])


async def _with_librdkafka(bus: Bus) -> None:
    consumer = kafka.reader(bus.settings)
    consumer.assign([kafka.TopicPartition(bus.topics.intake, each, 0) for each in range(rig.PARTITIONS)])
    left = FETCHED
    while left:
        records = kafka.take(consumer, 500, 0.1)
        left -= len([(record.value(), record.headers(), record.offset(), record.timestamp()) for record in records])
    consumer.close()
