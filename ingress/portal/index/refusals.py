"""Queries about refusals.

The table is ordered by rule and time. So a list merges one range for each rule, and the chart
sums one range for each rule and interval: neither sorts. One story's refusals are few enough to sort.
"""

import heapq
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from ingress.portal.index.database import is_complete
from ingress.portal.index.items import Refusal
from ingress.portal.index.stories import IN_THREADS, item_at, threads_of
from ingress.portal.paging import LARGEST, Page, page_of, position
from ingress.portal.shapes import Chart, RefusalFilter, RefusalQuery, Series
from streams.clock import iso

MOST_INTERVALS = 72
_STEP_SECONDS = (5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_HOUR_MS, _DAY_MS = 3_600_000, 86_400_000
_OF_STORY = f"refusals INDEXED BY refusals_by_thread WHERE {IN_THREADS}"
_OF_RULE = "refusals WHERE workspace = :workspace AND rule = :each"


class _Selection:
    """Picks one row of each matching refusal: that of its first violation that fits the filter."""

    def __init__(self, db: sqlite3.Connection, workspace: str, wanted: RefusalFilter) -> None:
        self._db = db
        self._wanted = wanted
        self.by_story = wanted.story_id is not None
        self.values: dict[str, Any] = {
            "workspace": workspace,
            "rule": wanted.rule,
            "source": wanted.source,
            "producer": wanted.producer,
            "since": 0 if wanted.since is None else _milliseconds(wanted.since),
            "until": LARGEST if wanted.until is None else _milliseconds(wanted.until),
            "threads": None if wanted.story_id is None else threads_of(db, workspace, wanted.story_id),
        }
        tests = [] if wanted.rule else ["rank <= 1" if wanted.source else "rank = 0"]
        named = ("producer", "rule", "source") if self.by_story else ("producer",)
        tests += [f"{name} = :{name}" for name in named if self.values[name] is not None]
        self.rows = " AND ".join([_OF_STORY if self.by_story else _OF_RULE, *tests])

    def rules(self) -> Iterator[str]:
        """Those that occur in the workspace and fit the filter."""
        following = "SELECT rule, source FROM refusals WHERE workspace = ? AND rule > ? ORDER BY rule LIMIT 1"
        rule = ""
        while row := self._db.execute(following, (self.values["workspace"], rule)).fetchone():
            rule, source = row
            if self._wanted.rule in (None, rule) and self._wanted.source in (None, source):
                yield rule


def listed(db: sqlite3.Connection, workspace: str, query: RefusalQuery) -> Page[Refusal]:
    """Newest first."""
    selection = _Selection(db, workspace, query)
    at, place = min(position(query.cursor, (LARGEST, 0)), (selection.values["until"], 0))
    values = selection.values | {"at": at, "place": place, "limit": query.limit + 1}
    sql = (
        f"SELECT at, place FROM {selection.rows} AND at >= :since AND (at, place) < (:at, :place)"
        " ORDER BY at DESC, place DESC LIMIT :limit"
    )
    ranges = [db.execute(sql, values | {"each": rule}) for rule in ([""] if selection.by_story else selection.rules())]
    rows = list(islice(heapq.merge(*ranges, reverse=True), query.limit + 1))
    return page_of(rows, query.limit, lambda row: item_at(db, row[1]), lambda row: row, is_complete(db))


def chart(db: sqlite3.Connection, workspace: str, wanted: RefusalFilter, now: int) -> Chart:
    selection = _Selection(db, workspace, wanted)
    values, rules = selection.values, list(selection.rules())
    until = now + 1 if wanted.until is None else values["until"]
    since = values["since"]
    if wanted.since is None:
        first = "SELECT min(at) FROM refusals WHERE workspace = ? AND rule = ?"
        since = max(0, min([until - _HOUR_MS, *(db.execute(first, (workspace, rule)).fetchone()[0] for rule in rules)]))
    until = max(since, until)
    step = _step(until - since)
    start = since - since % step
    edges = range(start, max(until, start + 1), step)

    counts: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(edges))
    during = f"FROM {selection.rows} AND at >= :since AND at < :until"
    if selection.by_story:
        sql = f"SELECT rule, (at - {start}) / {step}, sum(attempts) {during} GROUP BY 2, 1"
        for rule, interval, count in db.execute(sql, values | {"since": since, "until": until}):
            counts[rule][interval] = count
    else:
        sql = f"SELECT sum(attempts) {during}"
        for rule in rules:
            for interval, edge in enumerate(edges):
                values |= {"each": rule, "since": max(edge, since), "until": min(edge + step, until)}
                if count := db.execute(sql, values).fetchone()[0]:
                    counts[rule][interval] = count
    series = sorted((Series(rule, sum(each), each) for rule, each in counts.items()), key=lambda s: (-s.total, s.rule))
    return Chart(iso(start), step // 1000, len(edges), sum(each.total for each in series), series, is_complete(db))


def _step(span: int) -> int:
    """The shortest round interval that covers the span, wherever it starts."""
    needed = -(-span // (MOST_INTERVALS - 1))
    return next((step * 1000 for step in _STEP_SECONDS if step * 1000 >= needed), -(-needed // _DAY_MS) * _DAY_MS)


def _milliseconds(instant: datetime) -> int:
    return min(max(0, round(instant.timestamp() * 1000)), 253_402_300_799_000)  # the years 1970 to 9999
