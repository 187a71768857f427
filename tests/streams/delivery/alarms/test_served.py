"""`kill.unacked` on running roles."""

import pytest

from streams.bus.clock import ms_in
from tests import release
from tests.harness import SOMGATE, start_as, until
from tests.story_messages import Desk
from tests.streams.delivery.queues import drain, ids, once_served, publish
from tests.streams.delivery.test_faults import with_a_new_disk


def on_topic(bus, consumer):
    """Each record's message id, and why it closed."""
    return [
        (each["message_id"], each["closed_because"]) for each in bus.values_of("alarms", consumer=consumer.client_id)
    ]


def has(bus, consumer, count):
    return until(lambda: len(found := on_topic(bus, consumer)) >= count and found, f"{count} records of alarms")


def test_an_alarm_is_listed_and_closes_by_an_ack_a_dismissal_or_the_consumers_deletion(bus):
    client = bus.connect(bus.workspace(kill_deadline_seconds=0.3))
    acking, dismissed, deleted = consumers = [bus.consumer(client.workspace) for _ in range(3)]
    [kill], base = publish(client, (desk := Desk()).snapshot("KILLED")), f"/v1/tenants/{client.workspace}"

    def listed():
        return {each["consumer"]: each for each in bus.admin("GET", f"{base}/alarms?open=true").json()["items"]}

    until(lambda: len(listed()) == len(consumers), "an alarm for each consumer")
    alarm = listed()[dismissed.client_id]
    assert (alarm["kind"], alarm["story_id"]) == ("kill.unacked", desk.story_id)
    assert ms_in(alarm["opened_at"]) >= ms_in(drain(acking)[0]["enqueued_at"]) + 300
    for _ in range(2):
        answer = bus.admin("POST", f"{base}/alarms/{alarm['id']}/dismiss", json={"reason": "It is switched off"})
        assert (answer.status_code, answer.json()["dismissal_reason"]) == (200, "It is switched off")
    assert len(bus.values_of("admin", action="alarm.dismiss", target=alarm["id"])) == 1
    assert bus.admin("DELETE", f"{base}/connections/{deleted.client_id}").ok
    until(lambda: not listed(), "all to close")
    for consumer, because in zip(consumers, ("acked", "dismissed", "consumer_deleted"), strict=True):
        assert on_topic(bus, consumer) == [(kill, None), (kill, because)]


@pytest.mark.timeout(400)
def test_an_upgrade_and_a_lost_disk_raise_alarms_only_for_what_is_still_owed(new_bus, tmp_path):
    bus, released = new_bus(partitions=1), release.unpack(tmp_path / "release", release.LATEST)
    worker, role, ingress = roles = start_as(released, bus.add_worker(), bus.add_delivery(), bus.add_ingress())
    for each in roles:
        each.wait()
    client = bus.connect(bus.workspace(kill_deadline_seconds=3600))
    consumer = bus.consumer(client.workspace, max_receives=1)

    def pulled(message):
        publish(client, message)
        return consumer.pull(max=1, wait=20, visibility=3600)

    consumer.ack(pulled(Desk().snapshot("KILLED")))
    consumer.ack(dead := pulled(Desk().event("link.withdrawn")), "nack")
    out, in_time = pulled(Desk().snapshot("KILLED")), pulled(Desk().snapshot("KILLED"))
    owed = [*ids(dead + out), *publish(client, Desk().snapshot("KILLED"))]
    for each in roles:
        each.stop()

    ingress.settings["verdict_wait_seconds"] = 1
    for each in start_as(SOMGATE, worker, ingress):
        each.wait()

    def ack_is_in_kafka(handle=in_time[0]["receipt_handle"]):
        assert consumer.queue("POST", "ack", {"receipt_handles": [handle]}).status_code == 503
        return any(handle.encode() in each.value() for each in bus.records("queue-requests"))

    until(ack_is_in_kafka, "the ack to wait for the role")
    bus.changes.update_workspace(client.workspace, kill_deadline_seconds=0.1)
    ingress.stop().settings.pop("verdict_wait_seconds")
    start_as(SOMGATE, role, ingress)
    assert sorted(has(bus, consumer, len(owed))) == sorted((each, None) for each in owed)

    with_a_new_disk(role.kill())
    ingress.wait()
    assert not once_served(consumer).ack(out)["failed"]
    drain(consumer)
    closed = [(each, "acked") for each in owed]
    assert sorted(has(bus, consumer, 2 * len(owed))[len(owed) :]) == sorted(closed)
