"""Reads the accepted and refused topics, for people."""

import json
from collections.abc import Iterator
from typing import Any

from somgate.display import printable
from streams import kafka
from streams.gateway.stages import labels_of
from streams.kafka import KafkaError, TopicPartition
from streams.settings import KafkaSettings, SetupError


def read(settings: KafkaSettings, name: str, *, follow: bool, last: int | None = None) -> Iterator[Any]:
    """Committed records, from the start or from about the `last` of each partition. Raises SetupError."""
    topic, admin = settings.topic_prefix + name, kafka.admin(settings)
    try:
        partitions = admin.list_topics(topic, 10).topics[topic].partitions
        starts = kafka.offsets(admin, topic, partitions, earliest=True)
        ends = kafka.offsets(admin, topic, partitions, stable=True)
    except kafka.KafkaException as error:
        raise SetupError(f"Cannot read {topic} at {settings.kafka}: {error.args[0].str()}") from None
    if not partitions:
        raise SetupError(f"There is no topic {topic} at {settings.kafka}, or it may not be read.")
    if last is not None:  # each record can be followed by a commit marker
        starts = {partition: max(start, ends[partition] - 2 * last) for partition, start in starts.items()}
    consumer = kafka.reader(settings, {"enable.partition.eof": True, "fetch.wait.max.ms": 100})
    consumer.assign([TopicPartition(topic, partition, start) for partition, start in starts.items()])
    behind = {partition for partition in partitions if starts[partition] < ends[partition]}
    try:
        yield from _past(consumer, behind, ends, last, follow)
        while follow:
            if (record := consumer.poll(0.2)) is not None and record.error() is None:
                yield record
    finally:
        consumer.close()


def _past(consumer: Any, behind: set[int], ends: dict[int, int], last: int | None, follow: bool) -> Iterator[Any]:
    held, newer = [], []
    while behind:
        if (record := consumer.poll(0.2)) is None:
            continue
        if (error := record.error()) and error.code() != KafkaError._PARTITION_EOF:
            continue
        if error or record.offset() >= ends[record.partition()]:
            behind.discard(record.partition())
            newer += [record] if follow and not error else []
        elif last is None:
            yield record
        else:
            held.append(record)
    held.sort(key=lambda record: record.timestamp()[1])
    yield from held[max(0, len(held) - (last or 0)) :]
    yield from newer


def as_json(name: str, record: Any) -> str:
    """One line. An accepted message is spliced in as it is, so that its numbers stay exact."""
    place = {"partition": record.partition(), "offset": record.offset()}
    if name == "refused":
        return json.dumps(json.loads(record.value()) | place)
    one_line = record.value().decode().replace("\n", " ").replace("\r", " ")
    return f'{json.dumps(_headers(record) | place)[:-1]}, "message": {one_line}}}'


def as_text(name: str, record: Any) -> str:
    if name == "refused":
        about = json.loads(record.value())
        what = f"{about['status']} {', '.join(dict.fromkeys(found['rule'] for found in about['violations']))}"
    else:
        about = _headers(record) | {"story_id": labels_of(record.value()).story_id}
        what = about["message_type"][:60]
        if what == "story.context":
            payload = json.loads(record.value())["payload"]
            what += f" #{payload['sequence_number']} {payload['story_type']}"
    parts = (about["received_at"], about["workspace"], (about["story_id"] or "")[:60], what[:200], about["message_id"])
    return printable("  ".join(part or "-" for part in parts))


def workspace_of(name: str, record: Any) -> str | None:
    about = json.loads(record.value()) if name == "refused" else _headers(record)
    return about["workspace"]  # type: ignore[no-any-return]


def _headers(record: Any) -> dict[str, Any]:
    return {name: json.loads(value) if name == "tolerated" else value.decode() for name, value in record.headers()}
