"""Work that takes several turns is a generator, so that no request or clean-up keeps the others waiting."""

from collections.abc import Callable, Generator
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

# It yields True if it could go on at once, and False if it waits for something.
Steps = Generator[bool, None, T]


def until(condition: Callable[[], bool], seconds: float, *, busy: bool = False) -> Steps[None]:
    """`busy` says that each call of the condition does a share of the work. Raises TimeoutError."""
    deadline = monotonic() + seconds
    while not condition():
        if monotonic() > deadline:
            raise TimeoutError
        yield busy
