"""One order for all of a story's messages, on two workers and two ingresses."""

import json
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import chain
from random import Random
from uuid import uuid4

import msgspec
import pytest

from schemas import load_pack
from streams import kafka
from streams.gateway.conformance.som import SomStage
from streams.gateway.grants import Terms
from streams.gateway.memory import MemoryLedger
from streams.gateway.stages import Gateway
from streams.gateway.stories.belonging import TERM_BYTES, references, story_terms
from streams.judge.ordering.claims import PartitionClaim
from streams.kafka import partition_of
from tests.harness import Bus, headers, story_on, until
from tests.ingress.guarded import paused
from tests.messages import encode, event, rules
from tests.story_messages import Desk
from tests.tangled_bulks import by_story, one_at_a_time, overtaking, tangle


@pytest.fixture(scope="module")
def two(kafka_address, tmp_path_factory):
    with Bus(kafka_address, tmp_path_factory.mktemp("two"), verdict_wait_seconds=40, session_timeout_seconds=30) as bus:
        yield bus.start(workers=2, ingresses=2)


def on_each_ingress(client):
    assert client.token
    other = copy(client)
    other.ingress = client.bus.ingresses[1]
    return client, other


def placed(bus, client):
    """By story: the partition, message id and notes of each accepted record, in the topic's order."""
    found = defaultdict(list)
    for record in bus.accepted(client.workspace):
        named = headers(record)
        notes = [note["rule"] for note in json.loads(named.get("tolerated", "[]"))]
        found[named.get("story_id")].append((record.partition(), named["message_id"], notes))
    return found


def write_directly(bus, client, keyed_messages, **options):
    """With librdkafka's own partitioner, which is not the bus's. Returns the request ids."""
    request_ids = []
    for key, message in keyed_messages:
        request_ids.append(request_id := uuid4().hex.encode())
        record_headers = [client.authorization, ("request-id", request_id)]
        bus.default_producer.produce(bus.topics.intake, encode(message), key, headers=record_headers, **options)
    assert not bus.default_producer.flush(30)
    return request_ids


def in_turns(lives):
    return list(chain.from_iterable(zip(*lives, strict=True)))


@pytest.mark.timeout(400)
def test_a_thousand_stories_of_all_families_keep_their_order_however_they_are_sent(two):
    clients = on_each_ingress(two.connect())
    lives = {desk.story_id: desk.life() for desk in (Desk() for _ in range(1000))}
    stories = list(lives)

    def singly(story_id):
        for number, message in enumerate(lives[story_id]):
            assert clients[number % 2].publish(message).status_code == 202

    def in_bulk(some, client, cuts):
        for start, end in cuts:
            events = client.bulk(in_turns(lives[story_id][start:end] for story_id in some)).json()["events"]
            assert {each["status"] for each in events} == {"ACCEPTED"}

    def directly(some):
        keyed = [(story_id, message) for story_id in some[::2] for message in lives[story_id]]
        keyed += in_turns([(story_id, message) for message in lives[story_id]] for story_id in some[1::2])
        assert two.statuses(write_directly(two, clients[0], keyed)) == {202: len(keyed)}

    with ThreadPoolExecutor(24) as pool:
        jobs = [
            pool.submit(directly, stories[:400]),
            pool.submit(in_bulk, stories[400:600], clients[0], [(0, 8)]),
            pool.submit(in_bulk, stories[600:800], clients[1], [(0, 1), (1, 4), (4, 8)]),
            *(pool.submit(singly, story_id) for story_id in stories[800:]),
        ]
        for job in jobs:
            job.result()

    def expected(story_id):
        home = partition_of(story_id.encode(), two.layout.partitions)
        return [(home, each["message_id"], ["story.killed"] * (at == 6)) for at, each in enumerate(lives[story_id])]

    found = placed(two, clients[0])
    assert [story_id for story_id in stories if found[story_id] != expected(story_id)] == []
    assert found.keys() == lives.keys()


def test_a_message_before_the_first_snapshot_stays_where_its_key_put_it(two):
    client, desks = two.connect(), [Desk() for _ in range(16)]
    lives = [[desk.event("telling.started"), desk.snapshot(), desk.event("telling.ended")] for desk in desks]
    assert {each["status"] for each in client.bulk(in_turns(lives[:8])).json()["events"]} == {"ACCEPTED"}
    keyed = [(desk.story_id, message) for desk, life in zip(desks[8:], lives[8:], strict=True) for message in life]
    assert two.statuses(write_directly(two, client, keyed)) == {202: 24}

    found = placed(two, client)
    assert {(partition, message_id) for partition, message_id, _ in found[None]} == {
        (partition_of(early["correlation_id"].encode(), 4), early["message_id"]) for early, _, _ in lives
    }
    for desk, life in zip(desks, lives, strict=True):
        assert [message_id for _, message_id, _ in found[desk.story_id]] == [each["message_id"] for each in life[1:]]
    assert all(record.key().decode() in record.value().decode() for record in two.accepted(client.workspace))


def test_no_message_follows_a_link_of_no_story_and_comes_back_behind_the_first_snapshot(two):
    client, desks = two.connect(), [Desk(story_on(two, 0)) for _ in range(8)]
    early = [(desk.story_id, desk.event(kind)) for desk in desks for kind in ("link.committed", "link.withdrawn")]
    snapshots = [(desk.story_id, desk.snapshot()) for desk in desks]
    with paused(two.workers[0].process), paused(two.workers[1].process):  # so that all are judged before any forward
        request_ids = write_directly(two, client, early + snapshots, partition=0)
    assert two.statuses(request_ids) == {202: 24}
    assert {message_id for _, message_id, _ in placed(two, client)[None]} == {each["message_id"] for _, each in early}


def test_a_direct_producer_without_keys_keeps_its_order_on_one_partition(two):
    client, desks = two.connect(), [Desk() for _ in range(20)]
    lives = [desk.life() for desk in desks]
    assert two.statuses(client.backlog(in_turns(lives), partition=1)) == {202: 160}
    found = placed(two, client)
    for desk, life in zip(desks, lives, strict=True):
        assert [message_id for _, message_id, _ in found[desk.story_id]] == [each["message_id"] for each in life]


def test_stories_that_share_a_correlation_id_are_told_apart_by_asset_and_link(two):
    client, shared = two.connect(), str(uuid4())
    desks = [Desk(correlation_id=shared) for _ in range(12)]
    assert client.bulk([desk.snapshot() for desk in desks[:2]]).ok
    lives = [[desk.snapshot(), desk.event("link.committed"), desk.event("telling.started")] for desk in desks]
    assert client.bulk(in_turns(lives)).ok
    assert client.publish(unlinked := Desk(correlation_id=shared).event("telling.started")).status_code == 202
    found = placed(two, client)
    assert found[None] == [(partition_of(shared.encode(), 4), unlinked["message_id"], [])]
    for desk, life in zip(desks, lives, strict=True):
        assert [message_id for _, message_id, _ in found[desk.story_id][-3:]] == [each["message_id"] for each in life]


def test_a_refused_snapshot_in_a_bulk_does_not_send_its_storys_events_astray(two):
    client, desks = two.connect(), [Desk() for _ in range(12)]
    assert client.bulk([desk.snapshot() for desk in desks]).ok
    lives = [
        [
            desk.snapshot(assets=[]) | {"correlation_id": str(uuid4())},
            desk.event("telling.started"),
            desk.snapshot("KILLED") | {"correlation_id": str(uuid4())},
        ]
        for desk in desks
    ]
    events = client.bulk(in_turns(lives)).json()["events"]
    assert [each["status_code"] for each in events] == [409] * 12 + [202] * 24
    found = placed(two, client)
    for desk, life in zip(desks, lives, strict=True):
        assert [message_id for _, message_id, _ in found[desk.story_id][1:]] == [m["message_id"] for m in life[1:]]


@pytest.mark.parametrize("quota", [None, 200])
def test_a_bulk_gives_what_its_events_would_get_one_at_a_time(two, quota):
    client, rng = two.connect(daily_quota=quota), Random(quota or 0)
    pairs = [(Desk(), Desk()) for _ in range(30)]
    stored = [desk.snapshot() for pair in pairs for desk in pair]
    bulk = [each for pair in pairs for each in overtaking(*pair)] + in_turns(tangle(rng, 20) for _ in range(16))
    terms = Terms(daily_quota=quota)
    expected = one_at_a_time(Gateway(SomStage(load_pack())), MemoryLedger(), stored + bulk, terms)

    events = [each for some in (stored, bulk) for each in client.bulk(some).json()["events"]]
    assert [(each["status_code"], rules(each)) for each in events] == [each[:2] for each in expected]
    sent = [
        (status, story, each["message_id"]) for each, (status, _, story) in zip(stored + bulk, expected, strict=True)
    ]
    accepted = {story: [each[1] for each in records] for story, records in placed(two, client).items() if story}
    assert accepted == by_story((story, message_id) for status, story, message_id in sent if status == 202)
    refused = [
        (each["status"], each["story_id"], each["message_id"])
        for each in two.values_of("refused", producer=client.client_id)
    ]
    assert Counter(refused) == Counter(each for each in sent if each[0] >= 400)


def test_an_ingress_learns_where_a_story_is_and_saves_the_forward(two):
    first, second = on_each_ingress(two.connect())
    desks = (Desk() for _ in range(1000))
    desk = next(d for d in desks if partition_of(d.story_id.encode(), 4) != partition_of(d.correlation_id.encode(), 4))
    assert first.publish(desk.snapshot()).status_code == 202
    for client in (first, second, second):
        assert client.publish(desk.event("telling.started")).status_code == 202
    records = two.accepted(first.workspace)
    forwarded = [not headers(record)["intake"].startswith(f"{record.partition()}:") for record in records]
    assert forwarded == [False, False, True, False]
    assert [record.key().decode() for record in records] == [desk.story_id, *[desk.correlation_id] * 3]


def test_a_message_waits_for_another_workers_snapshot_that_came_before_it(two):
    """The snapshot is claimed, and its worker is stopped before the commit that the message's worker must see."""
    client = two.connect()
    logs = [worker.log for worker in two.workers]
    owned = [json.loads([line for line in log.read_text().splitlines() if '"Judging"' in line][-1]) for log in logs]
    (theirs, *_), (ours, *_) = (each["partitions"] for each in owned)
    desk = Desk(story_on(two, theirs))
    assert client.token
    with paused(two.workers[0].process):
        kill = client.backlog([desk.snapshot("KILLED")], partition=theirs)
        claim(two, theirs, client.workspace, desk)
        delivery = client.backlog([desk.event("delivery.media_available")], partition=ours)
        until(lambda: "Waiting for another worker's snapshots" in logs[1].read_text(), "the wait to be logged", 20)
    assert two.verdict(kill[0])["status"] == 202
    assert two.verdict(delivery[0])["status"] == 202
    assert list(placed(two, client)) == [desk.story_id]


def claim(bus, partition, workspace, desk):
    """As the partition's worker does for its newest record."""
    last = kafka.offsets(kafka.admin(bus.settings), bus.topics.intake, [partition])[partition] - 1
    terms = list(story_terms(workspace, desk.correlation_id, []))
    record = msgspec.msgpack.encode([1, [PartitionClaim(partition, 1 << 40, last, terms)]])
    bus.default_producer.produce(bus.topics.claims, record, b"paused", 0)
    assert not bus.default_producer.flush(30)


def test_a_worker_claims_the_terms_that_it_changes_and_no_others(two):
    client, desk = two.connect(), Desk()

    def claimed(send):
        before = len(two.records("claims"))
        assert send().ok
        claims = [
            each for record in two.records("claims")[before:] for each in msgspec.msgpack.decode(record.value())[1]
        ]
        return {key for each in claims for key in each[3] if len(key) == TERM_BYTES}

    link, correlation, asset, _ = references(client.workspace, desk.correlation_id, desk.link_id, desk.asset_id)
    assert claimed(lambda: client.publish(desk.snapshot())) == {correlation, asset}
    assert claimed(lambda: client.publish(desk.snapshot())) == set()
    assert claimed(lambda: client.publish(desk.event("link.committed"))) == {link}
    reset = f"/v1/tenants/{client.workspace}/stories/{desk.story_id}/reset"
    assert claimed(lambda: two.admin("POST", reset)) == {correlation, asset}


def test_a_schema_holds_for_the_very_next_message_on_every_partition(two):
    client = two.connect()
    assert client.token
    for schema, rule in ({"required": ["layer"]}, "vendor.required"), ({"maxProperties": 0}, "vendor.maxProperties"):
        assert two.admin("PUT", f"/v1/tenants/{client.workspace}/schemas/acme.graphic", json=schema).ok
        asked = [
            client.backlog([event("acme.graphic", payload={"story_id": story_on(two, each)})], partition=each)[0]
            for each in range(two.layout.partitions)
        ]
        assert [rules(two.verdict(each)) for each in asked] == [[rule]] * len(asked)
