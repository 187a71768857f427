"""The messages that every contender gets. Message `n` is a pure function of `n`."""

import json
from collections import Counter
from typing import Literal, NamedTuple

from streams.gateway import samples

STORIES = 5000
MESSAGE_ID = "0198c5a2-41d7-7c3e-9b10-%012x"
Fate = Literal["accepted", "resend", "stale", "invalid"]
_ASSETS = 7  # makes about 4 kB
_LOOK_BACK = 1002  # far enough to have its verdict, and even, so that a lane of bulks keeps its own stories


class Item(NamedTuple):
    key: bytes
    body: bytes
    fate: Fate


def snapshot(assets: int = _ASSETS) -> samples.Message:
    message = samples.sample("story.context")
    message["payload"]["assets"] += [
        {
            "asset_id": f"camera-{number}",
            "asset_type": "VIDEO",
            "status": "READY",
            "evidential_position": "PRIMARY",
            "acquisition_state": "CAPTURED",
            "media_refs": [
                {"source": f"tams://media.example/camera-{number}", "time_range": "[0:0_95:0)", "label": "Quayside"}
            ],
        }
        for number in range(assets)
    ]
    return message


def template(assets: int = _ASSETS) -> bytes:
    """Takes the message's number, the story id, the story type and the sequence number."""
    message = snapshot(assets)
    message["message_id"] = MESSAGE_ID
    message["payload"] |= {"story_id": "%b", "story_type": "%b", "sequence_number": "%d"}
    return json.dumps(message, separators=(",", ":")).replace('"%d"', "%d").encode()


_TEMPLATE = template()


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


def item(n: int) -> Item:
    kind = fate(n)
    if kind == "resend":
        earlier = next(m for m in range(n - _LOOK_BACK, 0, -2) if fate(m) == "accepted")
        return item(earlier)._replace(fate=kind)
    key = story_id(n % STORIES * 199).encode()  # spread among a million stored stories
    sequence = 1 if kind == "stale" else n // STORIES + 1
    scattered = n * 0x9E3779B97F4B % (1 << 48)  # random ids are RocksDB's harder case
    return Item(key, _TEMPLATE % (scattered, key, b"LIVE" if kind == "invalid" else b"ACTIVE", sequence), kind)


def story_id(number: int) -> str:
    return f"story-{number:07}"


def fates(numbers: range) -> Counter[Fate]:
    return Counter(map(fate, numbers))
