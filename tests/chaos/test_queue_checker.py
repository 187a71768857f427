"""Each fault of a queue is planted in a small lawful history, and must be found as just that."""

from dataclasses import replace
from random import Random

import pytest

from tests.chaos import queue_checker
from tests.chaos.history import Accepted, Call, History, Listing, Offer, Pull, Queue, Receipt
from tests.chaos.stories import Story
from tests.messages import encode, event

STORY, OTHER = Story(Random(1)), Story(Random(2))
BODIES = [
    (STORY.advance(), STORY.id),
    (encode(event("telling.started")), STORY.id),
    (STORY.advance(story_type="KILLED"), STORY.id),
    (OTHER.advance(), OTHER.id),
]
ACCEPTED = [Accepted(0, body, (0, at), None, (), story_id, at) for at, (body, story_id) in enumerate(BODIES)]
SNAPSHOT, TELLING, KILL, UNRELATED = queue_checker.messages_in(History(accepted=ACCEPTED))
VISIBILITY = 5


class Client:
    """Writes a queue's log. Each call takes a tenth of a second, and begins after the last has ended."""

    def __init__(self, max_receives=None, message_types=("*",)):
        self.queue = Queue("playout", "c1", list(message_types), max_receives)
        self.receipts = []
        self.now = 0
        self._handles = {}

    def _span(self):
        self.now += 0.2
        return self.now - 0.1, self.now

    def wait(self, seconds):
        self.now += seconds
        return self

    def pull(self, *messages):
        self._handles |= {message: f"{message.id}/{len(self.queue.pulls)}" for message in messages}
        offers = [Offer(each.id, self._handles[each], 1, each.story_id, each.checksum) for each in messages]
        self.queue.pulls.append(Pull(*self._span(), VISIBILITY, offers))
        return self

    def call(self, action, *messages, result="ok", seconds=0):
        span = self._span()
        self.queue.calls += [Call(action, each.id, self._handles[each], *span, result, seconds) for each in messages]
        if (action, result) == ("ack", "ok"):
            receipts = (Receipt("c1", each.id, each.position) for each in messages)
            self.receipts += [receipt for receipt in receipts if receipt not in self.receipts]
        return self

    def take(self, *messages):
        return self.pull(*messages).call("ack", *messages)

    def list_dead(self, *messages):
        self.queue.listings.append(Listing(self._span()[0], [message.id for message in messages]))
        return self

    def found(self, **changes):
        history = replace(History(accepted=ACCEPTED, queues=[self.queue], receipts=self.receipts), **changes)
        return {violation.kind for violation in queue_checker.check(history)}


def lawful():
    return Client().take(SNAPSHOT, TELLING).take(UNRELATED, KILL)


def test_a_lawful_history_passes():
    assert lawful().found() == set()


def test_it_finds_a_message_that_was_never_offered():
    assert Client().take(SNAPSHOT, TELLING, KILL).found() == {"never-delivered"}


def test_it_finds_a_message_that_did_not_come_back_after_a_crash():
    crashed = Client().take(SNAPSHOT, TELLING, KILL).pull(UNRELATED)
    assert crashed.found() == {"never-delivered"}
    assert crashed.wait(VISIBILITY).take(UNRELATED).found() == set()


def test_an_ack_without_an_answer_excuses_a_message_only_if_it_left_a_receipt():
    client = Client().take(SNAPSHOT, TELLING, KILL).pull(UNRELATED).call("ack", UNRELATED, result=None)
    assert client.found() == {"never-delivered"}
    assert client.found(receipts=[*client.receipts, Receipt("c1", UNRELATED.id, UNRELATED.position)]) == set()


def test_only_a_snapshot_is_excused_by_a_later_one():
    def begun():
        return Client().take(UNRELATED).pull(SNAPSHOT, TELLING, KILL)

    assert begun().call("ack", TELLING, KILL).found() == set()
    assert begun().call("ack", SNAPSHOT, KILL).found() == {"never-delivered"}


def test_a_queue_is_owed_only_what_matches():
    assert Client(message_types=["telling.*"]).take(TELLING).found() == set()
    assert Client(message_types=["telling.*"]).take(TELLING, UNRELATED).found() == {"wrong-offer"}


@pytest.mark.parametrize("change", [{"checksum": 0}, {"story_id": "another"}])
def test_it_finds_an_offer_that_differs_from_what_was_accepted(change):
    assert Client().take(SNAPSHOT, TELLING, KILL, UNRELATED._replace(**change)).found() == {"wrong-offer"}


def test_it_finds_an_ack_that_was_undone():
    assert lawful().take(UNRELATED).found() == {"ack-undone"}
    assert lawful().call("redrive", UNRELATED).found() == {"ack-undone"}
    assert Client(3).take(SNAPSHOT, TELLING, KILL, UNRELATED).list_dead(UNRELATED).found() == {"ack-undone"}


def test_an_ack_without_an_answer_may_have_failed():
    client = Client().take(SNAPSHOT, TELLING, KILL).pull(UNRELATED).call("ack", UNRELATED, result=None)
    assert client.wait(VISIBILITY).take(UNRELATED).found() == set()


def test_it_finds_an_answer_out_of_order():
    assert Client().take(TELLING, SNAPSHOT, KILL, UNRELATED).found() == {"delivery-order"}


def test_it_finds_a_message_that_overtook_an_earlier_one():
    assert Client().take(SNAPSHOT, UNRELATED).take(KILL).take(TELLING).found() == {"delivery-order"}


def test_it_finds_a_story_reordered_by_a_nack():
    def nacked():
        return Client().take(SNAPSHOT, UNRELATED).pull(TELLING).call("nack", TELLING)

    assert nacked().take(TELLING).take(KILL).found() == set()
    assert nacked().take(KILL).take(TELLING).found() == {"delivery-order"}


def test_it_finds_a_story_in_two_answers_at_once():
    def out():
        return Client().take(SNAPSHOT, UNRELATED).pull(TELLING)

    assert out().take(TELLING, KILL).found() == {"delivery-order"}
    assert out().wait(VISIBILITY).take(TELLING, KILL).found() == set()
    for action in ("nack", "extend"):
        assert out().call(action, TELLING, seconds=9).wait(6).take(TELLING, KILL).found() == {"delivery-order"}
        assert out().call(action, TELLING, seconds=9).wait(9).take(TELLING, KILL).found() == set()


def test_it_finds_a_snapshot_offered_after_the_kill_was_acked():
    client = Client().take(UNRELATED).pull(SNAPSHOT, TELLING, KILL).call("ack", TELLING, KILL)
    assert client.wait(VISIBILITY).take(SNAPSHOT).found() == {"superseded"}


def test_a_dead_letter_may_be_passed_and_redriven_but_a_kill_may_not_be_one():
    passed = Client(1).take(SNAPSHOT, UNRELATED).pull(TELLING).call("nack", TELLING).take(KILL)
    assert passed.list_dead(TELLING).call("redrive", TELLING).take(TELLING).found() == set()
    kill = Client(1).take(SNAPSHOT, TELLING, UNRELATED).pull(KILL).call("nack", KILL)
    assert kill.list_dead(KILL).call("redrive", KILL).take(KILL).found() == {"dead-letter"}


def test_it_finds_a_story_held_up_by_another_storys_bad_message():
    client = Client().take(SNAPSHOT).pull(TELLING).call("nack", TELLING)
    client.queue.bad, client.queue.bad_until = {TELLING.id}, client.now
    assert client.take(TELLING, KILL).take(UNRELATED).found() == {"stalled"}
    assert lawful().found(left_in_queues=1) == {"stalled"}


def test_it_finds_a_receipt_that_is_missing_doubled_or_misplaced():
    client = lawful()
    *rest, last = client.receipts
    for receipts in (rest, [*rest, last, last], [*rest, last._replace(accepted=(0, 9))]):
        assert client.found(receipts=receipts) == {"receipt"}
