"""Makes every librdkafka client, so that all have the same security and partitioning."""

import gc
import logging
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_BEGINNING as OFFSET_BEGINNING
from confluent_kafka import OFFSET_END as OFFSET_END
from confluent_kafka import Consumer, murmur2
from confluent_kafka import KafkaError as KafkaError
from confluent_kafka import KafkaException as KafkaException
from confluent_kafka import Message as Message
from confluent_kafka import Producer as Producer
from confluent_kafka import TopicPartition as TopicPartition
from confluent_kafka.admin import AdminClient

from streams.bus.settings import KafkaSettings
from streams.kafka.admin_client import TIMEOUT as TIMEOUT
from streams.kafka.admin_client import Admin as Admin
from streams.kafka.admin_client import Overview
from streams.kafka.renewal import Reader as Reader
from streams.kafka.renewal import Sender as Sender
from streams.kafka.security import librdkafka_options

offsets = Admin.offsets
partition_of = murmur2
_LONGEST_PAUSE = 0.2
_log = logging.getLogger("librdkafka")
# Left alone, librdkafka looks for a dead leader's successor once a second, and often needs two looks.
_FOLLOWING_LEADERS = {"topic.metadata.refresh.interval.ms": 250, "metadata.max.age.ms": 900_000}  # or the age shrinks
_with_several_brokers: set[str] = set()  # by bootstrap servers


def client_config(settings: KafkaSettings) -> dict[str, Any]:
    return {
        **librdkafka_options(settings),
        "client.id": "somgate",
        "socket.nagle.disable": True,
        "reconnect.backoff.ms": 20,  # a new client waits half of this between connections, and a take-over makes many
        "reconnect.backoff.max.ms": 2000 if settings.kafka_aws_region else 500,  # IAM limits the rate of connections
        "enable.metrics.push": False,
        "allow.auto.create.topics": False,  # a deleted topic must stay missing, to be noticed
        "logger": _log,
        "log_level": 3,
    }


def note_brokers(settings: KafkaSettings, cluster: Overview) -> None:
    """Before a process makes its producers and readers. Brokers that are down are known by their replicas."""
    replicas = (node for topic in cluster.topics.values() for each in topic.values() for node in each.assigned)
    if len({*cluster.brokers, *replicas}) > 1:
        _with_several_brokers.add(settings.kafka)


def has_several_brokers(settings: KafkaSettings) -> bool:
    """As far as `note_brokers` has been told in this process. `topics.ensure` tells it."""
    return settings.kafka in _with_several_brokers


def _leader_config(settings: KafkaSettings) -> dict[str, int]:
    """A lone broker has no successor, so its clients are spared the asking."""
    return _FOLLOWING_LEADERS if has_several_brokers(settings) else {}


def refuses_login(error: KafkaError) -> bool:
    """Whether trying again is useless. Amazon MSK also fails a sound login that passes its rate of new connections."""
    return error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) and "Too many connects" not in error.str()


def admin(settings: KafkaSettings, **config: Any) -> Admin:
    # Nothing polls an admin client, so its log would only pile up.
    return Admin(lambda: AdminClient(client_config(settings) | {"log_level": 0} | config))


def producer(settings: KafkaSettings, config: dict[str, Any]) -> Producer:
    defaults = {
        "partitioner": "murmur2_random",  # as Java and aiokafka
        "message.max.bytes": settings.max_record_bytes,
        "queue.buffering.max.messages": 0,  # callers bound what they have in flight
    }
    return Producer(client_config(settings) | _leader_config(settings) | defaults | config)


def sender(settings: KafkaSettings, topic: str, config: dict[str, Any]) -> Sender:
    """Blocks. Raises KafkaException."""
    made = Sender(lambda: producer(settings, config), topic)
    made.client.list_topics(topic, TIMEOUT)  # or the first record waits up to a second
    return made


def transactional(
    settings: KafkaSettings, transactional_id: str, config: dict[str, Any] | None = None, topic: str | None = None
) -> Producer:
    """Blocks until what the id's earlier holder left open has ended. That holder can commit no more."""
    defaults = {
        "transactional.id": transactional_id,
        "transaction.timeout.ms": int(TIMEOUT * 1000),
        "retry.backoff.ms": 1,  # a transaction that follows at once is told to wait for the last one's markers
        "linger.ms": 100,  # flush() sends at once
        "batch.size": settings.max_record_bytes,  # librdkafka spins while a second batch waits for the first
    }
    client = producer(settings, defaults | (config or {}))
    # With no broker connected yet, librdkafka would wait half a second before it looks for the coordinator.
    # The first answer can come over the bootstrap connection, which is then closed.
    for _ in range(2):
        client.list_topics(topic or f"{settings.topic_prefix}admin", TIMEOUT)
    client.init_transactions(TIMEOUT)
    return client


def reader(settings: KafkaSettings, config: dict[str, Any] | None = None, *, skip_damage: bool = False) -> Reader:
    """A read-committed consumer for `assign`. It joins no group and commits nothing."""
    defaults = {
        "group.id": f"{settings.topic_prefix}readers",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "isolation.level": "read_committed",
        "auto.offset.reset": "earliest",
        "check.crcs": True,
        "fetch.queue.backoff.ms": 5,
        "fetch.error.backoff.ms": 50,
        "fetch.max.bytes": 8 << 20,
        "queued.max.messages.kbytes": 8192,
        **_leader_config(settings),
    }
    return Reader(lambda: Consumer(client_config(settings) | defaults | (config or {})), skip_damage=skip_damage)


def take(consumer: Reader, most: int, timeout: float) -> list[Message]:
    """Wait for one record, then add those already fetched. `consume` alone would wait for `most`."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(most - 1, 0)]


def follow(consumer: Reader, most: int, first_pause: float = 0.002) -> Iterator[list[Message]]:
    """What arrives, and an empty list after each moment in which nothing does. Then `positions` may have moved.

    A commit marker ends no wait, and the partition's end is told only after an empty fetch. So the moments after
    records, when their marker is due, are short.
    """
    pause = first_pause
    while True:
        yield (records := take(consumer, most, pause))
        pause = first_pause if records else min(2 * pause, _LONGEST_PAUSE)


def last_records(
    settings: KafkaSettings, admin: Admin, topic: str, partition: int, count: int, *, batch_by_batch: bool = False
) -> Iterator[Any]:
    """The committed records among a partition's last `count` offsets. Raises KafkaException."""
    start = admin.offsets(topic, [partition], earliest=True)[partition]
    end = admin.offsets(topic, [partition], stable=True)[partition]
    if start >= end:
        return
    config = {"enable.partition.eof": True, "fetch.wait.max.ms": 10}
    if batch_by_batch:  # librdkafka inflates all that it fetches
        config |= {"max.partition.fetch.bytes": 1, "queued.min.messages": 1}
    with closing(reader(settings, config, skip_damage=True)) as consumer:
        consumer.assign([TopicPartition(topic, partition, max(start, end - count))])
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            if (record := consumer.poll(0.1)) is not None:
                if record.error() or (record.offset() or 0) >= end:
                    return
                yield record
                deadline = time.monotonic() + TIMEOUT
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"{topic} could not be read to its end"))


def headers_of(record: Any) -> tuple[dict[str, bytes | None], bool]:
    """The readable headers, and whether those are all of them."""
    try:
        return dict(record.headers() or ()), True
    except (SystemError, UnicodeDecodeError):
        # A name is not UTF-8. The client raises once and keeps the list, with a C null for that
        # name. Touching it would crash the process; the collector's view of the pair skips it.
        return dict(pair for pair in record.headers() if len(gc.get_referents(pair)) == 2), False
