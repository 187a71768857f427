"""Answers about the kept snapshots. None is older than a 202 that was given before its request."""

import re
from itertools import islice
from time import monotonic

from streams.delivery import rendering, requests
from streams.delivery.copy import ACCEPTED
from streams.delivery.queue.log import STEP, Head
from streams.delivery.queue.machine import MAX_ANSWER_BYTES
from streams.delivery.reading import group_of
from streams.delivery.requests import Request
from streams.delivery.services import Services
from streams.delivery.steps import Steps, until
from streams.gateway.verdict import quote, refusal

_PATIENCE = 3  # seconds
_SEARCH_SECONDS = 1  # then a page ends early, with a cursor
_CURSOR = re.compile(r"([0-9a-f]{36})?")


def read(services: Services, request: Request, ask: requests.ReadSnapshot) -> Steps[bytes]:
    """It is asked on the story's partition. Raises RefusalError or TimeoutError."""
    workspace, partition, kept = request.workspace, request.partition, services.kept
    yield from services.follower.level(_PATIENCE, only=partition)
    end = services.copy.ends[ACCEPTED][partition]
    yield from until(lambda: kept.have(workspace, partition, end), _PATIENCE)
    head = kept.head(workspace, partition, group_of(workspace, partition, ask.story_id.encode()))
    if head is None or (record := kept.record(workspace, head)) is None:
        what = f"The last snapshot of {quote(ask.story_id)} is from before keep_snapshots was set, and is gone."
        raise refusal("snapshot.not_kept", what)
    if not _may_read(services, request, head):
        raise refusal("queue.forbidden", "This consumer's message_types or system_ids leave that snapshot out.")
    return record.value


def listing(services: Services, request: Request, ask: requests.ListSnapshots) -> Steps[bytes]:
    """Raises RefusalError or TimeoutError."""
    if not _CURSOR.fullmatch(ask.cursor):
        raise refusal("request.invalid", f"The cursor {quote(ask.cursor)} is not the `next` of a page.")
    workspace, kept = request.workspace, services.kept
    yield from services.follower.level(_PATIENCE)
    ends = list(services.copy.ends[ACCEPTED])
    yield from until(lambda: kept.have_all(workspace, ends), _PATIENCE)

    items: list[bytes] = []
    after, room, deadline = bytes.fromhex(ask.cursor), MAX_ANSWER_BYTES, monotonic() + _SEARCH_SECONDS
    while monotonic() < deadline:
        found = list(islice(kept.listing(workspace, after), STEP // 4))
        for cursor, head in found:
            wanted = ask.story_type in ("", head.story_type) and _may_read(services, request, head)
            if wanted and (record := kept.record(workspace, head)):
                if len(items) == ask.limit or ((room := room - len(record.value)) < 0 and items):
                    return rendering.page(items, after.hex())
                items.append(record.value)
            after = cursor
        if len(found) < STEP // 4:
            return rendering.page(items, None)
        yield True
    return rendering.page(items, after.hex())


def _may_read(services: Services, request: Request, head: Head) -> bool:
    consumer = request.consumer
    return consumer is None or services.registry.connections[consumer].receives(head.message_type, head.system_id)
