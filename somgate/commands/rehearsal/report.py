"""What a rehearsal has found, and what it could not rehearse."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from streams.bus.clock import iso

Kind = Literal["newly_refused", "newly_accepted", "refused_otherwise", "newly_noted"]

MOST_OVERRUNS = 5
_MOST_NAMES = 10
_HEADINGS: dict[Kind, str] = {
    "newly_refused": "Newly refused",
    "newly_accepted": "Newly accepted",
    "refused_otherwise": "Refused by another rule",
    "newly_noted": "Accepted with a new note",
}
_CAUSES = {
    "not_reproduced": "Attempts whose verdict on record is not the one that they get without the change. A grant, a "
    "policy or a schema has changed since, or the record does not show the state that they met",
    "turned_away": "Refusals for the caller's identity or rate, or for the state of the bus",
    "not_kept": "Refusals whose message was not kept whole",
    "sampled": "Refusals that were left out of a sample",
    "erased": "Attempts that have been erased",
    "imported": "Imported stories, whose state is unknown until their next snapshot",
    "forgotten": "Stories and links whose state was dropped to bound the memory. Try one --workspace at a time",
    "house_rules": "Newly accepted messages that the bus's house rules might yet refuse. Name those with --rules",
    "rate_limit": "Changed rate limits, which only an ingress applies",
    "unpruned": "Deletions that `config apply --prune` would make",
    "unreadable": "Records that could not be read",
    "damaged": "Partitions with a damaged batch, which was left out",
}


@dataclass(frozen=True)
class Example:
    message_id: str | None
    story_id: str | None
    received_at: str
    knock_on: bool
    message: str | None  # of the new violation or note


@dataclass
class Change:
    """Of one rule, for one producer."""

    change: Kind
    rule: str
    workspace: str
    producer: str
    producer_name: str | None
    count: int = 0
    knock_on: int = 0
    examples: list[Example] = field(default_factory=list)


@dataclass
class Report:
    since: int
    until: int  # the first millisecond that is left out
    workspace: str | None = None
    most_examples: int = 3
    producer_names: Mapping[str, str] = field(default_factory=dict)
    has_change: bool = True
    untried: set[tuple[str, str]] = field(default_factory=set)  # the kind and name of what no attempt has met so far
    rehearsed: int = 0
    resends: int = 0  # attempts that would get 200, because an earlier one would have been accepted
    stopped_at: int | None = None
    totals: Counter[Kind] = field(default_factory=Counter)
    _changes: dict[tuple[Kind, str, str], Change] = field(default_factory=dict)
    _left_out: Counter[str] = field(default_factory=Counter)
    _whole_from: dict[str, int] = field(default_factory=dict)  # by topic

    def add(self, kind: Kind, workspace: str, producer: str, by_rule: Mapping[str, Example]) -> None:
        """One attempt, which counts for each of its rules."""
        self.totals[kind] += 1
        for rule, example in by_rule.items():
            if (key := (kind, rule, producer)) not in self._changes:
                self._changes[key] = Change(kind, rule, workspace, producer, self.producer_names.get(producer))
            change = self._changes[key]
            change.count += 1
            change.knock_on += example.knock_on
            if len(change.examples) < self.most_examples:
                change.examples.append(example)

    def leave_out(self, cause: str, count: int = 1) -> None:
        assert cause in _CAUSES
        self._left_out[cause] += count

    def trimmed_before(self, topic: str, at: int) -> None:
        """A partition has lost its oldest records, and this is the time of the first that is left."""
        self._whole_from[topic] = max(at, self._whole_from.get(topic, 0))

    @property
    def is_all_clear(self) -> bool:
        """A change that met no attempt has not been shown to be harmless."""
        is_untried = self.has_change and (self.untried or not self.rehearsed)
        return not (self.totals or self.stopped_at or is_untried)

    def as_json(self) -> dict[str, Any]:
        return {
            "since": iso(self.since) if self.since else None,
            "until": iso(self.until),
            "workspace": self.workspace,
            "rehearsed": self.rehearsed,
            **{kind: self.totals[kind] for kind in _HEADINGS},
            "resends": self.resends,
            "changes": [asdict(each) for kind in _HEADINGS for each in self._changes_of(kind)],
            "not_rehearsed": [{"cause": cause, "count": count, "message": text} for cause, count, text in self._gaps()],
        }

    def lines(self) -> Iterator[str]:
        attempts = f"{self.rehearsed:,} {'attempt' if self.rehearsed == 1 else 'attempts'}"
        start = f"from {iso(self.since)}" if self.since else "up"
        yield f"Rehearsed {attempts} {start} to {iso(self.until)}."
        if not self.totals:
            yield self._why_nothing_is_listed()
        for kind in filter(self.totals.get, _HEADINGS):
            yield from ("", f"{_HEADINGS[kind]}: {self.totals[kind]:,}")
            for change in self._changes_of(kind):
                yield from _lines_of(change)
        if self.resends:
            yield from ("", f"Resends of a newly accepted message, which would get 200: {self.resends:,}")
        if gaps := [text for *_, text in self._gaps()]:
            yield from ("", "Not rehearsed:", *(f"  {text}" for text in gaps))

    def _why_nothing_is_listed(self) -> str:
        if not self.has_change:
            return "No change was given. Name one with --rules, --config or --schema."
        if not self.rehearsed:
            return "So this says nothing about the change."
        if self.untried:
            return "None of their verdicts would change, but the change names something that they do not have."
        return "No verdict would change."

    def _changes_of(self, kind: Kind) -> list[Change]:
        found = (each for each in self._changes.values() if each.change == kind)
        return sorted(found, key=lambda each: (each.rule, -each.count, each.producer))

    def _gaps(self) -> Iterator[tuple[str, int | None, str]]:
        if self.stopped_at is not None:
            why = f"House rules ran past their time limit {MOST_OVERRUNS} times, so the rehearsal stopped there."
            yield "stopped", None, f"Everything after {iso(self.stopped_at)}. {why}"
        if self.untried:
            names = [f"the {kind} {name!r}" for kind, name in sorted(self.untried, reverse=True)]
            listed = ", ".join(names[:_MOST_NAMES]) + (", and more" if len(names) > _MOST_NAMES else "")
            yield "untried", len(names), f"No attempt was of {listed}. Check the spelling, and the period."
        for topic, at in sorted(self._whole_from.items()):
            if at > self.since:
                yield "retention", None, f"Kafka has dropped {topic} records, and may lack any from before {iso(at)}."
        if at := self._whole_from.get("accepted", 0):
            yield "earlier_state", None, f"A story or a link from before {iso(at)} is known only from its next message."
        for cause, text in _CAUSES.items():
            if count := self._left_out[cause]:
                what, _, more = text.partition(". ")
                yield cause, count, f"{what}: {count:,}." + (more and f" {more}.")


def _lines_of(change: Change) -> Iterator[str]:
    name = f" ({change.producer_name})" if change.producer_name not in (None, change.producer) else ""
    knock_on = f", {change.knock_on:,} of them knock-on" if change.knock_on else ""
    yield f"  {change.rule}  {change.workspace}/{change.producer}{name}: {change.count:,}{knock_on}"
    for each in change.examples:
        parts = each.received_at, (each.message_id or "-")[:40], (each.story_id or "-")[:60]
        yield f"    {'  '.join(parts)}{'  knock-on' if each.knock_on else ''}"
    if change.examples and change.examples[0].message:
        yield f"    The first would be told: {change.examples[0].message}"
