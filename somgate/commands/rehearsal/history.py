"""What the bus has judged, in the order of its arrival: accepted messages, refusals, hand-offs and resets."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import msgspec

from somgate.commands.rehearsal.report import Report
from somgate.commands.topic_reader import SideBySide
from streams import kafka
from streams.bus.clock import ms_in, now_ms
from streams.gateway.keys import bounded_text
from streams.gateway.rules import rule_for
from streams.gateway.stage_list import STAGE_BY_ID
from streams.gateway.stages import labels_of
from streams.gateway.verdict import Finding
from streams.registry.view import Registry
from streams.wire.records import RefusalSubject, decode_admin_action, subject_of_refusal, workspace_reset_in

TOPICS = ("accepted", "refused", "admin")
_UNREADABLE = (ValueError, KeyError, TypeError, IndexError, RecursionError, OverflowError)
_SORTED_BYTES = 32 << 20  # of refusals that wait to be put in order
_OVERHEAD = 1000  # bytes that a waiting one takes besides its body


class Event(msgspec.Struct, gc=False):
    at: int
    intake: tuple[int, ...]  # partition and offset, which order the events of one millisecond
    workspace: str


class Attempt(Event, gc=False):
    producer: str
    body: bytes
    message_id: str | None
    story_id: str | None
    violations: tuple[str, ...] = ()  # these two: the rules on record. No violation: it was accepted.
    notes: tuple[str, ...] = ()
    only_state: bool = False  # it is erased, or from before the period


class StoryAction(Event, gc=False):
    story_id: str
    owner: str | None  # that it was handed to. None: it was reset.


class _Refusal(msgspec.Struct, gc=False):
    """What `RefusalSubject` leaves out."""

    violations: list[Finding]
    producer: str | None
    message_id: str | None
    intake: str | None


_decode_refusal = msgspec.json.Decoder(_Refusal).decode
_decode_notes = msgspec.json.Decoder(list[Finding]).decode
_order = attrgetter("at", "intake")


class History:
    """It tells the report what it leaves out."""

    def __init__(self, reader: SideBySide, registry: Registry, report: Report) -> None:
        self._reader, self._registry, self._report = reader, registry, report

    def events(self) -> Iterator[Event]:
        """An accepted partition keeps its own order, which is the one that its stories were judged in."""
        accepted, refused, admin = (
            [self._partition(name, number, read) for number in self._reader.spans[name]]
            for name, read in zip(TOPICS, (self._accepted, self._refused, self._action), strict=True)
        )
        others = (_sorted_within_reach(heapq.merge(*each, key=_order)) for each in (refused, admin))
        yield from heapq.merge(*accepted, *others, key=_order)
        self._report.leave_out("damaged", self._reader.damaged_partitions)

    def _partition(self, name: str, number: int, read: Callable[[Any], Event | None]) -> Iterator[Event]:
        is_trimmed = name != "admin" and self._reader.spans[name][number].start > 0
        for record in self._reader.records(name, number):
            if is_trimmed:
                self._report.trimmed_before(name, record.timestamp()[1])
                is_trimmed = False
            try:
                event = read(record)
            except _UNREADABLE:
                self._report.leave_out("unreadable")
                continue
            if event is not None:
                yield event
        if is_trimmed:
            self._report.trimmed_before(name, now_ms())

    def _is_wanted(self, workspace: str, at: int, workspace_reset_at: int | None = None) -> bool:
        if self._report.workspace not in (None, workspace) or at >= self._report.until:
            return False
        return not self._registry.removals(workspace).is_reset(at, workspace_reset_at)

    def _accepted(self, record: Any) -> Attempt | None:
        headers: dict[str, Any] = kafka.headers_of(record)[0]
        workspace, at = str(headers["workspace"], "utf-8"), ms_in(str(headers["received_at"], "utf-8"))
        if not self._is_wanted(workspace, at, workspace_reset_in(headers)):
            return None
        producer, message_id, intake = (str(headers[name], "utf-8") for name in ("producer", "message_id", "intake"))
        story_id = str(headers["story_id"], "utf-8") if "story_id" in headers else None
        attempt = Attempt(at, _place(intake), workspace, producer, bytes(record.value()), message_id, story_id)
        if notes := headers.get("tolerated"):
            attempt.notes = _rules_of(_decode_notes(notes))
        if at < self._report.since:
            attempt.only_state = True
        elif self._is_erased(attempt):
            attempt.only_state = True
            self._report.leave_out("erased")
        return attempt

    def _is_erased(self, attempt: Attempt) -> bool:
        removals = self._registry.removals(attempt.workspace)
        if not (removals.stories or removals.links):
            return False
        labels = labels_of(attempt.body)  # no header names the link, and 2adacf0 wrote none for the story
        story_id, link_id = attempt.story_id or labels.story_id, labels.link_id and labels.link_id.lower()
        return removals.is_erased(story_id and bounded_text(story_id), link_id and bounded_text(link_id), attempt.at)

    def _refused(self, record: Any) -> Attempt | None:
        subject = subject_of_refusal(record.value())
        workspace, at = subject.workspace or "", ms_in(subject.received_at)
        if at < self._report.since or not self._is_wanted(workspace, at):
            return None
        refusal, story_id = _decode_refusal(record.value()), subject.story_id and bounded_text(subject.story_id)
        is_erased = self._registry.removals(workspace).is_erased(story_id, subject.link_id, at)
        if cause := "erased" if is_erased else _why_not_rehearsed(subject, refusal):
            self._report.leave_out(cause)
            self._report.leave_out("sampled", subject.attempts - 1)
            return None
        about = refusal.producer or "", subject.raw, refusal.message_id, story_id
        return Attempt(at, _place(refusal.intake), workspace, *about, _rules_of(refusal.violations))

    def _action(self, record: Any) -> StoryAction | None:
        done = decode_admin_action(record.value())
        workspace, at = done.workspace or "", ms_in(done.when)
        if not (done.action.startswith("story.") and self._is_wanted(workspace, at)):
            return None
        if done.action == "story.import":
            self._report.leave_out("imported")
        if done.action not in ("story.handoff", "story.reset"):
            return None
        owner = done.details["owner"]["to"] if done.action == "story.handoff" else None
        return StoryAction(at, _place(done.details.get("intake")), workspace, done.target, owner)


def _why_not_rehearsed(subject: RefusalSubject, refusal: _Refusal) -> str | None:
    rule = rule_for(refusal.violations[0].rule)
    is_of_stages = STAGE_BY_ID[rule.stage].in_gateway or rule.id == "quota.exceeded"
    if not (is_of_stages and subject.workspace and refusal.producer) or rule.id == "commit.contention":
        return "turned_away"
    return "not_kept" if subject.body_truncated or subject.attempts > 1 else None


def _place(intake: str | None) -> tuple[int, ...]:
    return tuple(map(int, intake.split(":"))) if intake else ()


def _rules_of(findings: Iterable[Finding]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.rule for each in findings))


def _sorted_within_reach(events: Iterable[Event]) -> Iterator[Event]:
    """For a topic that all workers write to, each when it commits."""
    waiting: list[tuple[Any, int, int, Event]] = []
    held = 0
    for number, event in enumerate(events):
        size = _OVERHEAD + (len(event.body) if isinstance(event, Attempt) else 0)
        heapq.heappush(waiting, (_order(event), number, size, event))
        held += size
        while held > _SORTED_BYTES:
            *_, size, earliest = heapq.heappop(waiting)
            held -= size
            yield earliest
    yield from (event for *_, event in sorted(waiting))
