"""The listening socket: bounds on connections and request heads, and answers to what is not HTTP."""

import asyncio
import resource
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from ingress import metrics
from ingress.responses import refused_response
from ingress.settings import IngressSettings
from streams.gateway.verdict import Refused, refuse
from streams.logs import log
from streams.records import encode
from streams.registry.identity import MAX_TOKEN_LENGTH

MAX_HEAD_BYTES = 65_536
_GRACE_SECONDS = 1  # for a new connection to send its request, or a refused one to read its answer
_OPTIONS: dict[str, Any] = {
    "access_log": None,
    "auto_decompress": False,  # `Bodies` inflates, within the size limit
    "max_field_size": MAX_TOKEN_LENGTH + 64,
}

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener(web.BaseSite):
    """When full, it drops the connection that has been idle longest, so that silent ones shut nobody out."""

    def __init__(self, runner: web.BaseRunner, settings: IngressSettings) -> None:
        super().__init__(runner, backlog=4096)  # an overflow resets clients that should get a 503
        assert runner.server is not None
        self.open: set[_Connection] = set()
        self.idle_since: dict[_Connection, float] = {}  # oldest first
        self._host, self._port = settings.host, settings.port
        self._most, self._idle_seconds = settings.max_connections, settings.idle_timeout_seconds
        self._http = runner.server
        self._route: Handler = runner.server.request_handler
        runner.server.request_handler = self._handle
        metrics.CONNECTIONS.set_function(self.open.__len__)

    @property
    def name(self) -> str:
        return f"http://{self._host}:{self._port}"

    async def start(self) -> None:
        """Raises OSError."""
        await super().start()
        with suppress(ValueError, OSError):  # the usual soft limit of 1,024 files is below the bound
            resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(self._accept, self._host, self._port, backlog=self._backlog)

    def _accept(self) -> asyncio.Protocol:
        if len(self.open) >= self._most:
            oldest = next(iter(self.idle_since), None)
            if oldest is None or time.monotonic() - self.idle_since[oldest] < _GRACE_SECONDS:
                return _TurnAway(
                    refuse("bus.overloaded", f"The ingress is at its limit of {self._most:,} connections.")
                )
            oldest.drop()
        connection = _Connection(self, self._http, self._idle_seconds)
        self.open.add(connection)
        self.idle_since[connection] = time.monotonic()
        return connection

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(_Connection, request.protocol)
        self.idle_since.pop(connection, None)
        try:
            if request.headers.get("Expect", "100-continue").lower() != "100-continue":  # aiohttp would echo it
                return refused_response(_counted(refuse("request.invalid", "Expect can only be 100-continue.")))
            return await self._route(request)
        finally:
            if connection in self.open:
                self.idle_since[connection] = time.monotonic()


class _Connection(web.RequestHandler):
    def __init__(self, listener: Listener, http: web.Server, idle_seconds: float) -> None:
        super().__init__(http, loop=asyncio.get_running_loop(), keepalive_timeout=idle_seconds, **_OPTIONS)
        self._listener = listener
        self._last_body: StreamReader | None = None
        self._head_bytes = 0

    def data_received(self, data: bytes) -> None:
        """aiohttp bounds each header, but not their sum."""
        in_head, queued = self._last_body is None or self._last_body.is_eof(), len(self._messages)
        super().data_received(data)
        if len(self._messages) > queued:  # a head is complete
            self._last_body, self._head_bytes = self._messages[-1][1], 0
        elif in_head:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and self.transport:
                what = f"The request's headers are longer than {MAX_HEAD_BYTES:,} bytes."
                self.transport.write(_closing_response(refuse("request.invalid", what)))
                self.drop()

    def handle_error(
        self, request: web.BaseRequest, status: int = 500, exc: BaseException | None = None, message: str | None = None
    ) -> web.StreamResponse:
        """aiohttp's own answer and log line quote the request, which may hold a token."""
        if isinstance(exc, ConnectionError) or request.writer.output_size:
            raise ConnectionError("the client has gone, or has had part of an answer")
        if isinstance(exc, HttpProcessingError):
            refused = refuse("request.invalid", "The request is not well-formed HTTP/1.1, or has too long a header.")
        else:
            log.error("A request failed before it was routed", exc_info=exc)
            refused = refuse("bus.internal_error", "The request could not be served.")
        response = refused_response(_counted(refused))
        response.force_close()
        return response

    def drop(self) -> None:
        self._forget()
        if self.transport:
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _forget(self) -> None:
        self._listener.open.discard(self)
        self._listener.idle_since.pop(self, None)


class _TurnAway(asyncio.Protocol):
    """Discards what arrives for a moment: closing with unread input would reset the answer away."""

    def __init__(self, refused: Refused) -> None:
        self._refused = refused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        socket = cast(asyncio.Transport, transport)
        socket.write(_closing_response(self._refused))
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, socket.abort)


def _counted(refused: Refused) -> Refused:
    metrics.verdicts("", refused.status_code, refused.rule).inc()
    return refused


def _closing_response(refused: Refused) -> bytes:
    body = encode(_counted(refused))
    lines = [
        f"HTTP/1.1 {refused.status_code} {refused.error}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        "Connection: close",
        *([f"Retry-After: {refused.retry_after}"] if refused.retry_after else []),
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body
