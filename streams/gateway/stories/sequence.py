"""What is remembered of a story, and the sequence stage that compares a snapshot with it."""

from typing import Any

import msgspec

from streams.gateway.conformance.vocabulary import Vocabulary
from streams.gateway.parsing.document import MAX_INTEGER_LENGTH
from streams.gateway.stories.instants import is_earlier
from streams.gateway.verdict import Finding, finding, quote, quote_some

KILL_TYPES = frozenset({"KILLED", "SPIKED"})
TERMINAL_TYPES = KILL_TYPES | {"ARCHIVED"}
GREATEST_SEQUENCE_NUMBER = 10**MAX_INTEGER_LENGTH - 1
_NONE_GREATER = "The bus can read no greater one. End the story with that same number, or have an admin reset it."
_NEWER = "the newer som_version. Only a 1.0 snapshot that ends the story may do without"
_IN_THE_SHELL = "Keep listing the clip in the shell, even when it has moved to its real story."
_encode = msgspec.json.Encoder().encode
_decode_members = msgspec.json.Decoder(list[str]).decode
_decode_assets = msgspec.json.Decoder(dict[str, str]).decode


def as_json(value: list[str] | dict[str, str]) -> msgspec.Raw:
    return msgspec.Raw(_encode(value))


class Kill(msgspec.Struct, array_like=True, gc=False):
    """The first snapshot that killed a story."""

    story_type: str
    sequence_number: int
    at: str


class Story(msgspec.Struct, array_like=True, gc=False):
    """Stored as a JSON array in this order: add fields only at the end, with defaults.

    Most snapshots repeat the members and assets of the last, so those stay JSON, which is small and quick to compare.
    """

    sequence_number: int
    updated_at: str
    story_type: str
    correlation_id: str
    members_json: msgspec.Raw
    assets_json: msgspec.Raw
    writer: str
    owner: str
    kill: Kill | None = None  # it stands until the story is reset

    def __post_init__(self) -> None:
        if self.story_type in KILL_TYPES and self.kill is None:
            self.kill = Kill(self.story_type, self.sequence_number, self.updated_at)

    @property
    def members(self) -> list[str]:
        """Decoded at each use."""
        return _decode_members(self.members_json)

    @property
    def assets(self) -> dict[str, str]:
        """Their types, by id. Decoded at each use."""
        return _decode_assets(self.assets_json)

    def body(self, story_id: str) -> dict[str, Any]:
        return {
            "story_id": story_id,
            "sequence_number": self.sequence_number,
            "updated_at": self.updated_at,
            "story_type": self.story_type,
            "correlation_id": self.correlation_id,
            "members": self.members,
            "assets": self.assets,
            "writer": self.writer,
            "owner": self.owner,
            "killed": self.kill is not None,
            "killed_at": self.kill and self.kill.at,
        }

    def is_found_as(self, other: "Story") -> bool:
        """Whether both have the same correlation id and asset ids."""
        if self.correlation_id != other.correlation_id:
            return False
        return self.assets_json == other.assets_json or self.assets.keys() == other.assets.keys()


def story_in(payload: dict[str, Any], correlation_id: str, system_id: str) -> Story:
    """The state that a valid snapshot would leave, were it the story's first."""
    return Story(
        int(payload["sequence_number"]),
        payload["updated_at"],
        payload["story_type"],
        correlation_id,
        as_json(list(payload)),
        as_json({asset["asset_id"]: asset["asset_type"] for asset in payload.get("assets", ())}),
        system_id,
        system_id,
    )


def sequence_violations(last: Story, new: Story, vocabulary: Vocabulary) -> list[Finding]:
    """Each way out fits the members and assets concerned."""
    found = []
    if new.sequence_number <= last.sequence_number:
        what = f"sequence_number is {quote(new.sequence_number)}, and the last was {quote(last.sequence_number)}."
        way = _NONE_GREATER if last.sequence_number == GREATEST_SEQUENCE_NUMBER else ""
        found.append(finding("sequence_number.not_increasing", what, way))
    if is_earlier(new.updated_at, last.updated_at):
        what = f"updated_at is {quote(new.updated_at)}, before the last, {quote(last.updated_at)}."
        found.append(finding("updated_at.backwards", what))
    if new.members_json != last.members_json:
        # The schema forbids lifecycle outside ACTIVE, so without this no live story could be killed.
        kept = {*new.members, *(() if new.story_type == "ACTIVE" else ("lifecycle",))}
        if missing := [name for name in last.members if name not in kept]:
            what = f"The last snapshot also had {quote_some(missing)}."
            found.append(finding("snapshot.members_missing", what, _way_to_keep(missing, vocabulary)))
    if new.assets_json != last.assets_json:
        found += _asset_violations(last, new.assets, vocabulary)
    if last.story_type in TERMINAL_TYPES and new.story_type not in TERMINAL_TYPES:
        what = f"The story is {last.story_type}, and cannot become {quote(new.story_type)}."
        found.append(finding("story_type.left_terminal", what))
    return found


def _way_to_keep(missing: list[str], vocabulary: Vocabulary) -> str:
    ways = ["Send the whole story each time."]
    if newer := [name for name in missing if not vocabulary.has_member(name)]:
        ways.append(f"SOM 1.0 lacks {quote_some(newer)}, so send {_NEWER}.")
    least = {name: vocabulary.least_of(name) for name in missing if vocabulary.has_member(name)}
    ways += [f"{quote(name)} cannot be empty: send it with only {needs}." for name, needs in least.items() if needs]
    if may_be_empty := [name for name, needs in least.items() if not needs]:
        ways.append(f"To clear {quote_some(may_be_empty)}, send it empty.")
    return " ".join(ways)


def _asset_violations(story: Story, new: dict[str, str], vocabulary: Vocabulary) -> list[Finding]:
    found, last = [], story.assets

    def way_if_newer(assets: list[str]) -> str:
        if not (newer := [asset for asset in assets if not vocabulary.has_asset_type(last[asset])]):
            return ""
        return f"Keep every asset as it was. SOM 1.0 lacks the type of {quote_some(newer)}, so send {_NEWER}."

    if dropped := [asset for asset in last if asset not in new]:
        what = f"The last snapshot also had the assets {quote_some(dropped)}."
        way = way_if_newer(dropped) or (_IN_THE_SHELL if story.story_type == "ORPHAN" else "")
        found.append(finding("snapshot.assets_dropped", what, way))
    if changed := [asset for asset, kind in last.items() if new.get(asset, kind) != kind]:
        first, others = changed[0], changed[1:]
        what = f"The asset {quote(first)} was {quote(last[first])} and is now {quote(new[first])}."
        what += f" Also changed: {quote_some(others)}." if others else ""
        found.append(finding("asset.type_changed", what, way_if_newer(changed)))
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
