"""A consumer that stores its own offsets, and notices when the bus has been restored. Needs confluent-kafka.

python examples/resuming_consumer.py [.somgate/connection.json]
"""

import json
import shelve
import sys
from contextlib import closing, suppress
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

connection_file = Path(sys.argv[1] if sys.argv[1:] else ".somgate/connection.json")
bus = json.loads(connection_file.read_text())
topic = bus["topic_prefix"] + "accepted"
config = {
    "bootstrap.servers": bus["kafka"],
    "group.id": bus["topic_prefix"] + "example-resuming",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "check.crcs": True,
}

with (
    shelve.open(str(connection_file.with_name("resuming-consumer"))) as stored,  # in place of your database
    closing(Consumer(config)) as consumer,
    suppress(KeyboardInterrupt),
):
    partitions = consumer.list_topics(topic, 30).topics[topic].partitions
    # Begin with the last record handled, to see that it is still there.
    unconfirmed = {each: stored[f"last {each}"] for each in partitions if f"last {each}" in stored}
    consumer.assign([TopicPartition(topic, each, unconfirmed.get(each, [OFFSET_BEGINNING])[0]) for each in partitions])
    while True:
        if (record := consumer.poll(0.5)) is None:
            continue
        if record.error() and record.error().code() != KafkaError._PARTITION_EOF:
            print(record.error(), file=sys.stderr)
            continue
        partition, headers = record.partition(), {name: value.decode() for name, value in record.headers() or ()}
        here = record.offset(), headers.get("message_id")
        newly_restored = headers.get("restored_at", "") > stored.get(f"restored {partition}", "")
        if unconfirmed.pop(partition, here) != here or newly_restored:
            print(f"Offsets of partition {partition} may have changed. Reading it again.", flush=True)
            if newly_restored:
                stored[f"restored {partition}"] = headers["restored_at"]
            stored.pop(f"last {partition}", None)
            consumer.seek(TopicPartition(topic, partition, OFFSET_BEGINNING))
        elif not record.error():
            if (handled := f"id {headers['workspace']} {headers['message_id']}") not in stored:
                if (headers["workspace"], headers["message_type"]) == (bus["workspace"], "story.context"):
                    story = json.loads(record.value())["payload"]
                    print(f"{story['story_id']!r} #{story['sequence_number']} {story['story_type']}", flush=True)
                stored[handled] = True
            stored[f"last {partition}"] = here
