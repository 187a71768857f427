"""What each outcome means for the alarms: which watches it starts, and which it may end."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from streams.bus.clock import iso, now_ms
from streams.gateway.keys import UUID_LENGTH, link_id_in, table_key
from streams.gateway.stages import Candidate
from streams.gateway.stories.belonging import might_be_killed
from streams.gateway.stories.instants import is_earlier
from streams.gateway.stories.kill import KILLED, RESTRICTED
from streams.gateway.stories.links import Link, Telling, TellingEvent
from streams.gateway.stories.sequence import Story
from streams.gateway.verdict import Accepted, Refused
from streams.judge.admission import IntakeRequest
from streams.judge.alarms.keeper import AlarmKeeper
from streams.wire.alarms import Alarm, AlarmKind, new_id, reset_stamp
from streams.wire.judge_tables import Watch

_SECOND_LOOK_MS = 2000  # after a kill, by when the other workers have committed what they judged without it


class Cause(NamedTuple):
    """The record that starts a watch."""

    partition: int
    workspace: str
    reset_at: int
    scope: str
    received_at: int
    due_at: int
    name: str  # tells it from others of that millisecond


def _found_by(link: Link) -> object:
    """What `might_be_killed` reads, of all that a telling can change."""
    return link.story_key, link.tie, link.correlation, link.other_correlations


@dataclass
class AlarmCauses:
    keeper: AlarmKeeper
    has_other_workers: bool = False
    second_looks: deque[tuple[int, Cause, bytes]] = field(default_factory=deque)  # when, at which kill of which story

    def __post_init__(self) -> None:
        self._ledger, self._watches = self.keeper.ledger, self.keeper.watches

    def before_recording(self, request: IntakeRequest, message: Candidate, verdict: Accepted) -> None:
        """Of a message with notes. An exposure may begin after a kill or a block, and be over when it is reported."""
        event, found = message.event, message.found
        if not (isinstance(event, TellingEvent) and found and (start := event.exposure.start)):
            return
        last = self._ledger.telling(found.link_key, event.telling_id) or Telling()
        if (new := last.joined(event.exposure)).is_open or new.start == last.start:
            return
        notes, link = {each.rule for each in verdict.tolerated}, found.link or Link(b"")
        story = self._ledger.story(message.story_key) if KILLED in notes else None
        since: dict[AlarmKind, str | None] = {
            "on_air.killed": story.kill.at if story and story.kill else None,
            "on_air.restricted": iso(link.received_at) if RESTRICTED in notes else None,
        }
        for kind, at in since.items():
            if at and not is_earlier(start, at):
                cause = self._cause(request)
                watch = self._on_air(cause, kind, message.story_key, found.link_key, link, event.telling_id, start)
                self.keeper.open_and_close(watch.alarm, "telling_ended")

    def accepted(self, request: IntakeRequest, message: Candidate) -> None:
        """Directly after the ledger has recorded it."""
        if message.story is None:
            if message.event and message.found:
                self._link_message(request, message, message.found.link_key, message.found.link)
        elif message.story.kill:
            cause = self._cause(request)
            self._touch(self._watches.about(message.story_key), cause)
            self.watch_story(cause, message.story_key)
            if self.has_other_workers:
                self.second_looks.append((now_ms() + _SECOND_LOOK_MS, cause._replace(name=""), message.story_key))
        for story in self._ledger.changed_story:
            self._watch_near(request, message.terms.scope, story)

    def refused(self, request: IntakeRequest, refused: Refused) -> None:
        """Of a kill."""
        labels, arrival, keeper = request.labels, request.arrival, self.keeper
        if not (arrival.workspace and arrival.producer and labels.story_id is not None):
            return
        cause = self._cause(request)
        story = self._ledger.story(story_key := table_key(cause.scope, labels.story_id))
        marks = keeper.marking.of(cause.workspace, self._ledger.story_name(story_key))
        story_reset_at = marks.reset_at if marks else 0
        if story is None or story.kill or arrival.received_at <= max(cause.reset_at, story_reset_at):
            return
        message_id = labels.message_id if len(labels.message_id or "") == UUID_LENGTH else None  # else any text
        about = {"message_id": message_id, "producer": arrival.producer, "rule": refused.rule}
        alarm = self._alarm(cause, "kill.refused", story_key, about)
        watch = Watch(alarm, cause.partition, cause.received_at, story_key, story_reset_at=story_reset_at)
        last = self._watches.own.get(watch.key)
        if last and keeper.review(last) and not last.comes_before(watch):  # a kill other than the dismissed one
            self._watches.delete(last)
        keeper.start(watch, at_once=True)

    def story_reset(self, request: IntakeRequest, story_key: bytes, forgotten: Story) -> None:
        self._watch_near(request, request.scope, forgotten)
        self._touch([each for each in self._watches.own.values() if each.story_key == story_key], self._cause(request))

    def watch_story(self, cause: Cause, story_key: bytes) -> None:
        """The open tellings that a killed story has, or might have."""
        if story := self._ledger.story(story_key):
            self._watch_killed(cause, self._ledger.on_air_of(cause.scope, story_key))
            self._watch_killed(cause, self._ledger.on_air_near(cause.scope, story, as_killed=True))

    def watch_link(
        self, cause: Cause, link_key: bytes, link: Link, only: str | None = None, *, at_once: bool = False
    ) -> None:
        """Its open tellings, or `only` that one, if they must not be on air."""
        ledger = self._ledger
        kinds: list[AlarmKind] = ["on_air.killed"] if might_be_killed(link, ledger) else []
        if link.restricted:
            kinds.append("on_air.restricted")
        for kind in kinds:
            tellings = ledger.open_tellings(link_key) if only is None else [(only, ledger.telling(link_key, only))]
            self._watch(cause, kind, link_key, link, tellings, at_once=at_once)

    def _watch_near(self, request: IntakeRequest, scope: str, story: Story) -> None:
        """Of a story whose terms have come or gone. That can leave a killed one as the only story of a link."""
        if links := list(self._ledger.on_air_near(scope, story, as_killed=False)):
            self._watch_killed(self._cause(request), links)

    def _watch_killed(self, cause: Cause, links: Iterable[tuple[bytes, Link]]) -> None:
        for link_key, link in links:
            if might_be_killed(link, self._ledger):
                self._watch(cause, "on_air.killed", link_key, link, self._ledger.open_tellings(link_key))

    def _link_message(self, request: IntakeRequest, message: Candidate, link_key: bytes, last: Link | None) -> None:
        link, event = self._ledger.changed_link or last, message.event
        telling_id = event.telling_id if isinstance(event, TellingEvent) else None
        is_retied = bool(last and link and _found_by(last) != _found_by(link))
        if watches := self._watches.about(link_key):
            concerned = [each for each in watches if is_retied or telling_id in (None, each.alarm.telling_id)]
            self._touch(concerned, self._cause(request))
        if link and link.open_tellings and (link.restricted or might_be_killed(link, self._ledger)):
            cause = self._cause(request)
            if telling_id is not None:
                begins = link.open_tellings > (last.open_tellings if last else 0)
                self.watch_link(cause, link_key, link, telling_id, at_once=begins)
            if telling_id is None or is_retied:
                self.watch_link(cause, link_key, link)

    def _watch(
        self,
        cause: Cause,
        kind: AlarmKind,
        link_key: bytes,
        link: Link,
        tellings: Iterable[tuple[str, Telling | None]],
        *,
        at_once: bool = False,
    ) -> None:
        story_key = self._ledger.killed_story_of(link) if kind == "on_air.killed" else link.story_key
        for telling_id, telling in tellings:
            if telling and telling.is_open:
                watch = self._on_air(cause, kind, story_key, link_key, link, telling_id, telling.start or "")
                self.keeper.start(watch, at_once=at_once)

    def _on_air(
        self, cause: Cause, kind: AlarmKind, story_key: bytes, link_key: bytes, link: Link, telling_id: str, start: str
    ) -> Watch:
        about = {"link_id": link_id_in(link_key), "telling_id": telling_id, "destination_id": link.destination_id}
        alarm = self._alarm(cause, kind, story_key, about)
        return Watch(alarm, cause.partition, cause.due_at, story_key, link_key, start)

    def _alarm(self, cause: Cause, kind: AlarmKind, story_key: bytes, about: dict[str, str | None]) -> Alarm:
        name = self._ledger.story_name(story_key) if story_key else None
        return Alarm(
            id=new_id(cause.partition, cause, kind, story_key, about),
            kind=kind,
            workspace=cause.workspace,
            workspace_reset_at=reset_stamp(cause.reset_at),
            story_id=None if name is None else name.decode(),
            opened_at="",
            **about,  # type: ignore[arg-type]
        )

    def _touch(self, watches: list[Watch], cause: Cause) -> None:
        for watch in watches:
            self.keeper.touch(watch, cause.partition, cause.received_at)

    def _cause(self, request: IntakeRequest) -> Cause:
        message, arrival = request.examined, request.arrival
        judged_under = message.terms if isinstance(message, Candidate) else request
        workspace = self.keeper.marking.registry.workspace(arrival.workspace or "")
        due_at = arrival.received_at + round(workspace.kill_deadline_seconds * 1000)
        partition, name = request.partition % self._ledger.partitions, f"{request.partition}:{request.offset}"
        reset_at, scope = judged_under.reset_at, judged_under.scope
        return Cause(partition, workspace.name, reset_at, scope, arrival.received_at, due_at, name)
