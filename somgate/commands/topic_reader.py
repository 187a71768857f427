"""Reads the public topics, for people."""

import heapq
import json
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import Any

from somgate.display import printable
from streams import kafka
from streams.bus.settings import KafkaSettings, SetupError, UnreachableError
from streams.bus.topic_specs import Topics
from streams.gateway.stages import labels_of
from streams.kafka import KafkaError, TopicPartition

_PATIENCE = 5
_LONGEST_SILENCE = 60
_HELD_BYTES = 48 << 20  # of all partitions that are read side by side
_RECORD_BYTES = 1000  # that a record takes besides its value
_OWN_RECORDS = ("refused", "receipts")  # the others hold producers' messages
_TELLING = (KafkaError._AUTHENTICATION, KafkaError._SSL)


def read(
    settings: KafkaSettings, name: str, *, follow: bool, last: int | None = None, workspace: str | None = None
) -> Iterator[Any]:
    """Committed records: all past ones or the `last` of them, then new ones if `follow`. Raises SetupError."""

    def wanted(record: Any) -> bool:
        return workspace is None or _about(name, record)["workspace"] == workspace

    topic, spans = settings.topic_prefix + name, _existing_spans(settings, name)
    with closing(
        kafka.reader(settings, {"enable.partition.eof": True, "fetch.wait.max.ms": 100}, skip_damage=True)
    ) as consumer:
        if last is None:
            yield from filter(wanted, _within(consumer, topic, spans))
        elif last:
            yield from _latest(consumer, topic, spans, last, wanted)
        if follow:
            consumer.assign([TopicPartition(topic, partition, span.stop) for partition, span in spans.items()])
            while True:
                if (record := consumer.poll(0.2)) is not None and not record.error() and wanted(record):
                    yield record


class SideBySide:
    """Reads the partitions of several topics, each at its own pace, up to where they ended. Raises SetupError."""

    def __init__(self, settings: KafkaSettings, names: Collection[str]) -> None:
        self.spans = {name: _existing_spans(settings, name) for name in names}
        every = [span for spans in self.spans.values() for span in spans.values()]
        self.total = sum(map(len, every))
        self.on_progress: Callable[[int], None] = lambda _: None  # gets how many more of those offsets have been read
        self._prefix, self._share = settings.topic_prefix, _HELD_BYTES // len(every)
        config = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "queued.max.messages.kbytes": 1024}
        self._consumer = kafka.reader(settings, config, skip_damage=True)

    @property
    def damaged_partitions(self) -> int:
        return len(self._consumer.skipped)

    def records(self, name: str, partition: int) -> Iterator[Any]:
        span = self.spans[name][partition]
        while span:
            held, room, rest = deque[Any](), self._share, range(span.stop, span.stop)
            for record in _within(self._consumer, self._prefix + name, {partition: span}):
                held.append(record)
                room -= len(record) + _RECORD_BYTES
                if room <= 0:
                    rest = range(record.offset() + 1, span.stop)
                    break
            reached = span.start
            while held:
                yield (record := held.popleft())
                self.on_progress(record.offset() + 1 - reached)
                reached = record.offset() + 1
            self.on_progress(rest.start - reached)
            span = rest

    def close(self) -> None:
        self._consumer.close()


def _existing_spans(settings: KafkaSettings, name: str) -> dict[int, range]:
    topic = settings.topic_prefix + name
    if spans := _spans(settings, topic):
        return spans
    maker = "" if name in Topics._fields else " The delivery role makes it"
    maker += maker and (", for a workspace with own_topics." if "." in name else ".")
    raise SetupError(f"There is no topic {topic} at {settings.kafka}, or it may not be read.{maker}")


def _spans(settings: KafkaSettings, topic: str) -> dict[int, range]:
    """Each partition's offsets, short of open transactions."""
    heard: list[KafkaError] = []
    admin = kafka.admin(settings, error_cb=heard.append)
    try:
        partitions = admin.list_topics(topic, _PATIENCE).topics[topic].partitions
        starts = kafka.offsets(admin, topic, partitions, earliest=True)
        ends = _settled_ends(admin, topic, partitions)
    except kafka.KafkaException as error:
        admin.poll(0)
        cause = next((each for each in heard if each.code() in _TELLING), error.args[0])
        raise SetupError(f"Cannot read {topic} at {settings.kafka}: {cause.str()}") from None
    return {partition: range(starts[partition], ends[partition]) for partition in partitions}


def _settled_ends(admin: kafka.Admin, topic: str, partitions: Collection[int]) -> dict[int, int]:
    """Kafka confirms a commit before it writes the markers, so a verdict can be a moment ahead of its record."""
    written, deadline = kafka.offsets(admin, topic, partitions), time.monotonic() + _PATIENCE
    while True:
        ends = kafka.offsets(admin, topic, partitions, stable=True)
        if all(ends[each] >= written[each] for each in partitions) or time.monotonic() > deadline:
            return ends
        time.sleep(0.02)


def _within(consumer: Any, topic: str, spans: dict[int, range]) -> Iterator[Any]:
    behind = {partition for partition, span in spans.items() if span}
    consumer.assign([TopicPartition(topic, partition, spans[partition].start) for partition in behind])
    silent_since = None
    while behind:
        if (record := consumer.poll(0.2)) is None:
            silent_since = silent_since or time.monotonic()
            if time.monotonic() - silent_since > _LONGEST_SILENCE:
                raise UnreachableError(f"Kafka has given nothing of {topic} for {_LONGEST_SILENCE} s.")
            continue
        silent_since = None
        if record.error() or record.offset() >= spans[record.partition()].stop:
            behind.discard(record.partition())
        else:
            yield record


def _latest(consumer: Any, topic: str, spans: dict[int, range], count: int, wanted: Callable[[Any], bool]) -> list[Any]:
    """Reads backwards in growing steps: markers, aborted records and other workspaces take up offsets too."""
    found: dict[int, list[Any]] = {partition: [] for partition in spans}
    step = 2 * count
    while spans := {each: span for each, span in spans.items() if span and len(found[each]) < count}:
        earlier: dict[int, deque[Any]] = {partition: deque(maxlen=count) for partition in spans}
        for record in filter(wanted, _within(consumer, topic, {each: span[-step:] for each, span in spans.items()})):
            earlier[record.partition()].append(record)
        for partition, records in earlier.items():
            found[partition][:0] = records
        spans, step = {each: span[:-step] for each, span in spans.items()}, step * 8
    return list(heapq.merge(*found.values(), key=lambda record: record.timestamp()[1]))[-count:]


def as_json(name: str, record: Any) -> str:
    """One line. A producer's message is spliced in as it is, so that its numbers stay exact."""
    place = {"partition": record.partition(), "offset": record.offset()}
    if name in _OWN_RECORDS:
        return json.dumps(json.loads(record.value()) | place)
    one_line = (record.value() or b"null").decode().replace("\n", " ").replace("\r", " ")
    return f'{json.dumps(_about(name, record) | place)[:-1]}, "message": {one_line}}}'


def as_text(name: str, record: Any) -> str:
    about = _about(name, record)
    story_id = about.get("story_id")
    if name == "refused":
        what = f"{about['status']} {', '.join(dict.fromkeys(found['rule'] for found in about['violations']))}"
    elif name == "receipts":
        what = f"acked by {about['consumer']}"
    elif record.value() is None:
        what = "removed"
    else:
        what, story_id = about["message_type"][:60], story_id or labels_of(record.value()).story_id
        if what == "story.context":
            payload = json.loads(record.value())["payload"]
            what += f" #{payload['sequence_number']} {payload['story_type']}"
    when = about.get("acked_at") or about.get("received_at")
    parts = (when, about["workspace"], (story_id or "")[:60], what[:200], about.get("message_id"))
    return printable("  ".join(part or "-" for part in parts))


def _about(name: str, record: Any) -> dict[str, Any]:
    if name.partition(".")[0] in _OWN_RECORDS:
        return dict(json.loads(record.value()))
    if record.value() is None:  # a snapshot that is no longer kept
        workspace, _, story_id = record.key().decode().partition("/")
        return {"workspace": workspace, "story_id": story_id}
    return {name: json.loads(value) if name == "tolerated" else value.decode() for name, value in record.headers()}
