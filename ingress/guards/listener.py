"""The listening socket, and the bound on open connections."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any, cast

from aiohttp import web

from ingress import metrics
from ingress.guards.http_connection import HttpConnection
from ingress.guards.open_files import raise_file_limit, socket_bounds
from ingress.guards.shedding import Shedder
from ingress.responses import raw_response, refused_response
from ingress.settings import IngressSettings
from streams.gateway.verdict import Refused, refuse
from streams.logs import fields, log

_GRACE_SECONDS = 1  # for a new connection to send its request, or a refused one to read its answer
_ACCEPTS_PER_TURN = 128
_PAUSE_SECONDS = 0.5  # after an accept has failed

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Listener(web.BaseSite):
    """When full, it drops an idle connection for a newcomer, so that silent ones shut nobody out."""

    def __init__(self, runner: web.BaseRunner, settings: IngressSettings, shedder: Shedder) -> None:
        super().__init__(runner, backlog=4096)  # an overflow resets clients that should get a 503
        assert runner.server is not None
        self.shedder = shedder
        self.open: set[HttpConnection] = set()
        self.unrouted: set[HttpConnection] = set()  # with a request that is read, and waits for its turn
        self.idle_since: dict[HttpConnection, float] = {}  # oldest first
        self.silent: dict[HttpConnection, None] = {}  # that have sent nothing yet, oldest first
        self._host, self._port = settings.host, settings.port
        self._idle_seconds = settings.idle_timeout_seconds
        self._bounds = socket_bounds(raise_file_limit(), settings.max_connections)
        self._full = refuse(
            "bus.overloaded", f"The ingress is at its limit of {self._bounds.connections:,} connections."
        )
        self._turned_away: dict[asyncio.Transport, None] = {}  # oldest first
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
        loop = asyncio.get_running_loop()
        # uvloop only binds. It would accept without a bound, one connection a turn, and hide its errors.
        self._server = await loop.create_server(asyncio.Protocol, self._host, self._port, start_serving=False)
        self._doors = [each.dup() for each in self._server.sockets]
        for door in self._doors:
            door.setblocking(False)
            door.listen(self._backlog)
            self._watch(door)

    async def stop(self) -> None:
        while self._doors:
            asyncio.get_running_loop().remove_reader(door := self._doors.pop())
            door.close()
        await super().stop()

    def _watch(self, door: socket.socket) -> None:
        if door in self._doors:
            asyncio.get_running_loop().add_reader(door, self._accept_queued, door)

    def _accept_queued(self, door: socket.socket) -> None:
        """Many at once: under load a turn is long, and newcomers would wait for seconds."""
        loop = asyncio.get_running_loop()
        for _ in range(min(_ACCEPTS_PER_TURN, self._bounds.arriving - len(self._arriving))):
            try:
                accepted, _ = door.accept()
            except BlockingIOError:
                return
            except ConnectionError as error:
                log.info("A client left before it was accepted", extra=fields(cause=str(error)))
                continue
            except OSError as error:
                log.error("Cannot accept connections", extra=fields(cause=str(error), connections=len(self.open)))
                self._make_room()
                loop.remove_reader(door)
                loop.call_later(_PAUSE_SECONDS, self._watch, door)
                return
            self._arriving.add(task := loop.create_task(self._set_up(accepted)))
            task.add_done_callback(self._arriving.discard)

    async def _set_up(self, accepted: socket.socket) -> None:
        protocol = self._protocol()
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, accepted)
        except OSError as error:
            log.warning("Could not set up an accepted connection", extra=fields(cause=str(error)))
            accepted.close()
            if isinstance(protocol, HttpConnection):
                protocol.drop()

    def _make_room(self) -> bool:
        """Drops the connection that has been idle longest, or within its grace the oldest that never spoke."""
        oldest = next(iter(self.idle_since), None)
        if oldest and time.monotonic() - self.idle_since[oldest] >= _GRACE_SECONDS:
            oldest.drop()
            return True
        while self.silent:
            del self.silent[oldest := next(iter(self.silent))]
            if not oldest.has_unread_input():
                oldest.drop(self._full)
                return True
        return False

    def _protocol(self) -> asyncio.Protocol:
        if len(self.open) >= self._bounds.connections and not self._make_room():
            return _TurnAway(self._full, self._turned_away, self._bounds.turned_away)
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

    def __init__(self, refused: Refused, lingering: dict[asyncio.Transport, None], most: int) -> None:
        self._refused = refused
        self._lingering = lingering
        self._most = most

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if len(self._lingering) >= self._most:
            self._end(next(iter(self._lingering)))
        wire = cast(asyncio.Transport, transport)
        self._lingering[wire] = None
        wire.write(raw_response(metrics.counted(self._refused), close=True))
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._end, wire)

    def _end(self, wire: asyncio.Transport) -> None:
        self._lingering.pop(wire, None)
        wire.abort()
