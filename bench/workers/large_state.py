"""Rate and memory with much already stored. The state is written to each contender's changelog in its own format.

Each contender restores it from there. Memory is the process's peak resident size while it drains 12,000 messages.
The stored stories have few assets. Kafka Streams has one round, because only its memory is compared.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from random import Random
from typing import Any
from uuid import UUID

from confluent_kafka.admin import NewTopic

from bench import rig, workload
from bench.peers import contenders
from bench.rig import PARTITIONS, WORKSPACE, Rig, Series
from streams import kafka
from streams.bus.clock import now_ms
from streams.engine.state.batch import PartitionWrites
from streams.gateway.keys import table_key
from streams.gateway.stories.sequence import story_in
from streams.wire import judge_tables
from streams.wire.changelog import timed
from tests.harness import Bus

MOST = 1_000_000
WARM_UP = workload.STORIES
PER_ROUND = 12_000
_NAME = "large"
_DIGEST = bytes(16)


def _stored(count: int) -> Iterator[tuple[int, bytes, bytes, bytes]]:
    """Partition, story key, story state and id key. The workload's own stories lie among these."""
    random, first = Random(count), _story()
    for number in range(0, MOST, MOST // count):
        story_id = workload.story_id(number)
        id_key = table_key(WORKSPACE, str(UUID(int=random.getrandbits(128))))
        story = first.replace(workload.story_id(0).encode(), story_id.encode())
        story = story.replace(workload.correlation_id(0).encode(), workload.correlation_id(number).encode())
        yield kafka.partition_of(story_id.encode(), PARTITIONS), table_key(WORKSPACE, story_id), story, id_key


def _story() -> bytes:
    message = workload.snapshot(workload.FEW_ASSETS)
    return judge_tables.encode(
        story_in(message["payload"] | {"sequence_number": 0}, message["correlation_id"], "demo-ncs")
    )


def _seed_somgate(bus: Bus, count: int) -> None:
    producer, now = rig.filler(bus), now_ms()
    changes: defaultdict[int, PartitionWrites] = defaultdict(PartitionWrites)
    for partition, story_key, story, id_key in _stored(count):
        producer.produce(bus.topics.changelog, story, judge_tables.STORY + story_key, partition)
        changes[partition].packed[judge_tables.ID + id_key] = timed(_DIGEST, now)
    for partition, changed in changes.items():
        changed.latest = now
        for key, pack in changed.packs(partition):
            producer.produce(bus.topics.changelog, pack, key, partition)
    producer.flush()


def _seed_kafka_streams(bus: Bus, count: int) -> None:
    stories, ids = (f"{contenders.application_id(bus, _NAME)}-{store}-changelog" for store in ("stories", "ids"))
    admin, compact = kafka.admin(bus.settings), {"cleanup.policy": "compact"}
    for created in admin.create_topics(
        [NewTopic(name, PARTITIONS, config=compact) for name in (stories, ids)]
    ).values():
        created.result()
    producer = rig.filler(bus)
    for partition, story_key, story, id_key in _stored(count):
        producer.produce(stories, story, story_key, partition)
        producer.produce(ids, _DIGEST, id_key, partition)
    producer.flush()


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    warm_up, size = on.sized(WARM_UP), on.sized(PER_ROUND)
    cases: dict[str, tuple[Any, contenders.Start, int]] = {
        "100,000": (_seed_somgate, contenders.somgate, MOST // 10),
        "1,000,000": (_seed_somgate, contenders.somgate, MOST),
        "Kafka Streams": (_seed_kafka_streams, contenders.kafka_streams, MOST),
    }
    with ExitStack() as stack:
        buses = {name: stack.enter_context(on.bus()) for name in cases}

        def drain(name: str, numbers: range) -> tuple[list[int], float]:
            bus = buses[name]
            rig.empty_topics(bus, "accepted", "refused")
            rig.fill_intake(bus, numbers)
            with contenders.running(cases[name][1], bus, _NAME) as process:
                rig.wait_until_drained(bus, process, workload.fates(numbers)["accepted"])
                megabytes = rig.peak_megabytes(process.pid)
            return rig.check_topics(bus, numbers), megabytes

        for name, (seed, _, count) in cases.items():
            seed(buses[name], on.sized(count))
            series[f"{name} MB restoring"].append(drain(name, range(warm_up))[1])
        for round_, name in rig.in_turn(list(cases), on.rounds):
            if name == "Kafka Streams" and round_:
                continue
            times, megabytes = drain(name, range(warm_up + round_ * size, warm_up + (round_ + 1) * size))
            series[f"{name} rate"].append(rig.rate(times[size // 10 :]))
            series[f"{name} MB"].append(megabytes)
    series["Kafka Streams MB"] *= on.rounds
    return series
