"""The kills, links and tellings that the upgrade finds in what each earlier release has accepted."""

from uuid import uuid4

import pytest

from streams.bus.clock import now_ms
from streams.gateway.stages import DAY_MS
from streams.kafka import partition_of
from streams.wire.judge_tables import LAST_UPDATE, LINK
from tests import release
from tests.harness import SOMGATE, headers, start_as, story_on, until
from tests.ingress.routes.test_links import CLEARED, links, publish, states
from tests.messages import rules
from tests.story_messages import Desk, asset
from tests.suite.forking import patched

EARLIER, LATER = "2026-03-14T10:00:00Z", "2026-03-14T11:00:00Z"
BLOCKED = {"compliance_gate_status": "BLOCKED"}
WAITING = "Waiting for other workers to upgrade"
# Today's `somgate`, which commits each step of the upgrade, and stays among the links for as long as a file exists.
HALTING = """
import os, sys, time
from streams.engine.group import migration
from streams.judge.upgrade import history, steps
migration._COMMIT_SECONDS, history._LEAST_RUN, history._LONGEST_RUN = 0, 4, 4
file, usual = sys.argv.pop(1), steps.Upgrade.steps
def halting(*arguments):
    for position in usual(*arguments):
        yield position
        while sum(position[1:]) > 20 and os.path.exists(file):
            print("Halted", flush=True)
            time.sleep(0.2)
            yield position
steps.Upgrade.steps = halting
"""


def run_release(bus, commit, folder):
    bus.delete_topics(bus.topics.alarms)  # the harness has made today's topics
    roles = start_as(release.unpack(folder / "release", commit), bus.add_worker(), bus.add_ingress())
    return [role.wait() for role in roles]


def correlation_on(bus, partition):
    ids = (str(uuid4()) for _ in range(10_000))
    return next(each for each in ids if partition_of(each.encode(), bus.layout.partitions) == partition)


def expire(bus, partition):
    topic, admin = bus.topics.accepted, bus.registry.admin
    admin.delete_before(topic, admin.offsets(topic, [partition]))


def marked_links(bus, admin, desk):
    """Those whose records an erasure of the story takes, whatever their header says."""
    assert admin.request("POST", f"stories/{desk.story_id}/erase", {"reason": "test"}).status_code == 200
    marks = bus.values_of("admin", action="story.erase_links", target=desk.story_id)
    return {link_id for each in marks for link_id in each["details"]["erased"]}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("commit", [release.COMMIT, release.LATEST])
def test_kills_and_links_are_filled_in_through_a_rebalance_and_a_crash(new_bus, tmp_path, commit):
    bus = new_bus(partitions=2, session_timeout_seconds=3)
    worker, ingress = run_release(bus, commit, tmp_path)
    client = bus.connect()
    admin = bus.connect(client.workspace, role="admin")
    archived, copied, ended = Desk(story_on(bus, 0)), Desk(story_on(bus, 1)), Desk()
    live, early, moved, shell, lengthy, nowhere = Desk(), Desk(), Desk(), Desk(), Desk("x" * 2000), Desk()
    blocked = Desk()
    started, over = live.event("telling.started"), archived.event("telling.started", exposure_start=EARLIER)
    over_id = over["payload"]["telling_id"]
    publish(
        client,
        archived.snapshot(),
        archived.event("link.committed", **CLEARED),
        over,
        archived.snapshot("KILLED", updated_at=EARLIER),
        archived.snapshot("SPIKED", updated_at=LATER),
        archived.snapshot("ARCHIVED", updated_at=LATER),
        archived.event("telling.ended", telling_id=over_id, exposure_start=EARLIER, exposure_end=LATER),
        copied.snapshot(),
        kill := copied.snapshot("KILLED"),
        ended.snapshot(),
        ended.snapshot("ARCHIVED"),
        live.snapshot(),
        live.event("link.committed", correlation_on(bus, 1), **BLOCKED),
        live.event("link.gate_changed", correlation_on(bus, 0), **CLEARED),
        started,
        early.event("link.committed", correlation_on(bus, 0), **CLEARED),
        early.snapshot(),
        early.event("link.withdrawn", correlation_on(bus, 1)),
        shell.snapshot(assets=[asset(moved.asset_id)]),
        moved.stray("link.committed", **CLEARED),
        moved.snapshot(assets=[]),
        moved.event("link.gate_changed", **CLEARED),
        lengthy.snapshot(),
        lengthy.stray("link.committed", **CLEARED),
        lengthy.snapshot("KILLED"),
        nowhere.event("link.committed", **CLEARED),
        lengthy.event("telling.started"),
        blocked.event("link.committed", **BLOCKED),
        blocked.event("telling.started"),
    )
    assert client.publish(live.snapshot("KILLED", sequence_number=1)).status_code == 409
    worker.stop(), ingress.stop()
    (kill_headers,) = (
        each for each in map(headers, bus.records("accepted")) if each["message_id"] == kill["message_id"]
    )
    [waiting] = client.backlog([archived.event("telling.started", link_id=(unknown_link := str(uuid4())))])

    (halt := tmp_path / "halt").touch()
    halting = [*patched(HALTING), str(halt)]
    start_as(halting, worker)
    until(lambda: "Halted" in worker.log.read_text(), "the upgrade to be under way", 90)
    workers = [worker, *start_as(halting, bus.add_worker())]
    [survivor] = until(lambda: [each for each in workers if WAITING in each.log.read_text()], "a worker to wait", 90)
    assert not any(each.ready() for each in workers)
    assert bus.records("verdicts") == []
    [crashed] = [each.kill() for each in workers if each is not survivor]
    halt.unlink()
    start_as(SOMGATE, ingress)[0].wait()

    assert rules(bus.verdict(waiting)) == ["story.killed"]
    killed_at = [client.story(desk.story_id).json()["killed_at"] for desk in (archived, copied, ended, live)]
    assert killed_at == [EARLIER, kill_headers["received_at"], None, None]
    found = states(admin)
    assert [found[desk.link_id] for desk in (archived, live, early, moved, nowhere)] == [
        (archived.story_id, False),
        (live.story_id, True),
        (early.story_id, False),
        (moved.story_id, True),
        (None, True),
    ]
    assert states(admin, story_id=lengthy.story_id) == {lengthy.link_id: (found[lengthy.link_id][0], False)}
    assert found[lengthy.link_id][0] is not None
    on_air = {item["link_id"]: item["open_tellings"] for item in links(admin, on_air="true")["items"]}
    assert [each["telling_id"] for each in on_air[live.link_id]] == [started["payload"]["telling_id"]]
    assert archived.link_id not in on_air

    def alarms():
        return sorted((each["kind"], each["link_id"]) for each in bus.values_of("alarms"))

    still_on_air = [("on_air.killed", lengthy.link_id), ("on_air.killed", unknown_link)]
    until(lambda: len(alarms()) >= 3, "the alarms for what is still on air")
    assert alarms() == [*sorted(still_on_air), ("on_air.restricted", blocked.link_id)]
    assert rules(client.publish(early.stray("telling.started")).json()) == ["link.restricted"]
    publish(client, nowhere.snapshot("KILLED"))
    assert states(admin, story_id=nowhere.story_id) == {nowhere.link_id: (nowhere.story_id, False)}
    assert marked_links(bus, admin, early) == {early.link_id}
    assert marked_links(bus, admin, moved) == {moved.link_id}
    assert marked_links(bus, admin, live) == {live.link_id}
    rows = {record.key(): record.value() for record in bus.records("changelog")}
    assert {value for key, value in rows.items() if key.startswith(LAST_UPDATE)} == {None}

    before, logged = links(admin), len(crashed.log.read_text())
    survivor.stop()
    start_as(SOMGATE, crashed.lose_store())[0].wait()
    assert links(admin) == before
    assert "Upgrading" not in crashed.log.read_text()[logged:]


@pytest.mark.timeout(400)
def test_resets_erasures_and_retention_count_in_the_upgrade(new_bus, tmp_path):
    bus = new_bus(partitions=2)
    worker, ingress = run_release(bus, release.LATEST, tmp_path)
    client, other, deleted = bus.connect(), bus.connect(), bus.connect()
    admin, others_admin = (bus.connect(each.workspace, role="admin") for each in (client, other))
    expired, outdated = (Desk(story_on(bus, 1), correlation_on(bus, 0)) for _ in range(2))
    publish(
        client,
        expired.snapshot(),
        expired.event("link.committed", **CLEARED),
        expired.snapshot("KILLED"),
        outdated.event("link.committed", **CLEARED),
        outdated.snapshot(),
        outdated.event("link.withdrawn"),
    )
    expire(bus, 1)
    reset, erased, forgotten, anew = Desk(), Desk(), Desk(), Desk()
    publish(client, reset.snapshot("KILLED"), reset.event("link.committed", **CLEARED))
    publish(client, erased.snapshot("KILLED"), erased.event("link.committed", **CLEARED), erased.snapshot("ARCHIVED"))
    for each in (other, deleted):
        publish(each, forgotten.snapshot("KILLED"), forgotten.event("link.committed", **CLEARED))
    imported, imported_and_reset, imported_elsewhere = Desk(), Desk(), Desk()
    for each, desk in ((admin, imported), (admin, imported_and_reset), (others_admin, imported_elsewhere)):
        assert each.request("POST", "imports", {"snapshots": [desk.snapshot("KILLED")]}).ok
    done = [
        admin.request("POST", f"stories/{imported_and_reset.story_id}/reset"),
        admin.request("POST", f"stories/{reset.story_id}/reset"),
        admin.request("POST", f"stories/{erased.story_id}/erase", {"reason": "test"}),
        others_admin.request("POST", "reset"),
        bus.admin("DELETE", f"/v1/tenants/{deleted.workspace}"),
    ]
    assert all(answer.ok for answer in done)
    publish(client, *(desk.snapshot("ARCHIVED") for desk in (reset, imported, imported_and_reset)))
    publish(other, imported_elsewhere.snapshot("ARCHIVED"))
    publish(other, forgotten.snapshot("ARCHIVED"), anew.snapshot(), anew.event("link.committed", **CLEARED))
    worker.stop(), ingress.stop()

    start_as(SOMGATE, worker, bus.add_worker(), ingress)
    bus.wait_for_balance()
    ingress.wait()
    assert states(admin) == {
        outdated.link_id: (outdated.story_id, False),
        reset.link_id: (reset.story_id, True),
        erased.link_id: (erased.story_id, False),
    }
    assert states(others_admin) == {anew.link_id: (anew.story_id, True)}
    assert not other.story(forgotten.story_id).json()["killed"]
    imports = (client, imported), (client, imported_and_reset), (other, imported_elsewhere)
    assert [each.story(desk.story_id).json()["killed"] for each, desk in imports] == [True, False, False]
    assert not any(each.key().startswith(LINK + deleted.workspace.encode()) for each in bus.records("changelog"))
    assert rules(client.publish(expired.stray("telling.started")).json()) == ["story.killed"]
    [item] = links(admin, story_id=expired.story_id)["items"]
    assert (item["gate"], item["killed"], item["may_air"]) == (None, True, False)


@pytest.mark.timeout(400)
def test_a_gate_that_has_outlived_retention_on_a_quiet_partition_is_not_trusted(new_bus, tmp_path):
    bus = new_bus(partitions=2)
    worker, ingress = run_release(bus, release.COMMIT, tmp_path)
    client, old, recent = bus.connect(), Desk(story_on(bus, 0)), Desk(story_on(bus, 0))
    publish(client, old.snapshot(), old.event("link.committed", correlation_on(bus, 0), **CLEARED))
    publish(client, old.event("link.withdrawn", correlation_on(bus, 1)))
    expire(bus, 1)
    expired_at = now_ms()
    publish(client, recent.snapshot(), recent.event("link.committed", **CLEARED))
    worker.stop(), ingress.stop()

    clock = f"from streams.judge.upgrade import history; history.now_ms = lambda: {expired_at + 30 * DAY_MS}"
    start_as(patched(clock), worker, ingress)
    ingress.wait()
    found = states(bus.connect(client.workspace, role="auditor"))
    assert found == {old.link_id: (old.story_id, False), recent.link_id: (recent.story_id, True)}
