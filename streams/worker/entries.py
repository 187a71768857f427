"""The keys and values of the changelog, which are also those of the local store. Format 1.

All tables share one key space. The first byte of a key says what it holds.
"""

import struct

import msgspec

from streams.gateway.story import Story

FORMAT = 1

STORY = b"s"  # + story key -> Story
ID_PACK = b"t"  # + partition, time, offset, number -> the ids that one commit accepted, with their values
USAGE = b"q"  # + partition, client id -> [UTC day, messages accepted], for the latest day
EARLIER_USAGE = b"r"  # the same, for the earlier day that was counted last
PROGRESS = b"p"  # + partition -> Progress
OWNER = b"o"  # + partition -> Owner
# Only in the local store:
ID = b"i"  # + id key -> digest and time; unpacked from ID_PACK
APPLIED = b"a"  # + partition -> the changelog offset to read next
ORIGIN = b"m"  # -> Origin

_PARTITION = struct.Struct(">H")
_PACK_KEY = struct.Struct(">cHQQH")
_DIGEST_BYTES = 16


class Progress(msgspec.Struct):
    next: int = 0  # the intake offset to judge next
    senders: dict[str, tuple[int, int]] = {}  # the last serial and signing time of each attesting sender
    intake_id: str | None = None
    partitions: int | None = None


class Owner(msgspec.Struct, omit_defaults=True):
    """Written at each take-over. Its offset is the partition's epoch."""

    format: int
    generation: int  # of the consumer group
    claims_from: int | None  # None: the worker owns every partition, and makes no claims
    claims_id: str | None = None  # the topic that `claims_from` is an offset of


class Origin(msgspec.Struct, omit_defaults=True):
    format: int
    changelog_id: str
    current_at: int  # when the store was last known to be level with the changelog
    restored_at: str | None = None  # as the bus's record had it


def partition_key(kind: bytes, partition: int) -> bytes:
    return kind + _PARTITION.pack(partition)


def usage_key(partition: int, producer: str, kind: bytes = USAGE) -> bytes:
    return partition_key(kind, partition) + producer.encode()


def pack_key(partition: int, at: int, offset: int = 0, number: int = 0) -> bytes:
    """Sorts by time within a partition, so the packs are also the index for expiry."""
    return _PACK_KEY.pack(ID_PACK, partition, at, offset, number)


def id_value(digest: bytes, at: int) -> bytes:
    return digest + at.to_bytes(6)


def split_id_value(value: bytes) -> tuple[bytes, int]:
    return value[:_DIGEST_BYTES], int.from_bytes(value[_DIGEST_BYTES:])


encode = msgspec.json.Encoder().encode  # JSON, because a sequence number may pass 64 bits
decode_story = msgspec.json.Decoder(Story).decode
decode_progress = msgspec.json.Decoder(Progress).decode
decode_owner = msgspec.json.Decoder(Owner).decode
decode_origin = msgspec.json.Decoder(Origin).decode
decode_usage = msgspec.json.Decoder(tuple[int, int]).decode
encode_pack = msgspec.msgpack.Encoder().encode
decode_pack = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode
