"""The routes' way to the index. No answer holds what an admin has erased, reset or deleted."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web

from ingress.context import CONTEXT
from somgate.portal.calls import INDEX
from somgate.portal.index.removed import Removed, is_without, removed_from
from streams.gateway.verdict import RefusalError, refusal

_PATIENCE = 8
_PAUSE = 0.1

T = TypeVar("T")


class _NotRemovedYetError(Exception):
    pass


async def ask(request: web.Request, workspace: str, query: Callable[[sqlite3.Connection], T]) -> T:
    """Waits for the indexer to apply the workspace's removals. Raises RefusalError."""
    registry, kafka_answers = request.app[CONTEXT].registry, True
    try:
        await registry.refresh()  # the removal may have been made at another ingress
    except RefusalError:
        kafka_answers = False

    def unless_it_holds(removed: Removed) -> Callable[[sqlite3.Connection], T]:
        def checked(db: sqlite3.Connection) -> T:
            if not is_without(db, workspace, removed):
                raise _NotRemovedYetError
            return query(db)

        return checked

    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        try:
            return await request.app[INDEX].ask(unless_it_holds(removed_from(registry, workspace)), kafka_answers)
        except _NotRemovedYetError:
            await asyncio.sleep(_PAUSE)
    raise refusal("bus.overloaded", "The portal's index has yet to remove what an admin erased, reset or deleted.")
