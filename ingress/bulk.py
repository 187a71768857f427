"""Publishing many messages in one request."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable

import msgspec
from aiohttp import web

from ingress import access
from ingress.context import CONTEXT, Context
from ingress.limits import Lease
from ingress.publish import count, record, traceparent_of, turn_away
from streams.attestation import Kind
from streams.gateway import document
from streams.gateway.keys import skim_key
from streams.gateway.stages import too_large
from streams.gateway.verdict import RefusalError, refusal, refuse
from streams.records import Reply, reply_of
from streams.registry.model import Connection

MAX_EVENTS = 5000
MAX_BYTES = 32_000_000
# A workspace's bulks share a small window, so that they never queue far ahead of another's lone publish.
CHUNK_EVENTS = 128
CHUNK_BYTES = 1 << 20
CHUNKS_IN_FLIGHT = 4
_PATIENCE = 6
_SHAPE = f'The body must be {{"events": [...]}} with 1 to {MAX_EVENTS:,} envelopes'
_OPENING = {
    202: b'{"status":"ACCEPTED","status_code":202,',
    200: b'{"status":"DUPLICATE","status_code":200,',
}

routes = web.RouteTableDef()
_windows: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CHUNKS_IN_FLIGHT))
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


@routes.post("/v1/tenants/{tenant}/messages/bulk", name="bulk")
async def bulk(request: web.Request) -> web.Response:
    context, body, connection = request.app[CONTEXT], None, None
    with Lease(context.bulk_bytes) as lease:
        try:
            if (request.content_length or 0) <= MAX_BYTES or "Content-Encoding" in request.headers:  # else: 413
                connection = await access.producer(context, request)  # first: strangers get no 32 MB
                access.require_tenant(request, connection)
                lease.grow_to(request.content_length or 0)
            body = await context.bodies.read(request, MAX_BYTES, lease, _PATIENCE)
            connection = connection or await access.producer(context, request)
            access.require_tenant(request, connection)
            events = _split_and_charge(context, request, connection, body)
        except RefusalError as error:
            return await turn_away(context, request, error, body, connection)
        replies = await _publish(context, request, connection, events)
    for reply in replies:
        count(connection, reply)
    items = b",".join([_OPENING.get(reply.status, b'{"status":"FAILED",') + reply.body[1:] for reply in replies])
    return web.Response(body=b'{"events":[%b]}' % items, content_type="application/json")


def _split_and_charge(context: Context, request: web.Request, connection: Connection, body: bytes) -> list[msgspec.Raw]:
    try:
        events = split(document.strip_bom(body))
    except RefusalError:
        context.spend_rate(connection)
        raise
    address, rate = context.client_address(request), context.settings.address_rate_limit
    context.rates.refund(address, rate)  # the door's charge, so that a full bucket is full
    context.rates.spend(address, rate, len(events))
    try:
        context.spend_rate(connection, len(events))
    except RefusalError:
        context.rates.refund(address, rate, len(events) - 1)
        raise
    return events


def split(body: bytes) -> list[msgspec.Raw]:
    """Each event's exact bytes. Raises RefusalError."""
    try:
        if not body.isascii():
            body.decode()
        listed = _members(body).get("events")
        events = _items(listed) if listed else []
    except msgspec.ValidationError:
        raise refusal("request.invalid", f"{_SHAPE}.") from None
    except (ValueError, RecursionError) as error:
        raise document.not_json(body, error) from None
    if listed is None or not 1 <= len(events) <= MAX_EVENTS:
        raise refusal("request.invalid", f"{_SHAPE}, and has {len(events):,}.")
    if len(body) - len(listed) > len(b'{"events":0,"events":}') - 1:
        document.read(body.replace(bytes(listed), b"0", 1))  # a repeated "events" would drop the first list unseen
    return events


async def _publish(
    context: Context, request: web.Request, connection: Connection, events: list[msgspec.Raw]
) -> list[Reply]:
    window = _windows[connection.workspace]
    chunks: list[asyncio.Task[list[Reply]]] = []
    sent = 0
    stalled = False

    async def collect(answers: list[Awaitable[Reply] | Reply]) -> list[Reply]:
        nonlocal stalled
        try:
            replies = [answer if isinstance(answer, Reply) else await answer for answer in answers]
            stalled = stalled or any(reply.status == 503 for reply in replies)
            return replies
        finally:
            window.release()

    while sent < len(events) and await _enter(window, context.settings.verdict_wait_seconds):
        if stalled:  # later snapshots must not overtake one whose fate is unknown
            window.release()
            break
        answers = _send_chunk(context, request, connection, events[sent : sent + CHUNK_EVENTS])
        sent += len(answers)
        stalled = isinstance(last := answers[-1], asyncio.Future) and last.done()
        chunks.append(asyncio.create_task(collect(answers)))
        await asyncio.sleep(0)
    unsent = reply_of(0, refuse("bus.overloaded", "The bus fell behind, so this event was not sent."))
    return [reply for chunk in chunks for reply in await chunk] + [unsent] * (len(events) - sent)


async def _enter(window: asyncio.Semaphore, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await window.acquire()
    except TimeoutError:
        return False


def _send_chunk(
    context: Context, request: web.Request, connection: Connection, events: list[msgspec.Raw]
) -> list[Awaitable[Reply] | Reply]:
    """Sends the first of `events`, and more up to a bound in bytes or a failure."""
    limit, traceparent = context.settings.max_message_bytes, traceparent_of(request)
    who = connection.workspace, connection.client_id
    answers: list[Awaitable[Reply] | Reply] = []
    size = 0
    for event in events:
        body = bytes(event)
        if len(body) > limit:
            record(context, request, too_large(limit), body, connection)
            answers.append(reply_of(0, too_large(limit)))
            continue
        answers.append(answer := context.bus.ask(Kind.PUBLISH, *who, body, skim_key(body), traceparent, in_bulk=True))
        if answer.done() or (size := size + len(body)) > CHUNK_BYTES:
            break
    return answers
