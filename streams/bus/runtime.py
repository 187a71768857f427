"""Interpreter tuning, signals and futures, the same for both roles."""

import asyncio
import ctypes
import gc
import platform
import resource
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def tune() -> None:
    """Call once everything long-lived has been made."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)  # parsed messages have no cycles: collecting them early finds nothing
    sys.setswitchinterval(0.001)  # each Kafka call on a helper thread waits this long to get the GIL back


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def raise_file_limit() -> int:
    """Returns the limit now in force. The usual soft limit of 1,024 is too low for a role's sockets."""
    with suppress(ValueError, OSError):  # then the old limit stays
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def shared_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """For callers who await it through `shield`. If all of them are cancelled, its error concerns nobody."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return task


class SharedRefresh:
    """Callers share one question to Kafka, so a flood asks few. None gets an answer that is older than its call."""

    def __init__(self) -> None:
        self._asking = asyncio.Lock()
        self._next: asyncio.Task[None] | None = None

    async def join(self, ask: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._next = self._next or shared_task(self._ask_in_turn(ask))
        await asyncio.shield(self._next)

    async def _ask_in_turn(self, ask: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async with self._asking:
            self._next = None
            await ask()


def resolve(future: asyncio.Future[T], result: T) -> None:
    """Unless it has been resolved or cancelled already."""
    if not future.done():
        future.set_result(result)
