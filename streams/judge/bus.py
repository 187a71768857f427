"""The bus as a worker found it at its start."""

from typing import NamedTuple

from streams.bus_record import BusRecord
from streams.engine.stream_topics import StreamTopics, TopicInfo
from streams.gateway.stages import Gateway
from streams.registry.view import Registry
from streams.settings import WorkerSettings
from streams.topics import Layout


class Bus(NamedTuple):
    settings: WorkerSettings
    layout: Layout
    record: BusRecord
    registry: Registry
    gateway: Gateway


def stream_topics(layout: Layout, restored_at: str | None = None) -> StreamTopics:
    """The bus's topics, in the engine's terms."""
    names = layout.topics
    return StreamTopics(
        intake=TopicInfo(names.intake, *layout.found[names.intake]),
        changelog=TopicInfo(names.changelog, layout.changelog_id, layout.partitions),
        tombstone_ms=layout.tombstone_ms,
        broadcast=TopicInfo(names.claims, *layout.found[names.claims]),
        restored_at=restored_at,
    )
