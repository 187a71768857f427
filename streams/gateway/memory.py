"""A ledger in memory, for judging without a broker."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from streams.gateway.grants import Terms
from streams.gateway.house import Watch
from streams.gateway.stages import DAY_MS, Candidate, Gateway
from streams.gateway.stories import tying
from streams.gateway.stories.belonging import ENOUGH, References, story_terms, with_first_halves
from streams.gateway.stories.links import Link, Telling
from streams.gateway.stories.sequence import Story
from streams.gateway.verdict import Accepted, Verdict


class _Index:
    def __init__(self) -> None:
        self._keys: defaultdict[bytes, dict[bytes, None]] = defaultdict(dict)
        self._terms: dict[bytes, set[bytes]] = {}

    def put(self, key: bytes, terms: set[bytes]) -> None:
        for term in self._terms.pop(key, ()):
            del self._keys[term][key]
            if not self._keys[term]:
                del self._keys[term]
        if terms:
            self._terms[key] = with_first_halves(terms)
        for term in self._terms.get(key, ()):
            self._keys[term][key] = None

    def find(self, term: bytes) -> Iterable[bytes]:
        return self._keys.get(term, ())


class MemoryLedger:
    """Forgets only what it is told to."""

    def __init__(self) -> None:
        self._digests: dict[bytes, bytes] = {}
        self._stories: dict[bytes, Story] = {}
        self._accepted: Counter[tuple[str, int]] = Counter()
        self._names: dict[bytes, bytes | None] = {}
        self._links: dict[bytes, Link] = {}
        self._tellings: dict[tuple[bytes, str], Telling] = {}
        self._by_term, self._awaiting = _Index(), _Index()

    def digest(self, id_key: bytes, at: int) -> bytes | None:
        return self._digests.get(id_key)

    def contended(self, id_key: bytes) -> bool:
        return False

    def story(self, story_key: bytes) -> Story | None:
        return self._stories.get(story_key)

    def accepted_today(self, producer: str, at: int) -> int:
        return self._accepted[producer, at // DAY_MS]

    def stories_with(self, term: bytes, most: int = ENOUGH) -> list[bytes]:
        return list(islice(self._by_term.find(term), most))

    def is_killed(self, story_key: bytes) -> bool:
        return story_key in self._stories and self._stories[story_key].kill is not None

    def has_killed_story(self, term: bytes) -> bool:
        return any(self._stories[key].kill for key in self._by_term.find(term))

    def story_name(self, story_key: bytes) -> bytes | None:
        return self._names.get(story_key)

    def link(self, named: References) -> Link | None:
        return self._links.get(named.link_key)

    def put_link(self, link_key: bytes, link: Link) -> None:
        self._links[link_key] = link
        self._awaiting.put(link_key, link.awaited_terms())

    def links_awaiting(self, scope: str, term: bytes, most: int) -> list[tuple[bytes, Link]]:
        return [(key, self._links[key]) for key in islice(self._awaiting.find(term), most)]

    def has_had_awaiting_links(self, scope: str) -> bool:
        return bool(self._links)

    def telling(self, link_key: bytes, telling_id: str) -> Telling | None:
        return self._tellings.get((link_key, telling_id))

    def put_telling(self, link_key: bytes, telling_id: str, telling: Telling) -> None:
        self._tellings[link_key, telling_id] = telling

    def publish(self, gateway: Gateway, raw: bytes, terms: Terms, at: int = 0, watch: Watch | None = None) -> Verdict:
        """Judge a message, and remember it if it is accepted."""
        candidate, verdict = gateway.judge(raw, terms, self, at, watch)
        if isinstance(verdict, Accepted) and isinstance(candidate, Candidate):
            self.remember(candidate, at)
        return verdict

    def remember(self, accepted: Candidate, at: int) -> None:
        """Directly after the stages have accepted it."""
        self._digests[accepted.id_key] = accepted.digest
        self._accepted[accepted.terms.producer, at // DAY_MS] += 1
        if accepted.story_name is not None:
            self._names[accepted.story_key] = accepted.story_name
        if accepted.story:
            self._put_story(accepted.terms.scope, accepted.story_key, accepted.story)
        elif accepted.event:
            tying.record_event(accepted.occurrence(at, ""), self)

    def hand_off(self, story_key: bytes, owner: str) -> None:
        if story_key in self._stories:
            self._stories[story_key] = replace(self._stories[story_key], owner=owner)

    def reset_story(self, story_key: bytes) -> None:
        """Its links stay its own, as after an admin's reset."""
        self._stories.pop(story_key, None)
        self._by_term.put(story_key, set())

    def forget_story(self, story_key: bytes) -> None:
        self.reset_story(story_key)
        self._names.pop(story_key, None)

    def forget_link(self, link_key: bytes) -> None:
        self._links.pop(link_key, None)
        self._awaiting.put(link_key, set())

    def forget_id(self, id_key: bytes) -> None:
        self._digests.pop(id_key, None)

    def _put_story(self, scope: str, key: bytes, story: Story) -> None:
        last, self._stories[key] = self._stories.get(key), story
        if last is None or not last.is_found_as(story):
            self._by_term.put(key, story_terms(scope, story.correlation_id, story.assets))
            tying.claim_links(scope, key, tying.gained_terms(scope, last, story), self)
