"""Reads request bodies within bounds of size, time and memory."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ingress.guards.inflater import Inflater
from ingress.guards.limits import Budget, Lease
from streams.gateway.stages import too_large
from streams.gateway.verdict import RefusalError, quote, refusal
from streams.records import OVERSIZED_EXCERPT

_EXCERPT_SECONDS = 0.2
_BROKEN = (ConnectionError, web.RequestPayloadError, HttpProcessingError)


class TooLargeError(RefusalError):
    def __init__(self, limit: int, start: bytes) -> None:
        super().__init__(too_large(limit))
        self.start = start[:OVERSIZED_EXCERPT]


class Bodies:
    def __init__(self, most_at_once: int, timeout: float, is_producer: Callable[[web.Request], bool]) -> None:
        self._readers = Budget(most_at_once, "bodies being read")
        self._timeout = timeout
        self._is_producer = is_producer

    async def read(self, request: web.Request, limit: int, lease: Lease, patience: int = 1) -> bytes:
        """The decompressed body. Neither reads nor inflates much past `limit`. Raises RefusalError."""
        encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding not in ("identity", "", "gzip", "x-gzip", "deflate"):
            what = f"The Content-Encoding {quote(encoding)} is not gzip or deflate."
            raise refusal("request.invalid", f"{what} Leave the header out if the body is not compressed.")
        plain = encoding in ("identity", "")
        try:
            if plain and request.content.is_eof():
                body = request.content.read_nowait() if request.body_exists else b""
                if len(body) > limit:
                    raise TooLargeError(limit, body)
                lease.grow_to(len(body))
                return body
            async with asyncio.timeout(self._timeout * patience) as deadline:
                with Lease(self._readers) as reader, ExitStack() as stack:
                    reader.grow_to(1)
                    if not self._is_producer(request):  # or anyone could fill the bounds with half-sent bodies
                        for each in (reader, lease):
                            stack.enter_context(each.giving_way(partial(_expire, deadline)))
                    if plain and (request.content_length or 0) > limit:
                        raise TooLargeError(limit, await _first_bytes(request))
                    return await _read(request, limit, lease, None if plain else Inflater(encoding))
        except TimeoutError:
            what = f"The body took over {self._timeout * patience:g} s to arrive, or its room was needed."
            raise refusal("bus.overloaded", what) from None
        except _BROKEN:
            raise refusal("request.invalid", "The body broke off, or its chunks are malformed.") from None


def _expire(deadline: asyncio.Timeout) -> None:
    if not deadline.expired():
        deadline.reschedule(0)


async def _first_bytes(request: web.Request) -> bytes:
    with suppress(TimeoutError):
        return await asyncio.wait_for(request.content.readany(), _EXCERPT_SECONDS)
    return b""


async def _read(request: web.Request, limit: int, lease: Lease, inflater: Inflater | None) -> bytes:
    body = bytearray()  # a list of parts would cost many times its bytes when they arrive one by one
    while data := await request.content.readany():
        body += inflater.inflate(data, limit + 1 - len(body)) if inflater else data
        if len(body) > limit or request.content.total_bytes > 2 * limit + (1 << 20):
            raise TooLargeError(limit, bytes(body[:OVERSIZED_EXCERPT]))
        lease.grow_to(len(body))
    if inflater:
        inflater.finish()
    return bytes(body)
