"""A light client of one queue. It decodes only what the measures count."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec

from bench import load
from bench.rig import WORKSPACE, WrongCountError
from streams.bus.clock import now_ms
from streams.registry import writing
from streams.registry.identity.tokens import Tokens
from streams.registry.model import Connection
from tests.harness import Bus


class Envelope(msgspec.Struct, gc=False):
    message_id: str


class Message(msgspec.Struct, gc=False):
    receipt_handle: str
    story_id: str | None
    envelope: Envelope


class Pulled(msgspec.Struct):
    messages: list[Message]


class Consumer:
    """A new connection. Its calls work inside `connected`."""

    session: aiohttp.ClientSession

    def __init__(self, bus: Bus, workspace: str = WORKSPACE, made: Connection | None = None, **members: Any) -> None:
        connection = made or _create(bus, workspace, **members)
        self._bus, self._path = bus, f"/v1/tenants/{workspace}/consumers/{connection.client_id}/"
        self._headers = {"Authorization": f"Bearer {Tokens(bus.settings).issue(connection, now_ms())}"}

    def raw(self, path: str, body: bytes = b"", method: str = "GET") -> bytes:
        """A request for the load tool."""
        return load.request(self._path + path, self._headers["Authorization"], body, method)

    async def _request(self, method: str, path: str, **options: Any) -> bytes:
        url = self._bus.url + self._path + path
        async with self.session.request(method, url, headers=self._headers, **options) as response:
            body = await response.read()
        if response.status != 200:
            raise (UnavailableError if response.status == 503 else WrongCountError)(
                f"{path} answered {response.status}: {body[:300]!r}"
            )
        return body

    async def pull(self, **query: float) -> list[Message]:
        return msgspec.json.decode(await self._request("GET", "messages", params=query), type=Pulled).messages

    async def settle(self, action: str, messages: list[Message], **members: float) -> None:
        """An ack or a nack, which must hold for every message."""
        body = {"receipt_handles": [message.receipt_handle for message in messages], **members}
        if failed := msgspec.json.decode(await self._request("POST", action, json=body))["failed"]:
            raise WrongCountError(f"{len(failed)} handles failed to {action}, the first with {failed[0]['rule']}")

    async def status(self) -> dict[str, Any]:
        status: dict[str, Any] = msgspec.json.decode(await self._request("GET", "status"))
        return status


def _create(bus: Bus, workspace: str, **members: Any) -> Connection:
    return bus.changes.create_connection(workspace, name="bench", role="consumer", **members)[0]


def many_consumers(bus: Bus, workspace: str, count: int, **members: Any) -> list[Consumer]:
    """In one change of the registry, because each takes a quarter of a second."""
    first = _create(bus, workspace, **members)
    copies = [msgspec.structs.replace(first, client_id=f"{first.client_id}{number}") for number in range(1, count)]
    writing.commit(bus.registry, "bench", lambda _: writing.Write(writing.keyed(*copies), workspace, None, "", {}))
    return [Consumer(bus, workspace, each) for each in (first, *copies)]


class UnavailableError(WrongCountError):
    """A 503."""


@asynccontextmanager
async def connected(*consumers: Consumer) -> AsyncIterator[None]:
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(60)) as session:
        for consumer in consumers:
            consumer.session = session
        yield
