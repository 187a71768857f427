"""Upgrades from earlier releases, which are stop, then start, and what keeps two releases apart."""

import json
import secrets
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace

import psutil
import pytest

from ingress.evidence.verifier import verify
from somgate.client import BusClient, UnavailableError
from streams.wire.release import RELEASE
from tests import release
from tests.harness import SOMGATE, environment, headers, start_as, story_on, until
from tests.messages import rules, snapshot
from tests.somgate.commands.running import running, settings_of, somgate
from tests.somgate.local.test_up import Up, up
from tests.story_messages import Desk
from tests.suite.forking import patched

# Today's `somgate`, which gives a killed process no time to leave its group, and looks at the groups every second.
IMPATIENT = patched(
    "from streams.registry import other_releases, topic_watch;"
    "other_releases.LINGER_SECONDS = topic_watch.LOOKS_PER_INSPECTION = 1"
)
ANOTHER = "Another release of somgate is running"


@pytest.mark.timeout(400)
def test_an_upgrade_from_the_first_release_loses_nothing_and_the_bus_gains_its_record(new_bus, tmp_path):
    bus, released = new_bus(partitions=2, verdict_wait_seconds=3), release.unpack(tmp_path / "release")
    bus.delete_topics(bus.topics.alarms)  # the harness has made today's topics
    worker, ingress = start_as(released, bus.add_worker(), bus.add_ingress())
    ingress.wait()
    client, limited = bus.connect(), bus.connect(daily_quota=1)
    killed = [snapshot(story_on(bus, partition), story_type="KILLED") for partition in (0, 1)]
    assert [client.publish(each).status_code for each in killed] == [202, 202]
    assert limited.publish(snapshot()).status_code == 202
    desks = [Desk(story_on(bus, partition)) for partition in (0, 1)]
    sent = [desk.snapshot("KILLED") for desk in desks]
    assert [client.publish(each).status_code for each in sent] == [202, 202]

    assert ANOTHER in start_as(IMPATIENT, bus.add_worker())[0].complaint()
    assert worker.ready()
    assert worker.stop().process.returncode == 0
    unjudged = [snapshot() for _ in range(6)]
    request_ids = client.backlog(unjudged[:5], partition=0)
    assert client.publish(unjudged[5]).status_code == 503  # its attestation stays on the intake
    assert ingress.stop().process.returncode == 0
    stranger = bus.add_worker(signing_key=secrets.token_hex(32)).start()
    assert "signed with another key" in stranger.complaint()
    assert bus.registry.bus is None

    start_as(IMPATIENT, worker, ingress)
    ingress.wait()
    assert bus.statuses(request_ids) == {202: 5}
    on_topic = [headers(record)["message_id"] for record in bus.accepted(client.workspace)]
    assert sorted(on_topic) == sorted(each["message_id"] for each in killed + sent + unjudged)
    assert bus.values_of("refused") == []
    assert "Rebuilding" not in worker.log.read_text()
    for message in killed:
        assert client.publish(message).status_code == 200
        assert rules(client.publish(snapshot(message["payload"]["story_id"], 2)).json()) == ["story_type.left_terminal"]
    assert rules(limited.publish(snapshot()).json()) == ["quota.exceeded"]
    record = bus.registry.record
    assert (record.partitions, len(record.topic_ids), record.version) == (2, 8, RELEASE)
    admin = bus.connect(client.workspace, role="admin")
    for desk in desks:
        assert rules(client.publish(desk.event("telling.started")).json()) == ["story.killed"]
        assert admin.request("POST", f"stories/{desk.story_id}/reset").status_code == 200

    # The first release knows of no record, so it is the others that stop.
    start_as(released, bus.add_worker())
    assert all(ANOTHER in role.complaint() for role in (worker, ingress))


@pytest.mark.timeout(400)
def test_no_role_runs_beside_the_latest_release_and_that_cannot_come_back(new_bus, tmp_path):
    bus, released = new_bus(partitions=1), release.unpack(tmp_path / "release", release.LATEST)
    worker, delivery, ingress = start_as(released, bus.add_worker(), bus.add_delivery(), bus.add_ingress())
    for role in (worker, delivery, ingress):
        role.wait()
    assert (client := bus.connect()).publish(message := snapshot()).status_code == 202
    written = len(bus.records("registry"))

    for role in start_as(IMPATIENT, bus.add_worker(), bus.add_delivery(), bus.add_ingress()):
        assert f"{ANOTHER} on this bus: a member of the group {bus.settings.topic_prefix}workers" in role.complaint()
    worker.stop()
    assert "delivery-workers" in start_as(IMPATIENT, worker)[0].complaint()
    assert (len(bus.records("registry")), bus.registry.record.version) == (written, 1)

    start_as(SOMGATE, worker)
    until(lambda: worker.log.read_text().count("Waiting for another release") == 2, "the worker to wait")
    delivery.kill()  # it stays in its group for its session
    worker.wait()
    assert "needs a newer somgate" in ingress.complaint()
    assert client.direct(message)["status"] == 200

    for role in start_as(released, bus.add_worker(), delivery, ingress):
        assert "needs a newer somgate" in role.complaint()
    assert worker.ready()


@pytest.mark.parametrize("key", ["bus", "workspace/news"])
def test_newer_data_in_the_registry_stops_a_role_and_a_command(new_bus, key):
    bus = new_bus(partitions=1)
    bus.changes.create_workspace("news")
    worker = bus.add_worker().start().wait()
    stored = {each.key().decode(): json.loads(each.value()) for each in bus.records("registry")}
    newer = stored[key] | {"version": stored[key]["version"] + 1}
    bus.default_producer.produce(bus.topics.registry, json.dumps(newer), key)
    assert not bus.default_producer.flush(30)

    assert "needs a newer somgate" in worker.complaint()
    assert "needs a newer somgate" in bus.add_ingress().start().complaint()
    done = somgate("workspace", "create", "sport", **settings_of(bus))
    assert (done.returncode, "needs a newer somgate" in done.stderr) == (78, True)
    assert bus.values_of("registry")[-1] == newer


@pytest.mark.timeout(400)
def test_in_a_folder_of_the_first_release_a_telling_for_a_killed_story_gets_the_note(kafka_address, tmp_path):
    folder, settings = tmp_path / "bus", environment(topic_prefix=f"t{secrets.token_hex(4)}.", partitions=2)
    arguments = ["up", "--data-dir", folder, "--port", 0, "--kafka", kafka_address]
    killed, live = Desk(), Desk()

    released = release.unpack(tmp_path / "release")
    with running([*released, *arguments], log := tmp_path / "old.log", settings) as process:
        bus = Up(process, folder, log)
        assert {bus.settled(killed.snapshot("KILLED")), bus.settled(live.snapshot())} <= {200, 202}
        assert rules(bus.client.publish(killed.event("telling.started")).json()) == []
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0

    with running([*SOMGATE, *arguments], log := tmp_path / "new.log", settings) as process:
        client = Up(process, folder, log).client
        for message in (killed.event("telling.started"), killed.stray("link.committed")):
            assert rules(client.publish(message).json()) == ["story.killed"]
        response = client.publish(live.event("telling.started"))
        assert (response.status_code, rules(response.json())) == (202, [])
    logged = "".join(each.read_text() for each in folder.rglob("worker*.log"))
    assert (logged.count("Indexing a table"), logged.count("Rebuilding")) == (1, 0)


@pytest.mark.timeout(400)
def test_all_that_the_latest_release_wrote_is_read_from_its_stores_and_from_its_topics(kafka_address, tmp_path):
    folder, arguments = tmp_path / "bus", ("--kafka", kafka_address)
    settings = {"topic_prefix": f"t{secrets.token_hex(4)}.", "partitions": 2}
    released, killed, live = release.unpack(tmp_path / "release", release.LATEST), Desk(), Desk()
    sent = acked, dead, out, waiting = [killed.snapshot("KILLED"), snapshot(), snapshot(), live.snapshot()]

    def evidence(admin, name):
        with (tmp_path / name).open("wb") as file:
            admin.download("evidence", file.write)
        return tmp_path / name

    def records_in(file):
        return [line for line in map(json.loads, filter(None, file.read_bytes().splitlines())) if "topic" in line]

    with up(folder, *arguments, program=released, **settings) as old, clients_of(old) as (producer, queue, admin):
        roles = [psutil.Process(pid) for pid in old.pids() if pid]
        assert {role.environ()["PYTHONPATH"] for role in roles} == {str(tmp_path / "release")}
        admin.request("PATCH", f"connections/{queue.client_id}", {"max_receives": 1})
        limited = admin.request("POST", "connections", {"name": "limited", "system_ids": ["*"], "daily_quota": 1})
        limited = limited["client_id"], limited["client_secret"]
        with BusClient(old.told.url, *limited) as other:
            other.publish(acked)
        assert queue.ack(queue.pull(wait=20)).ok
        producer.publish(dead)
        assert queue.nack(queue.pull(wait=20)).ok
        producer.publish(out)
        [held] = queue.pull(wait=20, visibility=600)
        producer.publish(waiting)
        assert producer.publish(killed.snapshot(), check=False).status == 409
        states = [admin.hand_off(killed.story_id, "demo-mam"), producer.story(live.story_id)]
        until(lambda: queue.queue_status().waiting == 1, "the last message to be queued")
        exported, connections = evidence(admin, "old.jsonl"), admin.request("GET", "connections")
        assert {line["topic"] for line in records_in(exported)} == {"accepted", "refused", "admin", "receipts"}

    def check(bus, producer, queue, admin):
        added = {"kill_wait_seconds": 5, "skills": [], "push_url": None}
        added |= {"old_secret_ends_at": None, "old_secret_used_at": None}
        items = [each | added for each in connections["items"]]
        assert admin.request("GET", "connections") == connections | {"items": items}
        assert [replace(producer.story(each.story_id), killed_at=None) for each in states] == states
        assert all(verdict.duplicate for verdict in producer.publish_bulk(sent))
        assert [note.rule for note in producer.validate(killed.event("telling.started")).notes] == ["story.killed"]
        with BusClient(bus.told.url, *limited) as other, pytest.raises(UnavailableError, match=r"429 quota\.exceeded"):
            other.publish(snapshot())
        assert producer.snapshot(live.story_id) == waiting
        status = queue.queue_status()
        assert (status.waiting, status.in_flight, status.dead, status.expired) == (1, 1, 1, 0)
        assert [letter.envelope for letter in queue.dead_letters()] == [dead]
        assert not queue.extend(held, visibility=600).failed

    with up(folder, *arguments, **settings) as bus, clients_of(bus) as (producer, queue, admin):
        check(bus, producer, queue, admin)
        keys = [each["public_key"] for each in admin.request("GET", "/v1/evidence/keys")["keys"]]
        assert verify(exported, keys).manifest.complete
        again = records_in(evidence(admin, "new.jsonl"))
        assert [line for line in records_in(exported) if line not in again] == []
    assert not any("Rebuilding the local store" in log.read_text() for log in folder.glob("logs/*.log"))

    stores = [*folder.glob("worker*/"), *folder.glob("delivery*/")]
    assert len(stores) == 2
    for store in stores:
        shutil.rmtree(store)
    with up(folder, *arguments, **settings) as bus, clients_of(bus) as (producer, queue, admin):
        check(bus, producer, queue, admin)
        assert not queue.ack(held).failed
        assert [message.envelope for message in queue.pull(wait=20)] == [waiting]


@contextmanager
def clients_of(bus):
    with bus.connect("producer") as producer, bus.connect("consumer") as queue, bus.connect("admin") as admin:
        yield producer, queue, admin
