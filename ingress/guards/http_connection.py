"""One client's connection, below the routes: the bound on request heads, floods, and what is not HTTP."""

import asyncio
import select
from typing import TYPE_CHECKING, Any

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError, HttpVersion11, RawRequestMessage

from ingress import metrics
from ingress.responses import raw_response, refused_response
from streams.gateway.verdict import Refused, refuse
from streams.logs import log
from streams.registry.identity import MAX_TOKEN_LENGTH

if TYPE_CHECKING:
    from ingress.guards.listener import Listener

MAX_HEAD_BYTES = 65_536
_OPTIONS: dict[str, Any] = {
    "access_log": None,
    "auto_decompress": False,  # `Bodies` inflates, within the size limit
    "max_field_size": MAX_TOKEN_LENGTH + 64,
}


class HttpConnection(web.RequestHandler):
    def __init__(self, listener: "Listener", http: web.Server, idle_seconds: float) -> None:
        super().__init__(http, loop=asyncio.get_running_loop(), keepalive_timeout=idle_seconds, **_OPTIONS)
        self._listener = listener
        self._last_body: StreamReader | None = None
        self._head_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if self in self._listener.open:
            self._listener.silent[self] = None
        else:  # dropped while it was being set up
            self.drop()

    def has_unread_input(self) -> bool:
        poll = select.poll()
        if self.transport:
            poll.register(self.transport.get_extra_info("socket"), select.POLLIN)
        return bool(poll.poll(0))

    def data_received(self, data: bytes) -> None:
        self._listener.silent.pop(self, None)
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
            if self._head_bytes > MAX_HEAD_BYTES:
                what = f"The request's headers are longer than {MAX_HEAD_BYTES:,} bytes."
                self.drop(refuse("request.invalid", what))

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
        response = refused_response(metrics.counted(refused))
        response.force_close()
        return response

    def drop(self, answer: Refused | None = None) -> None:
        self._forget()
        if self.transport:
            if answer:
                self.transport.write(raw_response(metrics.counted(answer), close=True))
            self.transport.abort()

    def connection_lost(self, exc: BaseException | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def _forget(self) -> None:
        self._listener.open.discard(self)
        self._listener.unrouted.discard(self)
        self._listener.idle_since.pop(self, None)
        self._listener.silent.pop(self, None)
