"""The messages that every contender gets. Message `n` is a pure function of `n`.

They are valid snapshots of 35 assets and 11 kB over 5,000 stories, each with a new id. The JSON is compact.

In the mixed workload, each story goes on to media, links, warnings, tellings and audits. Three messages in ten are
snapshots.
"""

import json
from collections import Counter
from collections.abc import Callable
from functools import cache
from random import Random
from typing import Literal, NamedTuple

from bench.news_text import sentence
from streams.bus.clock import iso
from streams.gateway.explaining import samples

STORIES = 5000
MESSAGE_ID = "0198c5a2-41d7-7c3e-9b10-%012x"
Fate = Literal["accepted", "resend", "stale", "invalid"]
_ASSETS = 35  # as real stories have
FEW_ASSETS = 7  # makes 4 kB, for what is only stored or waits, up to a million times
_LOOK_BACK = 1002  # far enough to have its verdict, and even, so that a lane of bulks keeps its own stories
_SPREAD = 199  # puts the stories among a million stored ones
_MORNING = 1_773_480_600_000  # `samples.AT`
_SNAPSHOT = "story.context"
_CYCLE = (
    *(_SNAPSHOT, "delivery.media_available", "link.committed", _SNAPSHOT, "skill.warning.raised"),
    *("link.gate_changed", "telling.started", _SNAPSHOT, "telling.ended", "system.audit"),
)


class Item(NamedTuple):
    key: bytes
    body: bytes
    fate: Fate


Workload = Callable[[int], Item]


def story_id(number: int) -> str:
    return f"story-{number:07}"


def correlation_id(number: int) -> str:
    return f"{number * 0x9E3779B9 % (1 << 32):08x}-6b0e-4d59-9a1e-{_scattered(number):012x}"


def _scattered(number: int) -> int:
    return number * 0x9E3779B97F4B % (1 << 48)  # random ids are RocksDB's harder case


def snapshot(assets: int = _ASSETS, number: int = 0) -> samples.Message:
    """Each story has its own text, times, correlation id and asset ids."""
    chance, story = Random(number), story_id(number)
    message = samples.sample(_SNAPSHOT) | {"correlation_id": correlation_id(number)}
    payload, at = message["payload"], iso(_MORNING - chance.randrange(86_400_000))
    payload |= {"headline": sentence(chance, 10), "slug": sentence(chance, 3).upper().replace(" ", "-")[:-1]}
    payload["story_meaning"] |= {"what": sentence(chance, 40), "why": sentence(chance, 30)}
    payload["priority"]["reason"], payload["premise"]["expected_outcome"] = sentence(chance, 12), sentence(chance, 18)
    payload["compliance"][0] |= {"detail": sentence(chance, 18), "raised_at": at}
    payload["lifecycle"]["phase_entered_at"] = message["timestamp"] = at
    payload["assets"] += [
        {
            "asset_id": f"camera-{camera}",
            "asset_type": "VIDEO",
            "status": "READY",
            "evidential_position": "PRIMARY",
            "acquisition_state": "CAPTURED",
            "media_refs": [
                {
                    "source": f"tams://media.example/{chance.getrandbits(64):016x}",
                    "time_range": f"[0:0_{chance.randrange(10, 900)}:0)",
                    "label": sentence(chance, 3),
                }
            ],
        }
        for camera in range(assets - len(payload["assets"]))
    ]
    for asset in payload["assets"]:
        asset["asset_id"] = f"{story}-{asset['asset_id']}"
    return message


def _encoded(message: samples.Message) -> bytes:
    return json.dumps(message, separators=(",", ":")).replace('"%d"', "%d").encode()


@cache
def template(assets: int = _ASSETS, number: int = 0) -> bytes:
    """Takes the message's number, the story id, the story type and the sequence number."""
    message = snapshot(assets, number)
    message["message_id"] = MESSAGE_ID
    message["payload"] |= {"story_id": "%b", "story_type": "%b", "sequence_number": "%d"}
    return _encoded(message)


def fate(n: int) -> Fate:
    """2% are resends, and 2% refusals: half by the schema, half by the sequence."""
    match (n + 2 * (n // STORIES)) % 100:
        case 25 | 75 if n >= STORIES:
            return "resend"
        case 50 if n >= 2 * STORIES:
            return "stale"
        case 0:
            return "invalid"
    return "accepted"


def _resent(n: int, workload: Workload) -> Item:
    earlier = next(m for m in range(n - _LOOK_BACK, 0, -2) if fate(m) == "accepted")
    return workload(earlier)._replace(fate="resend")


def _snapshot_item(n: int, sequence: int) -> Item:
    kind, number = fate(n), n % STORIES * _SPREAD
    key, story_type = story_id(number).encode(), b"LIVE" if kind == "invalid" else b"ACTIVE"
    body = template(number=number) % (_scattered(n), key, story_type, 1 if kind == "stale" else sequence)
    return Item(key, body, kind)


def update(n: int, number: int, sequence: int) -> tuple[str, str, bytes]:
    """A lawful snapshot of that story, after its message id and story id."""
    body = template(number=number) % (_scattered(n), story_id(number).encode(), b"ACTIVE", sequence)
    return MESSAGE_ID % _scattered(n), story_id(number), body


def item(n: int) -> Item:
    """Only snapshots."""
    return _resent(n, item) if fate(n) == "resend" else _snapshot_item(n, n // STORIES + 1)


def mixed_item(n: int) -> Item:
    """After two snapshots, each story goes round `_CYCLE` from a place of its own. All is keyed by the story."""
    if fate(n) == "resend":
        return _resent(n, mixed_item)
    turn, start = divmod(n, STORIES)
    kinds = [_SNAPSHOT if each < 2 else _CYCLE[(start + each) % len(_CYCLE)] for each in range(turn + 1)]
    if kinds[-1] == _SNAPSHOT or fate(n) != "accepted":
        return _snapshot_item(n, kinds.count(_SNAPSHOT))
    number, chance = start * _SPREAD, Random(n)
    ids = {"message_id": MESSAGE_ID % _scattered(n), "correlation_id": correlation_id(number)}
    message, story = samples.sample(kinds[-1]) | ids, story_id(number)
    own = {name: samples.id_for(f"{story} {name}") for name in ("link_id", "telling_id")}
    own |= {name: samples.id_for(f"{n} {name}") for name in ("delivery_id", "warning_id", "audit_id")}
    own |= {"story_id": story, "asset_id": f"{story}-camera-0"}
    own |= {"detail": sentence(chance, 20), "reason": sentence(chance, 12)}
    message["payload"] |= {name: value for name, value in own.items() if name in message["payload"]}
    return Item(story.encode(), _encoded(message), "accepted")


def fates(numbers: range) -> Counter[Fate]:
    return Counter(map(fate, numbers))
