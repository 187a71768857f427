"""Keeps the stories that may air, and drops each that is killed. Run it beside `somgate up`."""

from contextlib import suppress

from somgate.client import BusClient

rundown = {}


def handle(message):  # acked when this returns, and offered again if it raises
    if message.message_type == "story.context":
        rundown[message.story_id] = message.payload["headline"]
        if message.payload["story_type"] in ("KILLED", "SPIKED", "ARCHIVED"):
            del rundown[message.story_id]
        print("May air:", rundown, flush=True)


with BusClient.from_file(".somgate/connection.json", "consumer") as bus, suppress(KeyboardInterrupt):
    bus.seek("snapshots")  # the rundown is in memory, so begin with each story's latest snapshot
    bus.consume(handle)
