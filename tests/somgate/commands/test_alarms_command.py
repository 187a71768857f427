import json

from somgate.client import BusClient
from somgate.commands.auditing import alarms as command
from tests.harness import SOMGATE, until
from tests.somgate.commands.running import running, somgate_in_process, write_connection
from tests.story_messages import Desk
from tests.streams.delivery.queues import publish


def test_alarms_are_listed_followed_and_dismissed_and_users_text_stays_text(client, tmp_path):
    def alarms(*options):
        return somgate_in_process("alarms", *options, "--data-dir", tmp_path)

    def followed(count):
        def lines():
            return [line.split()[1:4] for line in log.read_text().splitlines() if "id=" in line]

        until(lambda: len(lines()) >= count, f"{count} lines")
        return lines()

    write_connection(client, tmp_path)
    assert (alarms().stdout, alarms().stderr) == ("", "No alarm is open.\n")
    desk, log = Desk("\x1b[2J"), tmp_path / "follow.log"
    publish(client, desk.snapshot("KILLED"), desk.event("telling.started"))
    _, row = (line.split() for line in alarms().stdout.splitlines())
    assert row[1:5] == ["on_air.killed", r"\x1b[2J", "-", desk.link_id]

    with running([*SOMGATE, "alarms", "--follow", "--data-dir", tmp_path], log):
        followed(1)
        assert alarms("--dismiss", row[0]).returncode == 2
        assert alarms("--dismiss", "unknown", "--reason", "x").returncode == 1
        assert json.loads(alarms("--dismiss", row[0], "--reason", "Off", "--json").stdout)["dismissal_reason"] == "Off"
        followed(2)
        brief = {"exposure_start": "2999-01-01T00:00:00Z", "exposure_end": "2999-01-01T00:00:01Z"}
        publish(client, desk.event("telling.exposed", telling_id=desk.correlation_id, **brief))
        assert followed(4) == [[word, "on_air.killed", r"story_id=\x1b[2J"] for word in ("OPENED", "closed") * 2]
    assert "closed already" in alarms("--dismiss", row[0], "--reason", "Again").stderr
    assert [len(json.loads(alarms(*more, "--json").stdout)) for more in ([], ["--all"])] == [0, 2]


def test_a_follower_fetches_the_whole_list_only_after_a_change(bus, client, monkeypatch):
    monkeypatch.setattr(command, "_WHOLE_LIST_SECONDS", 600)
    with BusClient(bus.url, token=bus.admin_token, workspace=client.workspace) as admin:
        lists, desk = command.whole_lists(admin), Desk()
        assert next(lists) is next(lists)
        publish(client, desk.snapshot("KILLED"), desk.event("telling.started"))
        assert [each.kind for each in next(lists).values()] == ["on_air.killed"]
