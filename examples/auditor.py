"""Prints each refusal on the bus, with a running count for its producer and rule, until Ctrl-C. Needs aiokafka.

python examples/auditor.py [.somgate/connection.json]
"""

import asyncio
import json
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from aiokafka import AIOKafkaConsumer

bus = json.loads(Path(sys.argv[1] if sys.argv[1:] else ".somgate/connection.json").read_text())


async def audit():
    counts = Counter()
    async with AIOKafkaConsumer(
        bus["topic_prefix"] + "refused",
        bootstrap_servers=bus["kafka"],
        isolation_level="read_committed",  # not aiokafka's default
        auto_offset_reset="earliest",
    ) as consumer:
        async for record in consumer:
            refusal = json.loads(record.value)
            who, rule = refusal["producer"] or "unknown", refusal["violations"][0]["rule"]
            counts[who, rule] += refusal.get("attempts", 1)  # a sampled record stands for several
            # !r, because a refused message may hold anything, terminal escapes too.
            print(f"{refusal['received_at']} {who} {rule} x{counts[who, rule]} {refusal['story_id']!r}", flush=True)


with suppress(KeyboardInterrupt):
    asyncio.run(audit())
