import json
import secrets
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from somgate.cli import app
from tests.harness import Client, until
from tests.messages import event, rules, snapshot
from tests.somgate.commands.running import settings_of, somgate, somgate_in_process


def test_each_change_takes_effect_on_the_running_bus_and_is_on_the_admin_topic(bus):
    def change(*arguments):
        variables = {f"SOMGATE_{name.upper()}": value for name, value in settings_of(bus).items()}
        done = CliRunner().invoke(app, [*arguments, "--json"], env=variables, catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    def holder(shown):
        return Client(bus, SimpleNamespace(**shown), shown["client_secret"])

    def soon(client, make_message, *expected):
        until(lambda: rules(client.publish(make_message()).json()) == list(expected), f"{expected} over HTTP")
        until(lambda: rules(client.direct(make_message())) == list(expected), f"{expected} from the intake")

    name = f"w{secrets.token_hex(4)}"
    change("workspace", "create", name, "--unknown-types", "refuse")
    first = holder(change("connection", "create", name, "Desk", "--system-id", "demo-ncs", "--type", "link.*"))
    assert rules(first.publish(snapshot()).json()) == ["producer.message_type_not_allowed"]
    assert rules(first.publish(event("link.rumoured")).json()) == ["message_type.unknown"]

    # What is newly allowed is never refused; what is newly forbidden follows as soon as it is read.
    change("workspace", "update", name, "--unknown-types", "allow")
    assert first.publish(event("link.rumoured")).status_code == 202
    change("connection", "update", first.client_id, "--type", "story.context")
    assert first.direct(snapshot())["status"] == 202
    change("connection", "suspend", first.client_id)
    soon(first, snapshot, "producer.not_registered")
    change("connection", "resume", first.client_id)
    assert first.publish(snapshot()).status_code == 202
    second = holder(change("connection", "rotate", first.client_id))
    assert second.publish(snapshot()).status_code == 202
    soon(first, snapshot, "producer.unauthenticated")
    change("connection", "delete", first.client_id)
    soon(second, snapshot, "producer.not_registered")
    assert change("connection", "list", name) == []

    records = bus.values_of("admin", workspace=name)
    assert [record["action"] for record in records] == [
        *("workspace.create", "connection.create", "workspace.update"),
        *(f"connection.{verb}" for verb in ("update", "suspend", "resume", "rotate", "delete")),
    ]
    assert records[3]["details"] == {"message_types": {"from": ["link.*"], "to": ["story.context"]}}
    assert all(record["who"].endswith("(command line)") for record in records)


def test_a_listing_shows_names_as_text_and_no_secret(bus):
    client = bus.connect(name="Desk\x1b[2J")
    _, row = somgate("connection", "list", client.workspace, **settings_of(bus)).stdout.splitlines()
    assert row.split() == [client.client_id, client.workspace, r"Desk\x1b[2J", "producer", "active", "*", "*"]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["workspace", "create", "no spaces"], 1, "name"),
        (["connection", "rotate", "nobody"], 1, 'There is no connection "nobody".'),
        (["connection", "create", "any", "Desk"], 2, "--system-id"),
    ],
)
def test_a_wrong_change_is_explained(bus, arguments, status, said):
    done = somgate(*arguments, **settings_of(bus))
    assert (done.returncode, done.stdout) == (status, "")
    assert said in done.stderr


def test_without_a_bus_the_ways_to_name_one_are_given(tmp_path):
    done = somgate("workspace", "list", cwd=tmp_path)
    assert (done.returncode, "SOMGATE_KAFKA" in done.stderr, "--data-dir" in done.stderr) == (2, True, True)


def test_the_flags_of_consumers_and_snapshots_reach_the_registry(bus):
    def run(*arguments):
        variables = {f"SOMGATE_{name.upper()}": value for name, value in settings_of(bus).items()}
        return CliRunner().invoke(app, [*arguments, "--json"], env=variables, catch_exceptions=False)

    def shown(members, *arguments):
        entry = json.loads(run(*arguments).stdout)
        return [entry[member] for member in members.split()]

    name, policy = f"w{secrets.token_hex(4)}", "killed_stories keep_snapshots own_topics"
    flags = "--killed-stories", "refuse", "--keep-snapshots"
    assert shown(policy, "workspace", "create", name, *flags) == ["refuse", True, False]
    create = "connection", "create", name, "Playout"
    flags = "--role", "consumer", "--start", "snapshots", "--max-receives", "3"
    client_id, *members = shown("client_id role system_ids start max_receives", *create, *flags)
    assert members == ["consumer", ["*"], "snapshots", 3]
    assert shown("max_receives", "connection", "update", client_id, "--max-receives", "none") == [None]
    assert shown("start", *create, "--role", "consumer", "--start", "2026-03-14 09:30") == ["2026-03-14T09:30:00+00:00"]
    assert run(*create, "--role", "consumer", "--start", "soon").exit_code == 2
    client_id, granted = shown("client_id read_snapshots", *create, "--system-id", "*", "--read-snapshots")
    assert granted
    assert shown("read_snapshots", "connection", "update", client_id, "--name", "Desk") == [True]
    assert shown("read_snapshots", "connection", "update", client_id, "--no-read-snapshots") == [False]
    assert shown(policy, "workspace", "update", name, "--no-keep-snapshots") == ["refuse", False, False]


def test_a_consumers_kill_wait_is_set_turned_off_and_checked(bus, client):
    def connection(*arguments):
        return somgate_in_process("connection", *arguments, "--json", **settings_of(bus))

    created = connection("create", client.workspace, "Playout", "--role", "consumer", "--kill-wait-seconds", 2.5)
    shown = json.loads(created.stdout)
    update = "update", shown["client_id"], "--kill-wait-seconds"
    assert (shown["kill_wait_seconds"], json.loads(connection(*update, "none").stdout)["kill_wait_seconds"]) == (
        2.5,
        None,
    )
    for wrong, cause in ("soon", "a number or 'none'"), ("0", "kill_wait_seconds"), ("nan", "kill_wait_seconds"):
        done = connection(*update, wrong)
        assert (done.returncode > 0, cause in done.stderr) == (True, True), done.stderr


def test_a_grant_is_warned_of_only_if_neither_som_nor_the_workspace_has_its_type(bus):
    name = bus.workspace()
    assert bus.admin("PUT", f"/v1/tenants/{name}/schemas/acme.graphic", data=b"{}").ok
    grants = "--system-id", "gfx", "--type", "acme.graphic", "--type", "acme.grafic", "--json"
    created = somgate_in_process("connection", "create", name, "Graphics", *grants, **settings_of(bus))
    client_id = json.loads(created.stdout)["client_id"]
    for done in created, somgate_in_process("connection", "update", client_id, *grants, **settings_of(bus)):
        assert ("acme.grafic" in done.stderr, "acme.graphic" in done.stderr) == (True, False)
