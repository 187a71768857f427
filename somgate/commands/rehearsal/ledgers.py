"""The past as it was, and as it would have been. Both forget the same things, so forgetting changes no verdict."""

from collections import OrderedDict
from collections.abc import Callable

from streams.gateway.memory import MemoryLedger
from streams.gateway.stages import Candidate
from streams.gateway.stories.links import Telling

MOST_IDS = 100_000
MOST_STORIES = 100_000  # and as many links


class _Ledger(MemoryLedger):
    def put_telling(self, link_key: bytes, telling_id: str, telling: Telling) -> None:
        """No verdict reads a telling."""


class Ledgers:
    def __init__(self, id_retention_ms: float) -> None:
        self.actual, self.proposed = self.both = _Ledger(), _Ledger()
        self.forgotten = 0  # stories and links
        self._id_retention_ms = id_retention_ms
        self._ids: OrderedDict[bytes, int] = OrderedDict()  # with the time of each
        self._stories: OrderedDict[bytes, None] = OrderedDict()  # these two: the one that was used last comes last
        self._links: OrderedDict[bytes, None] = OrderedDict()

    def remember(self, ledger: MemoryLedger, accepted: Candidate, at: int) -> None:
        ledger.remember(accepted, at)
        self._ids[accepted.id_key] = at
        self._ids.move_to_end(accepted.id_key)
        if accepted.story_key:
            self._stories[accepted.story_key] = None
            self._stories.move_to_end(accepted.story_key)
        if accepted.named and accepted.event:
            self._links[accepted.named.link_key] = None
            self._links.move_to_end(accepted.named.link_key)

    def make_room(self, at: int) -> None:
        """Before a message of that time is judged."""
        ids = self._ids
        while ids and (len(ids) > MOST_IDS or at - next(iter(ids.values())) >= self._id_retention_ms):
            self._forget(MemoryLedger.forget_id, ids.popitem(last=False)[0])
        for keys, forget in (self._stories, MemoryLedger.forget_story), (self._links, MemoryLedger.forget_link):
            while len(keys) > MOST_STORIES:
                self._forget(forget, keys.popitem(last=False)[0])
                self.forgotten += 1

    def _forget(self, forget: Callable[[MemoryLedger, bytes], None], key: bytes) -> None:
        for ledger in self.both:
            forget(ledger, key)
