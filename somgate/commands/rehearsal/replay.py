"""Judges each attempt twice, with the gateway's own stages.

First as the bus is set up today, against what really came before. If that does not give the verdict on record, the
proposal is not the cause, and the record stands. Then as proposed, against what would have come before.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from somgate.commands.rehearsal.history import Attempt, Event, StoryAction
from somgate.commands.rehearsal.ledgers import Ledgers
from somgate.commands.rehearsal.report import MOST_OVERRUNS, Example, Kind, Report
from streams.bus.clock import iso
from streams.gateway.grants import Terms
from streams.gateway.house import HouseRuleError, OverrunError, Watch
from streams.gateway.keys import table_key
from streams.gateway.memory import MemoryLedger
from streams.gateway.rules import HOUSE
from streams.gateway.stages import Candidate, Gateway, Rejected, decide
from streams.gateway.stories.kill import KILLED
from streams.gateway.verdict import Accepted, Duplicate, Finding, Refused, Verdict, refuse
from streams.house.loading import cause_and_place
from streams.registry.view import Registry

_NOT_OWNER = "story.not_owner"
_OF_STATE = frozenset({_NOT_OWNER, KILLED})  # notes that show whether a story's state is the one that the worker had
_FAILED = "bus.internal_error"
_UNKNOWN_OWNER = ""


class Setup(NamedTuple):
    gateway: Gateway
    registry: Registry

    def terms(self, attempt: Attempt) -> Terms:
        """A connection that a lost registry had keeps every grant."""
        return self.registry.terms.get(attempt.producer) or self.registry.workspace(attempt.workspace).terms()


@dataclass
class Replay:
    today: Setup  # without house rules: only the workers know theirs, so the record says what those did
    proposed: Setup
    replaces_house_rules: bool
    ledgers: Ledgers
    report: Report
    watch: Watch | None = None
    _overruns: int = 0
    _have_parted: bool = False  # the two ledgers
    _lenient: dict[tuple[str, str], Terms] = field(default_factory=dict)

    def run(self, events: Iterable[Event]) -> None:
        for event in events:
            self.ledgers.make_room(event.at)
            if isinstance(event, StoryAction):
                self._act(event)
            elif isinstance(event, Attempt):
                (self._follow_record if event.only_state else self._rehearse)(event)
            if self._overruns >= MOST_OVERRUNS:
                self.report.stopped_at = event.at
                break
        self.report.leave_out("forgotten", self.ledgers.forgotten)
        if not self.replaces_house_rules:
            self.report.leave_out("house_rules", self.report.totals["newly_accepted"])

    def _act(self, action: StoryAction) -> None:
        key = table_key(self.today.registry.workspace(action.workspace).scope, action.story_id)
        for ledger in self.ledgers.both:
            if action.owner is None:
                ledger.reset_story(key)
            else:
                ledger.hand_off(key, action.owner)

    def _rehearse(self, attempt: Attempt) -> None:
        ledgers = self.ledgers
        message, before = self._judge(attempt, self.today, ledgers.actual)
        if not _is_on_record(before, attempt):
            self.report.leave_out("not_reproduced")
            self._follow_record(attempt)
            return
        self.report.rehearsed += 1
        proposed, after = self._judge(attempt, self.proposed, ledgers.proposed)
        if examined := message or proposed:
            self.report.untried.discard(("type", examined.message_type))
        if not self.replaces_house_rules and _house_refused(attempt) and _reaches_house_rules(after):
            return
        self._compare(attempt, before, after)
        if message and not attempt.violations:
            ledgers.remember(ledgers.actual, message, attempt.at)
        if proposed and isinstance(after, Accepted):
            ledgers.remember(ledgers.proposed, proposed, attempt.at)
        self._have_parted |= isinstance(after, Accepted) == bool(attempt.violations)

    def _judge(self, attempt: Attempt, setup: Setup, ledger: MemoryLedger) -> tuple[Candidate | None, Verdict]:
        message = setup.gateway.examine(
            attempt.body, setup.terms(attempt), setup.registry.schemas_of(attempt.workspace)
        )
        if isinstance(message, Rejected):
            return None, message.refused
        try:
            return message, decide(message, ledger, attempt.at, self.watch)
        except HouseRuleError as error:
            self._overruns += isinstance(error.__cause__, OverrunError)
            return None, refuse(_FAILED, f"{error}:", fix=cause_and_place(error.__cause__ or error)[:500])

    def _compare(self, attempt: Attempt, before: Verdict, after: Verdict) -> None:
        found: Mapping[str, str]
        kind: Kind
        if isinstance(after, Duplicate):
            self.report.resends += 1
            return
        if isinstance(after, Refused):
            if attempt.violations and after.rule in {*attempt.violations, *_texts(getattr(before, "violations", ()))}:
                return
            kind, found = "refused_otherwise" if attempt.violations else "newly_refused", _texts(after.violations)
        elif attempt.violations:
            kind, found = "newly_accepted", dict.fromkeys(attempt.violations, "")
        else:
            if not after.tolerated:
                return
            known = {*attempt.notes, *_texts(getattr(before, "tolerated", ()))}
            kind, found = "newly_noted", _texts(each for each in after.tolerated if each.rule not in known)
        if found:
            is_knock_on = self._is_knock_on(attempt, after, found)
            about = attempt.message_id, attempt.story_id, iso(attempt.at), is_knock_on
            examples = {rule: Example(*about, text or None) for rule, text in found.items()}
            self.report.add(kind, attempt.workspace, attempt.producer, examples)

    def _is_knock_on(self, attempt: Attempt, after: Verdict, found: Mapping[str, str]) -> bool:
        """Whether it changes only because an earlier verdict has."""
        if not self._have_parted:
            return False
        _, alone = self._judge(attempt, self.proposed, self.ledgers.actual)
        if isinstance(after, Refused):
            return not (isinstance(alone, Refused) and (not attempt.violations or alone.rule == after.rule))
        if not isinstance(alone, Accepted):
            return True
        return not attempt.violations and found.keys().isdisjoint(_texts(alone.tolerated))

    def _follow_record(self, attempt: Attempt) -> None:
        if attempt.violations:
            return
        message = None
        for ledger in self.ledgers.both:
            if message is None or self._have_parted:
                message = self._as_accepted(attempt, ledger)
            if message is not None:
                self.ledgers.remember(ledger, message, attempt.at)

    def _as_accepted(self, attempt: Attempt, ledger: MemoryLedger) -> Candidate | None:
        """Whatever the ledger holds against it gives way. None if today's schemas or size limit refuse it."""
        if (who := (attempt.workspace, attempt.producer)) not in self._lenient:
            self._lenient[who] = Terms(*who, reset_at=self.today.registry.workspace(attempt.workspace).reset_at)
        message = self.today.gateway.examine(attempt.body, self._lenient[who])
        if isinstance(message, Rejected):
            return None
        ledger.forget_id(message.id_key)
        if not isinstance(decide(message, ledger, attempt.at), Accepted):
            ledger.reset_story(message.story_key)
            decide(message, ledger, attempt.at)
        if (story := message.story) and _NOT_OWNER not in attempt.notes:
            story.owner = story.writer
        elif story and story.owner == story.writer:
            story.owner = _UNKNOWN_OWNER
        return message


def _is_on_record(verdict: Verdict, attempt: Attempt) -> bool:
    if _house_refused(attempt):
        return _reaches_house_rules(verdict)
    if attempt.violations:
        return isinstance(verdict, Refused) and verdict.rule == attempt.violations[0]
    return isinstance(verdict, Accepted) and _OF_STATE.isdisjoint(_texts(verdict.tolerated).keys() ^ attempt.notes)


def _house_refused(attempt: Attempt) -> bool:
    return bool(attempt.violations) and attempt.violations[0].startswith(HOUSE)


def _reaches_house_rules(verdict: Verdict) -> bool:
    return isinstance(verdict, Accepted) or (isinstance(verdict, Refused) and verdict.rule == "quota.exceeded")


def _texts(findings: Iterable[Finding]) -> dict[str, str]:
    """Each rule's first."""
    texts: dict[str, str] = {}
    for each in findings:
        texts.setdefault(each.rule, each.message)
    return texts
