"""Single requests to a broker, through aiokafka, for what librdkafka does not tell."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aiokafka import AIOKafkaClient
from aiokafka.errors import KafkaError

from streams.kafka_security import aiokafka_options
from streams.settings import KafkaSettings

ERRORS = (KafkaError, OSError)  # a time-out is an OSError

T = TypeVar("T")


def ask(settings: KafkaSettings, questions: Callable[[Any], Awaitable[T]], seconds: float) -> T:
    """Gives `questions` a connected AIOKafkaClient. Blocks, in an event loop too. Raises one of ERRORS."""

    async def connected() -> T:
        client = AIOKafkaClient(client_id="somgate", **aiokafka_options(settings))
        try:
            async with asyncio.timeout(seconds):
                await client.bootstrap()
                return await questions(client)
        finally:
            await client.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, connected()).result()
