"""Turns Kafka records into what the index stores. An accepted message is skimmed, never built."""

from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from somgate.portal.index.database import NO_WORKSPACE
from somgate.portal.index.items import AcceptedMessage, Action, Heading, Item, Refusal, short_story_id
from somgate.portal.index.places import Topic, place_of
from streams.gateway.verdict import Finding

UNREADABLE = (ValueError, KeyError, TypeError, RecursionError, OverflowError)
_LABEL = 300


class Entry(msgspec.Struct, gc=False):
    place: int
    workspace: str
    story: str | None
    correlation: str
    at: int
    written: int
    turn: int
    item: Item


class _Payload(msgspec.Struct, gc=False):
    # Raw, because a type without a schema may hold anything under these names.
    story_id: msgspec.Raw = msgspec.Raw(b"null")
    headline: msgspec.Raw = msgspec.Raw(b"null")
    slug: msgspec.Raw = msgspec.Raw(b"null")
    story_type: msgspec.Raw = msgspec.Raw(b"null")
    sequence_number: msgspec.Raw = msgspec.Raw(b"null")


class _System(msgspec.Struct, gc=False):
    system_id: str


class _Envelope(msgspec.Struct, gc=False):
    message_id: str
    message_type: str
    correlation_id: str
    originating_system: _System
    payload: _Payload


class _Owner(msgspec.Struct, gc=False):
    workspace: str | None


_envelope = msgspec.json.Decoder(_Envelope).decode
_findings = msgspec.json.Decoder(list[Finding]).decode
_string = msgspec.json.Decoder(str).decode


def entry_of(
    topic: Topic, partition: int, offset: int, written: int, value: bytes, headers: Mapping[str, bytes | None]
) -> Entry:
    """Raises one of UNREADABLE for a record that somgate did not write."""
    place, workspace = place_of(topic, partition, offset), workspace_of(topic, value, headers)
    record_id = f"{topic}-{partition}-{offset}"
    if topic == "admin":
        action = msgspec.json.decode(value, type=Action)
        action.id = record_id
        story = short_story_id(action.target) if action.action == "story.handoff" else None
        turn = _turn(str(action.details.get("intake") or ""))
        return Entry(place, workspace, story, "", _milliseconds(action.when), written, turn, action)
    item = _accepted(value, headers) if topic == "accepted" else msgspec.json.decode(value, type=Refusal)
    item.id = record_id
    if item.story_id is not None:
        item.story_id = short_story_id(item.story_id)
    correlation, at = (item.correlation_id or "").lower(), _milliseconds(item.received_at)
    return Entry(place, workspace, item.story_id, correlation, at, written, _turn(item.intake), item)


def workspace_of(topic: Topic, value: bytes, headers: Mapping[str, bytes | None]) -> str:
    if topic == "accepted":
        return _header(headers, "workspace")
    return msgspec.json.decode(value, type=_Owner).workspace or NO_WORKSPACE


def _accepted(value: bytes, headers: Mapping[str, bytes | None]) -> AcceptedMessage:
    message = _envelope(value)
    payload, heading = message.payload, None
    if message.message_type == "story.context":
        number = bytes(payload.sequence_number).decode()
        heading = Heading(
            _label(payload.headline),
            _label(payload.slug),
            _label(payload.story_type),
            number if len(number) <= _LABEL else f"{number[:_LABEL]}…",
        )
    return AcceptedMessage(
        received_at=_header(headers, "received_at"),
        producer=_header(headers, "producer"),
        system_id=message.originating_system.system_id[:_LABEL],
        message_id=message.message_id,
        message_type=message.message_type[:_LABEL],
        story_id=_text(payload.story_id),
        correlation_id=message.correlation_id,
        intake=_header(headers, "intake"),
        tolerated=_findings(notes) if (notes := headers.get("tolerated")) else [],
        snapshot=heading,
    )


def _header(headers: Mapping[str, bytes | None], name: str) -> str:
    return (headers[name] or b"").decode()


def _text(raw: Any) -> str | None:
    try:
        return _string(raw)
    except msgspec.ValidationError:
        return None


def _label(raw: msgspec.Raw) -> str:
    return (_text(raw) or "")[:_LABEL]


def _turn(intake: str | None) -> int:
    return int(intake.partition(":")[2][:18]) if intake else 0


@lru_cache(maxsize=256)
def _milliseconds(instant: str) -> int:
    return round(datetime.fromisoformat(instant).timestamp() * 1000)
