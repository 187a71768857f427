"""A consumer that starts from snapshots, and applies what it is handed, agrees with the judge."""

import json
import random
from dataclasses import replace
from types import SimpleNamespace
from uuid import UUID, uuid4

import pytest

from schemas import load_pack
from streams.bus.clock import iso
from streams.delivery.copy.local_copy import ACCEPTED, REFUSED, LocalCopy
from streams.delivery.copy.reading import Stored
from streams.delivery.copy.source import Stretch
from streams.delivery.jobs.kept_snapshots import KeptSnapshots, SnapshotJob
from streams.delivery.jobs.standing import Standing
from streams.delivery.queue import entries
from streams.delivery.queue.entries import QueueState
from streams.delivery.queue.machine import Queue
from streams.delivery.queue.redelivery import Ref
from streams.delivery.queue.unsettled import Limits
from streams.delivery.serving.queue_store import EpochEntries, WorkspaceLog
from streams.engine.outputs import Topic
from streams.engine.state.batch import Buffer
from streams.gateway.conformance.som import SomStage
from streams.gateway.grants import Terms
from streams.gateway.memory import MemoryLedger
from streams.gateway.stages import Gateway
from streams.gateway.stories.belonging import references
from streams.gateway.verdict import Accepted
from streams.kafka import partition_of
from streams.registry.removals import Removals
from tests import release
from tests.harness import SOMGATE, start_as, story_on, until
from tests.markers import Marker
from tests.messages import encode
from tests.story_messages import Desk
from tests.streams.delivery.queues import counts, drain, ids, once_served, publish
from tests.streams.delivery.test_faults import empty, with_a_new_disk
from tests.streams.delivery.test_removals import erase, upkeep

PARTITIONS = 3
CLEARED, BLOCKED = {"compliance_gate_status": "CLEARED"}, {"compliance_gate_status": "BLOCKED"}


def minute(number):
    return iso(1_700_000_000_000 + number * 60_000)


def applied(envelopes):
    """By a consumer that believes the last thing it was told: the links, the open tellings and the killed stories."""
    links, tellings, killed = {}, {}, set()
    for envelope in envelopes:
        kind, payload = envelope["message_type"], envelope["payload"]
        if kind.startswith("link."):
            links[payload["link_id"]] = payload["compliance_gate_status"], kind == "link.withdrawn"
        elif kind == "telling.started":
            tellings[payload["link_id"], payload["telling_id"]] = payload["exposure_start"]
        elif kind == "telling.ended":
            tellings.pop((payload["link_id"], payload["telling_id"]), None)
        elif kind == "story.context" and payload["story_type"] == "KILLED":
            killed.add(payload["story_id"])
    return links, tellings, killed


class MemoryTable(dict):
    put = dict.__setitem__

    def purge(self, prefix):
        """It has no files."""

    def delete(self, key):
        self.pop(key, None)

    def scan(self, prefix, start=b""):
        return iter(sorted(entry for entry in self.items() if entry[0].startswith(prefix) and entry[0] >= start))


class Newsroom:
    """The judge's stages, the copy, the jobs and a queue, without Kafka between them."""

    def __init__(self, copy, gateway):
        self.copy, self.gateway, self.ledger = copy, gateway, MemoryLedger()
        self.workspace, self.now, self.handed, self.starts = uuid4().hex, 1, [], [0] * PARTITIONS
        self.terms, self.limits = Terms(self.workspace, "producer"), Limits(None, 5000)
        registry = SimpleNamespace(removals=lambda _: Removals(), workspace=lambda _: SimpleNamespace(keep_snapshots=1))
        standing = Standing(copy, registry, MemoryTable(), MemoryTable(), MemoryTable())
        topic = Topic("stories", Buffer(None))
        self.kept = KeptSnapshots(copy, registry, MemoryTable(), MemoryTable(), standing, MemoryTable(), topic, "1 1")
        self.follow(self.kept)

    def follow(self, kept):
        self.kept, self.copy, self.starts = kept, kept.copy, [0] * PARTITIONS
        self.jobs = [SnapshotJob(self.kept, self.workspace, each) for each in range(PARTITIONS)]
        self.log = WorkspaceLog(self.kept, self.workspace)

    def publish(self, message):
        self.now, raw = self.now + 1, encode(message)
        candidate, _ = self.gateway.judge(raw, self.terms, self.ledger, self.now, None)
        assert isinstance(verdict := self.ledger.publish(self.gateway, raw, self.terms, self.now), Accepted), verdict
        headers = {"workspace": self.workspace.encode(), "received_at": iso(self.now).encode()}
        headers |= {"story_id": candidate.story_name} if candidate.story_name else {}
        partition = partition_of(key := candidate.story_name or message["correlation_id"].encode(), PARTITIONS)
        offset = self.log.ends[partition]
        self.copy.append(ACCEPTED, partition, Stretch(offset + 1, [Stored(offset, key, headers, raw)]))

    def keep(self):
        checked = SimpleNamespace(of=lambda source, partition: self.copy.ends[source][partition])
        for job in self.jobs:
            while not job.step(checked, pytest.fail):
                pass

    def lose_to_retention(self):
        self.keep()
        self.starts = list(self.log.ends)
        for partition, start in enumerate(self.starts):
            while not self.copy.trim(ACCEPTED, partition, start):
                pass

    def start(self):
        self.keep()
        ends, self.table = self.log.ends, EpochEntries(MemoryTable(), b"queue", 0)
        self.load(entries.encode(QueueState(2, 0, "", list(ends), list(ends), began=list(ends))))

    def load(self, state):
        self.queue = Queue(self.log, self.table, entries.decode_state(state), lambda _: True, self.limits)
        while not self.queue.expire(self.starts):
            pass

    def crash(self):
        self.queue.save()
        self.load(entries.encode(self.queue.state))

    def status(self):
        while not self.queue.count():
            pass
        return self.queue.status()

    def pull(self, most):
        refs = []

        def render(item, _, lease):
            if (record := self.log.record(item)) is None:
                return None
            head = item.head
            refs.append(Ref(head.partition, head.offset, head.group, lease, head.is_snapshot))
            return record.value

        self.now += 1
        self.queue.advance(self.now)
        while (answer := self.queue.pull(most, 10**9, self.now, render)) is None:
            pass
        self.handed += map(json.loads, answer)
        return refs

    def drain(self):
        while refs := self.pull(50):
            self.queue.ack(refs)


@pytest.fixture(scope="module")
def new_newsroom(tmp_path_factory):
    ends = {ACCEPTED: [0] * PARTITIONS, REFUSED: [0]}
    copy, gateway = (
        LocalCopy(tmp_path_factory.mktemp("start"), [], ends, lambda _: Removals()),
        Gateway(SomStage(load_pack())),
    )
    yield lambda: Newsroom(copy, gateway)
    copy.close()


@pytest.mark.parametrize("most", [1, 10])
def test_restricted_stories_come_first_in_a_start_and_the_newest_of_them_before_the_others(new_newsroom, most):
    room, desks = new_newsroom(), [Desk() for _ in range(40)]
    for desk in desks:
        room.publish(desk.snapshot())
    killed, archived, blocked, cleared = desks[:4]
    room.publish(killed.snapshot("KILLED"))
    room.publish(archived.snapshot("KILLED"))
    room.publish(archived.snapshot("ARCHIVED"))
    room.publish(blocked.event("link.committed", **BLOCKED))
    room.publish(cleared.event("link.committed", **BLOCKED))
    room.publish(cleared.event("link.gate_changed", **CLEARED))
    room.publish(cleared.snapshot())
    room.start()
    assert room.status().waiting == 43
    room.queue.ack(room.pull(most))
    assert room.status().waiting == 43 - len(room.handed)
    room.crash()
    while refs := room.pull(most):
        room.queue.ack(refs)
    first = [each["correlation_id"] for each in room.handed[:4]]
    if most == 1:  # an archived story is no longer urgent once its kill is acked
        assert first == [desk.correlation_id for desk in (blocked, blocked, archived, killed)]
    else:
        assert first == [desk.correlation_id for desk in (blocked, blocked, archived, archived)]
        assert room.handed[4]["correlation_id"] == killed.correlation_id
    assert len(room.handed) == len({each["message_id"] for each in room.handed}) == 43


class Producers:
    """Stories whose links come early, stray and move."""

    def __init__(self, chance):
        self.chance, self.clock = chance, 100
        self.desks = [Desk(f"story {each}", self.new_id(), f"clip {each}") for each in range(4)]
        self.types = dict.fromkeys(self.desks, "ACTIVE")
        self.links = {self.new_id(): chance.choice(self.desks) for _ in range(5)}
        self.tellings = [(link_id, self.new_id()) for link_id in self.links for _ in range(2)]

    def new_id(self):
        return str(UUID(int=self.chance.getrandbits(128), version=4))

    def message(self, *, late_reports):
        choose, self.clock = self.chance.choice, self.clock + 2
        link_id, telling_id = choose(self.tellings)
        desk, kind = self.links[link_id], choose(["snapshot", "link", "link", "telling", "telling", "other"])
        if kind == "snapshot":
            following = {"ACTIVE": ["ACTIVE"] * 4 + ["KILLED"], "KILLED": ["KILLED", "ARCHIVED"]}
            self.types[desk] = choose(following.get(self.types[desk], ["ARCHIVED"]))
            return desk.snapshot(self.types[desk])
        if kind == "other":
            return desk.event("skill.warning.raised")
        correlation_id = choose([desk.correlation_id, self.new_id(), self.new_id()])
        if kind == "link":
            kind, asset_id = choose(["committed", "gate_changed", "withdrawn"]), choose(self.desks).asset_id
            gate = choose([CLEARED, BLOCKED])
            return desk.event(f"link.{kind}", correlation_id, link_id=link_id, asset_id=asset_id, **gate)
        at = self.chance.randrange(1, 100) if late_reports else self.clock
        names = {"link_id": link_id, "telling_id": telling_id}
        if choose([True, False]):
            return desk.event("telling.started", correlation_id, exposure_start=minute(at), **names)
        return desk.event("telling.ended", correlation_id, exposure_start=minute(0), exposure_end=minute(at), **names)

    def judged(self, newsroom):
        """As `applied` gives it."""
        ledger, links, tellings = newsroom.ledger, {}, {}
        for link_id, telling_id in self.tellings:
            named = references(newsroom.workspace, "", link_id, None)
            if (link := ledger.link(named)) and link.gate:
                links[link_id] = link.gate, link.withdrawn
            if (telling := ledger.telling(named.link_key, telling_id)) and telling.is_open:
                tellings[link_id, telling_id] = telling.start
        return links, tellings, {desk.story_id for desk, kind in self.types.items() if kind != "ACTIVE"}


@pytest.mark.parametrize(("changes_meanwhile", "kill_wait"), [(False, 5000), (True, None), (True, 5000)])
def test_a_consumer_agrees_with_the_judge_after_any_history(new_newsroom, changes_meanwhile, kill_wait):
    for seed in range(40):
        newsroom, producers = new_newsroom(), Producers(chance := random.Random(seed))
        newsroom.limits = Limits(None, kill_wait)
        for _ in range(chance.randrange(5, 70)):
            newsroom.publish(producers.message(late_reports=True))
            if chance.random() < 0.03:
                newsroom.lose_to_retention()
        newsroom.start()
        waiting, out, later = newsroom.status().waiting, [], []
        for _ in range(chance.randrange(30)):
            if changes_meanwhile and chance.random() < 0.5:
                newsroom.publish(message := producers.message(late_reports=False))
                later.append(message["message_id"])
                newsroom.keep()
            out += newsroom.pull(chance.choice([1, 1, 3]))
            if chance.random() < 0.4:
                newsroom.queue.ack(out)
                out = []
            if chance.random() < 0.2:
                newsroom.crash()
            if not changes_meanwhile:
                assert newsroom.status().waiting == waiting - len(newsroom.handed), seed
        newsroom.queue.ack(out)
        newsroom.drain()

        handed = [each["message_id"] for each in newsroom.handed]
        assert len(handed) == len(set(handed)), seed
        assert newsroom.status()[:4] == (0, 0, 0, 0), seed
        heads = [head for each, end in enumerate(newsroom.log.ends) for head in newsroom.log.heads(each, 0, end)]
        stale = [head.message_id for head in heads if newsroom.queue.state_of(head) == "superseded"]
        assert set(later) <= {*handed, *stale}, seed
        # A story that goes ahead for its restriction passes its links' tellings in other groups.
        compared = slice(None, None, 2 if changes_meanwhile and kill_wait else 1)
        assert applied(newsroom.handed)[compared] == producers.judged(newsroom)[compared], seed


def test_a_stuck_story_with_many_links_takes_no_memory_and_holds_up_no_other(new_newsroom):
    newsroom, large, others = new_newsroom(), Desk(), [Desk() for _ in range(5)]
    sent = [large.snapshot(), *(large.event("link.committed", link_id=str(uuid4())) for _ in range(600))]
    for message in (*sent, *(desk.snapshot() for desk in others)):
        newsroom.publish(message)
    newsroom.lose_to_retention()
    newsroom.start()
    out = [ref for _ in range(7) for ref in newsroom.pull(1)]
    assert (len(out), len(newsroom.queue.unsettled.items), newsroom.status().waiting) == (6, 6, 600)
    newsroom.crash()
    newsroom.queue.ack(out)
    newsroom.drain()
    assert [each for each in newsroom.handed if each["correlation_id"] == large.correlation_id] == sent


def test_what_was_kept_outlasts_an_accepted_topic_that_is_made_again(tmp_path_factory):
    ends, gateway = {ACCEPTED: [0] * PARTITIONS, REFUSED: [0]}, Gateway(SomStage(load_pack()))
    copies = [LocalCopy(tmp_path_factory.mktemp("copy"), [], ends, lambda _: Removals()) for _ in range(3)]
    newsroom, producers = Newsroom(copies[0], gateway), Producers(random.Random(1))
    for number, (copy, messages) in enumerate(zip(copies, (80, 12, 6), strict=True), 1):
        standing = replace(newsroom.kept.standing, copy=copy)
        newsroom.follow(replace(newsroom.kept, copy=copy, standing=standing, ids=f"{number} 1"))
        for _ in range(messages):
            newsroom.publish(producers.message(late_reports=False))
        newsroom.handed = []
        newsroom.start()
        newsroom.drain()
        assert applied(newsroom.handed) == producers.judged(newsroom)
        copy.close()


def assert_agrees_with_the_links_route(consumer, pulled):
    links, tellings, killed = applied(each["envelope"] for each in pulled)
    items = consumer.request("GET", "links").json()["items"]
    assert links == {each["link_id"]: (each["gate"], each["withdrawn"]) for each in items if each["gate"]}
    assert tellings == {
        (item["link_id"], each["telling_id"]): each["exposure_start"]
        for item in items
        for each in item["open_tellings"]
    }
    assert [each["story_id"] in killed for each in items] == [each["killed"] for each in items]


@pytest.mark.timeout(400)
def test_what_stands_outlasts_an_upgrade_retention_and_a_lost_disk(new_bus, tmp_path):
    bus, released = new_bus(partitions=2), release.unpack(tmp_path / "release", release.LATEST)
    roles = _, delivery, _ = bus.add_worker(), bus.add_delivery(), bus.add_ingress()

    for each in start_as(released, *roles):
        each.wait()
    client = bus.connect(bus.workspace(keep_snapshots=True), read_snapshots=True)
    old, live, archived = Desk(), Desk(story_on(bus, 0)), Desk(story_on(bus, 1))
    old_kill = publish(client, old.snapshot("KILLED"))
    assert client.request("GET", "snapshots").ok
    empty(bus, bus.topics.accepted)
    publish(client, live.snapshot(), archived.snapshot())
    standing = [
        publish(client, each.event("link.committed", **CLEARED), each.event("telling.started"))
        for each in (live, archived)
    ]
    standing[0] += publish(client, live.snapshot())
    standing[1] += publish(client, archived.snapshot("KILLED"), archived.snapshot("ARCHIVED"))
    midway = bus.consumer(client.workspace, start="snapshots")
    first = []
    while live.story_id not in [each["story_id"] for each in first]:
        first += midway.pull(max=1, visibility=3600)
    for role in roles:
        role.stop()

    for each in start_as(SOMGATE, *roles):
        each.wait()
    assert not once_served(midway).ack(first)["failed"]
    rest = drain(midway)
    assert ids(each for each in first + rest if each["story_id"] == live.story_id) == standing[0][-1:]
    assert ids(each for each in first + rest if each["story_id"] == archived.story_id) == standing[1]
    assert counts(midway) == (0, 0, 0, 0)

    old_kill += publish(client, old.snapshot("ARCHIVED"))
    moved, of_no_story = Desk(story_on(bus, 1), correlation_on(0)), Desk()
    publish(client, moved.event("link.committed", **CLEARED), moved.event("telling.started"), moved.snapshot())
    publish(client, moved.event("link.gate_changed", **BLOCKED), moved.event("telling.ended"))
    publish(client, of_no_story.event("link.committed"), of_no_story.event("telling.started"))
    drain(midway)
    assert client.request("GET", "snapshots").ok
    empty(bus, bus.topics.accepted)
    with_a_new_disk(delivery)

    consumer = once_served(bus.consumer(client.workspace, start="snapshots"))
    assert counts(consumer) == (13, 0, 0, 0)
    pulled = drain(consumer)
    for desk, expected in zip((live, archived, old), (*standing, old_kill), strict=True):
        assert ids(each for each in pulled if each["story_id"] == desk.story_id) == expected
    assert_agrees_with_the_links_route(consumer, pulled)


def correlation_on(partition):
    """A correlation id whose messages go to this partition of two while they have no story."""
    return next(each for each in iter(lambda: str(uuid4()), None) if partition_of(each.encode(), 2) == partition)


def test_erasures_resets_and_the_setting_leave_what_they_should(bus):
    client, text = bus.connect(bus.workspace(keep_snapshots=True)), Marker()

    def start():
        return [
            (each["envelope"]["message_id"], "erased" in each)
            for each in drain(bus.consumer(client.workspace, start="snapshots"))
        ]

    desk, other_link = Desk(), str(uuid4())
    stray = publish(client, desk.event("link.committed", link_id=other_link, committed_by=text, **CLEARED))
    publish(client, desk.snapshot())
    blocked = publish(client, desk.event("link.committed", committed_by=text, **BLOCKED))
    telling = publish(client, desk.event("telling.started"))
    ended = publish(client, desk.snapshot("KILLED", headline=text), desk.snapshot("ARCHIVED"))
    assert sorted(start()) == sorted((each, False) for each in stray + blocked + telling + ended)

    erase(client, desk.story_id)
    assert start() == [(each, True) for each in blocked + ended]

    def in_the_tables():
        latest = {each.key(): each.value() for each in bus.records("queue-changelog")}
        return any(text.encode() in (value or b"") for value in latest.values())

    until(lambda: not in_the_tables(), "the content to leave the tables")
    upkeep(client, f"stories/{desk.story_id}/reset")
    assert start() == [(blocked[0], True)]
    upkeep(client, "reset")
    assert start() == []

    kept, unkept = Desk().snapshot("KILLED", headline=text), Desk().snapshot("SPIKED", headline=text)
    upkeep(client, "imports", snapshots=[kept, Desk().snapshot()])
    link = publish(client, Desk().event("link.committed", committed_by=text))
    assert len(start()) == 3
    bus.changes.update_workspace(client.workspace, keep_snapshots=False)
    assert not upkeep(client, "imports", snapshots=[unkept])["snapshots"][0]["kept"]
    until(lambda: not in_the_tables(), "the content to leave the tables")
    bus.changes.update_workspace(client.workspace, keep_snapshots=True)
    assert sorted(start()) == sorted([(kept["message_id"], True), (unkept["message_id"], True), (link[0], False)])
    upkeep(client, "imports", snapshots=[unkept])
    assert sorted(start()) == sorted([(kept["message_id"], True), (unkept["message_id"], False), (link[0], False)])
