"""Tests what the consumers saw against the accepted topic.

A call took effect at some instant after it began, and one that was answered did so before it ended. A call without an
answer may take effect at any later time, or never. So whatever was only tried excuses, and only an answer accuses.
"""

import json
import zlib
from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

from tests.chaos.history import SNAPSHOT, TERMINAL, Violation

_CLOCK_SLACK = 0.25  # seconds by which the bus may end a visibility or a delay early, by the consumers' clock


class Message(NamedTuple):
    id: str
    type: str
    group: tuple[str, str]  # its story, or else its key
    story_id: str | None
    position: tuple[int, int]
    ends_story: bool
    checksum: int


def check(history):
    messages = messages_in(history)
    for queue in history.queues:
        yield from QueueCheck(queue, messages, history.receipts).run()
    if history.left_in_queues:
        yield Violation("stalled", f"the queues still count {history.left_in_queues} messages, and do not let them go")


def messages_in(history):
    messages = []
    for record in history.accepted:
        parsed = json.loads(record.body)
        kind, story_id = parsed["message_type"], record.story_id
        group = ("story", story_id) if story_id else ("key", parsed["correlation_id"].lower())
        ends = kind == SNAPSHOT and parsed["payload"]["story_type"] in TERMINAL
        position = record.partition, record.offset
        messages.append(Message(parsed["message_id"], kind, group, story_id, position, ends, zlib.crc32(record.body)))
    return messages


def matches(queue, message):
    return message.type.startswith(tuple(pattern.removesuffix("*") for pattern in queue.message_types))


def _earliest(pairs):
    times = defaultdict(lambda: inf)
    for message_id, time in pairs:
        times[message_id] = min(time, times[message_id])
    return times


class QueueCheck:
    def __init__(self, queue, messages, receipts):
        self._queue = queue
        self._owed = {message.id: message for message in messages if matches(queue, message)}
        self._receipts = [receipt for receipt in receipts if receipt.consumer == queue.client_id]
        self._groups = defaultdict(list)
        for message in self._owed.values():
            self._groups[message.group].append(message)
        self._acks = [call for call in queue.calls if call.action == "ack"]
        self._ack_tried = _earliest((call.message_id, call.began) for call in self._acks if call.result in ("ok", None))
        self._acked = _earliest((call.message_id, call.ended) for call in self._acks if call.result == "ok")
        self._later_tried, self._later_acked = (
            self._of_later_snapshots(self._ack_tried),
            self._of_later_snapshots(self._acked),
        )
        self._redriven = _earliest((call.message_id, call.began) for call in queue.calls if call.action == "redrive")
        self._listed_dead = {message_id for listing in queue.listings for message_id in listing.message_ids}
        self._last_offered = {}
        for pull in sorted(queue.pulls, key=lambda pull: pull.began):
            self._last_offered |= dict.fromkeys((offer.message_id for offer in pull.offers), pull.began)
        self._by_handle = defaultdict(list)
        for call in queue.calls:
            self._by_handle[call.handle].append(call)

    def run(self):
        for test in (
            self._all_is_delivered,
            self._offers_are_what_was_accepted,
            self._acks_stand,
            self._order_is_kept,
            self._a_story_is_in_one_answer,
            self._dead_letters_are_lawful,
            self._bad_messages_stall_no_other_story,
            self._acks_have_receipts,
        ):
            for kind, detail in test():
                yield Violation(kind, f"queue {self._queue.name}: {detail}")

    def awaited(self):
        """The messages that no bad one holds back, and that no client has yet tried to ack."""
        held = {self._owed[each].group for each in self._queue.bad if each in self._owed}
        return [each for each in self._owed.values() if each.group not in held and self._may_be_done(each.id) == inf]

    def behind_bad_messages(self):
        bad = (self._owed[each] for each in self._queue.bad if each in self._owed)
        return sum(other.position > each.position for each in bad for other in self._groups[each.group])

    def _of_later_snapshots(self, times):
        """For each snapshot, the earliest of these times among its story's later snapshots."""
        found = defaultdict(lambda: inf)
        for messages in self._groups.values():
            earliest = inf
            for message in reversed(messages):
                if message.type == SNAPSHOT:
                    found[message.id], earliest = earliest, min(earliest, times[message.id])
        return found

    def _may_be_done(self, message_id):
        """From when it may have been acked or superseded."""
        return min(self._ack_tried[message_id], self._later_tried[message_id])

    def _may_be_dead(self, message, pull):
        """Lost answers use up receives unseen. But a dead letter comes back only once it has been listed."""
        if self._queue.max_receives is None or message.ends_story:
            return False
        return message.id in self._listed_dead or self._last_offered.get(message.id, -inf) < pull.ended

    def _by_group(self, pull):
        groups = defaultdict(list)
        for offer in pull.offers:
            if message := self._owed.get(offer.message_id):
                groups[message.group].append((message, offer))
        return groups.items()

    def _all_is_delivered(self):
        """The run ends with every dead letter redriven, so none is an excuse. Nor is an ack that was only tried."""
        acked = {receipt.message_id for receipt in self._receipts if self._ack_tried[receipt.message_id] < inf}
        acked |= {call.message_id for call in self._acks if call.result == "ok"}
        superseded = self._of_later_snapshots(_earliest((message_id, 0) for message_id in acked))
        for message in self._owed.values():
            if message.id not in acked and superseded[message.id] == inf:
                how = "was not offered until it was acked" if message.id in self._last_offered else "was never offered"
                yield "never-delivered", f"the {message.type} {message.id} at {message.position} {how}"

    def _offers_are_what_was_accepted(self):
        for pull in self._queue.pulls:
            for offer in pull.offers:
                if (message := self._owed.get(offer.message_id)) is None:
                    yield "wrong-offer", f"{offer.message_id} was offered, and is not accepted or does not match"
                elif (offer.checksum, offer.story_id) != (message.checksum, message.story_id):
                    yield (
                        "wrong-offer",
                        f"{offer.message_id} was offered with another text or story than it was accepted",
                    )

    def _acks_stand(self):
        seen = [(pull.began, offer.message_id, "offered") for pull in self._queue.pulls for offer in pull.offers]
        seen += [(each.began, each.message_id, "redriven") for each in self._queue.calls if each.is_ok("redrive")]
        for began, message_id, how in seen:
            if (since := began - self._acked[message_id]) > 0:
                yield "ack-undone", f"{message_id} was {how} {since:.2f} s after its ack was answered"
            elif (since := began - self._later_acked[message_id]) > 0:
                yield "superseded", f"the snapshot {message_id} was {how} {since:.2f} s after a later one was acked"

    def _order_is_kept(self):
        for pull in self._queue.pulls:
            for group, offered in self._by_group(pull):
                positions = [each.position for each, _ in offered if self._redriven[each.id] > pull.ended]
                if positions != sorted(set(positions)):
                    yield "delivery-order", f"one answer holds {group} in the order {positions}"
                held, last = {each.id for each, _ in offered}, max(positions, default=(-1, -1))
                for earlier in self._groups[group]:
                    if earlier.position >= last:
                        break
                    waiting = earlier.id not in held and self._may_be_done(earlier.id) > pull.ended
                    if waiting and not self._may_be_dead(earlier, pull):
                        yield "delivery-order", f"{last} of {group} was offered while {earlier.position} was not acked"
                        break

    def _a_story_is_in_one_answer(self):
        """If each of two answers came before the other's messages were free, the later one broke the rule."""
        spans = defaultdict(list)
        for pull in self._queue.pulls:
            for group, offered in self._by_group(pull):
                spans[group].append((pull.ended, max(self._out_until(pull, offer) for _, offer in offered)))
        for group, found in spans.items():
            still_out = []
            for answered, until in sorted(found):
                still_out = [(first, free) for first, free in still_out if answered < free]
                if any(first < until for first, _ in still_out):
                    yield "delivery-order", f"{group} was offered while another answer's messages were out or delayed"
                still_out.append((answered, until))

    def _out_until(self, pull, offer):
        """The earliest time at which it can have stopped being out or delayed."""
        until, calls = pull.began + pull.visibility - _CLOCK_SLACK, self._by_handle[offer.handle]
        moved = (call for call in calls if call.is_ok("extend") or call.is_ok("nack"))
        until = max([until, *(call.began + call.seconds - _CLOCK_SLACK for call in moved)])
        last_receive = offer.receive_count >= (self._queue.max_receives or inf)
        for call in calls:
            if call.action == "nack":
                until = min(until, call.began + (0 if last_receive else max(0, call.seconds - _CLOCK_SLACK)))
        return min(until, self._may_be_done(offer.message_id))

    def _dead_letters_are_lawful(self):
        for listing in self._queue.listings:
            for message_id in listing.message_ids:
                if self._acked[message_id] < listing.began:
                    yield "ack-undone", f"{message_id} was a dead letter after its ack was answered"
        for message_id in self._listed_dead:
            if (message := self._owed.get(message_id)) is None or self._queue.max_receives is None:
                yield "dead-letter", f"{message_id} cannot be a dead letter of this queue"
            elif message.ends_story:
                yield "dead-letter", f"{message_id} ends a story, and became a dead letter"
        for call in self._queue.calls:
            if call.result == "message.superseded" and self._later_tried[call.message_id] > call.ended:
                yield "dead-letter", f"{call.message_id} was called superseded, and no later snapshot had been acked"

    def _bad_messages_stall_no_other_story(self):
        held = {self._owed[each].group for each in self._queue.bad if each in self._owed}
        for message in self._owed.values() if held else ():
            if message.group not in held and self._queue.bad_until < self._may_be_done(message.id) < inf:
                yield (
                    "stalled",
                    f"{message.id} of {message.group} came only once other stories' bad messages were acked",
                )

    def _acks_have_receipts(self):
        """An ack of a snapshot that another call has already superseded changes nothing, and needs none."""
        receipts = Counter(receipt.message_id for receipt in self._receipts)
        for message_id, count in receipts.items():
            if count > 1:
                yield "receipt", f"{message_id} has {count} receipts"
        for call in self._acks:
            later = self._later_tried[call.message_id]
            if call.result == "ok" and call.message_id not in receipts and (later > call.ended or later == call.began):
                yield "receipt", f"the ack of {call.message_id} was answered, and has no receipt"
        for receipt in self._receipts:
            if self._ack_tried[receipt.message_id] == inf:
                yield "receipt", f"{receipt.message_id} has a receipt, and no client acked it"
            elif (message := self._owed.get(receipt.message_id)) and message.position != receipt.accepted:
                yield "receipt", f"{message.id} is at {message.position}, and its receipt says {receipt.accepted}"
