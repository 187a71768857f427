"""The connection that receives fetches in one buffer, against a real broker."""

import asyncio
import random
import secrets
import socket
from contextlib import closing

import pytest
import uvloop
from aiokafka.protocol.fetch import FetchRequest

from streams import kafka
from streams.bus.settings import KafkaSettings
from streams.engine.fetch import record_batches
from streams.kafka import topics
from streams.kafka.broker_requests import ERRORS, Connector
from streams.kafka.fetch_connection import FetchConnection

VALUES = [random.Random(size).randbytes(size) for size in (1, 32_600, 32_768, 2_000_000)]


@pytest.fixture(scope="module")
def settings(kafka_address):
    return KafkaSettings(kafka=kafka_address, topic_prefix=f"t{secrets.token_hex(4)}.", partitions=1)


@pytest.fixture(scope="module")
def topic(settings):
    name, producer = topics.ensure(settings).topics.intake, kafka.producer(settings, {})
    for value in VALUES:
        producer.produce(name, value, partition=0)
        assert not producer.flush(30)
    return name


async def opened(settings):
    connector = Connector(settings)
    return closing(await FetchConnection.open(connector, connector.seeds[0], 30_000))


def one_batch_from(topic, offset, wait_ms=0):
    return FetchRequest(wait_ms, 1, 1, 1, [(topic, [(0, offset, 1)])])


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_responses_of_any_size_arrive_whole_and_outlast_the_next(settings, topic, run):
    async def fetch_each():
        with await opened(settings) as connection:
            return [await connection.send(one_batch_from(topic, offset)) for offset in range(len(VALUES))]

    responses, unpacker = run(fetch_each()), record_batches.Unpacker()
    assert {response.topics[0][0] for response in responses} == {topic}
    batches = [batch for response in responses for batch in record_batches.split(response.topics[0][1][0][-1])]
    assert all(batch.intact for batch in batches)
    assert [record.value for batch in batches for record in unpacker.records(batch)] == VALUES


def test_a_broken_connection_fails_the_waiting_request_and_the_next(settings, topic):
    async def break_it():
        with await opened(settings) as connection:
            waiting = asyncio.create_task(connection.send(one_batch_from(topic, len(VALUES), wait_ms=20_000)))
            await asyncio.sleep(0)
            connection._transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            for request in (waiting, connection.send(one_batch_from(topic, 0))):
                with pytest.raises(ERRORS, match="closed the connection"):
                    await request

    asyncio.run(break_it())


def test_a_request_with_no_answer_times_out(settings, topic):
    async def wait():
        with await opened(settings) as connection:
            connection._seconds = 0.05
            await connection.send(one_batch_from(topic, len(VALUES), wait_ms=20_000))

    with pytest.raises(TimeoutError):
        uvloop.run(wait())
