"""Interpreter tuning, signals and futures, the same for both roles."""

import asyncio
import gc
import signal
import sys
from typing import TypeVar

T = TypeVar("T")


def tune() -> None:
    """Call once everything long-lived has been made."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)  # parsed messages have no cycles: collecting them early finds nothing
    sys.setswitchinterval(0.001)  # each Kafka call on a helper thread waits this long to get the GIL back


def stop_signal() -> asyncio.Event:
    """Set by SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def resolve(future: asyncio.Future[T], result: T) -> None:
    """Unless it has been resolved or cancelled already."""
    if not future.done():
        future.set_result(result)
