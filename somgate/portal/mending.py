"""For each example in the catalogue, where its fault is and the same message without it."""

from copy import deepcopy
from typing import Any

from streams.gateway.examples import Messages
from streams.gateway.rules import RULES
from streams.gateway.samples import Message, id_for, sample, small_snapshot

_ASSET = {"asset_id": "bridge-drone", "asset_type": "VIDEO", "status": "INVALIDATED"}

# By rule: a place in its example, and what to put there.
_MENDS: dict[str, tuple[str, Any]] = {
    "som_version.pre_1_0": ("som_version", "1.0.0"),
    "som_version.unsupported_major": ("som_version", "1.0.0"),
    "payload.message_type_mismatch": ("message_type", "telling.started"),
    "producer.system_id_not_allowed": ("originating_system/system_id", "demo-ncs"),
    "message_id.reused": ("message_id", id_for("fresh")),
    "sequence_number.not_increasing": ("payload/sequence_number", 6),
    "updated_at.backwards": ("payload/updated_at", "2026-03-14T12:00:00+02:00"),
    "snapshot.members_missing": ("payload/priority", {"level": "HIGH"}),
    "snapshot.assets_dropped": ("payload/assets", [_ASSET]),
    "asset.type_changed": ("payload/assets/0/asset_type", "VIDEO"),
    "story.not_owner": ("originating_system/system_id", "demo-ncs"),
    "sequence_number.gap": ("payload/sequence_number", 2),
    "correlation_id.changed": ("correlation_id", id_for("story:example-correlation")),
}


def mended(rule_id: str, example: Messages) -> Message | None:
    """None if the way out is not an edit of the message, but a grant, a policy or a wait."""
    if isinstance(example.message, str):
        return small_snapshot()
    if rule_id not in RULES:  # a schema's example is an edited sample
        return small_snapshot() if rule_id.startswith("envelope.") else sample(example.message["message_type"])
    if rule_id == "story_type.left_terminal":
        return small_snapshot(example.message["payload"]["story_id"], 2, story_type="KILLED")
    if rule_id not in _MENDS:
        return None
    place, value = _MENDS[rule_id]
    *parents, name = place.split("/")
    holder = message = deepcopy(example.message)
    for step in parents:
        holder = holder[int(step) if step.isdigit() else step]  # type: ignore[index]
    holder[name] = value
    return message
