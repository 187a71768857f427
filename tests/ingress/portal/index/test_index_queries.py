"""The index's queries against plain Python over the same records."""

import random
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from itertools import product

import pytest

from ingress.portal.index import database
from ingress.portal.index.queries import refusals, stories
from ingress.portal.index.writing.entries import entry_of
from ingress.portal.index.writing.writer import IndexWriter
from ingress.portal.shapes import RefusalFilter, RefusalQuery, StorySearch, TimelineQuery
from streams.bus.clock import iso
from streams.gateway.rules import rule_for
from streams.gateway.stages import Labels
from streams.gateway.verdict import Finding, refuse_for
from streams.wire.records import Arrival, refusal_record
from tests.messages import encode, event, snapshot

START = 1_780_000_000_000
RULES = ["envelope.type", "envelope.enum", "som_version.pre_1_0", "payload.message_type_mismatch"]


def refused(offset, at, rule_ids=RULES[:1], workspace="w", producer="p", story="s", attempts=None):
    verdict = refuse_for([Finding(rule_for(each).source, each, "") for each in rule_ids])
    arrival = Arrival("http", at, None, None, workspace, producer)
    value = refusal_record(verdict, Labels(story_id=story), arrival, b"", attempts=attempts)
    return entry_of("refused", 0, offset, at, value, {})


def accepted(offset, message):
    headers = {"workspace": b"w", "producer": b"p", "received_at": iso(START).encode(), "intake": b"0:%d" % offset}
    return entry_of("accepted", 0, offset, START, encode(message), headers)


def instant(ms):
    return ms and datetime.fromtimestamp(ms / 1000, UTC)


@pytest.fixture
def db(tmp_path):
    with closing(database.open_to_write(tmp_path / "index.sqlite", "ids")) as opened:
        yield opened


def test_every_mix_of_filters_lists_and_counts_what_a_plain_scan_finds(db):
    chance = random.Random(6)
    entries = [
        refused(
            offset,
            START + chance.randrange(60) * 60_000,
            chance.choices(RULES, k=chance.randint(1, 4)),
            *(chance.choice(among) for among in ("ww2", "pq", "st", (None, None, 7))),
        )
        for offset in range(400)
    ]
    IndexWriter(db).add(entries, {}, True)
    spans = [(None, None), (START + 600_000, START + 1_800_000)]
    for rule, source, producer, story, (since, until) in product(
        [None, *RULES[1:3]], [None, "schema", "policy"], [None, "p"], [None, "s"], spans
    ):
        expected = [
            (entry, fitting[0].rule)
            for entry in sorted(entries, key=lambda entry: (entry.at, entry.place), reverse=True)
            if entry.workspace == "w" and producer in (None, entry.item.producer) and story in (None, entry.story)
            if since is None or since <= entry.at < until
            if (fitting := [f for f in entry.item.violations if rule in (None, f.rule) and source in (None, f.source)])
        ]
        wanted = {"rule": rule, "source": source, "producer": producer, "story_id": story}
        wanted |= {"since": instant(since), "until": instant(until)}

        query, listed = RefusalQuery(**wanted, limit=17), []
        while (page := refusals.listed(db, "w", query)).next:
            listed, query.cursor = listed + page.items, page.next
        assert listed + page.items == [entry.item for entry, _ in expected], wanted

        chart, counts = refusals.chart(db, "w", RefusalFilter(**wanted), START + 7_200_000), Counter()
        start = datetime.fromisoformat(chart.start).timestamp() * 1000
        for entry, first in expected:
            counts[first, (entry.at - start) // (chart.step_seconds * 1000)] += entry.item.attempts
        assert {(s.rule, at): n for s in chart.series for at, n in enumerate(s.counts) if n} == counts, wanted


def test_trimming_forgets_all_that_came_from_the_removed_records(db):
    writer = IndexWriter(db)
    old = [accepted(0, snapshot("gone")), accepted(1, snapshot("s", headline="Secret")), refused(0, START, RULES)]
    writer.add([*old, accepted(2, snapshot("kept")), refused(1, START + 1)], {}, True)
    writer.trim({("accepted", 0): 2, ("refused", 0): 1})
    found = stories.search(db, "w", StorySearch()).items
    assert [(each.story_id, bool(each.snapshot), each.accepted, each.refused) for each in found] == [
        ("s", False, 0, 1),
        ("kept", True, 1, 0),
    ]
    assert stories.search(db, "w", StorySearch(q="secret")).items == []
    assert [each.id for each in refusals.listed(db, "w", RefusalQuery()).items] == ["refused-0-1"]
    assert not any(word in "".join(db.iterdump()) for word in ("gone", RULES[1]))

    writer.add([accepted(3, snapshot("gone", 2))], {}, True)
    assert [each.id for each in stories.timeline(db, "w", TimelineQuery(story_id="gone")).items] == ["accepted-0-3"]


def test_a_type_without_a_schema_may_hold_anything_under_a_snapshots_names():
    payload = {"story_id": {"a": 1}, "headline": [10**400], "sequence_number": "x"}
    entry = accepted(0, event("weather.alert", payload=payload))
    assert (entry.story, entry.item.snapshot) == (None, None)


@pytest.mark.parametrize(
    ("change", "topic_ids", "kept"),
    [
        ("SELECT 1", "ids", 1),
        ("SELECT 1", "other ids", 0),
        *((f"PRAGMA user_version = {n}", "ids", 0) for n in (1, 999)),
    ],
)
def test_an_index_is_kept_only_with_this_format_and_these_topics(db, tmp_path, change, topic_ids, kept):
    IndexWriter(db).add([refused(0, START)], {("refused", 0): 1}, True)
    db.execute(change)
    db.close()
    with closing(database.open_to_write(tmp_path / "index.sqlite", topic_ids)) as reopened:
        assert (
            len(refusals.listed(reopened, "w", RefusalQuery()).items) == len(IndexWriter(reopened).progress()) == kept
        )


@pytest.mark.parametrize(
    ("headline", "words"),
    [
        ("São Paulo", "Sao"),
        ("Sao Paulo", "SÃO"),
        ("The crews\u2019 vote", "crews'"),
        ("Łódź and Tromsø", "tromso lodz"),
    ],
)
def test_search_minds_neither_accents_nor_the_shape_of_a_quote(db, headline, words):
    IndexWriter(db).add([accepted(0, snapshot("s", headline=headline)), accepted(1, snapshot("t"))], {}, True)
    assert [each.story_id for each in stories.search(db, "w", StorySearch(q=words)).items] == ["s"]


def test_a_headline_is_found_with_the_quotes_and_punctuation_that_are_copied_with_it(db):
    headlines = {"a": "Gales close the bridge", "b": 'Mayor: "We won\'t pay"', "?": "Ferry"}
    entries = [accepted(at, snapshot(story, headline=text)) for at, (story, text) in enumerate(headlines.items())]
    IndexWriter(db).add(entries, {}, True)
    for query, story in [
        ('"Gales close the bridge"', "a"),
        ("\u201cGales close the bridge.\u201d", "a"),
        ("« gales close »", "a"),
        ("'gales close',", "a"),
        ('"Mayor: \u2018We won\u2019t pay\u2019"', "b"),
        ("?", "?"),
    ]:
        assert [each.story_id for each in stories.search(db, "w", StorySearch(q=query)).items] == [story], query
