"""Sends the delivery role's answers, which may be megabytes, within a bound on what slow clients can hold."""

import asyncio
from collections.abc import Callable

from aiohttp import web

from ingress import metrics
from ingress.context import CONTEXT
from ingress.guards.limits import Lease
from ingress.responses import reply_response
from streams.gateway.verdict import RefusalError
from streams.logs import warn_seldom
from streams.records import Reply

_SMALL = 65_536  # a socket's buffer takes this much
_PATIENCE = 6  # times that for a request's body


async def send(request: web.Request, reply: Reply, if_unsent: Callable[[], None] = lambda: None) -> web.Response:
    """Raises RefusalError, having called `if_unsent`."""
    context, response = request.app[CONTEXT], reply_response(reply)
    response.headers["Cache-Control"] = "no-store"
    if reply.rule:
        metrics.verdicts(request.match_info["tenant"], reply.status, reply.rule).inc()
    if len(reply.body) <= _SMALL:
        return response
    with Lease(context.answer_bytes) as lease:
        try:
            lease.grow_to(len(reply.body))
        except RefusalError:
            if_unsent()
            raise
        try:
            async with asyncio.timeout(context.settings.body_timeout_seconds * _PATIENCE):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError:
            warn_seldom("Dropped a client that did not read its answer", route=request.match_info.route.name)
            raise ConnectionResetError from None
    return response
