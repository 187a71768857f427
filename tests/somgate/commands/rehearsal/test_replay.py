"""Histories that are made up, for what a real one shows only after a long time or a restart."""

import tracemalloc

import pytest

from schemas import load_pack
from somgate.commands.config.draft import Draft
from somgate.commands.rehearsal import history, ledgers
from somgate.commands.rehearsal.history import Attempt
from somgate.commands.rehearsal.ledgers import Ledgers
from somgate.commands.rehearsal.replay import Replay, Setup
from somgate.commands.rehearsal.report import Report
from streams.gateway.conformance.som import SomStage
from streams.gateway.house import HouseRule
from streams.gateway.stages import DAY_MS, Gateway
from streams.registry.model import Connection, Workspace
from tests.messages import encode, snapshot
from tests.story_messages import Desk

NOT_OWNER = ("story.not_owner",)


@pytest.fixture(scope="module")
def replay():
    som = SomStage(load_pack(None))

    def setup(rules=(), daily_quota=None, **policy):
        desk = Connection("desk", "news", "Desk", 0, system_ids=("*",), daily_quota=daily_quota)
        house_rules = [HouseRule.of(each.__name__, each) for each in rules or ()]
        return Setup(Gateway(som, house_rules=house_rules), Draft([Workspace("news", 0, **policy), desk]))

    def replay(events, today=None, rules=None, **proposed):
        run = Replay(
            setup(**today or {}), setup(rules, **proposed), rules is not None, Ledgers(7 * DAY_MS), Report(0, 1)
        )
        run.run(events)
        return run

    return replay


def attempt(message, *violations, at=0, **more):
    return Attempt(at, (), "news", "desk", encode(message), message["message_id"], None, violations, **more)


def changes(run):
    return [(each["change"], each["rule"], each["count"], each["knock_on"]) for each in run.report.as_json()["changes"]]


def left_out(run):
    return {each["cause"]: each["count"] for each in run.report.as_json()["not_rehearsed"]}


def no_kills(message, story):
    return "No." if message["payload"].get("story_type") == "KILLED" else None


def remark(message, story):
    return {"note": "Hm."}


def test_the_record_says_what_the_bus_s_house_rules_did(replay):
    past = [attempt(snapshot(story_type="KILLED"), "house.no_kills"), attempt(snapshot(), notes=("house.remark",))]
    assert changes(replay(past)) == changes(replay(past, rules=[no_kills, remark])) == []
    assert changes(replay(past, rules=[])) == [("newly_accepted", "house.no_kills", 1, 0)]


def test_new_notes_and_other_refusals_are_listed_apart(replay):
    past = [attempt(snapshot(story_type="KILLED"), "house.former"), attempt(snapshot())]
    found = changes(replay(past, rules=[no_kills, remark]))
    assert found == [("refused_otherwise", "house.no_kills", 1, 0), ("newly_noted", "house.remark", 1, 0)]


def test_a_refused_kill_lets_through_what_it_had_stopped(replay):
    desk, strict = Desk(), {"killed_stories": "refuse"}
    past = [attempt(desk.snapshot()), attempt(desk.snapshot("KILLED"))]
    past += [
        attempt(desk.stray("link.committed"), "story.killed"),
        attempt(desk.snapshot(), "story_type.left_terminal"),
    ]
    assert changes(replay(past, strict, [no_kills], **strict)) == [
        ("newly_refused", "house.no_kills", 1, 0),
        ("newly_accepted", "story.killed", 1, 1),
        ("newly_accepted", "story_type.left_terminal", 1, 1),
    ]


def test_a_newly_accepted_message_takes_its_id_and_its_sequence_number(replay):
    first = snapshot("s")
    past = [attempt(first, "house.former"), attempt(first, "house.former"), attempt(snapshot("s"))]
    run = replay(past, rules=[])
    assert changes(run) == [
        ("newly_refused", "sequence_number.not_increasing", 1, 1),
        ("newly_accepted", "house.former", 1, 0),
    ]
    assert run.report.resends == 1


def test_a_policy_that_was_changed_meanwhile_is_not_put_down_to_the_proposal(replay):
    past = [attempt(snapshot("s")), attempt(snapshot("s", 2, system_id="other"), notes=NOT_OWNER)]
    past.append(attempt(snapshot("s", 2), "sequence_number.not_increasing"))
    run = replay(past, {"ownership": "refuse"}, ownership="refuse")
    assert (changes(run), left_out(run), run.report.rehearsed) == ([], {"not_reproduced": 1}, 2)


def test_an_owner_who_is_not_on_record_is_not_taken_for_a_trespasser(replay):
    trespasses = [attempt(snapshot("s", number, system_id="other"), notes=NOT_OWNER) for number in (8, 9)]
    run = replay([*trespasses, attempt(snapshot("s", 10)), attempt(snapshot("s", 11))], ownership="refuse")
    (change,) = run.report.as_json()["changes"]
    assert [each["message_id"] for each in change["examples"]] == [trespasses[1].message_id]
    assert left_out(run) == {"not_reproduced": 2}


def test_ids_and_quotas_go_by_the_time_on_record(replay):
    first = snapshot()
    past = [attempt(first), attempt(snapshot(), at=DAY_MS - 1), attempt(snapshot(), at=DAY_MS)]
    past.append(attempt(snapshot(message_id=first["message_id"]), at=7 * DAY_MS))
    run = replay(past, daily_quota=1)
    assert (changes(run), left_out(run)) == ([("newly_refused", "quota.exceeded", 1, 0)], {})


def test_memory_does_not_grow_with_the_history(replay, monkeypatch):
    monkeypatch.setattr(ledgers, "MOST_IDS", 10)
    monkeypatch.setattr(ledgers, "MOST_STORIES", 10)
    held = []

    def long_history():
        for number in range(300):
            desk = Desk()
            yield from map(attempt, (desk.snapshot(), desk.event("link.committed"), desk.event("telling.started")))
            if number in (99, 299):
                held.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        run = replay(long_history(), rules=[remark])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 200 * 100  # bytes for each story, which is less than one id takes
    assert (run.report.rehearsed, left_out(run)) == (900, {"forgotten": 580})


def test_refusals_are_put_in_order_without_holding_them_all(monkeypatch):
    monkeypatch.setattr(history, "_SORTED_BYTES", 5000)
    late = iter([attempt(snapshot(), at=at) for at in (2, 1, 4, 3, 6, 5, 8, 7)])
    in_order = history._sorted_within_reach(late)
    assert [next(in_order).at for _ in range(3)] == [1, 2, 3]
    assert next(late, None) is not None
