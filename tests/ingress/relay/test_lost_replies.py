"""A request whose worker dies gets the verdict of its own attempt, whether or not that had been committed."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from streams.engine.group.membership import Membership
from streams.engine.state import kept_replies
from tests.chaos import trap
from tests.chaos.cluster import events
from tests.harness import Bus, freeze, story_on, until
from tests.messages import rules, snapshot


@pytest.fixture(scope="module")
def patient(kafka_address, tmp_path_factory):
    settings = {"partitions": 2, "session_timeout_seconds": 30, "verdict_wait_seconds": 50}
    with Bus(kafka_address, tmp_path_factory.mktemp("lost-replies"), **settings) as bus:
        bus.add_worker().command = [*trap.COMMAND, "worker"]
        bus.workers[0].start()
        yield bus.start(workers=0)


def died(worker):
    assert worker.process.wait(60) == -signal.SIGKILL
    return worker


@pytest.mark.parametrize("step", ["check_fence", "commit"])
def test_a_restarted_worker_answers_each_kind_of_request_and_counts_it_once(patient, step):
    client, worker = patient.connect(daily_quota=3), patient.workers[0].wait()
    known, new = story_on(patient, 0), snapshot(story_on(patient, 0))
    first = snapshot(known, 5)
    assert client.publish(first).status_code == 202

    def written():
        return patient.registry.admin.offsets(patient.topics.intake, [0])[0]

    with ThreadPoolExecutor(6) as pool:

        def ask(request, argument):
            before, answer = written(), pool.submit(request, argument)
            until(lambda: written() > before, "the request to reach the intake", pause=0.01)
            return answer

        freeze(worker.process)  # so that one transaction has all but the first, which ends the fetch under way
        asked = [ask(client.story, known), ask(client.story, known), ask(client.validate, snapshot(known, 6))]
        asked += [ask(client.publish, message) for message in (first, snapshot(known, 4), new)]
        trap.arm(worker, step)
        worker.process.send_signal(signal.SIGCONT)
        died(worker).start()
    assert [each.result().status_code for each in asked] == [200, 200, 202, 200, 409, 202]
    assert len(patient.accepted(client.workspace)) == 2
    assert len(patient.values_of("refused", workspace=client.workspace)) == 1
    assert [client.publish(snapshot(known, number)).status_code for number in (6, 7)] == [202, 429]


def test_another_worker_answers_a_bulk_that_the_dead_one_had_committed(patient):
    client, victim = patient.connect(), patient.workers[0]
    patient.add_worker().start()
    patient.wait_for_balance()
    (partition,) = [event for event in events(victim) if event["event"] == "Judging"][-1]["partitions"]
    story_id = story_on(patient, partition)
    trap.arm(victim, "commit")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(client.bulk, [snapshot(story_id, number) for number in (2, 1, 3)])
        group = f"{patient.settings.topic_prefix}workers"
        Membership(patient.settings, group, died(victim).folder).end_earlier()  # as its session's end would
    verdicts = answer.result().json()["events"]
    assert [each["status_code"] for each in verdicts] == [202, 409, 202]
    assert rules(verdicts[1]) == ["sequence_number.not_increasing"]
    assert len(patient.accepted(client.workspace)) == 2
    assert len(patient.values_of("refused", workspace=client.workspace)) == 1


class Progress:
    def __init__(self, partition, replies=(), room=1000):
        self.partition = lambda: partition
        self.headers = lambda: kept_replies.headers_for(replies, room) or None


def test_large_replies_give_way_to_small_ones_when_not_all_can_be_kept():
    page, verdict, kept = (b"p" * 950, b"one", 0), (b"v" * 100, b"two", 1), kept_replies.KeptReplies()
    kept.note(Progress(0, [page, verdict]))
    kept.note(Progress(1, [page, verdict], room=2000))
    assert (kept.take([0]), kept.take([1])) == ([verdict], [verdict, page])


def test_only_a_partitions_last_replies_are_sent_again_and_only_once():
    reply, kept = (b"verdict", b"ingress", 0), kept_replies.KeptReplies()
    for progress in (Progress(0, [reply]), Progress(0), Progress(1, [reply])):
        kept.note(progress)
    assert [kept.take([0]), kept.take([0, 1]), kept.take([1])] == [[], [reply], []]
