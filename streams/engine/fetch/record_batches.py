"""Kafka's record batches, read within bounds. No client library limits what a fetch may inflate to."""

import mmap
import re
import struct
from collections.abc import Iterator
from typing import Any

import cramjam
import msgspec
from fastcrc.crc32 import iscsi as crc32c

from streams.kafka.broker_requests import decode_varint

MAX_INFLATED_BYTES = 100_000_000
MAX_HEADERS = 10_000
_MAX_FIELD_BYTES = 8 << 20  # a key, a value or a header is cut here, which is above any limit on a message
_HEAD = struct.Struct(">qi4xbIhiqqq6xi")
_BEFORE_LENGTH_ENDS, _BEFORE_CRC_ENDS = 12, 21
_LIKE_A_HEAD = re.compile(rb"(?=\0\0.{14}\x02)", re.DOTALL)  # an offset, a length, an epoch, and the format
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_JAVA_SNAPPY, _JAVA_SNAPPY_HEAD_BYTES = b"\x82SNAPPY\0", 16


class RecordBatch(msgspec.Struct, gc=False):
    first: int  # the CRC does not cover this
    next: int
    count: int
    intact: bool
    attributes: int
    first_time: int
    last_time: int
    producer_id: int
    records: memoryview

    @property
    def transactional(self) -> bool:
        return bool(self.attributes & _TRANSACTIONAL)

    @property
    def is_marker(self) -> bool:
        return bool(self.attributes & _CONTROL)


class Record(msgspec.Struct, gc=False):
    offset: int
    appended_at: int
    key: bytes | None
    value: bytes  # empty for a null
    headers: dict[str, bytes | None]  # by name in lower case: people write Authorization, as in HTTP
    size: int
    flaw: str | None = None  # why some headers are missing


class BatchTooLargeError(Exception):
    """The batch inflates past the limit."""


def split(data: bytes | memoryview, *, distrust_lengths: bool = False) -> Iterator[RecordBatch]:
    """The batches of a fetch, less the partial one that may end it.

    The CRC does not cover a batch's length. If that is distrusted, a batch which fails its CRC or seems partial ends
    where the next intact one begins, or with the data.
    """
    view, at = memoryview(data), 0
    while at + _HEAD.size <= len(view):
        batch = _batch_at(view, at)
        if distrust_lengths and not (batch and batch.intact):
            following = _next_intact(view, at + _HEAD.size)
            measured = _batch_at(view, at, following or len(view))
            batch = measured if following or (measured and measured.intact) else batch
        if batch is None:
            return
        yield batch
        at += _HEAD.size + len(batch.records)


def _batch_at(view: memoryview, at: int, end: int | None = None) -> RecordBatch | None:
    """None if it passes the end of the data."""
    first, length, magic, crc, attributes, last, first_time, last_time, producer, count = _HEAD.unpack_from(view, at)
    end = end or max(at + _BEFORE_LENGTH_ENDS + length, at + _HEAD.size)
    if end > len(view):
        return None
    intact = magic == 2 and crc == crc32c(view[at + _BEFORE_CRC_ENDS : end])
    records = view[at + _HEAD.size : end]
    return RecordBatch(first, first + last + 1, count, intact, attributes, first_time, last_time, producer, records)


def _next_intact(view: memoryview, start: int) -> int | None:
    for head in _LIKE_A_HEAD.finditer(view, start):
        if head.start() + _HEAD.size <= len(view) and (batch := _batch_at(view, head.start())) and batch.intact:
            return head.start()
    return None


def _unsnappy_into(data: memoryview, room: Any) -> int:
    if data[: len(_JAVA_SNAPPY)] != _JAVA_SNAPPY:
        return cramjam.snappy.decompress_raw_into(data, room)
    at, size = _JAVA_SNAPPY_HEAD_BYTES, 0
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        size += cramjam.snappy.decompress_raw_into(data[at + 4 : end], memoryview(room)[size:])
        at = end
    return size


_INFLATE_INTO: dict[int, Any] = {
    1: cramjam.gzip.decompress_into,
    2: _unsnappy_into,
    3: cramjam.lz4.decompress_into,
    4: cramjam.zstd.decompress_into,
}


class Unpacker:
    """Holds one inflated batch at a time, so finish with a batch's records before asking for another's."""

    def __init__(self) -> None:
        self._room = mmap.mmap(-1, MAX_INFLATED_BYTES, mmap.MAP_PRIVATE)  # takes memory only where it is written

    def records(self, batch: RecordBatch) -> Iterator[Record]:
        """Raises BatchTooLargeError, or ValueError for what is not a list of records."""
        if not (codec := batch.attributes & _CODEC):
            yield from _parse(batch, bytes(batch.records), len(batch.records))
            return
        size = MAX_INFLATED_BYTES
        try:
            size = _INFLATE_INTO[codec](batch.records, self._room)
            yield from _parse(batch, self._room, size)
        except cramjam.DecompressionError:  # the CRC held, and the broker has inflated it once
            raise BatchTooLargeError from None
        finally:
            if size > _MAX_FIELD_BYTES:
                self._room.madvise(mmap.MADV_DONTNEED)


def _parse(batch: RecordBatch, data: Any, size: int) -> Iterator[Record]:
    """`decode_varint` checks no bounds, so every jump is checked here."""
    end, appended = 0, batch.attributes & _APPEND_TIME
    for _ in range(batch.count):
        length, at = decode_varint(data, end)
        if not at < (end := at + length) <= size:
            raise ValueError("a record passes the end of its batch")
        time_delta, at = decode_varint(data, at + 1)
        offset_delta, at = decode_varint(data, at)
        key, at = _field(data, at, end)
        value, at = _field(data, at, end)
        count, at = decode_varint(data, at)
        time = batch.last_time if appended else batch.first_time + time_delta
        record = Record(batch.first + offset_delta, time, key, value or b"", {}, length)
        if count > MAX_HEADERS:
            count, record.flaw = MAX_HEADERS, f"The record has more than {MAX_HEADERS:,} headers."
        for _ in range(count):
            name, at = _field(data, at, end)
            value, at = _field(data, at, end)
            try:
                record.headers[(name or b"").decode().lower()] = value
            except UnicodeDecodeError:
                record.flaw = "The name of a record header is not UTF-8."
        yield record


def _field(data: Any, at: int, end: int) -> tuple[bytes | None, int]:
    length, at = decode_varint(data, at)
    if length < 0:
        return None, at
    if at + length > end:
        raise ValueError("a field passes the end of its record")
    return data[at : at + (length if length < _MAX_FIELD_BYTES else _MAX_FIELD_BYTES)], at + length
