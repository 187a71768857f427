"""Keeps a side that waits for its turn from taking the other's CPU. Freezing it would end its sessions with Kafka."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import psutil

from tests.harness import until

_LOWEST = 19

Processes = Callable[[], list[psutil.Process]]


@contextmanager
def giving_way(processes: Processes) -> Iterator[None]:
    """They get only the CPU that others leave. They must be in sessions of their own."""
    usual = {}
    for thread, _ in _threads(processes) if _may_raise_priority() else ():
        with suppress(ProcessLookupError):
            usual[thread] = os.getpriority(os.PRIO_PROCESS, thread)
            os.setpriority(os.PRIO_PROCESS, thread, _LOWEST)
    _weigh_sessions(processes, _LOWEST)
    try:
        yield
    finally:
        _weigh_sessions(processes, 0)
        for thread, process in _threads(processes) if usual else ():
            with suppress(ProcessLookupError):
                os.setpriority(os.PRIO_PROCESS, thread, usual.get(thread, usual.get(process, 0)))


def _threads(processes: Processes) -> Iterator[tuple[int, int]]:
    """Each with its process."""
    for process in processes():
        with suppress(psutil.NoSuchProcess):
            yield from ((thread.id, process.pid) for thread in process.threads())


def _weigh_sessions(processes: Processes, niceness: int) -> None:
    """Where Linux shares the CPU out by session, a thread's own priority counts only within its session."""

    def written(path: Path) -> bool:
        try:
            path.write_text(str(niceness))
        except BlockingIOError:  # only root may do it more than ten times a second
            return False
        return True

    for process in processes():
        if (path := Path(f"/proc/{process.pid}/autogroup")).exists():
            until(partial(written, path), "a session's priority to change")


@cache
def _may_raise_priority() -> bool:
    def lower_and_raise() -> None:
        usual = os.getpriority(os.PRIO_PROCESS, 0)
        for priority in (_LOWEST, usual):
            os.setpriority(os.PRIO_PROCESS, 0, priority)

    with ThreadPoolExecutor(1) as spare:  # on Linux, a priority is a thread's own
        if refused := spare.submit(lower_and_raise).exception():
            print(f"The waiting side's threads keep their priority ({refused}). As root, they would give way.")
    return not refused
