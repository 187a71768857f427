"""The keys and values of the judge's tables. With the engine's own entries, they are the changelog's format 1."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache
from hashlib import blake2b

import msgspec

from streams.gateway.keys import workspace_in
from streams.gateway.stories.belonging import TERM_BYTES
from streams.gateway.stories.links import Link, Telling, Tie
from streams.gateway.stories.sequence import Story
from streams.gateway.stories.tying import gained_terms
from streams.wire.alarms import Alarm
from streams.wire.changelog import partition_key

STORY = b"s"  # + story key -> Story
ID = b"i"  # + id key -> digest
USAGE = b"q"  # + usage key -> [UTC day, messages accepted], for the latest day
EARLIER_USAGE = b"r"  # the same, for the earlier day that was counted last
LINK = b"k"  # + link key -> Link
TELLING = b"g"  # + telling key -> Telling
BARE_TIE = b"l"  # + a link's term + story key -> b"1". All that app versions 1 and 2 kept of a link.
LONG_NAME = b"n"  # + a story key that is a hash -> the story's record key
WAITING = b"w"  # + partition, number -> a request that waits for its turn, as `slow_rules.pacing` writes it
STUCK = b"h"  # + stuck key -> [the id of a house rule that could not be interrupted, the time]
WATCH = b"e"  # + a watch's key -> Watch
WATCHES_MISSING = b"upgrade"  # a key there, from the upgrade until all that is on air has been looked at
LAST_UPDATE = b"u"  # + partition, story key -> what `upgrade.kills` has read of the story. Empty after the upgrade.
# Only in the local store:
STORY_BY_TERM = b"x"  # + one of a story's terms + its key. A killed story has each once more, as `killed` gives it.
STORY_BY_LINK = b"y"  # + a bare tie's key
LINK_BY_GROUP = b"z"  # + one of the groups below, or a term that the link awaits, + link id
OPEN_TELLING = b"v"  # + `open_on` its link + telling id

APP_VERSION = 3  # 1 placed messages by story, 2 added the waiting table, and 3 links, tellings, kills and watches
STORY_INDEX_VERSION = 2
LINK_INDEX_VERSION = 3
ANY_KILLED = b"K" * TERM_BYTES  # a term of every killed story, so that a page of links need not read their stories


class WatchState(IntEnum):
    PENDING = 0  # until its deadline
    OPEN = 1
    DISMISSED = 2


class Watch(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A cause for an alarm, for as long as it lasts. Stored as an array: add fields only at the end, with defaults."""

    alarm: Alarm  # with no `opened_at` while it is pending
    partition: int
    due_at: int
    story_key: bytes
    link_key: bytes = b""  # these two: of a telling
    exposure_start: str = ""
    story_reset_at: int = 0  # of a refused kill: the story's last reset before it
    state: WatchState = WatchState.PENDING
    topic_id: str = ""  # of the alarms topic that has its opening

    @property
    def about(self) -> bytes:
        return self.link_key or self.story_key

    @property
    def key(self) -> bytes:
        return self.key_in(self.partition)

    def key_in(self, partition: int) -> bytes:
        subject = telling_key(self.about, self.alarm.telling_id or "")
        return b"%b%b %b" % (partition_key(b"", partition), self.alarm.kind.encode(), subject)

    def comes_before(self, pending: "Watch") -> bool:
        """Whether it makes a pending watch of the same thing needless. A refused kill is dismissed by its id."""
        if self.state is WatchState.PENDING:
            return (self.due_at, self.partition) < (pending.due_at, pending.partition)
        return self.state is WatchState.OPEN or self.alarm.message_id == pending.alarm.message_id


def usage_key(partition: int, producer: str) -> bytes:
    return partition_key(b"", partition) + producer.encode()


def stuck_key(partition: int, digest: bytes) -> bytes:
    return partition_key(b"", partition) + digest


def telling_key(link_key: bytes, telling_id: str) -> bytes:
    return b"%b\0%b" % (link_key, telling_id.encode())


def killed(term: bytes) -> bytes:
    return term[:1].upper() + term[1:]


def _group(kind: bytes, name: bytes) -> bytes:
    return kind + blake2b(name, digest_size=TERM_BYTES - 1).digest()


def of_story(story_key: bytes) -> bytes:
    return _group(b"s", story_key)


def formerly_of(story_key: bytes) -> bytes:
    """The links with records that name the story, and count for another."""
    return _group(b"f", story_key)


def of_destination(scope: str, destination_id: str) -> bytes:
    return _group(b"d", f"{scope}\0{destination_id}".encode())


@lru_cache(maxsize=256)
def on_air(scope: str) -> bytes:
    return _group(b"o", scope.encode())


@lru_cache(maxsize=256)
def has_awaited(scope: str) -> bytes:
    """An entry by itself, which stays. In most workspaces no link ever awaits a story, and a snapshot need not look."""
    return _group(b"u", scope.encode())


@lru_cache(maxsize=256)
def loosely_on_air(scope: str) -> bytes:
    """All the links of `on_air_by`. Most workspaces have none, and a snapshot need not look further."""
    return _group(b"y", scope.encode())


def on_air_by(term: bytes) -> bytes:
    """The links on air that a killed story with the term might have, whatever story they are tied to."""
    return b"?" + term[1:TERM_BYTES]


def open_on(link_key: bytes) -> bytes:
    return _group(b"t", link_key)


encode_row = msgspec.msgpack.Encoder().encode
decode_link = msgspec.msgpack.Decoder(Link).decode
decode_telling = msgspec.msgpack.Decoder(Telling).decode
decode_watch = msgspec.msgpack.Decoder(Watch).decode
encode = msgspec.json.Encoder().encode  # JSON, because a sequence number may pass 64 bits
decode_story = msgspec.json.Decoder(Story).decode
decode_usage = msgspec.json.Decoder(tuple[int, int]).decode
decode_stuck = msgspec.json.Decoder(tuple[str, int]).decode


_NO_LINK = Link(b"", tie=Tie.FIRM)  # it is in no group


def story_index_changes(key: bytes, old: bytes | None, new: bytes | None) -> tuple[Iterable[bytes], Iterable[bytes]]:
    if old and new and old.split(b",", 2)[2] == new.split(b",", 2)[2]:  # mostly, only the number and time differ
        return (), ()
    last, now = decode_story(old) if old else None, decode_story(new) if new else None
    if last and now and last.is_found_as(now) and (last.kill is None) == (now.kill is None):
        return (), ()
    return _gained_entries(key, now, last), _gained_entries(key, last, now)


def _gained_entries(key: bytes, last: Story | None, now: Story | None) -> list[bytes]:
    scope = workspace_in(key)
    terms = gained_terms(scope, last, now)
    if now and now.kill and last and last.kill:
        terms = {*terms, *map(killed, terms)}
    elif now and now.kill:
        terms = {*terms, *map(killed, gained_terms(scope, None, now)), ANY_KILLED}
    return [term + key for term in terms]


def tie_index_changes(key: bytes, old: bytes | None, new: bytes | None) -> tuple[Iterable[bytes], Iterable[bytes]]:
    return ((key,), ()) if new is None else ((), (key,))


def link_index_changes(key: bytes, old: bytes | None, new: bytes | None) -> tuple[Iterable[bytes], Iterable[bytes]]:
    last, now = decode_link(old) if old else _NO_LINK, decode_link(new) if new else _NO_LINK
    scope, _, link_id = key.partition(b"\0")
    before, after = _groups(scope, last, now), _groups(scope, now, last)
    if not (before or after):
        return (), ()
    gone = [group + link_id for group in before if group not in after]
    come = [group + link_id for group in after if group not in before]
    if now.awaited_terms():
        come.append(has_awaited(scope.decode()))
    return gone, come


def terms_of(link: Link) -> list[bytes]:
    """Those by which `might_be_killed` looks for a killed story, the most telling first."""
    terms = [link.correlation, *link.other_correlations]
    return [link.asset + link.correlation, *terms, link.asset] if link.asset else terms


def _groups(scope: bytes, link: Link, other: Link) -> list[bytes]:
    """The link's, less those that the other plainly has too. Most writes change none, and need no digest."""
    groups = [*link.awaited_terms()]
    if link.story_key and link.story_key != other.story_key:
        groups.append(of_story(link.story_key))
    if link.destination_id is not None and link.destination_id != other.destination_id:
        groups.append(of_destination(scope.decode(), link.destination_id))
    if link.open_tellings and not other.open_tellings:
        groups.append(on_air(scope.decode()))
    if link.open_tellings and (link.tie is not Tie.FIRM or link.changed_asset):
        groups += [loosely_on_air(scope.decode()), *map(on_air_by, terms_of(link))]
    groups += map(formerly_of, link.former_stories)
    return groups


def telling_index_changes(key: bytes, old: bytes | None, new: bytes | None) -> tuple[Iterable[bytes], Iterable[bytes]]:
    was_open, is_open = bool(old and decode_telling(old).is_open), bool(new and decode_telling(new).is_open)
    if was_open == is_open:
        return (), ()
    link_key, _, telling_id = key.rpartition(b"\0")
    entry = (open_on(link_key) + telling_id,)
    return ((), entry) if is_open else (entry, ())
