"""Lets any number of callers share one piece of work, and gives none an answer older than its call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from streams.bus.logs import warn_seldom
from streams.gateway.verdict import RefusalError

T = TypeVar("T")


class Rounds(Generic[T]):
    """For each key, one round runs at a time, and at most one begins in so many `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next: dict[str, asyncio.Future[T]] = {}
        self._running: dict[str, asyncio.Task[None]] = {}

    async def join(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        """The outcome of the next round. All callers with one key must bring the same `work`."""
        outcome = self._next.setdefault(key, asyncio.Future())
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key, work))
        return await asyncio.shield(outcome)

    async def _run(self, key: str, work: Callable[[], Awaitable[T]]) -> None:
        while outcome := self._next.pop(key, None):
            await asyncio.gather(_settle(outcome, work), asyncio.sleep(self._seconds))
        del self._running[key]

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        for outcome in self._next.values():
            outcome.cancel()


async def _settle(outcome: asyncio.Future[T], work: Callable[[], Awaitable[T]]) -> None:
    try:
        outcome.set_result(await work())
    except Exception as error:
        outcome.set_exception(error)
        outcome.exception()  # its callers may all have gone, and asyncio would then log it as never retrieved
        if not isinstance(error, RefusalError):
            warn_seldom("A shared piece of work failed", cause=repr(error))
    finally:
        outcome.cancel()  # only if this was cancelled itself
