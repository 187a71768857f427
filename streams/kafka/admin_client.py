"""What somgate asks of a cluster, and has it do: its topics, their settings, and their offsets."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import confluent_kafka
from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

TIMEOUT = 20.0
_ANSWER_SECONDS = 5
_LEADER_SECONDS = 0.3  # without an answer, before it is checked whether other brokers lead by now
_NO_RECORD = -1

Address = tuple[str, int]
Leaders = dict[int, int]  # by partition, without those that have none

# The client never frees the ids of the topics that it describes, which each role asks for every second. So it gets
# the same object for the same id.
confluent_kafka.Uuid = cache(confluent_kafka.Uuid)  # type: ignore[misc, assignment]


class Description(NamedTuple):
    id: str
    partitions: int
    replicas: int  # of the partition with the fewest
    rights: frozenset[str] | None  # this user's, like "READ", if they were asked for and the brokers tell them


HIDDEN = Description("", 0, 0, frozenset())  # a topic that this user may not see, and that may not exist


class Replicas(NamedTuple):
    """The brokers of one partition."""

    leader: int  # -1 for none
    assigned: list[int]
    in_sync: list[int]


class Overview(NamedTuple):
    brokers: dict[int, Address]
    topics: dict[str, dict[int, Replicas]]  # those that this user may see


class Admin:
    """Each method blocks, and raises KafkaException. One that is not defined here is the current client's own."""

    def __init__(self, make: Callable[[], AdminClient]) -> None:
        self._make = make
        self.client = make()
        self._leaders: WeakKeyDictionary[AdminClient, dict[str, Leaders]] = WeakKeyDictionary()  # by topic

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    @contextmanager
    def _renewing(self) -> Iterator[Any]:
        """After a failure the next caller gets a new client, which has no stale leaders. See renewal.py for why."""
        client = self.client
        try:
            yield client
        except KafkaException:
            client.poll(0)  # for its error callback
            self.client = self._make()
            raise

    def overview(self, timeout: float) -> Overview:
        with self._renewing() as client:
            cluster = client.list_topics(timeout=timeout)
        topics = {
            name: {each.id: Replicas(each.leader, each.replicas, each.isrs) for each in topic.partitions.values()}
            for name, topic in cluster.topics.items()
        }
        return Overview({node: (each.host, each.port) for node, each in cluster.brokers.items()}, topics)

    def brokers(self, timeout: float) -> tuple[str | None, dict[int, Address]]:
        """The cluster's id, and its brokers. Unlike `overview`, it costs nothing for each topic."""
        with self._renewing() as client:
            cluster = client.describe_cluster(request_timeout=timeout).result()
        return cluster.cluster_id, dict(sorted((node.id, (node.host, node.port)) for node in cluster.nodes))

    def describe(
        self,
        topics: Iterable[str],
        timeout: float = _ANSWER_SECONDS,
        *,
        may_lack: Collection[str] = (),
        may_be_hidden: Collection[str] = (),
        rights: bool = False,
    ) -> dict[str, Description]:
        """A topic of `may_lack` is left out if it does not exist. One of `may_be_hidden` can be given as HIDDEN."""
        found, asked = {}, TopicCollection(list(topics))
        with self._renewing() as client:
            answers = client.describe_topics(asked, include_authorized_operations=rights, request_timeout=timeout)
            for name, answer in answers.items():
                code = _error_code(answer)
                if code == KafkaError.TOPIC_AUTHORIZATION_FAILED and name in may_be_hidden:
                    found[name] = HIDDEN
                elif code != KafkaError.UNKNOWN_TOPIC_OR_PART or name not in may_lack:
                    found[name] = _description(answer.result())
        return found

    def configs(self, topics: Iterable[str], timeout: float = _ANSWER_SECONDS) -> dict[str, dict[str, str]]:
        """Each topic's settings."""
        with self._renewing() as client:
            answers = _ask_for_configs(client, topics, timeout)
            return {name: {k: v.value for k, v in answer.result().items()} for name, answer in answers.items()}

    def hidden_configs(self, topics: Iterable[str], timeout: float) -> list[str]:
        """The topics whose settings this user may not read. Kafka tells that of a missing topic too."""
        with self._renewing() as client:
            answers = _ask_for_configs(client, topics, timeout)
            return [name for name in answers if _error_code(answers[name]) == KafkaError.TOPIC_AUTHORIZATION_FAILED]

    def configure(self, topic: str, setting: str, value: str) -> None:
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        with self._renewing() as client:
            client.incremental_alter_configs([resource], request_timeout=10)[resource].result()

    def create(
        self, topics: Mapping[str, tuple[int, dict[str, str]]], replicas: int, *, rehearse: bool
    ) -> dict[str, KafkaError]:
        """Takes each topic's partition count and settings. Raises nothing, and gives the error of each that failed."""
        new = [NewTopic(name, partitions, replicas, config=config) for name, (partitions, config) in topics.items()]
        with self._renewing() as client:
            answers = client.create_topics(new, operation_timeout=10, request_timeout=20, validate_only=rehearse)
            return {name: answer.exception().args[0] for name, answer in answers.items() if answer.exception()}

    def delete_before(self, topic: str, offsets: Mapping[int, int]) -> None:
        """Removes each partition's records up to its offset."""
        cuts = [TopicPartition(topic, partition, offset) for partition, offset in offsets.items()]
        with self._renewing() as client:
            self._know_leaders(client, topic, offsets, _ANSWER_SECONDS)
            for deleted in client.delete_records(cuts, request_timeout=10).values():
                deleted.result()

    def offsets(
        self,
        topic: str,
        partitions: Iterable[int],
        *,
        earliest: bool = False,
        stable: bool = False,
        timeout: float = TIMEOUT,
    ) -> dict[int, int]:
        """Where partitions end, or start. `stable` stops short of open transactions."""
        spec = OffsetSpec.earliest() if earliest else OffsetSpec.latest()
        found = self._list_offsets(topic, partitions, spec, timeout, stable=stable)
        return {partition: each.offset for partition, each in found.items()}

    def first_from(
        self, topic: str, partitions: Iterable[int], at: int, timeout: float = _ANSWER_SECONDS
    ) -> dict[int, tuple[int, int]]:
        """The offset and time of the first record written from `at` on, where there is one."""
        spec = OffsetSpec.for_timestamp(max(at, 0))
        found = self._list_offsets(topic, partitions, spec, timeout, least=_NO_RECORD)
        return {partition: (each.offset, each.timestamp) for partition, each in found.items() if each.offset >= 0}

    def _list_offsets(
        self, topic: str, partitions: Iterable[int], spec: Any, timeout: float, *, stable: bool = False, least: int = 0
    ) -> dict[int, Any]:
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        asked = {TopicPartition(topic, partition): spec for partition in partitions}
        deadline = time.monotonic() + timeout
        while asked:
            try:
                with self._renewing() as client:
                    answers = self._ask_leaders(client, topic, asked, level, deadline)
                    found = {place.partition: answer.result() for place, answer in answers.items()}
                    # librdkafka reports one broker's time-out among several as an offset below -1.
                    if any(each.offset < least for each in found.values()):
                        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"a leader of {topic} did not answer"))
                    return found
            except KafkaException:  # a leader may be moving, and admin calls are not retried for us
                if time.monotonic() + 0.1 > deadline:
                    raise
                time.sleep(0.1)
        return {}

    def _ask_leaders(
        self, client: AdminClient, topic: str, asked: Any, level: IsolationLevel, deadline: float
    ) -> dict[Any, Any]:
        """librdkafka waits out the whole time for a leader that has died, so this asks again once there is another."""
        deadline = min(deadline, time.monotonic() + _ANSWER_SECONDS)
        partitions = [place.partition for place in asked]

        def left() -> float:
            return max(0.1, deadline - time.monotonic())

        leaders = self._know_leaders(client, topic, partitions, left())
        answers = client.list_offsets(asked, isolation_level=level, request_timeout=left())
        while wait(answers.values(), _LEADER_SECONDS).not_done and left() > 2 * _LEADER_SECONDS:
            with suppress(KafkaException):
                before, leaders = leaders, self._know_leaders(client, topic, partitions, _LEADER_SECONDS, anew=True)
                if leaders != before and not all(answer.done() for answer in answers.values()):
                    answers = client.list_offsets(asked, isolation_level=level, request_timeout=left())
        return answers

    def _know_leaders(
        self, client: AdminClient, topic: str, partitions: Collection[int], seconds: float, *, anew: bool = False
    ) -> Leaders:
        """Before any call that goes to the partitions' leaders. It fails if one of them has none.

        If such a call has to look for a leader, and the client learns it just then, librdkafka crashes the process
        (in `rd_kafka_topic_partition_list_query_leaders_async_worker`).
        """
        known = self._leaders.setdefault(client, {})
        if anew or any(each not in known.get(topic, ()) for each in partitions):
            found = client.list_topics(topic, seconds).topics[topic]
            known[topic] = {number: each.leader for number, each in found.partitions.items() if each.leader >= 0}
            if found.error:
                raise KafkaException(found.error)
            if lacking := [each for each in partitions if each not in known[topic]]:
                cause = f"partition {lacking[0]} of {topic} has no leader"
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE, cause))
        return known[topic]


def _error_code(answer: Any) -> int | None:
    failure = answer.exception()
    return failure.args[0].code() if failure else None


def _description(topic: Any) -> Description:
    replicas = min((len(partition.replicas) for partition in topic.partitions), default=0)
    rights = frozenset(right.name for right in topic.authorized_operations or ())
    return Description(str(topic.topic_id), len(topic.partitions), replicas, rights or None)


def _ask_for_configs(client: AdminClient, topics: Iterable[str], timeout: float) -> dict[str, Any]:
    answers = client.describe_configs([ConfigResource(ResourceType.TOPIC, t) for t in topics], request_timeout=timeout)
    return {resource.name: answer for resource, answer in answers.items()}
