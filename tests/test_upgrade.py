"""Upgrades from the last release: of a stopped folder, and of a running bus one process at a time."""

import json
import secrets
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import pytest

from tests import release
from tests.harness import SOMGATE, environment, headers, story_on
from tests.messages import rules, snapshot
from tests.somgate.commands import running
from tests.somgate.test_up import Up
from tests.story_messages import Desk
from tests.streams.registry.test_key_rotation import Load


@pytest.mark.timeout(400)
def test_a_rolling_upgrade_loses_nothing_and_the_bus_gains_its_record(new_bus, tmp_path):
    bus, released = new_bus(partitions=2, verdict_wait_seconds=3), release.unpack(tmp_path / "release")
    roles = [bus.add_worker(), bus.add_worker(), bus.add_ingress()]
    for role in roles:
        role.command = [*released, role.command[-1]]
        role.start()
    bus.wait_for_balance()
    bus.ingresses[0].wait()
    client, limited = bus.connect(), bus.connect(daily_quota=1)
    killed = [snapshot(story_on(bus, partition), story_type="KILLED") for partition in (0, 1)]
    assert [client.publish(each).status_code for each in killed] == [202, 202]
    assert limited.publish(snapshot()).status_code == 202

    assert bus.registry.bus is None
    stranger = bus.add_worker(signing_key=secrets.token_hex(32)).start()
    assert "signed with another key" in stranger.complaint()

    load = Load(bus, client)
    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(load.run, "http", load.over_http), pool.submit(load.run, "direct", load.direct)]
        try:
            for role in roles:
                assert role.stop().process.returncode == 0
                role.command = [*SOMGATE, role.command[-1]]
                role.start().wait()
                bus.wait_for_balance()
                load.wait_for_more(running)
        finally:
            load.stopping.set()
        for job in running:
            job.result()

    on_topic = [headers(record)["message_id"] for record in bus.accepted(client.workspace)]
    assert sorted(on_topic) == sorted(
        load.accepted["http"] + load.accepted["direct"] + [k["message_id"] for k in killed]
    )
    assert bus.values_of("refused") == []
    assert not any("Rebuilding" in worker.log.read_text() for worker in bus.workers)
    for message in killed:
        assert client.publish(message).status_code == 200
        assert rules(client.publish(snapshot(message["payload"]["story_id"], 2)).json()) == ["story_type.left_terminal"]
    assert rules(limited.publish(snapshot()).json()) == ["quota.exceeded"]
    assert (bus.registry.bus.partitions, len(bus.registry.bus.topic_ids)) == (2, 7)


@pytest.mark.timeout(400)
def test_beside_an_old_worker_no_message_goes_back_and_forth_and_stories_begin_with_the_last_upgrade(new_bus, tmp_path):
    bus = new_bus(partitions=2, verdict_wait_seconds=30)
    old, new, old_ingress, new_ingress = bus.add_worker(), bus.add_worker(), bus.add_ingress(), bus.add_ingress()
    released = release.unpack(tmp_path / "release")
    for role in (old, old_ingress):
        role.command = [*released, role.command[-1]]
    for role in (old, new, old_ingress, new_ingress):
        role.start()
    bus.wait_for_balance()
    through_old = bus.connect()
    through_new = copy(through_old)
    through_old.ingress, through_new.ingress = old_ingress.wait(), new_ingress.wait()
    ways = [
        lambda life: [through_old.publish(each).json() for each in life],
        lambda life: [through_new.publish(each).json() for each in life],
        lambda life: through_new.bulk(life).json()["events"],
        lambda life: [bus.verdict(each) for each in through_new.backlog(life, partition=0)],
    ]

    def notes_on_new_stories():
        desks = [(Desk(story_on(bus, partition)), way) for partition in (0, 1) for way in ways]
        verdicts = [verdict for desk, way in desks for verdict in way(desk.life())]
        assert all(verdict["accepted"] for verdict in verdicts)
        return [desk for desk, _ in desks], Counter(rule for verdict in verdicts for rule in rules(verdict))

    desks, notes = notes_on_new_stories()
    assert notes == {}
    written = Counter(json.loads(record.value()).get("message_id") for record in bus.records("intake"))
    assert max(count for message_id, count in written.items() if message_id) == 2  # one forward at most
    assert "Until every worker is upgraded" in new.log.read_text()
    admin = bus.connect(through_new.workspace, role="admin")
    admin.ingress = new_ingress

    def reset(desk):
        return admin.request("POST", f"stories/{desk.story_id}/reset").status_code

    assert {reset(desk) for desk in desks} == {503}
    assert old.ready()

    old.stop().command = [*SOMGATE, "worker"]
    old.start().wait()
    bus.wait_for_balance()
    assert notes_on_new_stories()[1] == {"story.killed": 8}
    for desk in desks:
        assert rules(through_new.publish(desk.event("telling.started")).json()) == ["story.killed"]
        assert reset(desk) == 200


@pytest.mark.timeout(400)
def test_in_a_folder_of_the_last_release_a_telling_for_a_killed_story_gets_the_note(kafka_address, tmp_path):
    folder, settings = tmp_path / "bus", environment(topic_prefix=f"t{secrets.token_hex(4)}.", partitions=2)
    arguments = ["up", "--data-dir", folder, "--port", 0, "--kafka", kafka_address]
    killed, live = Desk(), Desk()

    released, for_its_children = release.unpack(tmp_path / "release"), {"PYTHONPATH": str(tmp_path / "release")}
    with running([*released, *arguments], log := tmp_path / "old.log", settings | for_its_children) as process:
        bus = Up(process, folder, log)
        assert {bus.settled(killed.snapshot("KILLED")), bus.settled(live.snapshot())} <= {200, 202}
        assert rules(bus.client.publish(killed.event("telling.started")).json()) == []
        process.send_signal(signal.SIGINT)
        assert process.wait(90) == 0

    with running([*SOMGATE, *arguments], log := tmp_path / "new.log", settings) as process:
        client = Up(process, folder, log).client
        for message in (killed.event("telling.started"), killed.stray("link.committed")):
            assert rules(client.publish(message).json()) == ["story.killed"]
        response = client.publish(live.event("telling.started"))
        assert (response.status_code, rules(response.json())) == (202, [])
    logged = "".join(each.read_text() for each in folder.rglob("worker*.log"))
    assert (logged.count("Indexing a table"), logged.count("Rebuilding")) == (1, 0)
