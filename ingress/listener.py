"""The listening socket: bounds on connections and request heads, and answers to what is not HTTP."""

import asyncio
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError, HttpVersion11, RawRequestMessage

from ingress import metrics
from ingress.responses import raw_response, refused_response
from ingress.settings import IngressSettings
from ingress.shedding import Shedder
from streams.gateway.verdict import Refused, refuse
from streams.logs import log
from streams.registry.identity import MAX_TOKEN_LENGTH

MAX_HEAD_BYTES = 65_536
_GRACE_SECONDS = 1  # for a new connection to send its request, or a refused one to read its answer
_ACCEPTS_PER_TURN = 128
_OPTIONS: dict[str, Any] = {
    "access_log": None,
    "auto_decompress": False,  # `Bodies` inflates, within the size limit
    "max_field_size": MAX_TOKEN_LENGTH + 64,
}

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener(web.BaseSite):
    """When full, it drops the connection that has been idle longest, so that silent ones shut nobody out."""

    def __init__(self, runner: web.BaseRunner, settings: IngressSettings, shedder: Shedder) -> None:
        super().__init__(runner, backlog=4096)  # an overflow resets clients that should get a 503
        assert runner.server is not None
        self.shedder = shedder
        self.open: set[_Connection] = set()
        self.unrouted: set[_Connection] = set()  # with a request that is read, and waits for its turn
        self.idle_since: dict[_Connection, float] = {}  # oldest first
        self._host, self._port = settings.host, settings.port
        self._most, self._idle_seconds = settings.max_connections, settings.idle_timeout_seconds
        self._doors: list[socket.socket] = []
        self._arriving: set[asyncio.Task[Any]] = set()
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
        self._doors = [each.dup() for each in self._server.sockets]
        for door in self._doors:
            door.setblocking(False)
            loop.add_reader(door, self._accept_queued, door)

    async def stop(self) -> None:
        while self._doors:
            asyncio.get_running_loop().remove_reader(door := self._doors.pop())
            door.close()
        await super().stop()

    def _accept_queued(self, door: socket.socket) -> None:
        """uvloop accepts one connection a turn. Under load a turn is long, and newcomers would wait for seconds."""
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # no more are waiting
            for _ in range(_ACCEPTS_PER_TURN):
                task = loop.create_task(loop.connect_accepted_socket(self._accept, door.accept()[0]))
                self._arriving.add(task)
                task.add_done_callback(self._arriving.discard)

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
        self.unrouted.discard(connection)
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
        waiter = self._waiter  # aiohttp's handler, between two requests
        if waiter is None or waiter.done() or self._listener.shedder.room > len(self._listener.unrouted):
            self._parse(data)
            return
        self._waiter = None  # it sleeps on, unless a request is left for it
        try:
            self._parse(data)
            self._shed()
        finally:
            self._waiter = waiter
        if self._messages and not waiter.done():
            waiter.set_result(None)

    def _shed(self) -> None:
        """Only a lone, whole request on a connection that stays open and has read its answers."""
        if len(self._messages) != 1 or not self.transport or self.transport.get_write_buffer_size():
            return
        head, body = self._messages[0]
        if (
            not isinstance(head, RawRequestMessage)
            or head.version != HttpVersion11
            or head.should_close
            or head.upgrade
        ):
            return
        if body.is_eof() and self._parser and (answer := self._listener.shedder.answer(head.method, head.path)):
            self._messages.clear()
            self._parser.message_consumed()
            self._last_body = None
            self._listener.unrouted.discard(self)
            self.transport.write(answer)

    def _parse(self, data: bytes) -> None:
        """aiohttp bounds each header, but not their sum."""
        in_head, queued = self._last_body is None or self._last_body.is_eof(), len(self._messages)
        super().data_received(data)
        if len(self._messages) > queued:  # a head is complete
            self._last_body, self._head_bytes = self._messages[-1][1], 0
            self._listener.unrouted.add(self)
        elif in_head:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and self.transport:
                what = f"The request's headers are longer than {MAX_HEAD_BYTES:,} bytes."
                self.transport.write(raw_response(_counted(refuse("request.invalid", what)), close=True))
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
        self._listener.unrouted.discard(self)
        self._listener.idle_since.pop(self, None)


class _TurnAway(asyncio.Protocol):
    """Discards what arrives for a moment: closing with unread input would reset the answer away."""

    def __init__(self, refused: Refused) -> None:
        self._refused = refused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        wire = cast(asyncio.Transport, transport)
        wire.write(raw_response(_counted(self._refused), close=True))
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, wire.abort)


def _counted(refused: Refused) -> Refused:
    metrics.verdicts("", refused.status_code, refused.rule).inc()
    return refused
