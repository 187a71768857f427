"""The record key that a message belongs under, and the keys of its table entries."""

from hashlib import sha256
from typing import Any

import msgspec

MAX_KEY_BYTES = 1024
UUID_LENGTH = 36  # of every id that the schemas accept as a UUID


def bounded(key: bytes) -> bytes:
    """A key as it is, or past the limit its SHA-256 in hexadecimal."""
    return key if len(key) <= MAX_KEY_BYTES else sha256(key).hexdigest().encode()


def bounded_text(text: str) -> str:
    return text if len(text) <= MAX_KEY_BYTES // 4 else bounded(text.encode()).decode()


def record_key(story_id: str | None, correlation_id: str | None) -> bytes | None:
    if story_id is not None:
        return bounded(story_id.encode())
    return None if correlation_id is None else bounded(correlation_id.lower().encode())


def table_key(workspace: str, name: str) -> bytes:
    """Workspace names hold no control characters, so no two pairs share a key."""
    if len(key := f"{workspace}\0{name}".encode()) <= MAX_KEY_BYTES:
        return key
    return f"{workspace}\1".encode() + sha256(key).digest()


def id_key_of(workspace: str, message_id: str) -> bytes:
    return table_key(workspace, message_id.lower())


def link_key_of(workspace: str, link_id: str) -> bytes:
    return f"{workspace}\0{bounded_text(link_id.lower())}".encode()


def link_id_in(link_key: bytes) -> str:
    """In lower case, and bounded."""
    return link_key.partition(b"\0")[2].decode()


def workspace_in(key: bytes) -> str:
    """Of a table key."""
    return key.partition(b"\0")[0].partition(b"\1")[0].decode()


def name_in(key: bytes) -> bytes | None:
    """Of a table key. None if the name was too long, and the key holds only a hash."""
    workspace, found, name = key.partition(b"\0")
    return name if found and b"\1" not in workspace else None


class _SkimmedPayload(msgspec.Struct, gc=False):
    story_id: Any = None
    link_id: Any = None


class _SkimmedEnvelope(msgspec.Struct, gc=False):
    payload: _SkimmedPayload | None = None
    correlation_id: Any = None


class Skimmed(msgspec.Struct, gc=False):
    story_id: str | None = None
    correlation_id: str | None = None
    link_id: str | None = None

    @property
    def key(self) -> bytes | None:
        return record_key(self.story_id, self.correlation_id)


_skim = msgspec.json.Decoder(_SkimmedEnvelope).decode


def skim(body: bytes | msgspec.Raw) -> Skimmed:
    """What places a message, without building it. Empty if the body is too broken to tell."""
    try:
        message = _skim(body)
    except (ValueError, RecursionError):
        return Skimmed()
    payload = message.payload or _SkimmedPayload()
    return Skimmed(text_or_none(payload.story_id), text_or_none(message.correlation_id), text_or_none(payload.link_id))


def skim_key(body: bytes | msgspec.Raw) -> bytes | None:
    return skim(body).key


def text_or_none(value: Any) -> str | None:
    return value if type(value) is str else None
