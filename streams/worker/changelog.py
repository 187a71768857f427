"""Writes transactions, and keeps the fence that shuts out a partition's earlier owners."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from streams import kafka
from streams.kafka import TIMEOUT, Producer
from streams.logs import fields, log
from streams.settings import KafkaSettings
from streams.topic_specs import Topics
from streams.worker.batch import Output
from streams.worker.store import Changes

_CONFIG = {"compression.type": "lz4"}


class FencedError(Exception):
    """Another worker has written to a partition since this one last did."""


class Writer:
    """Every method blocks, and raises KafkaException."""

    def __init__(self, settings: KafkaSettings, partitions: list[int]) -> None:
        """Ends whatever the partitions' earlier owners left open."""
        topics = Topics.of(settings)
        self._topic = topics.changelog
        self.last: dict[int, int] = {}  # the offset of this writer's last committed record
        self._sent: dict[int, int] = {}

        def initialise(partition: int) -> Producer | None:
            producer = kafka.transactional(settings, f"{settings.topic_prefix}worker-{partition}", _CONFIG)
            return producer if partition == min(partitions) else None

        with ThreadPoolExecutor(min(len(partitions), 16)) as pool:
            (self._producer,) = [each for each in pool.map(initialise, partitions) if each is not None]
        for topic in (topics.changelog, topics.accepted, topics.refused, topics.verdicts, topics.intake):
            self._producer.list_topics(topic, TIMEOUT)  # or the first record for it waits up to a second

    def send(self, changes: Mapping[int, Changes], outputs: Iterable[Output] = ()) -> None:
        """Begin a transaction, and queue its records."""
        produce: Any = self._producer.produce
        self._sent = {}
        self._producer.begin_transaction()
        for topic, value, key, partition, headers in outputs:
            produce(topic, value, key, partition, headers=headers)
        for partition, entries in changes.items():
            *others, (last_key, last_value) = entries.items()
            for key, entry in others:
                produce(self._topic, entry, key, partition)
            produce(self._topic, last_value, last_key, partition, self._delivered)

    def _delivered(self, error: Any, record: Any) -> None:
        if error is None:
            self._sent[record.partition()] = record.offset()

    def flush(self, changes: Mapping[int, Changes]) -> list[int]:
        """The partitions where the records do not sit directly after this writer's last commit marker."""
        if self._producer.flush(TIMEOUT) or self._sent.keys() != changes.keys():
            raise kafka.KafkaException(
                kafka.KafkaError(kafka.KafkaError._FAIL, "a changelog write was not acknowledged")
            )
        between = {p: sent - len(changes[p]) - self.last.get(p, sent) for p, sent in self._sent.items()}
        if unmarked := [partition for partition, count in between.items() if count == 0]:
            # Nobody else has written, and an abort now would also undo the last, acknowledged, transaction.
            log.critical("Kafka dropped a commit marker (KAFKA-20734)", extra=fields(partitions=unmarked))
        return [partition for partition, count in between.items() if count not in (0, 1)]

    def check_fence(self, changes: Mapping[int, Changes]) -> None:
        if disturbed := self.flush(changes):
            self._producer.abort_transaction(TIMEOUT)
            raise FencedError(f"another worker has written to the changelog's partitions {disturbed}")

    def commit(self) -> None:
        self._producer.commit_transaction(TIMEOUT)
        self.last |= self._sent
