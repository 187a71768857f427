"""The only code that changes the index. A batch and its offsets are one transaction."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import astuple

from somgate.portal.index.accepted_order import AcceptedOrder
from somgate.portal.index.database import BY_CORRELATION, Effect
from somgate.portal.index.entries import Entry, Receipt
from somgate.portal.index.items import AcceptedMessage, Action, Heading, Item, Refusal
from somgate.portal.index.places import Topic, place_of
from streams.records import encode

Offsets = Mapping[tuple[Topic, int], int]
_REMEMBERED_THREADS = 50_000
_EFFECTS = {"KILLED": Effect.KILL, "SPIKED": Effect.KILL, "ARCHIVED": Effect.ARCHIVE}

_PUT_THREAD = """
INSERT INTO threads VALUES (NULL, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET accepted = max(accepted, excluded.accepted), old = max(old, excluded.old) RETURNING thread
"""
_PUT_SNAPSHOT = """
INSERT INTO stories VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET at = max(at, excluded.at), snapshot = excluded.snapshot, words = excluded.words, heading = excluded.heading,
    shown = excluded.shown
"""
_PUT_MENTION = """
INSERT INTO stories VALUES (?, ?, ?, NULL, ?, NULL, ?) ON CONFLICT DO UPDATE SET at = excluded.at WHERE excluded.at > at
"""
_PUT_RULE = """
INSERT INTO rules VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET earliest = min(earliest, excluded.earliest)
"""


class Writer:
    """After an error, make a new one."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._threads: dict[tuple[str, str | bytes, str, bool, bool], int] = {}
        self._order = AcceptedOrder(db)
        db.create_function("casefold", 1, str.casefold, deterministic=True)

    def progress(self) -> dict[tuple[Topic, int], int]:
        return {(topic, partition): at for topic, partition, at in self._db.execute("SELECT * FROM progress")}

    def follow_receipts(self, topic_id: str | None) -> None:
        """Their topic can come and go without the others. What was read from an earlier one is forgotten."""
        with self._db as db:
            if db.execute("UPDATE about SET receipts_id = ?1 WHERE receipts_id IS NOT ?1", (topic_id,)).rowcount:
                db.execute("DELETE FROM receipts")
                db.execute("DELETE FROM progress WHERE topic = 'receipts'")
                db.execute("UPDATE about SET complete = 0")

    def add(
        self, entries: Sequence[Entry], progress: Offsets, complete: bool, receipts: Sequence[Receipt] = ()
    ) -> None:
        records: list[tuple[Any, ...]] = []
        links: list[tuple[Any, ...]] = []
        tellings: list[tuple[Any, ...]] = []
        refusals: list[tuple[Any, ...]] = []
        rules: dict[tuple[str, str, str], int] = {}
        snapshots: dict[tuple[str, str], tuple[Entry, Heading]] = {}
        mentions: dict[tuple[str, str], Entry] = {}
        with self._db as db:
            for entry in entries:
                item, (written, turn, thread) = entry.item, self._position(entry)
                heading = item.snapshot if isinstance(item, AcceptedMessage) else None
                records.append((entry.place, entry.workspace, thread, written, turn, _effect(item), encode(item)))
                if isinstance(item, AcceptedMessage) and (said := item.summary):
                    if said.telling_id:
                        noted = any(note.rule == "story.killed" for note in item.tolerated)
                        exposure = said.telling_id, said.link_id, said.exposure_start, said.exposure_end
                        tellings.append((entry.place, thread, *exposure, written, turn, noted))
                    elif said.link_id:
                        ends = said.asset_id, said.destination_id
                        links.append((entry.place, entry.workspace, said.link_id, thread, *ends))
                elif isinstance(item, Refusal):
                    refusals += _refusal_rows(entry, item, thread)
                    for rule in ((entry.workspace, found.rule, found.source) for found in item.violations):
                        rules[rule] = min(entry.at, rules.get(rule, entry.at))
                if entry.story is not None:
                    story = entry.workspace, entry.story
                    if heading:
                        snapshots[story] = entry, heading
                    elif entry.at >= mentions.get(story, entry).at:
                        mentions[story] = entry
            db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", records)
            db.executemany("INSERT OR IGNORE INTO refusals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", refusals)
            db.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?, ?, ?)", links)
            db.executemany("INSERT OR IGNORE INTO tellings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", tellings)
            db.executemany("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?)", map(astuple, receipts))
            db.executemany(_PUT_RULE, ((*rule, at) for rule, at in rules.items()))
            db.executemany(_PUT_SNAPSHOT, (_story_row(*story, *last) for story, last in snapshots.items()))
            db.executemany(_PUT_MENTION, (_mention_row(*story, last) for story, last in mentions.items()))
            if records:
                self._order.save()
            db.executemany("REPLACE INTO progress VALUES (?, ?, ?)", ((*log, at) for log, at in progress.items()))
            db.execute("UPDATE about SET complete = ?1 WHERE complete != ?1", (complete,))

    def trim(self, starts: Offsets) -> None:
        """Forget what lies before the partitions' first offsets."""
        spans = [(place_of(*log, 0), place_of(*log, start) - 1) for log, start in starts.items()]
        with self._db as db:
            db.executemany("DELETE FROM receipts WHERE place BETWEEN ? AND ?", spans)
            spans = [s for s in spans if db.execute("DELETE FROM records WHERE place BETWEEN ? AND ?", s).rowcount]
            if not spans:
                return
            self._threads.clear()
            for table in ("refusals", "links", "tellings"):
                db.executemany(f"DELETE FROM {table} WHERE place BETWEEN ? AND ?", spans)
            db.execute(
                "UPDATE rules SET earliest ="
                " (SELECT min(at) FROM refusals WHERE workspace = rules.workspace AND rule = rules.rule)"
            )
            db.execute("DELETE FROM rules WHERE earliest IS NULL")
            db.execute("DELETE FROM threads WHERE NOT EXISTS (SELECT 1 FROM records WHERE thread = threads.thread)")
            db.execute(
                "DELETE FROM stories WHERE NOT EXISTS"
                " (SELECT 1 FROM threads WHERE workspace = stories.workspace AND story = +stories.story)"
            )
            db.executemany(
                "UPDATE stories SET snapshot = NULL, heading = NULL, words = casefold(coalesce(shown, story))"
                " WHERE snapshot BETWEEN ? AND ?",
                spans,
            )

    def _position(self, entry: Entry) -> tuple[int, int, int]:
        """Its `written`, `turn` and thread."""
        if isinstance(entry.item, AcceptedMessage):
            written, turn, story = self._order.follow(entry)
            return written, turn, self._thread((entry.workspace, story, entry.correlation, True, not entry.decided))
        story = BY_CORRELATION if entry.story is None else entry.story
        return entry.written, entry.turn, self._thread((entry.workspace, story, entry.correlation, False, False))

    def _thread(self, key: tuple[str, str | bytes, str, bool, bool]) -> int:
        if (thread := self._threads.get(key)) is None:
            if len(self._threads) >= _REMEMBERED_THREADS:
                self._threads.clear()
            thread = self._threads[key] = self._db.execute(_PUT_THREAD, key).fetchone()[0]
        return thread


def _effect(item: Item) -> int:
    if isinstance(item, AcceptedMessage) and item.snapshot:
        return _EFFECTS.get(item.snapshot.story_type, Effect.LIVE)
    return Effect.RESET if isinstance(item, Action) and item.action == "story.reset" else Effect.NONE


def _shown(entry: Entry) -> str | None:
    """The shortened id of a story whose bounded one is a hash, if the record gives it."""
    return None if isinstance(entry.item, Action) or entry.item.story_id == entry.story else entry.item.story_id


def _mention_row(workspace: str, story: str, entry: Entry) -> tuple[Any, ...]:
    return workspace, story, entry.at, (_shown(entry) or story).casefold(), _shown(entry)


def _story_row(workspace: str, story: str, entry: Entry, heading: Heading) -> tuple[Any, ...]:
    words = f"{_shown(entry) or story}\n{heading.slug}\n{heading.headline}".casefold()
    return workspace, story, entry.at, entry.place, words, encode(heading), _shown(entry)


def _refusal_rows(entry: Entry, refusal: Refusal, thread: int) -> Iterator[tuple[Any, ...]]:
    sources: set[str] = set()
    for rule, source in {found.rule: found.source for found in refusal.violations}.items():
        rank = 2 if source in sources else min(1, len(sources))
        sources.add(source)
        yield entry.workspace, rule, rank, entry.at, entry.place, refusal.attempts, thread, refusal.producer
