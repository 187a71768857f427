"""Plays a short story through a running bus, and shows what really came of it."""

import json
import shlex
import textwrap
from typing import Any
from uuid import uuid4

from somgate.client import Client
from somgate.commands import topic_reader
from somgate.display import describe
from somgate.local.bus import WORKSPACE, LocalBus
from streams.clock import iso, now_ms
from streams.gateway.samples import small_snapshot

_DRONE = {"asset_id": "bridge-drone", "asset_type": "VIDEO", "status": "READY"}


def _snapshot(story_id: str, number: int, story_type: str, **members: Any) -> bytes:
    members |= {"story_type": story_type, "updated_at": iso(now_ms())}
    message = small_snapshot(story_id, number, message_id=str(uuid4()), system_id="demo-ncs", **members)
    return json.dumps(message, separators=(",", ":")).encode()


def _script(story_id: str) -> list[tuple[str, bytes]]:
    return [
        ("The desk plans a story", _snapshot(story_id, 1, "PLANNED", assets=[])),
        ("It becomes active", _snapshot(story_id, 2, "ACTIVE", assets=[])),
        ("An asset is added", with_asset := _snapshot(story_id, 3, "ACTIVE", assets=[_DRONE])),
        ("A stale sequence number arrives", _snapshot(story_id, 2, "ACTIVE", assets=[_DRONE])),
        ("A snapshot drops the asset", _snapshot(story_id, 4, "ACTIVE", assets=[])),
        ("Snapshot 3 is resent", with_asset),
        ("The story is killed", _snapshot(story_id, 4, "KILLED", assets=[_DRONE])),
    ]


def play(bus: LocalBus) -> None:
    client = Client(bus.url, bus.kept["client_id"], bus.kept["client_secret"])
    story_id = f"bridge-{uuid4().hex[:6]}"
    print()
    for number, (caption, body) in enumerate(_script(story_id), 1):
        status, verdict = client.publish(body)
        print(f"{number}. {caption}\n{textwrap.indent(describe(verdict, status), '   ')}")

    for name in ("accepted", "refused"):
        print(f"\nOn {bus.settings.topic_prefix}{name}:")
        for record in topic_reader.read(bus.settings, name, follow=False, last=20):
            if record.key() == story_id.encode():
                print(f"   {topic_reader.as_text(name, record)}")

    body = _snapshot(f"{story_id}-follow-up", 1, "PLANNED")
    words = [
        "curl",
        "-s",
        f"{bus.url}/v1/tenants/{WORKSPACE}/messages",
        "-H",
        f"Authorization: Bearer {client.token()}",
    ]
    print(f"\nPublish one yourself (the token lasts an hour):\n{shlex.join([*words, '-d', body.decode()])}")
