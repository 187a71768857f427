"""A commit's replies, kept as a header of its last record on one changelog partition.

Replies leave after their commit, so a crash can lose them. Whoever replays that record holds them in memory, and the
partition's next owner sends them again. They never reach a store's files, which an erasure would have to rewrite.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import msgspec

RENEW_SECONDS = 600  # a quiet partition's last record is written anew this often, so that compaction takes its replies
_HEADER = "replies-1"  # with the format's version
_FRAMING = 20  # bytes of a record, at most

Packed = tuple[bytes, bytes, int]  # a record of the reply topic: value, key and partition
_decode = msgspec.msgpack.Decoder(list[Packed]).decode


def headers_for(records: Iterable[Packed], room: int) -> list[tuple[str, bytes]]:
    """With as many as fit. The smallest go first, so that large look-ups crowd no verdict out."""
    ordered = sorted(records, key=_size)
    fitting = sum(total <= room for total in accumulate(map(_size, ordered)))
    return [(_HEADER, msgspec.msgpack.encode(ordered[:fitting]))] if fitting else []


def _size(record: Packed) -> int:
    return len(record[0]) + len(record[1]) + _FRAMING


class KeptReplies:
    """Those of each partition's last commit, if this instance has replayed it. For one thread at a time."""

    def __init__(self) -> None:
        self._by_partition: dict[int, bytes] = {}

    def note(self, progress: Any) -> None:
        """Of a progress record. The replies of earlier commits have had a whole transaction in which to leave."""
        self._by_partition[progress.partition()] = dict(progress.headers() or ()).get(_HEADER, b"")

    def take(self, partitions: Iterable[int]) -> list[Packed]:
        headers = [self._by_partition.pop(partition, b"") for partition in partitions]
        return [record for header in headers if header for record in _decode(header)]
