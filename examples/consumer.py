"""Prints each accepted snapshot of one workspace, until Ctrl-C. Needs confluent-kafka.

python examples/consumer.py [.somgate/connection.json]
"""

import json
import sys
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import Consumer

bus = json.loads(Path(sys.argv[1] if sys.argv[1:] else ".somgate/connection.json").read_text())
config = {
    "bootstrap.servers": bus["kafka"],
    "group.id": bus["topic_prefix"] + "example-consumer",
    "isolation.level": "read_committed",  # or messages of aborted transactions would show
    "check.crcs": True,
    "auto.offset.reset": "earliest",
    "enable.auto.offset.store": False,
}

with closing(Consumer(config)) as consumer, suppress(KeyboardInterrupt):
    consumer.subscribe([bus["topic_prefix"] + "accepted"])
    while True:
        if (record := consumer.poll(0.5)) is None:
            continue
        if record.error():
            print(record.error(), file=sys.stderr)
            continue
        headers = {name: value.decode() for name, value in record.headers()}
        if (headers["workspace"], headers["message_type"]) == (bus["workspace"], "story.context"):
            story = json.loads(record.value())["payload"]
            print(f"{story['story_id']!r} #{story['sequence_number']} {story['headline']!r}", flush=True)
        consumer.store_offsets(record)  # only once it is handled
