"""Remembers from verdicts on which partition a link's or a correlation id's story is.

A wrong guess costs only a forward, as no guess does: the worker decides.
"""

from streams.gateway.keys import Skimmed
from streams.recent import Recent

_REMEMBERED = 100_000
_UUID_LENGTH = 36


class Homes:
    def __init__(self) -> None:
        self._by_link: Recent[tuple[str, str], int | None] = Recent(_REMEMBERED)
        self._by_correlation: Recent[tuple[str, str], int | None] = Recent(_REMEMBERED)

    def guess(self, workspace: str, message: Skimmed) -> int | None:
        """None: its record key's partition."""
        if message.story_id is not None or message.correlation_id is None:
            return None
        if message.link_id and (home := self._by_link.get((workspace, message.link_id.lower()))) is not None:
            return home
        return self._by_correlation.get((workspace, message.correlation_id.lower()))

    def learn(self, workspace: str, message: Skimmed, home: int | None) -> None:
        """Of an accepted message."""
        for homes, name in ((self._by_link, message.link_id), (self._by_correlation, message.correlation_id)):
            if name and len(name) <= _UUID_LENGTH:
                homes[workspace, name.lower()] = home
