"""A running bus of the last release, upgraded one process at a time while producers publish on both paths."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import release
from tests.harness import SOMGATE, headers, story_on
from tests.messages import rules, snapshot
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
