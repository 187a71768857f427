"""Publishes a story over HTTP, and resynchronises after another system has changed it. Needs only Python.

python examples/http_producer.py [.somgate/connection.json]
"""

import json
import sys
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen
from uuid import uuid4

bus = json.loads(Path(sys.argv[1] if sys.argv[1:] else ".somgate/connection.json").read_text())
form = {"grant_type": "client_credentials", "client_id": bus["client_id"], "client_secret": bus["client_secret"]}
with urlopen(f"{bus['url']}/v1/oauth/token", urlencode(form).encode(), timeout=10) as answer:
    token = json.load(answer)["access_token"]

story_id, correlation_id = f"ferry-{uuid4().hex[:6]}", str(uuid4())


def call(path, body=None):
    """The status and the answer. After a 429 or a 5xx, the same bytes are safe to send again."""
    request = Request(f"{bus['url']}/v1/tenants/{bus['workspace']}/{path}", body, {"Authorization": f"Bearer {token}"})
    for _ in range(5):
        try:
            with urlopen(request, timeout=10) as answer:
                return answer.status, json.load(answer)
        except HTTPError as error:
            if error.code != 429 and error.code < 500:
                return error.code, json.load(error)
            time.sleep(int(error.headers.get("Retry-After", 1)))
    sys.exit("The bus is not answering. Keep the message, and send it again later.")


def publish(story, system_id="demo-ncs"):
    """The status. `story` is the last payload that the caller knows, with its changes."""
    now = max(datetime.now(UTC), datetime.fromisoformat(story["updated_at"])).isoformat()  # clocks differ
    sequence_number = story["sequence_number"] + 1
    message = {
        "som_version": "1.0.0",
        "message_id": str(uuid4()),
        "correlation_id": correlation_id,
        "message_type": "story.context",
        "timestamp": now,
        "originating_system": {"system_id": system_id, "system_type": "ncs"},
        "topic": "som.story.context",
        "payload": story | {"sequence_number": sequence_number, "updated_at": now},
    }
    status, verdict = call("messages", json.dumps(message).encode())
    print(story_id, f"#{sequence_number}", status, *(each["rule"] for each in verdict.get("violations", [])))
    return status


story = {
    "story_id": story_id,
    "slug": "FERRY-STRIKE",
    "headline": "Ferry crews vote on a strike",
    "story_type": "PLANNED",
    "sequence_number": 0,
    "updated_at": datetime.now(UTC).isoformat(),
}
publish(story)
story["sequence_number"] = 1

# Meanwhile, the media system adds a clip.
publish(story | {"assets": [{"asset_id": f"{story_id}-quay", "asset_type": "VIDEO", "status": "READY"}]}, "demo-mam")

# A snapshot is the whole story. A higher number alone would drop the clip, so start again from the latest.
change = {"headline": "Ferry crews will strike on Monday"}
for _ in range(5):
    if publish(story | change) != 409:
        break
    status, latest = call(f"stories/{quote(story_id, safe='')}/snapshot")
    if status != 200:
        sys.exit(latest["message"])
    story = latest["payload"]
else:
    sys.exit("The change was refused five times.")
