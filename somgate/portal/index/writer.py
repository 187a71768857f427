"""The only code that changes the index. A batch and its offsets are one transaction."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from somgate.portal.index.database import NO_STORY
from somgate.portal.index.entries import Entry
from somgate.portal.index.items import AcceptedMessage, Heading, Refusal
from somgate.portal.index.places import Topic, place_of
from streams.records import encode

Offsets = Mapping[tuple[Topic, int], int]
_REMEMBERED_THREADS = 50_000

_PUT_THREAD = """
INSERT INTO threads VALUES (NULL, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET accepted = max(accepted, excluded.accepted) RETURNING thread
"""
_PUT_SNAPSHOT = """
INSERT INTO stories VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET at = max(at, excluded.at), snapshot = excluded.snapshot, words = excluded.words, heading = excluded.heading
"""
_PUT_MENTION = """
INSERT INTO stories VALUES (?, ?, ?, NULL, ?, NULL) ON CONFLICT DO UPDATE SET at = excluded.at WHERE excluded.at > at
"""
_PUT_RULE = """
INSERT INTO rules VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET earliest = min(earliest, excluded.earliest)
"""


class Writer:
    """After an error, make a new one."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._threads: dict[tuple[str, str | None, str, bool], int] = {}
        db.create_function("casefold", 1, str.casefold, deterministic=True)

    def progress(self) -> dict[tuple[Topic, int], int]:
        return {(topic, partition): at for topic, partition, at in self._db.execute("SELECT * FROM progress")}

    def add(self, entries: Sequence[Entry], progress: Offsets, complete: bool) -> None:
        records: list[tuple[Any, ...]] = []
        refusals: list[tuple[Any, ...]] = []
        rules: dict[tuple[str, str, str], int] = {}
        snapshots: dict[tuple[str, str], tuple[Entry, Heading]] = {}
        mentions: dict[tuple[str, str], int] = {}
        with self._db as db:
            for entry in entries:
                item, thread = entry.item, self._thread(entry)
                heading = item.snapshot if isinstance(item, AcceptedMessage) else None
                order = entry.written, entry.turn
                records.append((entry.place, entry.workspace, thread, *order, heading is not None, encode(item)))
                if isinstance(item, Refusal):
                    refusals += _refusal_rows(entry, item, thread)
                    for rule in ((entry.workspace, found.rule, found.source) for found in item.violations):
                        rules[rule] = min(entry.at, rules.get(rule, entry.at))
                if entry.story is not None:
                    story = entry.workspace, entry.story
                    if heading:
                        snapshots[story] = entry, heading
                    else:
                        mentions[story] = max(entry.at, mentions.get(story, 0))
            db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", records)
            db.executemany("INSERT OR IGNORE INTO refusals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", refusals)
            db.executemany(_PUT_RULE, ((*rule, at) for rule, at in rules.items()))
            db.executemany(_PUT_SNAPSHOT, (_story_row(*story, *last) for story, last in snapshots.items()))
            db.executemany(_PUT_MENTION, ((*story, at, story[1].casefold()) for story, at in mentions.items()))
            db.executemany("REPLACE INTO progress VALUES (?, ?, ?)", ((*log, at) for log, at in progress.items()))
            db.execute("UPDATE about SET complete = ?1 WHERE complete != ?1", (complete,))

    def trim(self, starts: Offsets) -> None:
        """Forget what lies before the partitions' first offsets."""
        spans = [(place_of(*log, 0), place_of(*log, start) - 1) for log, start in starts.items()]
        with self._db as db:
            spans = [s for s in spans if db.execute("DELETE FROM records WHERE place BETWEEN ? AND ?", s).rowcount]
            if not spans:
                return
            self._threads.clear()
            db.executemany("DELETE FROM refusals WHERE place BETWEEN ? AND ?", spans)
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
                "UPDATE stories SET snapshot = NULL, heading = NULL, words = casefold(story)"
                " WHERE snapshot BETWEEN ? AND ?",
                spans,
            )

    def _thread(self, entry: Entry) -> int:
        key = workspace, story, *rest = entry.workspace, entry.story, entry.correlation, _is_accepted(entry)
        if (thread := self._threads.get(key)) is None:
            if len(self._threads) >= _REMEMBERED_THREADS:
                self._threads.clear()
            row = workspace, NO_STORY if story is None else story, *rest
            thread = self._threads[key] = self._db.execute(_PUT_THREAD, row).fetchone()[0]
        return thread


def _is_accepted(entry: Entry) -> bool:
    return isinstance(entry.item, AcceptedMessage)


def _story_row(workspace: str, story: str, entry: Entry, heading: Heading) -> tuple[Any, ...]:
    words = f"{story}\n{heading.slug}\n{heading.headline}".casefold()
    return workspace, story, entry.at, entry.place, words, encode(heading)


def _refusal_rows(entry: Entry, refusal: Refusal, thread: int) -> Iterator[tuple[Any, ...]]:
    sources: set[str] = set()
    for rule, source in {found.rule: found.source for found in refusal.violations}.items():
        rank = 2 if source in sources else min(1, len(sources))
        sources.add(source)
        yield entry.workspace, rule, rank, entry.at, entry.place, refusal.attempts, thread, refusal.producer
