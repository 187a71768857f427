"""JSON responses."""

from typing import Any

from aiohttp import web

from streams.gateway.verdict import Refused
from streams.records import Reply, encode, reply_of

_JSON = {"Content-Type": "application/json"}


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    return web.Response(body=encode(value), status=status, headers=_JSON | (headers or {}))


def reply_response(reply: Reply) -> web.Response:
    response = web.Response(body=reply.body, status=reply.status, headers=_JSON)
    if reply.retry_after:
        response.headers["Retry-After"] = str(reply.retry_after)
    if reply.status == 401:
        response.headers["WWW-Authenticate"] = 'Bearer realm="somgate"'
    return response


def refused_response(refused: Refused, *, dry_run: bool = False) -> web.Response:
    return reply_response(reply_of(0, refused, dry_run=dry_run))


def raw_response(refused: Refused) -> bytes:
    """For writing straight to a socket that is about to be closed."""
    body = encode(refused)
    lines = [
        f"HTTP/1.1 {refused.status_code} {refused.error}",
        "Content-Type: application/json",
        f"Content-Length: {len(body)}",
        "Connection: close",
        *([f"Retry-After: {refused.retry_after}"] if refused.retry_after else []),
    ]
    return "\r\n".join(lines).encode() + b"\r\n\r\n" + body
