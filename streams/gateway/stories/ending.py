"""Lets a SOM 1.0 snapshot end a story, even where it cannot follow the last one in every way."""

import msgspec

from streams.gateway.conformance.vocabulary import Vocabulary
from streams.gateway.stories.sequence import GREATEST_SEQUENCE_NUMBER, Story, as_json
from streams.gateway.verdict import Finding, finding, quote_some

_OVERHEAD = 1200  # bytes: more than an envelope takes, with every 1.0 member at its least
_TOLERATED = "Tolerated, because this snapshot ends the story."


def excused(
    story_id: str, last: Story, new: Story, vocabulary: Vocabulary, max_bytes: int
) -> tuple[Story, list[Finding]]:
    """The last state, less what `new` lacks and could not have had, and a note on each such thing."""
    notes, sequence_number = [], last.sequence_number

    def note(rule_id: str, what: str) -> None:
        notes.append(finding(rule_id, what, _TOLERATED))

    if new.sequence_number == sequence_number == GREATEST_SEQUENCE_NUMBER:
        note("sequence_number.not_increasing", "The last sequence_number was the greatest that the bus can read.")
        sequence_number -= 1

    kept = set(new.members)
    if newer := dict.fromkeys(name for name in last.members if name not in kept and not vocabulary.has_member(name)):
        note("snapshot.members_missing", f"The last snapshot also had {quote_some(newer)}, which SOM 1.0 lacks.")

    before, now = last.assets, new.assets
    assets = {
        asset: kind for asset, kind in before.items() if now.get(asset) == kind or vocabulary.has_asset_type(kind)
    }
    foreign = [asset for asset in before if asset not in assets]
    if dropped := [asset for asset in foreign if asset not in now]:
        what = f"The last snapshot also had the assets {quote_some(dropped)}, whose types SOM 1.0 lacks."
        note("snapshot.assets_dropped", what)
    missing = {asset: kind for asset, kind in assets.items() if asset not in now}
    if missing and _least_bytes(story_id, new, assets) > max_bytes:
        what = f"The last snapshot also had the assets {quote_some(missing)}, and the size limit leaves no room."
        note("snapshot.assets_dropped", what)
        assets = {asset: kind for asset, kind in assets.items() if asset not in missing}
    if retyped := [asset for asset in foreign if asset in now]:
        note("asset.type_changed", f"The assets {quote_some(retyped)} had types that SOM 1.0 lacks.")

    members = [name for name in last.members if name not in newer]
    within_reach = msgspec.structs.replace(
        last, sequence_number=sequence_number, members_json=as_json(members), assets_json=as_json(assets)
    )
    return within_reach, notes


def _least_bytes(story_id: str, story: Story, assets: dict[str, str]) -> int:
    """What is sure to be enough for the barest snapshot that lists these assets."""
    listed = [{"asset_id": asset, "asset_type": kind, "status": "READY"} for asset, kind in assets.items()]
    return _OVERHEAD + len(
        msgspec.json.encode([story_id, story.sequence_number, story.updated_at, story.writer, listed])
    )
