"""Asks the delivery role about all of a workspace's queues at once."""

import asyncio
from typing import Any

import msgspec

from ingress.context import Context
from ingress.delivery import Question
from streams.delivery.requests import ListQueues, ReadMessageStates, partition_of_queue


async def of_all_queues(context: Context, workspace: str, ask: ListQueues | ReadMessageStates) -> dict[str, Any]:
    """By client id. A queue whose owner does not answer is left out."""
    consumers = (each for each in context.registry.live_connections(workspace) if each.role == "consumer")
    partitions = {partition_of_queue(each.client_id, context.bus.partitions) for each in consumers}
    questions = (Question(each, workspace, None, "", ask) for each in partitions)
    found: dict[str, Any] = {}
    for reply in await asyncio.gather(*map(context.delivery.ask_or_none, questions)):
        found |= msgspec.json.decode(reply.body) if reply else {}
    return found


async def states_of(context: Context, workspace: str, partition: int, offset: int) -> dict[str, str]:
    """Of one record of the accepted topic: a `streams.delivery.queue.machine.MessageState` for each queue."""
    return await of_all_queues(context, workspace, ReadMessageStates(partition, offset))
