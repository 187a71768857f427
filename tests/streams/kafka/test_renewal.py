"""Clients that lose touch with a real broker."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import pytest

from streams import kafka
from streams.bus.settings import KafkaSettings
from streams.kafka import KafkaException, TopicPartition, topics
from streams.kafka.admin_client import Overview, Replicas
from tests.harness import freeze, until

pytestmark = pytest.mark.broker

# Heartbeats come too seldom, so the broker is fenced for a while before each, and says that there are no brokers.
FLAPPING = {"broker.session.timeout.ms": "3000", "broker.heartbeat.interval.ms": "4500"}
NO_WAY_BACK = {"metadata.recovery.strategy": "none"}  # makes certain what is otherwise a race


def brokers_known_to(client, topic):
    try:
        return len(client.list_topics(topic, 0.5).brokers)
    except KafkaException:
        return None


def write(sender):
    """The offset of a record, sent until it is acknowledged."""
    reports = []

    def delivered(error, record):
        sender.delivered(error)
        reports.append(None if error else record.offset())

    def attempt():
        reports.clear()
        sender.client.produce(sender.topic, b"record", on_delivery=delivered)
        return until(lambda: sender.poll() or reports, "a delivery report") != [None]

    until(attempt, "an acknowledgement")
    return reports[0]


def offsets_read(reader, count):
    seen = []

    def enough():
        seen.extend(record.offset() for record in kafka.take(reader, count - len(seen), 0.1) if not record.error())
        return len(seen) == count

    until(enough, f"{count} records", pause=0)
    return seen


def test_a_sender_reports_every_record_of_the_client_that_it_replaces(bus):
    held_back = {"enable.idempotence": True, "linger.ms": 60_000}
    sender, reports = kafka.sender(bus.settings, bus.topics.replies, held_back), []
    for _ in range(10):  # the late reports race with the replacement
        reports.clear()
        sender.client.list_topics(sender.topic, kafka.TIMEOUT)
        for number in range(16):
            partition = number % bus.layout.partitions
            sender.client.produce(sender.topic, b"", None, partition, lambda error, _: reports.append(error.name()))
            sender.client.list_topics(sender.topic, kafka.TIMEOUT)  # so that the broker's thread takes it over
        sender.stale = True
        sender.poll()
        assert reports == ["_PURGE_QUEUE"] * 16


@pytest.mark.parametrize(("up", "assigned", "several"), [([1], [1], False), ([1, 2], [1], True), ([1], [1, 2], True)])
def test_a_broker_that_is_down_at_the_start_counts_as_one_of_several(up, assigned, several):
    settings = KafkaSettings(kafka=f"{uuid4().hex}.invalid")
    cluster = Overview(dict.fromkeys(up, ("127.0.0.1", 9092)), {"topic": {0: Replicas(1, assigned, [1])}})
    kafka.note_brokers(settings, cluster)
    assert kafka.has_several_brokers(settings) == several


def test_clients_that_forgot_all_brokers_go_on_where_they_were(nodes):
    broker = nodes("broker,controller", FLAPPING)
    broker.start()
    settings = KafkaSettings(kafka=broker.address, partitions=1)
    topic = topics.ensure(settings).topics.accepted
    assert not kafka.has_several_brokers(settings)
    admin = kafka.admin(settings, **NO_WAY_BACK)
    sender = kafka.sender(settings, topic, NO_WAY_BACK | {"message.timeout.ms": 2000, "enable.idempotence": True})
    with closing(kafka.reader(settings, NO_WAY_BACK)) as reader, ThreadPoolExecutor() as pool:
        reader.assign([TopicPartition(topic, 0, kafka.OFFSET_BEGINNING)])
        first, second = write(sender), write(sender)
        assert offsets_read(reader, first + 1) == list(range(first + 1))

        def all_cut_off():
            known = list(pool.map(lambda each: brokers_known_to(each.client, topic), (admin, sender, reader)))
            return known == [None] * 3 and brokers_known_to(kafka.admin(settings), topic)

        until(all_cut_off, "the clients to be cut off from a broker that answers others")
        start = pool.submit(kafka.offsets, admin, topic, [0], earliest=True, timeout=60)
        assert (third := write(sender)) > second
        assert offsets_read(reader, third - first) == list(range(first + 1, third + 1))
        assert start.result() == {0: 0}


def test_an_offset_that_a_silent_broker_left_unanswered_is_never_returned(nodes):
    first, second = nodes("broker,controller", {"broker.session.timeout.ms": "60000"}), nodes("broker")
    first.start()
    second.start()
    first.wait()
    settings = KafkaSettings(kafka=first.address, partitions=2, replication=2)
    until(lambda: brokers_known_to(kafka.admin(settings), None) == 2, "both brokers")
    topic, admin = topics.ensure(settings).topics.intake, kafka.admin(settings)
    assert {each.leader for each in admin.list_topics(topic, 20).topics[topic].partitions.values()} == {1, 2}
    assert kafka.offsets(admin, topic, [0, 1]) == {0: 0, 1: 0}
    assert admin.first_from(topic, [0, 1], 0) == {}
    assert kafka.has_several_brokers(settings)
    freeze(second.process)
    with pytest.raises(KafkaException):
        kafka.offsets(admin, topic, [0, 1], timeout=1)
    with pytest.raises(KafkaException, match=r"did not answer|Timed out"):  # it may ask that broker for the leaders
        admin.first_from(topic, [0, 1], 0, timeout=1)
