"""A defect in a queue or a job, an ingress that dies or stands still, and a consumer that is deleted."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from streams.wire.queue_requests import UNCONFIRMED_SECONDS
from tests.harness import SOMGATE, until
from tests.ingress.guarded import extra_ingress, paused, refusal, through
from tests.messages import snapshot
from tests.streams.delivery.queues import counts, drain, ids, publish, start_poll, status


def waiting_poll(consumer):
    before = status(consumer)["last_pull_at"]
    poll = start_poll(consumer)
    until(lambda: status(consumer)["last_pull_at"] != before, "the poll to wait")
    return poll


DEFECTIVE = [sys.executable, "-P", str(Path(__file__).with_name("defective.py")), "delivery"]


@pytest.fixture
def defective(new_bus):
    """No request times out at its ingress."""
    bus = new_bus(partitions=1, verdict_wait_seconds=300)
    role = bus.add_delivery()
    role.command = DEFECTIVE
    role.start()
    return bus.start(), role


def test_a_new_owner_tells_the_ingress_of_an_answer_that_died_with_the_last(defective):
    bus, role = defective
    client = bus.connect()
    consumer = bus.consumer(client.workspace)
    role.wait()

    def once_restarted():
        until(lambda: not role.alive, "the role to die")
        role.command = [*SOMGATE, "delivery"]
        role.start().wait()

    with waiting_poll(consumer) as poll:
        sent = publish(client, snapshot("fatal-story"))
        once_restarted()
        assert refusal(poll.answer()) == (503, "delivery.unavailable")
    pulled = consumer.pull(wait=10, visibility=3600)
    assert (ids(pulled), pulled[0]["receive_count"]) == (sent, 1)

    role.stop().command = DEFECTIVE
    role.start().wait()
    with ThreadPoolExecutor() as pool:
        ack = pool.submit(consumer.queue, "POST", "ack", {"receipt_handles": [pulled[0]["receipt_handle"]]})
        once_restarted()
        assert refusal(ack.result()) == (503, "delivery.unavailable")
    assert counts(consumer) == (0, 0, 0, 0)


def test_a_defect_fails_its_request_or_job_and_commits_nothing_of_it(defective):
    bus, role = defective
    client = bus.connect()
    acking, pulling, sound = (bus.consumer(client.workspace, name=each) for each in ("cannot ack", "cannot pull", "ok"))
    role.wait()
    sent = publish(client, snapshot())

    pulled = acking.pull()
    with waiting_poll(acking) as poll:
        ack = acking.queue("POST", "ack", {"receipt_handles": [pulled[0]["receipt_handle"]]})
        assert refusal(ack) == refusal(poll.answer()) == (500, "bus.internal_error")
    assert counts(acking) == (0, 1, 0, 0)
    for _ in range(2):
        assert refusal(pulling.queue("GET", "messages")) == (500, "bus.internal_error")
    assert ids(drain(sound)) == sent
    assert [each["consumer"] for each in bus.values_of("receipts")] == [sound.client_id]
    defects = [role.metric("somgate_queue_defects_total", consumer=each.client_id) for each in (acking, pulling, sound)]
    assert defects == [1, 2, 0]
    assert "ZeroDivisionError" in role.log.read_text()

    for each in (acking, pulling):
        bus.changes.update_connection(each.client_id, name="mended")
    assert [each["receive_count"] for each in pulling.pull()] == [1]
    assert acking.ack(pulled)["ok"]

    # A job's step is taken again, and counts once.
    keeping = bus.connect(bus.workspace(keep_snapshots=True, own_topics=True))
    publish(keeping, awkward := snapshot("awkward-story"))
    until(lambda: role.metric("somgate_queue_defects_total", workspace=keeping.workspace) == 2, "both jobs to fail")
    for topic in ("stories", f"accepted.{keeping.workspace}"):
        assert until(partial(bus.values_of, topic), f"the snapshot on {topic}") == [awkward]
    assert role.metric("somgate_worker_takeovers_total") == 1


def test_only_an_answer_that_reached_no_client_is_taken_back(bus, client, consumer, tmp_path):
    healthy = bus.consumer(client.workspace)
    with extra_ingress(bus, tmp_path) as ingress:
        publish(client, snapshot())
        held = through(ingress, healthy).pull(visibility=3600)
        drain(consumer)
        with waiting_poll(through(ingress, consumer)), waiting_poll(through(ingress, consumer)):
            ingress.kill()
    sent = publish(client, snapshot())
    until(lambda: counts(consumer)[1], "a dead ingress's poll to take it")
    pulled = consumer.pull(wait=20)
    assert (ids(pulled), pulled[0]["receive_count"]) == (sent, 1)
    log = bus.deliveries[0].log.read_text().splitlines()
    assert sum(consumer.client_id in line and f"in {UNCONFIRMED_SECONDS} s" in line for line in log) == 1
    assert healthy.ack(held, "extend", visibility=60)["ok"]


def test_an_ingress_that_stood_still_passes_on_nothing_that_was_taken_back(bus, client, consumer, tmp_path):
    with extra_ingress(bus, tmp_path) as ingress, waiting_poll(through(ingress, consumer)) as poll:
        with paused(ingress.process):
            sent = publish(client, snapshot())
            until(lambda: counts(consumer)[1], "its poll to take the message")
            pulled = consumer.pull(wait=20)
            assert ids(pulled) == sent
        assert refusal(poll.answer()) == (503, "bus.overloaded")
    assert consumer.ack(pulled, "extend", visibility=60)["ok"]


def test_a_deleted_consumer_leaves_all_metrics(bus, consumer):
    role = bus.deliveries[0]
    until(lambda: role.metrics_text().count(consumer.client_id) > 4, "its gauges and its counter")
    bus.changes.delete(consumer.client_id)
    until(lambda: consumer.client_id not in role.metrics_text(), "them to go")
