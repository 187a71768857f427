"""A ledger in memory, for judging without a broker."""

from collections import Counter

from streams.gateway.stages import DAY_MS, Candidate, Gateway
from streams.gateway.story import Story
from streams.gateway.terms import Terms
from streams.gateway.verdict import Accepted, Verdict


class MemoryLedger:
    """Never forgets an id."""

    def __init__(self) -> None:
        self._digests: dict[bytes, bytes] = {}
        self._stories: dict[bytes, Story] = {}
        self._accepted: Counter[tuple[str, int]] = Counter()

    def digest(self, id_key: bytes, at: int) -> bytes | None:
        return self._digests.get(id_key)

    def contended(self, id_key: bytes) -> bool:
        return False

    def story(self, story_key: bytes) -> Story | None:
        return self._stories.get(story_key)

    def accepted_today(self, producer: str, at: int) -> int:
        return self._accepted[producer, at // DAY_MS]

    def publish(self, gateway: Gateway, raw: bytes, terms: Terms, at: int = 0) -> Verdict:
        """Judge a message, and remember it if it is accepted."""
        candidate, verdict = gateway.judge(raw, terms, self, at)
        if isinstance(verdict, Accepted) and isinstance(candidate, Candidate):
            self._digests[candidate.id_key] = candidate.digest
            self._accepted[terms.producer, at // DAY_MS] += 1
            if candidate.story:
                self._stories[candidate.story_key] = candidate.story
        return verdict
