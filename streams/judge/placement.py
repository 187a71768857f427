"""Finds the story of a message that has no `story_id`, and so the partition on which it is judged."""

from streams.gateway.belonging import References, story_terms, with_first_halves
from streams.gateway.keys import bounded, table_key
from streams.gateway.stages import Candidate, find_story
from streams.judge.admission import Request
from streams.judge.ledger import TableLedger
from streams.kafka import partition_of
from streams.locating import Place, place_of
from streams.recent import Recent

PLACES_BY_STORY = 1  # the judge's version. One before it would forward such a message back to its key's partition.
_REMEMBERED = 200_000


class Placement:
    def __init__(self, ledger: TableLedger, partitions: int) -> None:
        self.by_story = False  # whether every worker can
        self._ledger = ledger
        self._partitions = partitions
        # By story key and by term: where direct producers' snapshots and links went, which may not be judged yet.
        self._forwarded: Recent[bytes, int] = Recent(_REMEMBERED)

    def place(self, request: Request, message: Candidate, named: References) -> None:
        """Sets `request.home`. The message stays undecided only if it is to follow others to another partition."""
        if not self.by_story:
            message.belong_to(b"", None)
            return
        key, name = find_story(named, self._ledger)
        if request.attestation is None:
            ahead = self._way_of_earlier_records(request, message, named, found=name is not None)
            if ahead is not None and ahead != request.partition:
                request.home = ahead
                return
        message.belong_to(key, name)
        if name is not None:
            request.home = partition_of(name, self._partitions)

    def _way_of_earlier_records(
        self, request: Request, message: Candidate, named: References, *, found: bool
    ) -> int | None:
        """A direct producer waits for no verdict, so what decides the story may still be on its way to its home."""
        written = request.written_key
        if written is not None and written.lower() == request.key:
            written = None  # the correlation id, which says nothing more
        keyed_home = None if written is None else partition_of(bounded(written), self._partitions)
        if written is not None and self._is_story(table_key(message.terms.scope, written.decode(errors="replace"))):
            return keyed_home
        terms = [named.link] if found else named.terms()
        for term in terms:
            if term and (home := self._forwarded.get(term)) is not None:
                return home
        return None if found else keyed_home  # it may name a story whose first snapshot an earlier owner forwarded

    def _is_story(self, story_key: bytes) -> bool:
        return self._forwarded.get(story_key) is not None or self._ledger.has_story(story_key)

    def note_forward(self, request: Request, message: Candidate) -> None:
        """Of a direct producer's record."""
        if message.own_link:
            if message.undecided or message.story_name is not None:  # a link of no story decides nothing
                self._forwarded[message.own_link] = request.home
        elif (new := message.story) is not None:
            last = self._ledger.story(message.story_key)
            if last is None or not last.is_found_as(new):
                terms = story_terms(message.terms.scope, new.correlation_id, new.assets)
                for each in (message.story_key, *with_first_halves(terms)):
                    self._forwarded[each] = request.home

    def story_home(self, request: Request) -> int | None:
        """For an ingress to remember."""
        if request.attestation is None or not self.by_story or not isinstance(request.examined, Candidate):
            return None
        return None if request.examined.story_name is None else request.home

    def locate(self, terms: list[bytes]) -> list[list[Place]] | None:
        if not (terms and self.by_story):
            return None
        ledger = self._ledger
        names = ([ledger.story_name(key) for key in ledger.stories_with(term)] for term in terms)
        return [[place_of(name, self._partitions) for name in each if name is not None] for each in names]
