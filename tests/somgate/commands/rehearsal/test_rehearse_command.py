"""Rehearsals of one mixed history, which a real bus has judged."""

import json
import os
import pty
import subprocess
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from somgate.commands import topic_reader
from streams import kafka
from streams.bus.clock import iso, now_ms
from streams.gateway.stages import DAY_MS
from tests.harness import SOMGATE, environment, headers, until
from tests.messages import encode, event, padded, snapshot
from tests.somgate.commands.running import settings_of, somgate, somgate_in_process
from tests.story_messages import Desk

TYPE = "acme.graphic"
NO_CHANGE = {"newly_refused": 0, "newly_accepted": 0, "refused_otherwise": 0, "newly_noted": 0, "changes": []}


def send(client, message, status=202):
    answer = client.publish(message)
    assert answer.status_code == status, answer.text
    return message["message_id"] if isinstance(message, dict) else None


@pytest.fixture(scope="module")
def past(bus):
    until(lambda: now_ms() % DAY_MS < DAY_MS - 60_000, "a day that holds the whole quota", 70, pause=1)
    desk = bus.connect(name="Desk \x1b[2J")
    workspace, ids = desk.workspace, SimpleNamespace()
    admin, graphics = bus.connect(workspace, role="admin"), bus.connect(workspace, message_types=[TYPE], daily_quota=2)
    send(desk, snapshot("before the reset", system_id="other"))
    assert admin.request("POST", "reset").ok
    assert admin.request("PUT", f"schemas/{TYPE}", {"required": ["layer"]}).ok
    send(desk, snapshot("old"))
    since = now_ms() + 1
    until(lambda: now_ms() > since, "the next millisecond", pause=0)

    ids.trespass = send(desk, snapshot("old", 3, system_id="other"))
    ids.stale = send(desk, snapshot("old", 2), 409)
    for message in (life := Desk()).life():
        send(desk, message)
    ids.after_kill = send(desk, life.event("link.committed"))
    send(desk, first := snapshot("handed"))
    send(desk, first, 200)
    send(desk, snapshot("handed", 2, message_id=first["message_id"]), 409)
    assert admin.request("POST", "stories/handed/handoff", {"owner": "other"}).ok
    assert desk.direct(snapshot("handed", 2, system_id="other"))["status"] == 202
    send(desk, snapshot("again", 5))
    assert admin.request("POST", "stories/again/reset").ok
    send(desk, snapshot("again", 1, system_id="other"))
    send(desk, snapshot("erased"))
    send(desk, snapshot("erased", 2, system_id="other"))
    send(desk, snapshot("erased", 2), 409)
    assert admin.request("POST", "stories/erased/erase", {"reason": "A court order"}).ok
    send(desk, snapshot("erased", 2), 409)
    ids.bare = send(graphics, event(TYPE), 400)
    ids.layered = send(graphics, event(TYPE, payload={"layer": 1}))
    send(graphics, event(TYPE, payload={"layer": "top"}))
    ids.over_quota = send(graphics, event(TYPE, payload={"layer": "top"}), 429)
    ids.not_granted = send(graphics, snapshot(), 403)
    send(desk, b"{", 400)
    send(desk, padded(snapshot(), 240_001), 413)
    assert desk.request("POST", "/v1/tenants/another/messages", snapshot()).status_code == 403
    until(lambda: len(bus.values_of("refused", workspace=workspace)) == 10, "the ingress's own refusals")
    options = "--workspace", workspace, "--since", iso(since)
    return SimpleNamespace(bus=bus, workspace=workspace, desk=desk, graphics=graphics, ids=ids, options=options)


def rehearse(past, *options, run=somgate_in_process, **settings):
    done = run("rehearse", *past.options, "--json", *options, **settings_of(past.bus), **settings)
    report = json.loads(done.stdout)
    assert done.returncode == bool(report["changes"]), done.stderr
    return report


def listed(report):
    return {
        (each["change"], each["rule"], example["message_id"], example["knock_on"])
        for each in report["changes"]
        for example in each["examples"]
    }


def left_out(report):
    return {each["cause"]: each["count"] for each in report["not_rehearsed"]}


def test_without_a_change_every_verdict_is_reproduced_and_none_changes(past):
    report = rehearse(past)
    assert report.items() >= (NO_CHANGE | {"rehearsed": 23}).items()
    assert left_out(report).items() >= {"erased": 3, "not_kept": 1, "turned_away": 1}.items()
    assert "not_reproduced" not in left_out(report)


def test_policies_and_grants_change_verdicts_both_ways_and_nothing_is_written(past, tmp_path):
    connections = {past.graphics.client_id: {"system_ids": ["*"], "rate_limit": 5}}
    policy = {"ownership": "refuse", "killed_stories": "refuse", "connections": connections}
    (file := tmp_path / "bus.yaml").write_text(json.dumps({"format": 1, "workspaces": {past.workspace: policy}}))

    def written():
        found = [past.bus.values_of(name, workspace=past.workspace) for name in ("admin", "refused")]
        return found, len(past.bus.accepted(past.workspace))

    before, ids = written(), past.ids
    report = rehearse(past, "--config", file)
    assert listed(report) == {
        ("newly_refused", "story.not_owner", ids.trespass, False),
        ("newly_refused", "story.killed", ids.after_kill, False),
        ("newly_accepted", "sequence_number.not_increasing", ids.stale, True),
        ("newly_accepted", "quota.exceeded", ids.over_quota, False),
        ("newly_accepted", "producer.message_type_not_allowed", ids.not_granted, False),
    }
    assert left_out(report).items() >= {"rate_limit": 1, "house_rules": 3}.items()
    assert written() == before


def test_a_schema_is_replaced_or_removed(past, tmp_path):
    (file := tmp_path / "schema.json").write_bytes(encode({"properties": {"layer": {"type": "string"}}}))
    assert listed(rehearse(past, "--schema", f"{TYPE}={file}")) == {
        ("newly_accepted", "vendor.required", past.ids.bare, False),
        ("newly_refused", "vendor.type", past.ids.layered, False),
    }
    removed = rehearse(past, "--schema", f"{TYPE}=none")
    assert removed.items() >= {"newly_accepted": 1, "newly_refused": 1}.items()
    assert "untried" not in left_out(removed)


def test_a_misspelt_name_or_a_missing_change_is_no_all_clear(past, tmp_path):
    (schema := tmp_path / "schema.json").write_text("{}")
    (file := tmp_path / "bus.yaml").write_text(json.dumps({"format": 1, "workspaces": {"nws": {}}}))
    for options, words in [
        (["--schema", f"acme.grafic={schema}", "--config", file], "of the workspace 'nws', the type 'acme.grafic'."),
        ([], "No change was given."),
    ]:
        done = somgate_in_process("rehearse", *past.options, *options, **settings_of(past.bus))
        assert words in done.stdout
        assert "No verdict would change" not in done.stdout
        assert done.returncode == bool(options)


def test_a_rule_sees_nothing_erased_or_reset_and_a_terminal_gets_a_bar_and_plain_text(past, tmp_path):
    (rules := tmp_path / "rules.py").write_text(
        "def no_trespass(message, story):\n"
        "    print('saw', message['payload'].get('story_id'))\n"
        "    if story and story['owner'] != message['originating_system']['system_id']:\n"
        "        return 'Not yours.'\n"
    )
    ours, theirs = pty.openpty()
    command = [*SOMGATE, "rehearse", "--workspace", past.workspace, "--since", "7d", "--rules", str(rules)]
    env = environment(**settings_of(past.bus)) | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=env, text=True) as process:
        os.close(theirs)
        terminal = b""
        with suppress(OSError):
            while more := os.read(ours, 4096):
                terminal += more
        os.close(ours)
        text = process.stdout.read()
    assert process.returncode == 1
    assert all(each in terminal for each in (b"Rehearsing", b"100%", b"saw old"))
    assert not any(each in terminal for each in (b"saw erased", b"saw before"))
    assert f"house.no_trespass  {past.workspace}/{past.desk.client_id} (Desk \\x1b[2J): 1\n" in text
    assert f"{past.ids.trespass}  old\n    The first would be told: Not yours.\n" in text
    assert "saw" not in text


def test_a_rule_that_raises_is_listed_with_its_cause_and_one_that_hangs_ends_the_rehearsal(past, tmp_path):
    (rules := tmp_path / "rules.py").write_text(
        "import time\n"
        "def faulty(message, story):\n"
        "    if message['payload'].get('story_id') == 'old':\n"
        "        return message['absent']\n"
        "    time.sleep(600)\n"
    )
    report = rehearse(past, "--rules", rules, run=somgate, rule_timeout_seconds=0.05)
    (change, *_) = report["changes"]
    assert (change["change"], change["rule"]) == ("newly_refused", "bus.internal_error")
    assert change["examples"][0]["message"].endswith(f"house.faulty failed: KeyError: 'absent' ({rules}, line 4)")
    assert "ran past its time limit" in change["examples"][1]["message"]
    assert "stopped" in left_out(report)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "2999-01-01"], "in the past"),
        (["--workspace", "absent"], "no workspace 'absent'"),
        (["--schema", TYPE], "TYPE=FILE"),
        (["--schema", "acme.other=none"], "has no schema"),
        (["--schema", f"{TYPE}={os.devnull}"], "It is empty"),
        (["--config", os.devnull], "1 fault"),
        (["--rules", "absent.py"], "no .py file"),
        (["--rules", ""], "is empty"),
        (["--rules", "a.py", "--rules", "none"], "--rules can be given only once"),
        (["--config", "a.yaml", "--config", "b.yaml"], "--config can be given only once"),
    ],
)
def test_a_wrong_call_exits_2(past, options, words):
    done = somgate_in_process("rehearse", *past.options, *options, **settings_of(past.bus))
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_it_says_what_retention_has_taken_and_what_was_sampled_or_unreadable(past, new_bus):
    """Copies of the real records, on a bus with no process."""
    bus = new_bus(partitions=1)
    bus.changes.create_workspace(past.workspace, ownership="refuse")
    producer, refusal = bus.producer(), past.bus.values_of("refused", workspace=past.workspace, status=403)[0]
    for record in past.bus.accepted(past.workspace):
        if headers(record).get("story_id") == "old":
            producer.produce(bus.topics.accepted, record.value(), headers=record.headers())
    producer.produce(bus.topics.accepted, b"junk")
    producer.produce(bus.topics.refused, encode(refusal | {"attempts": 40}))
    assert not producer.flush(30)
    kafka.admin(bus.settings).delete_before(bus.topics.accepted, {0: 1})

    report = rehearse(SimpleNamespace(bus=bus, options=past.options))
    gaps = {"retention": None, "earlier_state": None, "not_reproduced": 1, "sampled": 39, "unreadable": 1}
    assert left_out(report).items() >= gaps.items()
    assert report.items() >= NO_CHANGE.items()


def test_partitions_are_read_whole_however_little_is_held(new_bus, monkeypatch):
    bus, advances = new_bus(partitions=2), []
    for number in range(12):
        bus.default_producer.produce(bus.topics.accepted, b"%d" % number, partition=number % 2)
    assert not bus.default_producer.flush(30)
    monkeypatch.setattr(topic_reader, "_HELD_BYTES", 3000)
    with closing(topic_reader.SideBySide(bus.settings, ["accepted"])) as reader:
        reader.on_progress = advances.append
        pairs = zip(reader.records("accepted", 0), reader.records("accepted", 1), strict=True)
        assert [int(record.value()) for pair in pairs for record in pair] == list(range(12))
    assert sum(advances) == reader.total == 12
