"""Reads an intake partition as a worker does, or as the delivery role reads the topics that it copies."""

import asyncio
from contextlib import aclosing

from streams import kafka
from streams.delivery.copy.source import stretches
from streams.engine.fetch.feed import Feed


def read_to_the_end(bus, partition=0, start=0, keep=lambda record: record.value):
    """What `keep` makes of each record, by offset, and the losses."""
    admin = kafka.admin(bus.settings)
    end = kafka.offsets(admin, bus.topics.intake, [partition])[partition]

    async def read():
        feed, records, losses, reached = Feed(bus.settings, bus.topics.intake, {partition: start}, admin), {}, [], start
        async with asyncio.timeout(90):
            while reached < end:
                for fetched in (await feed.fetch(wait=0.1)).values():
                    records |= {record.offset: keep(record) for record in fetched.records}
                    losses, reached = losses + fetched.losses, fetched.next
        await feed.close()
        return records, losses

    return asyncio.run(read())


def copy_to_the_end(bus, start=0):
    """Partition 0's values by offset, and the ranges that were lost."""
    admin, records, lost = kafka.admin(bus.settings), {}, []
    end = kafka.offsets(admin, bus.topics.intake, [0])[0]

    async def read():
        found = stretches(bus.settings, admin, bus.topics.intake, [start], lambda: False)
        async with asyncio.timeout(60), aclosing(found):
            async for _, stretch in found:
                records.update({record.offset: record.value for record in stretch.records})
                lost.extend(stretch.lost)
                if stretch.end == end:
                    return records, lost
        return None

    return asyncio.run(read())
