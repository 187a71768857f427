"""Writes transactions, and keeps the fence that shuts out a partition's earlier owners."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from streams import kafka
from streams.bus.logs import fields, log
from streams.bus.settings import KafkaSettings
from streams.engine import metrics
from streams.engine.state import kept_replies
from streams.engine.state.batch import Output
from streams.engine.state.kept_replies import Packed
from streams.engine.state.store import Entries
from streams.kafka import TIMEOUT, KafkaError, KafkaException, Producer
from streams.kafka.markers import only_commit_markers


class FencedError(Exception):
    """Another worker has written to a partition since this one last did."""


class ChangelogWriter:
    """Every method blocks, and raises KafkaException."""

    def __init__(
        self, name: str, settings: KafkaSettings, changelog: str, partitions: list[int], outputs: Sequence[str] = ()
    ) -> None:
        """Ends whatever the partitions' earlier owners left open. `outputs` are the other topics that it will write."""
        self._name = name
        self._settings = settings
        self._topic = changelog
        self._outputs = outputs
        self._first = min(partitions)
        self.last: dict[int, int] = {}  # the offset of this writer's last committed record
        self._sent: dict[int, int] = {}
        self._failure: KafkaError | None = None

        def initialise(partition: int) -> Producer | None:
            producer = self._initialise(partition)
            return producer if partition == self._first else None

        with ThreadPoolExecutor(min(len(partitions), 16)) as pool:
            (self._producer,) = [each for each in pool.map(initialise, partitions) if each is not None]

    def _initialise(self, partition: int) -> Producer:
        config = {"compression.type": self._settings.compression}
        producer = kafka.transactional(self._settings, f"{self._name}-{partition}", config, self._topic)
        if partition == self._first:
            for topic in self._outputs:
                producer.list_topics(topic, TIMEOUT)  # or the first record for it waits up to a second
        return producer

    def send(self, changes: Mapping[int, Entries], outputs: Sequence[Output] = (), kept: Sequence[Packed] = ()) -> None:
        """Begin a transaction, and queue its records. One partition's last record carries the `kept` replies."""
        carried = kept_replies.headers_for(kept, self._settings.max_record_bytes // 2)
        produce: Any = self._producer.produce
        self._sent, self._failure = {}, None
        self._producer.begin_transaction()
        for topic, value, key, partition, headers in outputs:
            produce(topic, value, key, partition, headers=headers)
        for partition, entries in changes.items():
            *others, (last_key, last_value) = entries.items()
            for key, entry in others:
                produce(self._topic, entry, key, partition)
            produce(self._topic, last_value, last_key, partition, self._delivered, headers=carried)
            carried = []

    def _delivered(self, error: Any, record: Any) -> None:
        if error is None:
            self._sent[record.partition()] = record.offset()
        else:
            self._failure = error

    def flush(self, changes: Mapping[int, Entries]) -> dict[int, int]:
        """The partitions where the records do not directly follow this writer's last commit marker.

        Each has the number of offsets between this writer's records, which is 1 for that marker alone.
        """
        try:
            unsent = self._producer.flush(TIMEOUT)
        except SystemError as error:  # what the client makes of a fatal error that it meets beside another callback
            lost = KafkaError(KafkaError._FATAL, "the Kafka client has failed, and has logged why", fatal=True)
            raise error.__cause__ or KafkaException(lost) from None
        if unsent or self._sent.keys() != changes.keys():
            raise KafkaException(self._failure or KafkaError(KafkaError._FAIL, "a changelog write had no answer"))
        between = {p: sent - len(changes[p]) - self.last.get(p, sent) for p, sent in self._sent.items()}
        if unmarked := [partition for partition, count in between.items() if count == 0]:
            # Nobody else has written, and an abort now would also undo the last, acknowledged, transaction.
            log.critical("Kafka dropped a commit marker (KAFKA-20734)", extra=fields(partitions=unmarked))
            metrics.DROPPED_MARKERS.inc(len(unmarked))
        return {partition: count for partition, count in between.items() if count not in (0, 1)}

    def check_fence(self, changes: Mapping[int, Entries]) -> None:
        gaps = self.flush(changes).items()
        if disturbed := [partition for partition, count in gaps if not self._is_marked_again(partition, count)]:
            self._producer.abort_transaction(TIMEOUT)
            raise FencedError(f"another worker has written to the changelog's partitions {disturbed}")

    def _is_marked_again(self, partition: int, count: int) -> bool:
        """As after a broker's death. Nobody else has written then."""
        last = self.last.get(partition, 0)
        return only_commit_markers(self._settings, self._producer, self._topic, partition, last, count)

    def commit(self) -> None:
        self._producer.commit_transaction(TIMEOUT)
        self.last |= self._sent

    def abort_unwritten(self, failure: KafkaException) -> None:
        """End a transaction that Kafka would not begin, as when it has forgotten an idle id. Raises any other failure.

        The abort renews the id. Should anything have been written after all, the next fence finds it.
        """
        if self._sent or failure.args[0].code() not in (KafkaError._PURGE_QUEUE, KafkaError._STATE):
            raise failure
        self._producer.abort_transaction(TIMEOUT)
        log.warning("Kafka refused a transaction, as it does once an idle id has expired. It is sent again")
