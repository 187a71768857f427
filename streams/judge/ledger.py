"""The tables of stories, links, ids and quotas: the past that the stages read, and that `recording` adds to."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from itertools import islice

from streams.bus.recent import Recent
from streams.engine.state.tables import ExpiringTable, Index, Table
from streams.gateway.keys import link_id_in, name_in, table_key
from streams.gateway.stages import DAY_MS, Candidate
from streams.gateway.stories import tying
from streams.gateway.stories.belonging import ASSET, ENOUGH, TERM_BYTES, story_terms
from streams.gateway.stories.links import Link
from streams.gateway.stories.sequence import Story
from streams.judge.admission import IntakeRequest
from streams.judge.links.table import LinkTables
from streams.wire import judge_tables
from streams.wire.attestation import Kind, decode_story_request

WRITING = frozenset({Kind.PUBLISH, Kind.IMPORT})  # the kinds whose message is recorded
_KEPT_STORIES, _KEPT_BYTES = 12_000, 3000  # the most that stay in memory, and the size of the largest


@dataclass
class TableLedger(LinkTables):
    """Write only within a transaction."""

    stories: Table
    ids: ExpiringTable
    quotas: Table
    earlier_quotas: Table
    long_names: Table
    stories_by_term: Index
    partitions: int
    contended_ids: Set[bytes] = frozenset()
    # If the last message changed its story's terms or its kill: the story as it is, and as it was.
    changed_story: tuple[Story, ...] = ()
    _last_read: tuple[bytes, Story | None] = b"", None
    # Stories as this assignment has written them. Only a story's own partition writes it, so they stay current.
    _written: Recent[bytes, Story | None] = field(default_factory=lambda: Recent(_KEPT_STORIES))
    _stored_usage: dict[tuple[str, int], int] = field(default_factory=dict)
    _new_usage: dict[tuple[str, int], int] = field(default_factory=dict)

    def take_over(self) -> None:
        self._written, self._last_read = Recent(_KEPT_STORIES), (b"", None)
        self.look_for_bare_ties()

    def digest(self, id_key: bytes, at: int) -> bytes | None:
        return self.ids.get(id_key, at)

    def contended(self, id_key: bytes) -> bool:
        return id_key in self.contended_ids

    def story(self, story_key: bytes) -> Story | None:
        story = self._written.get(story_key)
        if story is None and (value := self.stories.get(story_key)) is not None:
            story = judge_tables.decode_story(value)
        self._last_read = story_key, story
        return story

    def has_story(self, story_key: bytes) -> bool:
        return self._written.get(story_key) is not None or story_key in self.stories

    def stories_with(self, term: bytes, most: int = ENOUGH) -> list[bytes]:
        """The term may be one that `judge_tables.killed` gives."""
        terms_end = 2 * TERM_BYTES if term[:1].lower() == ASSET else TERM_BYTES
        return [entry[terms_end:] for entry in self.stories_by_term.find(term, most)]

    def is_killed(self, story_key: bytes) -> bool:
        return judge_tables.ANY_KILLED + story_key in self.stories_by_term

    def has_killed_story(self, term: bytes) -> bool:
        return bool(self.stories_by_term.find(judge_tables.killed(term), 1))

    def killed_story_of(self, link: Link) -> bytes:
        """The key of the killed story that has the link, or of one that might have it."""
        if link.story_key and self.is_killed(link.story_key):
            return link.story_key
        for term in judge_tables.terms_of(link):
            if found := self.stories_with(judge_tables.killed(term), 1):
                return found[0]
        return link.story_key

    def on_air_of(self, scope: str, story_key: bytes) -> Iterator[tuple[bytes, Link]]:
        """With their keys: the story's links that have an open telling."""
        if self.links.index.find(judge_tables.on_air(scope), 1):
            yield from (row for row in self.links_in(judge_tables.of_story(story_key), scope) if row[1].open_tellings)

    def on_air_near(self, scope: str, story: Story, *, as_killed: bool) -> Iterator[tuple[bytes, Link]]:
        """Likewise, those of any story or none for which `might_be_killed` may ask about this one. Some come twice."""
        if self.links.index.find(judge_tables.loosely_on_air(scope), 1):
            *assets, correlation = terms = sorted(story_terms(scope, story.correlation_id, story.assets))
            if not as_killed:  # then it matters only by being one of the first two stories with a term
                is_common = len(self.stories_with(correlation, ENOUGH + 1)) > ENOUGH
                rare = (each for each in assets if len(self.stories_with(each)) < ENOUGH)
                terms = list(rare) if is_common else [correlation]
            for term in terms:
                yield from self.links_in(judge_tables.on_air_by(term), scope)

    def story_name(self, story_key: bytes) -> bytes | None:
        return self.long_names.get(story_key) if (name := name_in(story_key)) is None else name

    def changed_terms(self, request: IntakeRequest) -> set[bytes]:
        """Those that would find other stories than now, if the request succeeded. Each is cut to TERM_BYTES."""
        message = request.examined
        if isinstance(message, Candidate) and request.kind in WRITING:
            if message.story is None:
                return {message.own_link} if message.own_link else set()
            scope, last, new = message.terms.scope, self.story(message.story_key), message.story
        elif request.kind is Kind.RESET:
            story_key = table_key(request.scope, decode_story_request(request.raw).story_id)
            scope, last, new = request.scope, self.story(story_key), None
        else:
            return set()
        if last and new and last.is_found_as(new):
            return set()
        changed = tying.gained_terms(scope, last, new) | tying.gained_terms(scope, new, last)
        return {term[:TERM_BYTES] for term in changed}

    def accepted_today(self, producer: str, at: int) -> int:
        """Each partition counts for itself, and every worker has a copy of all partitions."""
        key = producer, day = producer, at // DAY_MS
        if key not in self._stored_usage:
            self._stored_usage[key] = sum(self._usage(each, producer, day) for each in range(self.partitions))
        return self._stored_usage[key] + self._new_usage.get(key, 0)

    def record(self, accepted: Candidate, at: int, intake: str) -> tying.NewTies | None:
        """Directly after the stages have accepted it."""
        self.changed_link, self.changed_story = None, ()
        self.ids.put(accepted.id_key, accepted.digest, at)
        usage = accepted.terms.producer, at // DAY_MS
        self._new_usage[usage] = self._new_usage.get(usage, 0) + 1
        key, name = accepted.story_key, accepted.story_name
        if name is not None and not key.endswith(name) and self.long_names.get(key) is None:
            self.long_names.put(key, name)
        if accepted.story is not None:
            return self._record_snapshot(accepted.terms.scope, key, accepted.story)
        return tying.record_event(accepted.occurrence(at, intake), self) if accepted.event else None

    def _record_snapshot(self, scope: str, key: bytes, story: Story) -> tying.NewTies | None:
        read, last = self._last_read  # by the sequence stage, which saves a second read
        last = last if read == key else self.story(key)
        if last is not None and last.is_found_as(story) and last.kill == story.kill:
            self.stories.put(key, self._row_of(key, story))
            return None
        self.put_story(key, story)
        self.changed_story = (story,) if last is None else (story, last)
        if not self.has_had_awaiting_links(scope):
            return None
        claimed = tying.claim_links(scope, key, tying.gained_terms(scope, last, story), self)
        if story.kill is None or (last is not None and last.kill):
            return claimed
        # An import or an upgrade ties links without a record on the accepted topic, so the kill names them too.
        links = islice(self.links_in(judge_tables.of_story(key), scope), tying.MOST_CLAIMED)
        early = {link_id_in(link_key) for link_key, link in links if link.has_strays}
        link_ids = sorted(early.union(claimed.link_ids if claimed else ()))
        return tying.NewTies(key, link_ids) if link_ids else None

    def put_story(self, story_key: bytes, story: Story | None) -> None:
        """None forgets it."""
        if story is None:
            self._written[story_key] = None
        self.stories_by_term.write_row(story_key, None if story is None else self._row_of(story_key, story))

    def _row_of(self, story_key: bytes, story: Story) -> bytes:
        row = judge_tables.encode(story)
        self._written[story_key] = story if len(row) <= _KEPT_BYTES else None
        return row

    def store_usage(self, partition: int) -> None:
        """After a partition's records. Two days are kept, because time can step back: with a forward, or a clock."""
        for (producer, day), more in sorted(self._new_usage.items()):
            key = judge_tables.usage_key(partition, producer)
            latest, total = _counted(self.quotas, key), self._usage(partition, producer, day) + more
            if 0 < latest[0] < day:
                self.earlier_quotas.put(key, judge_tables.encode(latest))
            (self.earlier_quotas if day < latest[0] else self.quotas).put(key, judge_tables.encode((day, total)))
        self._new_usage.clear()
        self._stored_usage.clear()

    def _usage(self, partition: int, producer: str, day: int) -> int:
        counted_day, count = _counted(self.quotas, key := judge_tables.usage_key(partition, producer))
        if counted_day > day:
            counted_day, count = _counted(self.earlier_quotas, key)
        return count if counted_day == day else 0


def _counted(table: Table, key: bytes) -> tuple[int, int]:
    return judge_tables.decode_usage(value) if (value := table.get(key)) else (0, 0)
