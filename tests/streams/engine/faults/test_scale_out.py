"""Two workers with a partition each."""

import json
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from streams import kafka
from streams.engine.fetch.feed import MAX_RECORDS
from tests.chaos import trap
from tests.chaos.cluster import events
from tests.harness import Bus, headers, story_on, until, wait_until_frozen
from tests.messages import encode, rules, snapshot


@pytest.fixture(scope="module")
def running(kafka_address, tmp_path_factory):
    # With so long a session, only a worker that leaves the group gives up its partition within a request's wait.
    settings = {"partitions": 2, "session_timeout_seconds": 30, "verdict_wait_seconds": 25, "portal_index": "false"}
    with Bus(kafka_address, tmp_path_factory.mktemp("pair"), **settings) as bus:
        for _ in range(2):
            bus.add_worker().command = [*trap.COMMAND, "worker"]
        bus.add_ingress()
        yield bus


@pytest.fixture
def pair(running):
    for role in (*running.workers, *running.ingresses):
        if not role.alive:
            role.start()
    running.wait_for_balance()
    running.ingresses[0].wait()
    return running


def partition_of(worker):
    (partition,) = [event for event in events(worker) if event["event"] == "Judging"][-1]["partitions"]
    return partition


def test_an_id_accepted_on_one_worker_is_refused_on_the_other(pair):
    client = pair.connect()
    for here, there in [(0, 1), (1, 0)] * 5:
        first = snapshot(story_on(pair, here))
        rival = snapshot(story_on(pair, there), message_id=first["message_id"].upper())
        assert client.publish(first).status_code == 202
        assert rules(client.validate(rival).json()) == rules(client.publish(rival).json()) == ["message_id.reused"]
        assert client.publish(first).status_code == 200


def test_of_two_stories_that_race_for_an_id_exactly_one_gets_it(pair):
    client, ids = pair.connect(), [str(uuid4()) for _ in range(300)]
    for start in range(0, len(ids), 10):
        rivals = [snapshot(story_on(pair, p), message_id=each) for each in ids[start : start + 10] for p in (0, 1)]
        for verdict in client.bulk(rivals).json()["events"]:
            assert verdict["accepted"] or rules(verdict) in (["message_id.reused"], ["commit.contention"])
    assert sorted(headers(record)["message_id"] for record in pair.accepted(client.workspace)) == sorted(ids)


def test_an_id_refused_or_only_validated_on_one_worker_is_free_at_once_on_the_other(pair):
    client, story_id = pair.connect(), story_on(pair, 0)
    assert client.publish(snapshot(story_id, 5)).status_code == 202
    for _ in range(5):
        stale, tried = snapshot(story_id, 1), snapshot(story_id, 6)
        assert client.publish(stale).status_code == 409
        assert client.publish(snapshot(story_on(pair, 1), message_id=stale["message_id"])).status_code == 202
        assert client.validate(tried).status_code == 202
        assert client.publish(snapshot(story_on(pair, 1), message_id=tried["message_id"])).status_code == 202


def frozen_with_a_request(pair, pool, client, message):
    """Freeze the first worker in the middle of this message's commit."""
    trap.arm(pair.workers[0], "check_fence", signal.SIGSTOP)
    answer = pool.submit(client.publish, message)
    until(lambda: trap.sprung(pair.workers[0]), "the commit")
    wait_until_frozen(pair.workers[0].process)
    return answer


def test_an_id_that_a_frozen_worker_is_committing_is_contended_and_then_reused(pair):
    client, worker = pair.connect(), pair.workers[0]
    first = snapshot(story_on(pair, here := partition_of(worker)))
    rival = snapshot(story_on(pair, 1 - here), message_id=first["message_id"])
    with ThreadPoolExecutor() as pool:
        answer = frozen_with_a_request(pair, pool, client, first)
        contended = client.publish(rival)
        worker.process.send_signal(signal.SIGCONT)
    assert rules(contended.json()) == ["commit.contention"]
    assert answer.result().status_code == 202
    assert rules(client.publish(rival).json()) == ["message_id.reused"]


def test_a_worker_told_to_stop_commits_its_batch_and_leaves_the_group(pair):
    client, worker = pair.connect(), pair.workers[0]
    story_id = story_on(pair, partition_of(worker))
    with ThreadPoolExecutor() as pool:
        answer = frozen_with_a_request(pair, pool, client, snapshot(story_id, 1))
        worker.stop()
    assert (worker.process.returncode, answer.result().status_code) == (0, 202)
    assert client.publish(snapshot(story_id, 2)).status_code == 202
    assert [json.loads(each.value())["payload"]["sequence_number"] for each in pair.accepted(client.workspace)] == [
        1,
        2,
    ]


def test_an_ingress_told_to_stop_answers_the_requests_that_wait(pair):
    client, worker, ingress = pair.connect(), pair.workers[0], pair.ingresses[0]
    with ThreadPoolExecutor() as pool:
        answer = frozen_with_a_request(pair, pool, client, snapshot(story_on(pair, partition_of(worker))))
        ingress.process.terminate()
        until(lambda: not ingress.ready(), "the ingress to stop listening")
        worker.process.send_signal(signal.SIGCONT)
    assert (answer.result().status_code, ingress.process.wait(60)) == (202, 0)


def test_an_open_transaction_raises_the_alarm_and_holds_only_its_partition(pair):
    client, worker = pair.connect(), pair.workers[0]
    story_id = story_on(pair, held := partition_of(worker))
    producer = pair.producer(transactional_id=str(uuid4()), transaction_timeout_ms=60_000)
    producer.init_transactions(kafka.TIMEOUT)
    producer.begin_transaction()
    producer.produce(pair.topics.intake, encode(snapshot(story_id, 9)), None, held, headers=[client.authorization])
    producer.flush(kafka.TIMEOUT)
    try:
        assert client.publish(snapshot(story_on(pair, 1 - held))).status_code == 202
        (alarm,) = until(lambda: [each for each in events(worker) if "open transaction" in each["event"]], "the alarm")
        assert (alarm["level"], alarm["partition"]) == ("error", held)
        assert worker.metric("somgate_worker_held_seconds", partition=str(held)) > 0
    finally:
        producer.abort_transaction(kafka.TIMEOUT)
    assert client.publish(snapshot(story_id, 1)).status_code == 202


def test_workers_that_claim_each_others_ids_crosswise_in_a_backlog_do_not_wait_for_each_other(pair):
    client, halves = pair.connect(), [[str(uuid4()) for _ in range(MAX_RECORDS)] for _ in range(2)]
    producer = pair.producer(transactional_id=str(uuid4()))
    producer.list_topics(pair.topics.intake, kafka.TIMEOUT)
    producer.init_transactions(kafka.TIMEOUT)
    producer.begin_transaction()  # so that both backlogs appear at one moment
    for partition in (0, 1):
        for message_id in halves[partition] + halves[1 - partition]:
            body = encode(snapshot(story_on(pair, partition), message_id=message_id))
            record_headers = [client.authorization, ("request-id", f"{partition} {message_id}")]
            producer.produce(pair.topics.intake, body, None, partition, headers=record_headers)
    producer.commit_transaction(kafka.TIMEOUT)
    verdicts = [pair.verdict(f"{p} {each}".encode()) for p in (0, 1) for each in halves[0] + halves[1]]
    assert Counter(rule for each in verdicts for rule in rules(each)) == {"message_id.reused": 2 * MAX_RECORDS}


def test_a_worker_without_the_state_rebuilds_it_before_it_joins(pair):
    client, (staying, returning) = pair.connect(), pair.workers
    assert all(each["accepted"] for each in client.bulk([snapshot() for _ in range(1100)]).json()["events"])
    returning.stop().lose_store()
    pair.wait_for_balance()
    returning.log.write_text("")
    returning.start()
    pair.wait_for_balance()
    caught_up = next(event for event in events(returning) if event["event"] == "Caught up with the changelog")
    released = [event for event in events(staying) if event["event"] == "Releasing partitions"]
    assert caught_up["offsets"] > 1100
    assert caught_up["time"] < released[-1]["time"]


def test_a_killed_worker_that_is_started_again_ends_its_old_session(pair):
    client, crashed = pair.connect(), pair.workers[0]
    message = snapshot(story_on(pair, partition_of(crashed)))
    crashed.kill().log.write_text("")
    crashed.start()
    assert client.publish(message).status_code == 202  # the request's wait is shorter than the session
    assert "Ended the session of this folder's earlier process" in [event["event"] for event in events(crashed)]
