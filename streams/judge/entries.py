"""The keys and values of the judge's tables. With the engine's own entries, they are the changelog's format 1."""

import msgspec

from streams.engine.entries import partition_key
from streams.gateway.story import Story

STORY = b"s"  # + story key -> Story
ID = b"i"  # + id key -> digest
USAGE = b"q"  # + usage key -> [UTC day, messages accepted], for the latest day
EARLIER_USAGE = b"r"  # the same, for the earlier day that was counted last


def usage_key(partition: int, producer: str) -> bytes:
    return partition_key(b"", partition) + producer.encode()


encode = msgspec.json.Encoder().encode  # JSON, because a sequence number may pass 64 bits
decode_story = msgspec.json.Decoder(Story).decode
decode_usage = msgspec.json.Decoder(tuple[int, int]).decode
