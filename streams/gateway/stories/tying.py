"""What an accepted message does to the links: their state, their tellings, and which story each is tied to."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple, Protocol

from streams.gateway.keys import link_id_in
from streams.gateway.stories.belonging import TERM_BYTES, Found, References, StoryFinder, story_of, story_terms
from streams.gateway.stories.links import Link, LinkEvent, Telling, TellingEvent, Tie
from streams.gateway.stories.sequence import Story

MOST_CLAIMED = 2000  # links, by one snapshot. Its record lists them. Any others are tied by their next message.
_MOST_FORMER = 16
_MOST_CORRELATIONS = 8  # some systems make one up for each message


class LinkLedger(StoryFinder, Protocol):
    def put_link(self, link_key: bytes, link: Link) -> None: ...

    def telling(self, link_key: bytes, telling_id: str) -> Telling | None: ...

    def put_telling(self, link_key: bytes, telling_id: str, telling: Telling) -> None: ...

    def links_awaiting(self, scope: str, term: bytes, most: int) -> Sequence[tuple[bytes, Link]]:
        """With their keys: those that await a story, and would find it by this term."""


class NewTies(NamedTuple):
    """All records of these links count for this story from now on, whatever story each of them names."""

    story_key: bytes
    link_ids: list[str]


class Occurrence(NamedTuple):
    """An accepted link event or telling."""

    event: LinkEvent | TellingEvent
    named: References
    found: Found
    story_key: bytes  # that its record names. It differs from `found` if things changed while it was forwarded.
    received_at: int
    intake: str


def record_event(occurrence: Occurrence, ledger: LinkLedger) -> NewTies | None:
    event, named, found, story_key, received_at, intake = occurrence
    key, last = named.link_key, found.link
    link = copy(last) if last else Link(named.correlation)
    if isinstance(event, TellingEvent):
        _record_telling(key, link, event, ledger)
        if link.gate is None:
            link.correlation = named.correlation
    elif not was_overtaken(received_at, intake, link.received_at, link.intake):
        link.changed_asset |= link.asset not in (None, named.asset)
        link.correlation, link.asset = named.correlation, named.asset
        link.received_at, link.intake = received_at, intake
        link.asset_id, link.destination_id = event.asset_id, event.destination_id
        link.gate, link.withdrawn = event.gate, event.withdrawn

    if found.story_key:
        _tie(link, found, has_records=last is not None)
    if last and link.tie is not Tie.FIRM:
        seen = dict.fromkeys((*last.other_correlations, last.correlation, named.correlation))
        link.other_correlations = tuple(each for each in seen if each != link.correlation)[:_MOST_CORRELATIONS]
    if story_key != link.story_key:
        link.has_strays = True
        _note_former(link, story_key)
    if link == last:
        return None
    ledger.put_link(key, link)
    is_news = last is None or _as_readers_know(last) != _as_readers_know(link)
    return NewTies(link.story_key, [link_id_in(key)]) if is_news and link.has_strays and link.story_key else None


def _as_readers_know(link: Link) -> tuple[bytes, bool, bool]:
    """They are told of a tie only once the link has strays."""
    return link.story_key, link.tie > Tie.TELLING, link.has_strays


def _record_telling(link_key: bytes, link: Link, event: TellingEvent, ledger: LinkLedger) -> None:
    last = ledger.telling(link_key, event.telling_id) or Telling()
    if (new := last.joined(event.exposure)) != last:
        ledger.put_telling(link_key, event.telling_id, new)
        link.open_tellings += new.is_open - last.is_open


def was_overtaken(received_at: int, intake: str, last_received_at: int, last_intake: str) -> bool:
    """A direct producer's event may have been forwarded, while its next one was judged where it lay."""
    if received_at > last_received_at or not (intake and last_intake):
        return False
    partition, offset = map(int, intake.split(":"))
    last_partition, last_offset = map(int, last_intake.split(":"))
    return partition == last_partition and offset < last_offset


def _tie(link: Link, found: Found, *, has_records: bool) -> None:
    former, link.story_key = link.story_key, found.story_key
    link.tie = Tie.TELLING if link.gate is None and link.tie <= Tie.TELLING else found.tie
    if link.tie is Tie.FIRM:
        link.other_correlations = ()
    if has_records and former != link.story_key:
        link.has_strays = True
        _note_former(link, former)


def _note_former(link: Link, story_key: bytes) -> None:
    others = [each for each in (*link.former_stories, story_key) if each and each != link.story_key]
    link.former_stories = tuple(dict.fromkeys(others))[-_MOST_FORMER:]


def gained_terms(scope: str, last: Story | None, new: Story | None) -> set[bytes]:
    """Those of `story_terms` that `new` has and `last` lacks. The assets that both list cost no digest."""
    if new is None:
        return set()
    if last is None or last.correlation_id.lower() != new.correlation_id.lower():
        return story_terms(scope, new.correlation_id, new.assets)
    terms = story_terms(scope, new.correlation_id, new.assets.keys() - last.assets.keys())
    return {term for term in terms if len(term) > TERM_BYTES}


def claim_links(scope: str, story_key: bytes, gained: set[bytes], ledger: LinkLedger) -> NewTies | None:
    """After a snapshot has given its story more terms: ties the links that came before it."""
    claimed: list[str] = []
    for key, link in claimable(scope, gained, ledger):
        if len(claimed) == MOST_CLAIMED:
            break
        found = story_of(References(None, link.correlation, link.asset), ledger)
        if any(len(ledger.stories_with(each)) == 1 for each in gained.intersection(link.other_correlations)):
            found = Found(story_key, Tie.FIRM)
        if found.story_key == story_key:
            _tie(link := copy(link), found, has_records=True)
            ledger.put_link(key, link)
            claimed.append(link_id_in(key))
    return NewTies(story_key, claimed) if claimed else None


def claimable(scope: str, gained: Iterable[bytes], ledger: LinkLedger) -> Iterable[tuple[bytes, Link]]:
    """A term that several stories have gives no link to any, so the links that await it are not even read."""
    found: dict[bytes, Link] = {}
    for term in sorted(gained, reverse=True):  # the correlation id first
        if ledger.links_awaiting(scope, term[:TERM_BYTES], 1):
            for each in dict.fromkeys((term, term[:TERM_BYTES])):
                if len(found) < MOST_CLAIMED and len(ledger.stories_with(each)) <= 1:
                    found.update(ledger.links_awaiting(scope, each, MOST_CLAIMED))
    return [(key, link) for key, link in found.items() if link.awaited_terms()]  # an index may lag behind a shared row
