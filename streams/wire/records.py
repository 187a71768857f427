"""The values and headers that somgate writes to its public topics and to the reply topic."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import msgspec

from streams.bus.clock import iso, ms_in
from streams.gateway.keys import bounded_text
from streams.gateway.stages import Candidate, Labels, Rejected, labels_of
from streams.gateway.stories.kill import LinkState
from streams.gateway.verdict import Accepted, Refused, Verdict, body_of

FORMAT = 1
OVERSIZED_EXCERPT = 4096
_MAX_LABEL = 1024
_MAX_REPLY_PACK = 400_000
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE_MEMBER = re.compile(r"[a-z0-9][a-z0-9_*/@-]{0,255}=[\x20-\x2b\x2d-\x3c\x3e-\x7e]{1,256}")
_MAX_TRACESTATE_MEMBERS = 32
_MAX_TRACESTATE = 32_768

Headers = list[tuple[str, str | bytes | None]]
encode = msgspec.json.Encoder().encode


class Arrival(msgspec.Struct, gc=False):
    """How and from whom an attempt came."""

    via: Literal["http", "kafka"]
    received_at: int
    intake: str | None = None
    traceparent: str | None = None
    workspace: str | None = None
    producer: str | None = None
    tracestate: str | None = None


def traceparent_in(value: str | None) -> str | None:
    """W3C Trace Context says to ignore a malformed one."""
    return value if value and _TRACEPARENT.fullmatch(value) else None


def tracestate_in(value: str | None) -> str | None:
    """Without empty members, or None if it is malformed. It means something only beside a valid traceparent."""
    if not value or len(value) > _MAX_TRACESTATE:
        return None
    members = [member for each in value.split(",") if (member := each.strip(" \t"))]
    well_formed = 0 < len(members) <= _MAX_TRACESTATE_MEMBERS and all(map(_TRACESTATE_MEMBER.fullmatch, members))
    return ",".join(members) if well_formed else None


def accepted_headers(message: Candidate, verdict: Accepted, arrival: Arrival) -> Headers:
    headers: Headers = [
        ("workspace", arrival.workspace),
        ("producer", arrival.producer),
        ("message_id", message.message_id),
        ("message_type", message.message_type),
        ("correlation_id", message.correlation_id),
        ("received_at", iso(arrival.received_at)),
        ("intake", arrival.intake),
    ]
    if message.story_name is not None:
        headers.append(("story_id", message.story_name))
    if message.terms.reset_at:
        headers.append(("workspace_reset_at", iso(message.terms.reset_at)))
    if message.story is not None and (kill := message.story.kill):
        headers.append(("killed_at", kill.at))
    if verdict.tolerated:
        headers.append(("tolerated", encode(verdict.tolerated)))
    if arrival.traceparent:
        headers.append(("traceparent", arrival.traceparent))
    if arrival.tracestate:
        headers.append(("tracestate", arrival.tracestate))
    return headers


def reset_header(reset_at: int) -> Headers:
    """Messages with different values of it are of different stories, although their story id is the same."""
    return [("story_reset_at", iso(reset_at))] if reset_at else []


def workspace_reset_in(headers: Mapping[str, bytes | None]) -> int:
    """The workspace's last reset, as the judge of an accepted record knew it. Raises ValueError."""
    return ms_in(stamp.decode()) if (stamp := headers.get("workspace_reset_at")) else 0


class Tied(msgspec.Struct):
    """The header `tied`: from this record on, all records of these links count for this story, earlier ones too."""

    story_id: str
    link_ids: list[str]


def tied_in(headers: Mapping[str, bytes | None]) -> Tied | None:
    """Raises ValueError."""
    return msgspec.json.decode(value, type=Tied) if (value := headers.get("tied")) else None


class OpenTelling(msgspec.Struct, gc=False):
    telling_id: str
    exposure_start: str


class LinkItem(LinkState, omit_defaults=True, gc=False):
    """`killed` says that a killed story has it, or might have it. `more_tellings`: only 1,000 of them are listed."""

    open_tellings: list[OpenTelling]
    more_tellings: bool = False


class WatchedLink(msgspec.Struct, array_like=True, gc=False):
    """Unless its own rows are written, it changes only with a story whose key or new term is among its grounds."""

    item: LinkItem
    grounds: tuple[bytes, ...]  # story keys, and terms cut to TERM_BYTES
    story_key: bytes | None = None  # by which `story_id` filters


class WatchedPage(msgspec.Struct, array_like=True, gc=False):
    scope: str
    links: list[WatchedLink]
    next: str | None


encode_watched_page = msgspec.msgpack.Encoder().encode
decode_watched_page = msgspec.msgpack.Decoder(WatchedPage).decode


def refusal_record(
    refused: Refused, labels: Labels, arrival: Arrival, raw: bytes, *, cut: bool = False, attempts: int | None = None
) -> bytes:
    """`cut` keeps only the start of the body. `attempts` marks a sample."""
    if labels.is_mixed:  # no erasure could take one story's part of it
        raw, cut = b"", True
    kept = raw[:OVERSIZED_EXCERPT] if cut else raw
    try:
        body, encoding = kept.decode(), "utf-8"
    except UnicodeDecodeError as error:
        if cut and error.reason == "unexpected end of data":
            body, encoding = kept[: error.start].decode(), "utf-8"
        else:
            body, encoding = base64.b64encode(kept).decode(), "base64"
    trace = {"traceparent": arrival.traceparent, "tracestate": arrival.tracestate}
    link_id = labels.link_id and bounded_text(labels.link_id.lower())
    sample = {"attempts": attempts, "other_message_ids": labels.other_ids}
    optional = {"link_id": link_id, "truncated": refused.truncated, **sample, **trace}
    return encode(
        {
            "version": FORMAT,
            "status": refused.status_code,
            "violations": refused.violations,
            "workspace": arrival.workspace,
            "producer": arrival.producer,
            "message_id": _short(labels.message_id),
            "story_id": bounded_text(labels.story_id) if cut and labels.story_id else labels.story_id,
            "correlation_id": _short(labels.correlation_id),
            "message_type": _short(labels.message_type),
            "system_id": _short(labels.system_id),
            "received_at": iso(arrival.received_at),
            "via": arrival.via,
            "intake": arrival.intake,
            **{name: value for name, value in optional.items() if value},
            "body": body,
            "body_encoding": encoding,
            "body_truncated": cut,
        }
    )


class TurnedAway(msgspec.Struct, gc=False):
    """The value of a REFUSAL record on the intake."""

    rejected: Rejected
    arrival: Arrival
    raw: bytes


encode_turned_away = msgspec.msgpack.Encoder().encode
decode_turned_away = msgspec.msgpack.Decoder(TurnedAway).decode


class RefusalSubject(msgspec.Struct, gc=False):
    """A refusal record, as far as it says whose it is."""

    workspace: str | None
    story_id: str | None
    received_at: str
    message_type: str | None = None
    body: str = ""
    body_encoding: str = "utf-8"
    body_truncated: bool = False
    link_id: str | None = None
    correlation_id: str | None = None
    attempts: int = 1
    other_message_ids: tuple[str, ...] = ()

    @property
    def raw(self) -> bytes:
        return base64.b64decode(self.body) if self.body_encoding == "base64" else self.body.encode()

    @property
    def hides_messages(self) -> bool:
        """Whether it stands for messages that are not on record, and so may be any story's."""
        names_nothing = (self.story_id, self.link_id, self.correlation_id) == (None, None, None)
        return self.attempts > 1 or (self.body_truncated and (names_nothing or not self.body))

    def labels_in_body(self) -> Labels:
        return labels_of(self.raw)


_decode_subject = msgspec.json.Decoder(RefusalSubject).decode


def subject_of_refusal(value: bytes) -> RefusalSubject:
    """Raises ValueError or RecursionError.

    Releases 2adacf0 and a6b5a2b wrote no link, and no story for a body that did not parse. So the body is read.
    """
    found = _decode_subject(value)
    if found.link_id is None and (found.story_id is None or found.message_type != "story.context"):
        labels = found.labels_in_body()
        found.link_id = bounded_text(labels.link_id.lower()) if labels.link_id else None
        found.story_id = labels.story_id if found.story_id is None else found.story_id
    return found


def verdict_record(verdict: Verdict, message_id: str | None, arrival: Arrival) -> bytes:
    extra = {"workspace": arrival.workspace, "producer": arrival.producer, "message_id": _short(message_id)}
    return encode(body_of(verdict, status=verdict.status_code, intake=arrival.intake, **extra))


def admin_record(workspace: str | None, who: str, at: int, action: str, target: str, details: dict[str, Any]) -> bytes:
    what = {"action": action, "target": target, "details": details}
    return encode({"version": FORMAT, "workspace": workspace, "who": who, "when": iso(at), **what})


class AdminAction(msgspec.Struct):
    workspace: str | None
    when: str
    action: str
    target: str
    details: dict[str, Any]


decode_admin_action = msgspec.json.Decoder(AdminAction).decode


def _short(label: str | None) -> str | None:
    return label and label[:_MAX_LABEL]


class Reply(msgspec.Struct, array_like=True, gc=False):
    """A worker's answer to a request that waits at an ingress."""

    ticket: int
    status: int
    body: bytes
    rule: str = ""
    retry_after: int | None = None
    home: int | None = None  # the partition of the message's story, if all of a story's messages are judged there
    appended_at: int | None = None  # of a request that is no publish or dry run


def reply_of(ticket: int, verdict: Verdict, *, dry_run: bool = False) -> Reply:
    body = encode(body_of(verdict, dry_run=True) if dry_run else verdict)
    if isinstance(verdict, Refused):
        return Reply(ticket, verdict.status_code, body, verdict.rule, verdict.retry_after)
    return Reply(ticket, verdict.status_code, body)


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[Literal[1], list[Reply]]).decode


def pack_replies(replies: list[Reply]) -> Iterator[bytes]:
    """As few records as will hold them."""
    if len(packed := _pack((FORMAT, replies))) <= _MAX_REPLY_PACK or len(replies) == 1:
        yield packed
    else:
        yield from pack_replies(replies[: len(replies) // 2])
        yield from pack_replies(replies[len(replies) // 2 :])


def unpack_replies(value: bytes) -> list[Reply]:
    """Raises ValueError."""
    return _unpack(value)[1]
