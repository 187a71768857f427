"""A connection for fetches. aiokafka logs in and knows the protocol, but would copy each response five times."""

import asyncio
from contextlib import ExitStack
from typing import Any

from aiokafka import errors
from aiokafka.protocol.admin import ApiVersionRequest

from streams.bus.runtime import resolve
from streams.kafka.admin_client import Address
from streams.kafka.broker_requests import CLIENT_ID, Connector

_SIZE_BYTES = 4
_LONGEST_STRING = 32_767


class FetchConnection(asyncio.BufferedProtocol):
    """For one request at a time. Close it after any error, which is one of `broker_requests.ERRORS`."""

    def __init__(self, logged_in: Any, versions: dict[int, tuple[int, int]], seconds: float) -> None:
        self._logged_in = logged_in
        self._versions = versions
        self._seconds = seconds
        self._sent = 0
        self._size = bytearray(_SIZE_BYTES)
        self._body: bytearray | None = None  # None until all of its size has come
        self._unfilled = memoryview(self._size)
        self._received: asyncio.Future[bytearray | None] | None = None  # None in it: the connection was lost
        self._transport = logged_in._writer.transport
        self._transport.set_protocol(self)

    @classmethod
    async def open(cls, connector: Connector, address: Address, timeout_ms: int) -> "FetchConnection":
        with ExitStack() as on_failure:
            on_failure.callback((logged_in := await connector.connect(address, timeout_ms)).close)
            offered = (await logged_in.send(ApiVersionRequest())).api_versions
            if not logged_in.connected():
                raise errors.KafkaConnectionError("the broker has closed the connection")
            on_failure.pop_all()
        return cls(logged_in, {key: (least, most) for key, least, most in offered}, timeout_ms / 1000)

    async def send(self, request: Any) -> Any:
        """The response. Its large fields are views of the one buffer in which it was received."""
        body, versioned = None, request.prepare(self._versions)
        if not self._transport.is_closing():
            self._sent = (self._sent + 1) % 2**31
            self._received = asyncio.get_running_loop().create_future()
            message = versioned.build_request_header(self._sent, CLIENT_ID).encode() + versioned.encode()
            self._transport.write(len(message).to_bytes(_SIZE_BYTES) + message)
            async with asyncio.timeout(self._seconds):
                body = await self._received
        if body is None:
            raise errors.KafkaConnectionError("the broker has closed the connection")
        if versioned.parse_response_header(fields := _Fields(body)).correlation_id != self._sent:
            raise errors.CorrelationIdError("the response is to another request")
        return versioned.RESPONSE_TYPE.decode(fields)

    def get_buffer(self, _: int) -> memoryview:
        return self._unfilled

    def buffer_updated(self, count: int) -> None:
        self._unfilled = self._unfilled[count:]
        if not self._unfilled and self._body is None:
            self._body = bytearray(int.from_bytes(self._size, signed=True))
            self._unfilled = memoryview(self._body)
        if not self._unfilled:
            self._finish(self._body)
            self._body, self._unfilled = None, memoryview(self._size)

    def connection_lost(self, _: Exception | None) -> None:
        self._finish(None)

    def _finish(self, body: bytearray | None) -> None:
        if self._received:
            resolve(self._received, body)

    def close(self) -> None:
        self._logged_in.close()


class _Fields:
    """What aiokafka decodes from."""

    def __init__(self, body: bytearray) -> None:
        self._view, self._at = memoryview(body), 0

    def read(self, count: int) -> bytes | memoryview:
        field = self._view[self._at : self._at + count]
        self._at += count
        return field if count > _LONGEST_STRING else field.tobytes()
