"""A backlog of costly messages must show progress, or the watchdog would restart the worker on it for ever."""

import asyncio
import sys
from functools import partial

import pytest

from streams import kafka
from streams.engine import watchdog
from streams.engine.fetch import feed, fetcher
from tests.harness import until


def test_a_compressed_backlog_is_handed_over_in_bounded_parts_and_none_is_skipped(new_bus):
    bus = new_bus(partitions=2)
    producer = bus.producer(compression_type="zstd", linger_ms=1000)
    for number in range(60):
        producer.produce(bus.topics.intake, b" " * 240_000, partition=number % 2)
    assert not producer.flush(30)

    async def drain():
        source = feed.Feed(bus.settings, bus.topics.intake, {0: 0, 1: 0}, kafka.admin(bus.settings))
        offsets = {0: [], 1: []}
        while sum(map(len, offsets.values())) < 60:
            fetch = await source.fetch(wait=0.1)
            assert sum(len(record.value) for each in fetch.values() for record in each.records) <= feed.MAX_BYTES
            for partition, fetched in fetch.items():
                offsets[partition] += [record.offset for record in fetched.records]
                assert fetched.next == len(offsets[partition])
        await source.close()
        return offsets

    assert asyncio.run(drain()) == {0: list(range(30)), 1: list(range(30))}


def test_a_reader_past_the_end_leaves_time_for_a_take_over_and_then_fails(new_bus, monkeypatch):
    bus, warnings = new_bus(partitions=1), []
    monkeypatch.setattr(fetcher, "warn_seldom", lambda event, **_: warnings.append(event))

    async def read(seconds, is_done):
        monkeypatch.setattr(fetcher, "_REMADE_SECONDS", seconds)
        source = feed.Feed(bus.settings, bus.topics.intake, {0: 5}, kafka.admin(bus.settings))
        async with asyncio.timeout(60):
            while not is_done():
                await source.fetch(wait=0.1)
        assert await source.fetch(wait=0.1) == {}
        await source.close()

    asyncio.run(read(3600, lambda: "A partition ends before its reader's offset" in warnings))
    with pytest.raises(LookupError, match="ends before offset 5"):
        asyncio.run(read(0, lambda: False))


def checked(watching, committed, saturated):
    """The watchdog gives Kafka little time, and asks again."""
    try:
        watching.check(committed, saturated=saturated)
    except kafka.KafkaException:
        return False
    return True


@pytest.mark.parametrize(
    ("saturated", "step", "occupied", "stuck"),
    [(True, 1, False, False), (False, 1, False, True), (True, 0, False, True), (False, 0, True, False)],
    ids=str,
)
def test_a_partition_is_stuck_unless_it_waits_behind_other_work(new_bus, monkeypatch, saturated, step, occupied, stuck):
    bus = new_bus(partitions=2)
    bus.default_producer.produce(bus.topics.intake, b"waiting", partition=1)
    assert not bus.default_producer.flush(30)
    monkeypatch.setattr(watchdog, "exit_now", sys.exit)
    monkeypatch.setattr(watchdog, "STALL_CHECKS", 3)
    watching, complaints = watchdog.Watchdog(kafka.admin(bus.settings), bus.topics.intake, lambda: occupied), []
    try:
        for number in range(watchdog.STALL_CHECKS + 5):
            until(partial(checked, watching, {0: number * step, 1: 0}, saturated), "Kafka to answer")
    except SystemExit as end:
        complaints.append(str(end))
    assert complaints == ["Intake partition 1 has made no progress from offset 0"] * stuck
