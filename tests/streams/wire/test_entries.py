"""Format 1, byte for byte. Changelogs outlive releases: a change here needs a new FORMAT and a way across."""

from itertools import product
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from streams.gateway.stories.belonging import references, story_terms
from streams.gateway.stories.links import Link, Telling, Tie
from streams.gateway.stories.sequence import Kill, Story, as_json
from streams.wire import changelog as engine_entries
from streams.wire import judge_tables as judge_entries
from streams.wire.changelog import Origin, OwnerRecord, Progress

entries = SimpleNamespace(**vars(engine_entries) | vars(judge_entries))  # they share the changelog
STORY = Story(2**70, "2026-03-14T09:30:00Z", "ACTIVE", "c", as_json(["slug"]), as_json({"a": "VIDEO"}), "mam", "ncs")


@pytest.mark.parametrize(
    ("value", "stored", "decode"),
    [
        (
            STORY,
            b'[1180591620717411303424,"2026-03-14T09:30:00Z","ACTIVE","c",["slug"],{"a":"VIDEO"},"mam","ncs",null]',
            entries.decode_story,
        ),
        (
            Story(3, "t3", "ARCHIVED", "c", as_json([]), as_json({}), "ncs", "ncs", Kill("KILLED", 2, "t2")),
            b'[3,"t3","ARCHIVED","c",[],{},"ncs","ncs",["KILLED",2,"t2"]]',
            entries.decode_story,
        ),
        (
            Progress(7, {"lane": (3, 1000)}, "id", 8),
            b'{"next":7,"senders":{"lane":[3,1000]},"intake_id":"id","partitions":8}',
            entries.decode_progress,
        ),
        (OwnerRecord(1, 5, None), b'{"format":1,"generation":5,"claims_from":null}', entries.decode_owner),
        (
            OwnerRecord(1, 5, None, app_version=1),
            b'{"format":1,"generation":5,"claims_from":null,"app_version":1}',
            entries.decode_owner,
        ),
        (Origin(1, "id", 1000), b'{"format":1,"changelog_id":"id","current_at":1000}', entries.decode_origin),
        ((20_000, 12), b"[20000,12]", entries.decode_usage),
    ],
)
def test_values_keep_their_bytes(value, stored, decode):
    assert entries.encode(value) == stored
    assert decode(stored) == value


def test_keys_keep_their_bytes():
    kinds = "STORY", "PACK", "USAGE", "PROGRESS", "OWNER", "ID", "APPLIED", "ORIGIN"
    assert (entries.FORMAT, b"".join(getattr(entries, kind) for kind in kinds)) == (1, b"stqpoiam")
    assert entries.partition_key(entries.OWNER, 258) == b"o\x01\x02"
    assert entries.USAGE + entries.usage_key(3, "client") == b"q\x00\x03client"
    assert entries.pack_key(1, 2, 3, 4).hex() == "74000100000000000000020000000000000003" + "0004"


def test_id_packs_keep_their_bytes():
    value = entries.timed(b"0123456789abcdef", 258)
    stored = b"\x81\xc4\x05iw\x00id\xc4\x160123456789abcdef\x00\x00\x00\x00\x01\x02"
    assert entries.encode_pack({b"iw\0id": value}) == stored
    assert entries.split_timed(entries.decode_pack(stored)[b"iw\0id"]) == (b"0123456789abcdef", 258)


def test_a_story_that_was_stored_without_its_kill_is_still_killed():
    assert entries.decode_story(b'[2,"t2","SPIKED","c",[],{},"ncs","ncs"]').kill == Kill("SPIKED", 2, "t2")


def test_links_keep_their_bytes():
    link = Link(b"c", b"a", "clip", "six", "CLEARED", False, 5, "0:1", 2, b"s", Tie.FIRM, True, (b"f",), (b"o",))
    stored = b"\x9f\xc4\x01c\xc4\x01a\xa4clip\xa3six\xa7CLEARED\xc2\x05\xa30:1\x02\xc4\x01s\x03\xc3\x91\xc4\x01f"
    stored += b"\x91\xc4\x01o\xc2"
    assert (entries.encode_row(link), entries.decode_link(stored)) == (stored, link)
    assert entries.encode_row(Telling("t1", None)) == b"\x92\xa2t1\xc0"
    assert entries.STAMP.pack(1, 2) == b"\0\0\0\1\0\2"
    assert entries.LINK + entries.TELLING + entries.BARE_TIE + entries.LONG_NAME == b"kgln"
    assert references("news", "any", "Link", None).link.hex() == "6ca6e5cbd8f25c2a80d845a3dddd2e49"


def test_the_index_changes_lead_from_the_entries_of_any_story_to_those_of_any_other():
    key, rows = b"w\0s", {None: set()}
    for correlation_id, asset_ids, kill in product("cCd", ["", "a", "ab", "ba", "bc"], [None, Kill("KILLED", 1, "t")]):
        assets = as_json(dict.fromkeys(asset_ids, "VIDEO"))
        terms = story_terms("w", correlation_id, asset_ids)
        terms |= {*map(entries.killed, terms), entries.ANY_KILLED} if kill else set()
        row = entries.encode(replace(STORY, correlation_id=correlation_id, assets_json=assets, kill=kill))
        rows[row] = {term + key for term in terms}
    for old, new in product(rows, rows):
        gone, come = entries.story_index_changes(key, old, new)
        assert (set(gone), set(come)) == (rows[old] - rows[new], rows[new] - rows[old])
