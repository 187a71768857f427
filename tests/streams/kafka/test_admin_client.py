"""What is done to keep librdkafka's admin client from crashing or leaking, against a real broker."""

import secrets

import pytest
from confluent_kafka import TopicCollection

from streams import kafka
from streams.bus.settings import KafkaSettings
from streams.kafka import Admin, KafkaError, KafkaException, topics


@pytest.fixture(scope="module")
def settings(kafka_address):
    return KafkaSettings(kafka=kafka_address, topic_prefix=f"t{secrets.token_hex(4)}.", partitions=2)


@pytest.fixture(scope="module")
def topic(settings):
    return topics.ensure(settings).topics.accepted


class Watched:
    """A real client that notes which of its methods are called."""

    def __init__(self, settings, calls):
        self._client, self._calls = kafka.admin(settings).client, calls

    def __getattr__(self, name):
        self._calls.append(name)
        return getattr(self._client, name)


@pytest.mark.parametrize(
    ("call", "ask"),
    [
        ("list_offsets", lambda admin, topic: admin.offsets(topic, [0, 1])),
        ("list_offsets", lambda admin, topic: admin.first_from(topic, [0, 1], 0)),
        ("delete_records", lambda admin, topic: admin.delete_before(topic, {0: 0, 1: 0})),
    ],
)
def test_a_client_learns_the_leaders_once_before_it_asks_them(settings, topic, call, ask):
    calls = []
    admin = Admin(lambda: Watched(settings, calls))
    ask(admin, topic)
    assert calls[:2] == ["list_topics", call]
    calls.clear()
    ask(admin, topic)
    assert calls[0] == call


@pytest.mark.parametrize(
    ("suffix", "partition", "code"),
    [("-missing", 0, KafkaError.UNKNOWN_TOPIC_OR_PART), ("", 2, KafkaError.LEADER_NOT_AVAILABLE)],
)
def test_a_partition_with_no_leader_is_not_asked(settings, topic, suffix, partition, code):
    calls = []
    with pytest.raises(KafkaException) as raised:
        Admin(lambda: Watched(settings, calls)).delete_before(topic + suffix, {partition: 0})
    assert raised.value.args[0].code() == code
    assert "delete_records" not in calls


def test_describing_a_topic_again_makes_no_new_id(settings, topic):
    client = kafka.admin(settings).client
    first, second = (client.describe_topics(TopicCollection([topic]))[topic].result() for _ in range(2))
    assert first.topic_id is second.topic_id
