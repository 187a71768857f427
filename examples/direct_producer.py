"""Writes a message straight to the intake topic, and waits for its verdict. Needs confluent-kafka.

python examples/direct_producer.py [.somgate/connection.json]
"""

import json
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen
from uuid import uuid4

from confluent_kafka import Consumer, Producer, TopicPartition

bus = json.loads(Path(sys.argv[1] if sys.argv[1:] else ".somgate/connection.json").read_text())
form = {"grant_type": "client_credentials", "client_id": bus["client_id"], "client_secret": bus["client_secret"]}
with urlopen(f"{bus['url']}/v1/oauth/token", urlencode(form).encode(), timeout=10) as answer:
    token = json.load(answer)["access_token"]

story_id, request_id, now = f"flood-{uuid4().hex[:6]}", uuid4().hex.encode(), datetime.now(UTC).isoformat()
message = {
    "som_version": "1.0.0",
    "message_id": str(uuid4()),
    "correlation_id": str(uuid4()),
    "message_type": "story.context",
    "timestamp": now,
    "originating_system": {"system_id": "demo-ncs", "system_type": "ncs"},
    "topic": "som.story.context",
    "payload": {
        "story_id": story_id,
        "slug": "RIVER-FLOOD",
        "headline": "River expected to peak overnight",
        "story_type": "PLANNED",
        "sequence_number": 1,
        "updated_at": now,
    },
}

kafka, verdicts = {"bootstrap.servers": bus["kafka"]}, bus["topic_prefix"] + "verdicts"
with closing(Consumer(kafka | {"group.id": "example-producer", "enable.auto.commit": False})) as consumer:
    # Note where the verdicts end before sending, so that ours cannot slip past.
    places = [TopicPartition(verdicts, each) for each in consumer.list_topics(verdicts, 30).topics[verdicts].partitions]
    for place in places:
        place.offset = consumer.get_watermark_offsets(place, 30)[1]
    consumer.assign(places)

    producer = Producer(kafka | {"enable.idempotence": True})  # so that its retries keep their order
    headers = {"authorization": f"Bearer {token}", "request-id": request_id}
    producer.produce(bus["topic_prefix"] + "intake", json.dumps(message), key=story_id, headers=headers)
    producer.flush(30)

    deadline = time.monotonic() + 30
    while (record := consumer.poll(1)) is None or record.key() != request_id:
        if time.monotonic() > deadline:
            sys.exit("No verdict yet. Sending the same message again is safe.")

verdict = json.loads(record.value())
print(story_id, verdict["status"], *(each["rule"] for each in verdict.get("violations", [])))
