"""`GET links` with a million links stored.

200,000 stories have five links each, to 50 destinations, and every tenth link has an open telling. The rows are written
to the changelog, and the worker restores them. A story's answer has its five links, and a destination's is a full page
of 100, from a random cursor. Memory is the worker's peak resident size, the restore included.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from statistics import median
from urllib.request import Request, urlopen
from uuid import UUID

import uvloop

from bench import load, rig, workload
from bench.load import LONE, PAUSE
from bench.rig import PARTITIONS, WORKSPACE, Rig, Series, WrongCountError
from streams import kafka
from streams.bus.clock import iso, now_ms
from streams.gateway.keys import table_key
from streams.gateway.stories.belonging import references
from streams.gateway.stories.links import Link, Telling, Tie
from streams.gateway.stories.sequence import story_in
from streams.wire import judge_tables
from streams.wire.changelog import STAMP
from tests.harness import Bus, until

STORIES = 200_000
PER_STORY = 5
DESTINATIONS = 50
PAGE = 100
_ON_AIR = 10  # one link in so many


def _uuid(chance: Random) -> str:
    return str(UUID(int=chance.getrandbits(128)))


def _rows(number: int, story: bytes, chance: Random, now: int) -> Iterator[tuple[bytes, bytes]]:
    """One story's, as the changelog has them."""
    story_id, correlation_id = workload.story_id(number), workload.correlation_id(number)
    story_key, partition = table_key(WORKSPACE, story_id), kafka.partition_of(story_id.encode(), PARTITIONS)
    story = story.replace(workload.story_id(0).encode(), story_id.encode())
    yield judge_tables.STORY + story_key, story.replace(workload.correlation_id(0).encode(), correlation_id.encode())
    stamp = STAMP.pack(1, partition)
    for camera in range(PER_STORY):
        asset_id, destination_id = f"{story_id}-camera-{camera}", f"channel-{chance.randrange(DESTINATIONS)}"
        named = references(WORKSPACE, correlation_id, _uuid(chance), asset_id)
        link = Link(named.correlation, named.asset, asset_id, destination_id, "CLEARED", received_at=now)
        link.intake, link.story_key, link.tie = f"{partition}:{number}", story_key, Tie.FIRM
        if chance.randrange(_ON_AIR) == 0:
            link.open_tellings, key = 1, judge_tables.telling_key(named.link_key, _uuid(chance))
            yield judge_tables.TELLING + key, stamp + judge_tables.encode_row(Telling(iso(now)))
        yield judge_tables.LINK + named.link_key, stamp + judge_tables.encode_row(link)


def _seed(bus: Bus, stories: int) -> None:
    producer, chance, now, message = rig.filler(bus), Random(0), now_ms(), workload.snapshot(workload.FEW_ASSETS)
    story = judge_tables.encode(story_in(message["payload"], message["correlation_id"], "demo-ncs"))
    for number in range(stories):
        partition = kafka.partition_of(workload.story_id(number).encode(), PARTITIONS)
        for key, value in _rows(number, story, chance, now):
            producer.produce(bus.topics.changelog, value, key, partition)
    producer.flush()


def _check(bus: Bus, path: str, authorization: str, wanted: int) -> None:
    with urlopen(Request(bus.url + path, headers={"Authorization": authorization})) as answer:
        items = json.load(answer)["items"]
    if sum(item["may_air"] for item in items) != wanted:
        raise WrongCountError(f"{path} gave {len(items)} items, not {wanted} that may air")


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    stories = on.sized(STORIES)
    chance, route = Random(1), f"/v1/tenants/{WORKSPACE}/links"

    def of_story() -> str:
        return f"{route}?story_id={workload.story_id(chance.randrange(stories))}"

    def of_destination() -> str:
        return f"{route}?destination_id=channel-{chance.randrange(DESTINATIONS)}&cursor={chance.randrange(0xC000):04x}"

    with on.bus() as bus:
        _seed(bus, stories)
        until((worker := bus.add_worker().start()).ready, "the worker to restore the links", 900, 0.5)
        port = bus.add_ingress().start().wait().port
        auditor = rig.authorization(bus, role="auditor")
        queries = {"story": (of_story, PER_STORY), "destination": (of_destination, PAGE)}
        for round_, name in rig.in_turn(list(queries), on.rounds + 1):
            path, count = queries[name]
            _check(bus, path(), auditor, count)
            requests = [load.request(path(), auditor, b"", "GET") for _ in range(on.sized(LONE))]
            times = uvloop.run(load.one_by_one(port, requests, PAUSE, only=200))
            if round_:  # the first round warms up
                series[name].append(median(times))
        series["MB"].append(rig.peak_megabytes(worker.process.pid))
    return series
