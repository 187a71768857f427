"""The record key that a message belongs under, and the keys of its table entries."""

from hashlib import sha256
from typing import Any

import msgspec

MAX_KEY_BYTES = 1024


def bounded(key: bytes) -> bytes:
    """A key as it is, or past the limit its SHA-256 in hexadecimal."""
    return key if len(key) <= MAX_KEY_BYTES else sha256(key).hexdigest().encode()


def record_key(story_id: str | None, correlation_id: str | None) -> bytes | None:
    if story_id is not None:
        return bounded(story_id.encode())
    return None if correlation_id is None else bounded(correlation_id.lower().encode())


def table_key(workspace: str, name: str) -> bytes:
    """Workspace names hold no control characters, so no two pairs share a key."""
    if len(key := f"{workspace}\0{name}".encode()) <= MAX_KEY_BYTES:
        return key
    return f"{workspace}\1".encode() + sha256(key).digest()


class _Payload(msgspec.Struct, gc=False):
    story_id: Any = None


class _Envelope(msgspec.Struct, gc=False):
    payload: _Payload | None = None
    correlation_id: Any = None


_skim = msgspec.json.Decoder(_Envelope).decode


def skim_key(body: bytes | msgspec.Raw) -> bytes | None:
    """The record key, without building the message. None if the body is too broken to tell."""
    try:
        message = _skim(body)
    except (ValueError, RecursionError):
        return None
    return record_key(text_or_none(message.payload and message.payload.story_id), text_or_none(message.correlation_id))


def text_or_none(value: Any) -> str | None:
    return value if type(value) is str else None
