"""What an erasure and a reset leave in queues, kept snapshots, own topics and files."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams import kafka
from tests import release
from tests.harness import SOMGATE, freeze, headers, start_as, story_on, until
from tests.markers import Marker
from tests.messages import rules, snapshot
from tests.story_messages import Desk
from tests.streams.delivery.queues import counts, dead_letters, drain, failures, ids, once_served, publish

LONG_AGO = "2000-01-01T00:00:00Z"
SLOW_RULE = """
import time

def slow(message, story):
    time.sleep(0.25 if message["payload"].get("slug") == "SLOW" else 0)
"""


def upkeep(client, path, **body):
    answer = client.bus.admin("POST", f"/v1/tenants/{client.workspace}/{path}", json=body or None)
    assert answer.ok, answer.text
    return answer.json()


def erase(client, story_id):
    upkeep(client, f"stories/{story_id}/erase", reason="Court order")


def on_own_topic(client, source="accepted"):
    bus = client.bus
    admin, name = kafka.admin(bus.settings), f"{bus.settings.topic_prefix}{source}.{client.workspace}"
    topic = admin.client.list_topics(timeout=20).topics.get(name)
    partitions = topic.partitions if topic else ()
    return [record for each in partitions for record in kafka.last_records(bus.settings, admin, name, each, 1 << 40)]


def ever_kept(client):
    prefix = f"{client.workspace}/".encode()
    return [record for record in client.bus.records("stories") if record.key().startswith(prefix)]


def with_content(message, text):
    message["originating_system"] |= {"system_name": text}
    return message | {"extensions": {"com.example.note": text}}


def life_with(text, desk):
    """Its messages, and those of them that outlast an erasure. The first comes before anything tells its story."""
    at = "2026-01-01T00:00:00Z"
    withdrawn = {"withdrawn_by": text, "withdrawn_at": at, "reason": text}
    passing = [
        desk.event("link.committed", committed_by=text),
        desk.snapshot(headline=text),
        desk.event("telling.started"),
        desk.stray("system.audit", target={"kind": "LINK", "id": desk.link_id.upper()}),
        desk.event("link.gate_changed", compliance_gate_status="CLEARED"),
        desk.event("link.committed", compliance_gate_status="PENDING"),
    ]
    lasting = [
        desk.event("link.committed", compliance_gate_status="BLOCKED", committed_by=text),
        desk.event("link.gate_changed", compliance_gate_status="BLOCKED", extensions={"com.example.why": text}),
        desk.event("link.gate_changed", compliance_gate_status="PENDING", extensions={"com.example.why": text}),
        desk.event("link.withdrawn", withdrawn=withdrawn),
        desk.event("telling.ended"),
        desk.snapshot("KILLED", headline=text),
    ]
    return [with_content(each, text) for each in passing + lasting], [each["message_id"] for each in lasting]


def test_what_takes_something_off_air_outlasts_an_erasure_as_valid_som_without_content(bus, client, consumer):
    life, lasting = life_with(text := Marker(), desk := Desk())
    publish(client, *life)
    erase(client, desk.story_id)
    pulled, sent, stranger = drain(consumer), {each["message_id"]: each for each in life}, bus.connect()
    assert ids(pulled) == lasting
    assert text not in json.dumps(pulled)
    for message in pulled:
        verdict = stranger.validate(message["envelope"])
        assert (message["erased"], verdict.status_code, rules(verdict.json())) == (True, 202, [])
        now, before = message["envelope"]["payload"], sent[message["envelope"]["message_id"]]["payload"]
        for name in ("story_id", "link_id", "asset_id", "destination_id", "telling_id", "compliance_gate_status"):
            assert now.get(name) == before.get(name)


def test_nothing_erased_reaches_a_topic_that_is_filled_later(bus, client):
    life, lasting = life_with(text := Marker(), desk := Desk())
    assert client.publish(desk.event("link.committed", committed_by=[text])).status_code == 400
    publish(client, *life)
    assert client.publish(desk.stray("telling.started", transforms=text)).status_code == 400
    erase(client, desk.story_id)
    # Each partition is copied in order, so these show when all has been.
    last = publish(client, *(snapshot(story_on(bus, each)) for each in range(bus.layout.partitions)))
    assert client.publish(snapshot() | {"payload": {}}).status_code == 400

    bus.changes.update_workspace(client.workspace, own_topics=True, keep_snapshots=True)
    until(lambda: set(last) <= {headers(each)["message_id"] for each in on_own_topic(client)}, "the copies")
    assert sorted(headers(each)["message_id"] for each in on_own_topic(client)) == sorted(lasting + last)
    assert len(until(lambda: on_own_topic(client, "refused"), "the refusals")) == 1
    assert sorted(ids(drain(bus.consumer(client.workspace, start="snapshots")))) == sorted(
        lasting[3:4] + lasting[-1:] + last
    )
    assert not any(text.encode() in (each.value() or b"") for each in on_own_topic(client) + ever_kept(client))


def test_an_imported_kill_outlasts_an_erasure_and_its_receipt_names_no_record(bus):
    client, desk, text = bus.connect(bus.workspace(keep_snapshots=True)), Desk(), Marker()
    publish(client, desk.snapshot("KILLED"), desk.event("telling.ended"))
    upkeep(client, "reset")
    publish(client, desk.snapshot(), desk.event("telling.ended"))
    upkeep(client, f"stories/{desk.story_id}/reset")
    assert upkeep(client, "imports", snapshots=[kill := desk.snapshot("KILLED", headline=text)])["snapshots"][0]["kept"]
    consumer = bus.consumer(client.workspace, start="snapshots")
    assert [each["envelope"] for each in consumer.pull(visibility=0)] == [kill]
    erase(client, desk.story_id)
    [message] = consumer.pull()
    assert (ids([message]), message["erased"], text in json.dumps(message)) == ([kill["message_id"]], True, False)
    assert failures(consumer.ack([message])) == failures(consumer.ack([message])) == []
    [receipt] = bus.values_of("receipts", consumer=consumer.client_id)
    assert (receipt["accepted"], receipt["story_id"]) == (None, desk.story_id)


def test_imports_that_race_an_erasure_keep_nothing(bus):
    client = bus.connect(bus.workspace(keep_snapshots=True), read_snapshots=True)

    def race(seed):
        with ThreadPoolExecutor(1) as pool:
            importing = pool.submit(upkeep, client, "imports", snapshots=[seed])
            story_id = seed["payload"]["story_id"]
            until(lambda: client.story(story_id).ok, "the import", pause=0)
            erase(client, story_id)
            importing.result()

    for _ in range(5):
        race(snapshot())
    assert client.request("GET", "snapshots").json()["items"] == []
    until(lambda: not any({each.key(): each.value() for each in ever_kept(client)}.values()), "the tombstones")


def test_a_workspaces_reset_takes_back_what_is_out(bus, client, consumer):
    desk = Desk()
    publish(client, desk.snapshot(), snapshot())
    out = consumer.pull(visibility=3600)
    upkeep(client, "reset")
    for route, members in (("extend", {"visibility": 60}), ("nack", {}), ("ack", {})):
        assert failures(consumer.ack(out, route, **members)) == ["handle.expired"] * 2
    assert counts(consumer) == (0, 0, 0, 0)
    again = publish(client, desk.snapshot())
    assert ids(pulled := drain(consumer)) == again
    assert failures(consumer.ack(pulled)) == []
    assert [each["message_id"] for each in bus.values_of("receipts", consumer=consumer.client_id)] == again


def test_a_reset_among_twelve_producers_leaves_the_same_stories_everywhere(bus):
    client = bus.connect(bus.workspace(keep_snapshots=True, own_topics=True), read_snapshots=True)
    consumer, sent, stop = bus.consumer(client.workspace), [], threading.Event()

    def produce():
        while not stop.is_set():
            verdicts = client.bulk(batch := [snapshot() for _ in range(3)])
            assert verdicts.status_code < 300, verdicts.text
            sent.extend(each["payload"]["story_id"] for each in batch)

    def publish_more():
        count = len(sent)
        until(lambda: len(sent) > count + 60, "more stories", pause=0.005)

    with ThreadPoolExecutor(12) as pool:
        producers = [pool.submit(produce) for _ in range(12)]
        try:
            publish_more()
            consumer.pull(max=20, visibility=3600)
            reset_at = upkeep(client, "reset")["up_to"]
            publish_more()
        finally:
            stop.set()
        for producer in producers:
            producer.result()
        judged = sorted(story for story, known in zip(sent, pool.map(client.story, sent), strict=True) if known.ok)

    assert 0 < len(judged) < len(sent)
    assert sorted(each["story_id"] for each in drain(consumer)) == judged
    listed = client.request("GET", "snapshots?limit=500").json()
    assert (sorted(each["payload"]["story_id"] for each in listed["items"]), listed["next"]) == (judged, None)

    def on_the_stories_topic():
        latest = {each.key(): each.value() for each in ever_kept(client)}
        return sorted(json.loads(value)["payload"]["story_id"] for value in latest.values() if value)

    def copied_since():
        copied = map(headers, on_own_topic(client))
        return sorted(each["story_id"] for each in copied if each.get("workspace_reset_at") == reset_at)

    until(lambda: on_the_stories_topic() == copied_since() == judged, "the topics to agree")


def test_a_messages_state_in_each_queue_is_true_after_any_change(bus, client):
    names = "sought", "rewound", "narrowed", "widened", "out"
    queues = {name: bus.consumer(client.workspace, name=name) for name in names}
    bus.changes.update_connection(queues["widened"].client_id, message_types=["telling.*"])
    desk = Desk()
    first, kill = publish(client, desk.snapshot(), desk.snapshot("KILLED"))
    bus.consumer(client.workspace, name="late")
    bus.consumer(client.workspace, name="replaying", start=LONG_AGO)

    def states(message_id):
        traced = bus.admin("GET", f"/v1/tenants/{client.workspace}/messages/{message_id}").json()
        return {each["name"]: each["state"] for each in traced["consumers"]}

    assert states(kill)["widened"] == "filtered"
    for name in ("sought", "rewound"):
        assert queues[name].queue("POST", "seek", {"to": "now"}).ok
    assert queues["rewound"].queue("POST", "seek", {"to": LONG_AGO}).ok
    bus.changes.update_connection(queues["narrowed"].client_id, message_types=["link.*"])
    bus.changes.update_connection(queues["widened"].client_id, message_types=["*"])
    queues["out"].pull(max=1, visibility=3600)
    expected = {"sought": "skipped", "rewound": "waiting", "narrowed": "filtered", "out": "held"}
    expected |= {"late": "before_start", "replaying": "waiting"}
    expected["widened"] = "waiting" if kill in ids(queues["widened"].pull(visibility=0)) else "settled"
    assert states(kill) == expected

    upkeep(client, f"stories/{desk.story_id}/reset")
    assert states(kill) == expected
    erase(client, desk.story_id)
    assert (states(kill), set(states(first).values())) == (expected, {"erased"})


@pytest.mark.timeout(400)
def test_removed_content_leaves_every_file_and_no_rebuild_brings_it_back(new_bus, tmp_path):
    (tmp_path / "desk.py").write_text(SLOW_RULE)
    bus = new_bus(partitions=2, rules=str(tmp_path / "desk.py"), rule_timeout_seconds=5).start(deliveries=2)
    (worker,), deliveries = bus.workers, bus.deliveries
    client, doomed, other = (bus.connect(bus.workspace(keep_snapshots=True), read_snapshots=True) for _ in range(3))
    folders = [role.folder / name for role in deliveries for name in ("copy", "rocksdb")]
    erased, overwritten, refused, reset, witness = (Marker() for _ in range(5))

    def wait_until_on_disk(*markers):
        """A purge begins by writing RocksDB's buffer to a file."""

        def after_a_purge():
            publish(other, decoy := snapshot())
            assert other.request("GET", "snapshots").ok
            erase(other, decoy["payload"]["story_id"])
            return all(marker.is_in(folder) for marker in markers for folder in folders)

        until(after_a_purge, "the markers to be in the files", pause=0.5)

    def wait_until_gone(*markers):
        until(lambda: not any(marker.is_in(bus.folder) for marker in markers), "the markers to leave the files", 60)

    (life, _), going_on = life_with(erased, desk := Desk()), Desk()
    publish(client, *life, going_on.snapshot(headline=overwritten), snapshot(headline=witness))
    assert client.publish(desk.snapshot(headline=[refused])).status_code == 400
    publish(doomed, snapshot(headline=reset))
    failing = once_served(bus.consumer(client.workspace, start=LONG_AGO, message_types=["telling.*"]))
    failing.ack(failing.pull(), "nack", dead=True, reason=erased)
    wait_until_on_disk(erased, overwritten, reset, witness)
    assert refused.is_in(folders[0])
    publish(client, going_on.snapshot())

    deliveries[1].kill()
    for each in (desk, going_on):
        erase(client, each.story_id)
    assert bus.admin("DELETE", f"/v1/tenants/{doomed.workspace}").ok
    deliveries[1].start().wait()
    wait_until_gone(erased, overwritten, refused, reset)

    shutil.rmtree(deliveries[1].stop().folder)
    deliveries[1].start().wait()
    wait_until_on_disk(witness)
    wait_until_gone(erased, overwritten, refused, reset)

    # A process that was held up reads on in the accepted topic before it has heard of an erasure.
    bus.changes.update_workspace(client.workspace, own_topics=True)
    until(lambda: on_own_topic(client), "the own topic")
    deliveries[1].stop()
    assert once_served(bus.consumer(client.workspace))
    freeze(deliveries[0].process)
    publish(client, late := snapshot(story_on(bus, 0), headline=erased))
    erase(client, late["payload"]["story_id"])
    [last] = publish(client, snapshot(story_on(bus, 0)))
    deliveries[0].process.send_signal(signal.SIGCONT)
    until(lambda: last in [headers(each)["message_id"] for each in on_own_topic(client)], "the next copy")
    assert not any(erased.encode() in each.value() for each in on_own_topic(client))

    waited = Marker()
    slow = [snapshot(story_on(bus, 0), slug="SLOW") for _ in range(12)]
    request_ids = client.backlog([*slow, snapshot(slow[-1]["payload"]["story_id"], 2, headline=waited)], partition=0)
    until(lambda: waited.is_in(worker.folder), "the waiting message to be in the worker's files")
    assert bus.statuses(request_ids) == {202: 13}
    erase(client, slow[-1]["payload"]["story_id"])
    wait_until_gone(erased, waited)


@pytest.mark.timeout(400)
def test_the_last_releases_queues_go_on_where_they_were_across_a_storys_resets(new_bus, tmp_path):
    bus, released = new_bus(partitions=1), release.unpack(tmp_path / "release", release.LATEST)
    roles = bus.add_worker(), bus.add_delivery(), bus.add_ingress()

    def reset(desk):
        upkeep(client, f"stories/{desk.story_id}/reset")

    for each in start_as(released, *roles):
        each.wait()
    client, desk, buried, blocked = bus.connect(bus.workspace(keep_snapshots=True)), Desk(), Desk(), Desk()
    consumer = bus.consumer(client.workspace, max_receives=2)
    publish(client, buried.snapshot(), blocked.snapshot())
    drain(consumer)
    reset(buried)
    publish(client, buried.snapshot())
    for _ in range(2):
        consumer.ack(consumer.pull(), "nack")
    gate = publish(client, blocked.event("link.gate_changed", compliance_gate_status="BLOCKED"))
    gate_out = consumer.pull(visibility=3600)

    # A block has died, and so has a link's commit whose block was then acked.
    dying, lifted, fragile = Desk(), Desk(), bus.consumer(other := bus.workspace(), max_receives=1)
    sender = bus.connect(other)
    publish(sender, dying.snapshot(), lifted.snapshot())
    drain(fragile)
    dead_block = publish(sender, dying.event("link.gate_changed", compliance_gate_status="BLOCKED"))
    publish(sender, lifted.event("link.committed"))
    fragile.ack(fragile.pull(), "nack")
    publish(sender, lifted.event("link.withdrawn"))
    assert (len(drain(fragile)), counts(fragile)) == (1, (0, 0, 2, 0))

    # The story's first life is stuck, its second is acked, and its third is stuck too.
    publish(client, desk.snapshot())
    first_out = consumer.pull(visibility=3600)
    held = publish(client, desk.event("telling.started"), desk.snapshot("KILLED"))
    reset(desk)
    second = publish(client, desk.snapshot())
    assert ids(drain(consumer)) == second
    reset(desk)
    third = publish(client, desk.snapshot())
    third_out = consumer.pull(visibility=3600)
    third += publish(client, desk.event("telling.started"), desk.snapshot())
    assert (consumer.pull(), counts(consumer)) == ([], (4, 3, 1, 0))
    for role in roles:
        role.stop()

    for each in start_as(SOMGATE, *roles):
        each.wait()
    assert ids(drain(once_served(fragile))) == dead_block
    assert [(each["cause"], each["superseded"]) for each in dead_letters(fragile)["items"]] == [(None, True)]
    bus.changes.update_connection(consumer.client_id, kill_wait_seconds=None)
    assert counts(once_served(consumer)) == (4, 3, 1, 0)
    assert failures(consumer.ack(third_out, "extend", visibility=3600)) == failures(consumer.ack(first_out)) == []
    assert consumer.pull() == []
    consumer.ack(third_out, "nack")
    assert ids(drain(consumer)) == held + third

    later = publish(client, buried.snapshot())
    assert ids(drain(consumer)) == later
    assert failures(consumer.queue("POST", "dead-letters/redrive", {}).json()) == ["message.superseded"]
    erase(client, blocked.story_id)
    consumer.ack(gate_out, "nack")
    assert ids(drain(consumer)) == gate

    following = publish(client, desk.event("telling.ended"))
    pulled = drain(bus.consumer(client.workspace, start="snapshots"))
    assert ids(each for each in pulled if each["story_id"] == desk.story_id) == third[-1:] + following
