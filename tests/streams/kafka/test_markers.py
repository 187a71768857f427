"""A commit marker that Kafka writes twice fences no worker. Anything else between its records does."""

import asyncio

import pytest
from aiokafka import AIOKafkaClient
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest

from streams import kafka
from streams.engine.state.changelog_writer import ChangelogWriter, FencedError
from streams.kafka import broker_requests
from tests.harness import until


def commit(writer, value):
    writer.send(changes := {0: {b"sone": value}})
    (writer.check_fence if writer.last else writer.flush)(changes)
    writer.commit()


def mark_again(bus, writer, *, commits):
    """An empty transaction in the writer's name leaves what a coordinator's second attempt does."""
    topic, name, last = bus.topics.changelog, f"{bus.settings.topic_prefix}-0", writer.last[0]
    admin = kafka.admin(bus.settings)
    (node,) = admin.brokers(20)[1]
    (own,) = broker_requests.batches(bus.settings, node, topic, 0, range(last, last + 1), 20)
    producer = name, own.producer_id, own.producer_epoch

    async def ended():
        client = AIOKafkaClient(bootstrap_servers=bus.settings.kafka)
        try:
            await client.bootstrap()
            added = await client.send(node, AddPartitionsToTxnRequest(*producer, [(topic, [0])]))
            is_open = added.errors == [(topic, [(0, 0)])]  # not before the last transaction has its markers
            return is_open and not (await client.send(node, EndTxnRequest(*producer, commits))).error_code
        finally:
            await client.close()

    until(lambda: asyncio.run(ended()), "an empty transaction")
    until(lambda: admin.offsets(topic, [0])[0] == last + 3, "its marker")


def test_only_a_writers_own_commit_marker_may_come_twice(new_bus):
    bus = new_bus(partitions=1)
    writer = ChangelogWriter(bus.settings.topic_prefix, bus.settings, bus.topics.changelog, [0])
    commit(writer, b"first")
    mark_again(bus, writer, commits=True)
    commit(writer, b"second")
    mark_again(bus, writer, commits=False)
    with pytest.raises(FencedError):
        commit(writer, b"third")
    assert [record.value() for record in bus.records("changelog")] == [b"first", b"second"]
