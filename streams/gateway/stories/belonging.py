"""Which story a message belongs to, when it has no `story_id`.

Stories are found by **terms**: short digests of a link id, a correlation id or an asset id within a workspace.
They are stored in the changelog, so they must never change.
"""

from collections.abc import Collection, Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol

from streams.gateway.keys import link_key_of, text_or_none
from streams.gateway.stories.links import Link, Tie
from streams.gateway.stories.sequence import Story

TERM_BYTES = 16
LINK, CORRELATION, ASSET = b"l", b"c", b"a"  # a term's first byte
ENOUGH = 2  # stories with one term, to know that it does not give exactly one
_EMPTY = blake2b(digest_size=TERM_BYTES - 1)


def term_of(kind: bytes, workspace: str, name: str) -> bytes:
    return _terms_of(kind, workspace, (name,))[0]


def _terms_of(kind: bytes, workspace: str, names: Iterable[str], suffix: bytes = b"") -> list[bytes]:
    """A rebuild spends much of its time here. Copying a hash is twice as quick as making one."""
    (of_workspace := _EMPTY.copy()).update(f"{workspace}\0".encode())
    terms = []
    for name in names:
        (of_name := of_workspace.copy()).update(name.encode())
        terms.append(kind + of_name.digest() + suffix)
    return terms


class References(NamedTuple):
    """What a message names, as terms."""

    link: bytes | None
    correlation: bytes
    asset: bytes | None
    link_key: bytes = b""

    def terms(self) -> list[bytes]:
        """All that `story_of` may look up, the most telling first."""
        both = self.asset and self.asset + self.correlation
        return [term for term in (self.link, both, self.correlation, self.asset) if term]


class TieFinder(Protocol):
    def stories_with(self, term: bytes) -> Sequence[bytes]:
        """The keys of the stories with one of `story_terms`, or with its first half. `ENOUGH` of them will do."""

    def link(self, named: References) -> Link | None: ...


class StoryFinder(TieFinder, Protocol):
    def story(self, story_key: bytes) -> Story | None: ...

    def story_name(self, story_key: bytes) -> bytes | None: ...

    def is_killed(self, story_key: bytes) -> bool: ...

    def has_killed_story(self, term: bytes) -> bool:
        """Whether any of the stories with the term is killed."""


class Found(NamedTuple):
    story_key: bytes  # empty: there is none
    tie: Tie  # that this would give a link
    link_key: bytes = b""  # these two: of the link that the message names
    link: Link | None = None


def named_in(payload: dict[str, Any]) -> tuple[str | None, str | None]:
    """The link id and the asset id. An audit event names one or the other as its target."""
    link_id, asset_id = payload.get("link_id"), payload.get("asset_id")
    if isinstance(target := payload.get("target"), dict):
        if target.get("kind") == "LINK":
            link_id = target.get("id")
        elif target.get("kind") == "ASSET":
            asset_id = target.get("id")
    return text_or_none(link_id), text_or_none(asset_id)


def references(workspace: str, correlation_id: str, link_id: str | None, asset_id: str | None) -> References:
    return References(
        None if link_id is None else term_of(LINK, workspace, link_id.lower()),
        term_of(CORRELATION, workspace, correlation_id.lower()),
        None if asset_id is None else term_of(ASSET, workspace, asset_id),
        b"" if link_id is None else link_key_of(workspace, link_id),
    )


def story_terms(workspace: str, correlation_id: str, asset_ids: Iterable[str]) -> set[bytes]:
    """What finds a story. An asset's term is followed by the correlation's, and finds it with or without that."""
    correlation = term_of(CORRELATION, workspace, correlation_id.lower())
    return {correlation, *_terms_of(ASSET, workspace, asset_ids, correlation)}


def with_first_halves(terms: Collection[bytes]) -> set[bytes]:
    """For a holder of story terms that can look up only whole keys."""
    return {*terms, *[term[:TERM_BYTES] for term in terms]}


def story_of(named: References, finder: TieFinder, *, of_link: bool = False) -> Found:
    """The first of link, correlation id and asset that gives exactly one story.

    `of_link` says that it is a link event or a telling, whose correlation id outweighs a tie by the asset alone.
    """
    link = finder.link(named) if named.link else None
    return Found(*_story_and_tie(named, link, finder, of_link=of_link), named.link_key, link)


def _story_and_tie(named: References, link: Link | None, finder: TieFinder, *, of_link: bool) -> tuple[bytes, Tie]:
    if link and (link.tie is Tie.FIRM or (link.tie is Tie.ASSET and not of_link)):
        return link.story_key, link.tie
    if len(correlated := finder.stories_with(named.correlation)) == 1:
        return correlated[0], Tie.FIRM
    if link and link.tie is Tie.ASSET:
        return link.story_key, link.tie
    if named.asset:
        listing = finder.stories_with(named.asset + named.correlation if correlated else named.asset)
        if len(listing) == 1:
            return listing[0], Tie.ASSET
    return b"", Tie.NONE


def might_be_killed(link: Link, finder: StoryFinder) -> bool:
    """Whether a killed story has the link, or is among those that `story_of` could not tell apart."""
    if link.story_key and finder.is_killed(link.story_key):
        return True
    if link.tie is Tie.FIRM:  # unless its id has been used again, with a killed story's asset and correlation id
        return link.changed_asset and link.asset is not None and finder.has_killed_story(link.asset + link.correlation)
    if link.asset and not finder.stories_with(link.correlation) and finder.has_killed_story(link.asset):
        return True
    return any(_may_give_killed(each, link.asset, finder) for each in (link.correlation, *link.other_correlations))


def _may_give_killed(correlation: bytes, asset: bytes | None, finder: StoryFinder) -> bool:
    """Among several stories with the correlation id, those that list the asset come first."""
    if asset and len(finder.stories_with(correlation)) > 1 and finder.stories_with(asset + correlation):
        return finder.has_killed_story(asset + correlation)
    return finder.has_killed_story(correlation)
