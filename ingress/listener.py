"""The listening socket, and the bound on open connections."""

import asyncio
import resource
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from aiohttp import web

from ingress import metrics
from ingress.http_connection import HttpConnection
from ingress.responses import raw_response, refused_response
from ingress.settings import IngressSettings
from ingress.shedding import Shedder
from streams.gateway.verdict import Refused, refuse

_GRACE_SECONDS = 1  # for a new connection to send its request, or a refused one to read its answer
_ACCEPTS_PER_TURN = 128

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener(web.BaseSite):
    """When full, it drops the connection that has been idle longest, so that silent ones shut nobody out."""

    def __init__(self, runner: web.BaseRunner, settings: IngressSettings, shedder: Shedder) -> None:
        super().__init__(runner, backlog=4096)  # an overflow resets clients that should get a 503
        assert runner.server is not None
        self.shedder = shedder
        self.open: set[HttpConnection] = set()
        self.unrouted: set[HttpConnection] = set()  # with a request that is read, and waits for its turn
        self.idle_since: dict[HttpConnection, float] = {}  # oldest first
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
        connection = HttpConnection(self, self._http, self._idle_seconds)
        self.open.add(connection)
        self.idle_since[connection] = time.monotonic()
        return connection

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(HttpConnection, request.protocol)
        self.idle_since.pop(connection, None)
        self.unrouted.discard(connection)
        try:
            if request.headers.get("Expect", "100-continue").lower() != "100-continue":  # aiohttp would echo it
                return refused_response(metrics.counted(refuse("request.invalid", "Expect can only be 100-continue.")))
            return await self._route(request)
        finally:
            if connection in self.open:
                self.idle_since[connection] = time.monotonic()


class _TurnAway(asyncio.Protocol):
    """Discards what arrives for a moment: closing with unread input would reset the answer away."""

    def __init__(self, refused: Refused) -> None:
        self._refused = refused

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        wire = cast(asyncio.Transport, transport)
        wire.write(raw_response(metrics.counted(self._refused), close=True))
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, wire.abort)
