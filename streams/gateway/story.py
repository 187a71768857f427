"""What is remembered of a story, and the sequence stage that compares a snapshot with it."""

from typing import Any

import msgspec

from streams.gateway.instants import is_earlier
from streams.gateway.verdict import Finding, finding, quote, quote_some

TERMINAL_TYPES = frozenset({"KILLED", "SPIKED", "ARCHIVED"})


class Story(msgspec.Struct, array_like=True, gc=False):
    """Stored as a JSON array in this order: add fields only at the end, with defaults."""

    sequence_number: int
    updated_at: str
    story_type: str
    correlation_id: str
    members: list[str]
    assets: dict[str, str]
    writer: str
    owner: str

    def body(self, story_id: str) -> dict[str, Any]:
        return {"story_id": story_id, **msgspec.structs.asdict(self)}


def story_in(payload: dict[str, Any], correlation_id: str, system_id: str) -> Story:
    """The state that a valid snapshot would leave, were it the story's first."""
    return Story(
        int(payload["sequence_number"]),
        payload["updated_at"],
        payload["story_type"],
        correlation_id,
        list(payload),
        {asset["asset_id"]: asset["asset_type"] for asset in payload.get("assets", ())},
        system_id,
        system_id,
    )


def sequence_violations(last: Story, new: Story) -> list[Finding]:
    found = []
    if new.sequence_number <= last.sequence_number:
        what = f"sequence_number is {quote(new.sequence_number)}, and the last was {quote(last.sequence_number)}."
        found.append(finding("sequence_number.not_increasing", what))
    if is_earlier(new.updated_at, last.updated_at):
        what = f"updated_at is {quote(new.updated_at)}, before the last, {quote(last.updated_at)}."
        found.append(finding("updated_at.backwards", what))
    if new.members != last.members:
        # The schema forbids lifecycle outside ACTIVE, so without this no live story could be killed.
        kept = {*new.members, *(() if new.story_type == "ACTIVE" else ("lifecycle",))}
        if missing := [name for name in last.members if name not in kept]:
            found.append(finding("snapshot.members_missing", f"The last snapshot also had {quote_some(missing)}."))
    if new.assets != last.assets:
        found += _asset_violations(last.assets, new.assets)
    if last.story_type in TERMINAL_TYPES and new.story_type not in TERMINAL_TYPES:
        what = f"The story is {last.story_type}, and cannot become {quote(new.story_type)}."
        found.append(finding("story_type.left_terminal", what))
    return found


def _asset_violations(last: dict[str, str], new: dict[str, str]) -> list[Finding]:
    found = []
    if dropped := [asset for asset in last if asset not in new]:
        found.append(
            finding("snapshot.assets_dropped", f"The last snapshot also had the assets {quote_some(dropped)}.")
        )
    if changed := [asset for asset, kind in last.items() if new.get(asset, kind) != kind]:
        first, others = changed[0], changed[1:]
        what = f"The asset {quote(first)} was {quote(last[first])} and is now {quote(new[first])}."
        found.append(finding("asset.type_changed", what + (f" Also changed: {quote_some(others)}." if others else "")))
    return found


def sequence_notes(last: Story, new: Story) -> list[Finding]:
    found = []
    if new.sequence_number > last.sequence_number + 1:
        what = f"sequence_number went from {quote(last.sequence_number)} to {quote(new.sequence_number)}."
        found.append(finding("sequence_number.gap", what))
    if new.correlation_id != last.correlation_id and new.correlation_id.lower() != last.correlation_id.lower():
        what = f"correlation_id was {quote(last.correlation_id)} and is now {quote(new.correlation_id)}."
        found.append(finding("correlation_id.changed", what))
    return found
