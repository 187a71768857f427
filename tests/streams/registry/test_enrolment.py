"""What a process checks against the bus's record before it joins."""

import json
import re
import secrets
from contextlib import closing

import pytest
from confluent_kafka.admin import NewPartitions

from streams import kafka
from streams.bus.settings import BusSettings, SetupError
from streams.bus.topic_specs import Topics
from streams.kafka import topics
from streams.registry.enrolment import enrol
from streams.registry.view import Registry
from streams.wire import changelog
from tests.harness import Role, until
from tests.messages import snapshot
from tests.somgate.commands.running import settings_of, somgate
from tests.suite.forking import patched

OLD, NEW, TYPO = (secrets.token_hex(32) for _ in range(3))
SLOW_WRITER = """
import time
from streams.registry import writing

def attempt(registry, who, make, *more, real=writing._attempt):
    return real(registry, who, lambda now: time.sleep(1) or make(now), *more)

writing._attempt = attempt
"""


def join(bus, key=OLD, *extra, **more):
    settings = BusSettings(**settings_of(bus), signing_key=key, extra_signing_keys=list(extra), **more)
    with closing(Registry(settings)) as registry:
        return enrol(settings, registry, "tests")


def refusal(bus, *keys, **more):
    with pytest.raises(SetupError) as raised:
        join(bus, *keys, **more)
    return str(raised.value)


def confirmation(text):
    return re.search(r"SOMGATE_CONFIRM=([\w-]+)", text)[1]


@pytest.fixture
def known(new_bus):
    join(bus := new_bus(partitions=2, signing_key=OLD))
    return bus


def test_keys_change_only_by_the_steps_of_a_rotation_which_can_be_taken_back(known):
    steps = [(OLD,), (OLD, NEW), (NEW, OLD), (NEW,)]
    for wrong in [(TYPO,), (TYPO, OLD), (NEW, OLD)]:
        assert "SOMGATE_SIGNING_KEY" in refusal(known, *wrong)
    for keys in [*steps[:3], steps[1], steps[0], *steps]:
        join(known, *keys)
    for wrong in [(OLD,), (OLD, NEW), (TYPO, NEW)]:
        assert not any(key in refusal(known, *wrong) for key in (OLD, NEW, TYPO))
    assert not any(key.encode() in record.value() for record in known.records("registry") for key in (OLD, NEW))


def test_a_confirmation_holds_for_its_own_difference_only(known):
    assert "'staging'" in refusal(known, environment="staging")
    value = confirmation(refusal(known, NEW))
    assert refusal(known, TYPO, confirm=value)
    join(known, NEW, confirm=value)
    join(known, NEW, confirm=value)
    assert refusal(known, OLD, confirm=value)
    assert [each["details"]["confirmed"] for each in known.values_of("admin", action="bus.record")] == [[], ["keys"]]


@pytest.mark.parametrize("name", Topics(*Topics._fields).lasting)
def test_a_lost_topic_is_refused_until_it_is_confirmed_whether_or_not_someone_made_it_again(known, name):
    known.delete_topics(topic := known.settings.topic_prefix + name)
    until(lambda: not topics.find(kafka.admin(known.settings), [topic]), "the topic to go")
    assert f"{topic} has been deleted." in (missing := refusal(known))
    assert not topics.find(kafka.admin(known.settings), [topic])
    if name in ("registry", "accepted"):
        topics.ensure(known.settings, recreate=True)
        assert f"{topic} has been deleted and made again." in refusal(known)
    assert join(known, confirm=confirmation(missing)).partitions == 2
    join(known)


def grow(bus, *names):
    admin = kafka.admin(bus.settings)
    for grown in admin.create_partitions([NewPartitions(name, 3) for name in names]).values():
        grown.result()
    until(lambda: all(each.partitions == 3 for each in topics.find(admin, names).values()), "the partitions")


def test_the_partition_count_is_the_recorded_one_whatever_the_topics_gain(known):
    assert "unset it" in refusal(known, partitions=3)
    grow(known, *known.topics)
    assert join(known).partitions == 2
    assert "Unset SOMGATE_PARTITIONS" in refusal(known, partitions=3)


def test_a_bus_without_a_record_takes_its_partition_count_from_the_changelog(new_bus):
    bus = new_bus(partitions=2, signing_key=OLD)
    progress = changelog.encode(changelog.Progress(0, {}, bus.layout.intake_id, 2))
    bus.default_producer.produce(bus.topics.changelog, progress, changelog.partition_key(changelog.PROGRESS, 0), 0)
    assert not bus.default_producer.flush(30)
    grow(bus, bus.topics.intake, bus.topics.accepted, bus.topics.changelog)
    assert join(bus).partitions == 2


def test_an_intake_that_was_replaced_before_the_bus_had_a_record_is_confirmed_by_any_process(new_bus):
    bus = new_bus(partitions=1, signing_key=OLD)
    progress = changelog.encode(changelog.Progress(7, {}, "a former intake", 1))
    bus.default_producer.produce(bus.topics.changelog, progress, changelog.partition_key(changelog.PROGRESS, 0), 0)
    request_ids = bus.connect().backlog([snapshot()])
    worker = bus.add_worker().start()
    complaint = worker.complaint()
    assert f"{bus.topics.intake} has been deleted and made again." in complaint
    for _ in range(2):  # the value may stay in a deployment
        join(bus, confirm=confirmation(complaint))
    assert [each["details"]["confirmed"] for each in bus.values_of("admin", action="bus.record")] == [[], ["intake"]]
    worker.start()
    assert bus.statuses(request_ids) == {202: 1}


def test_a_stranger_judges_nothing_of_a_backlog(known, tmp_path):
    request_ids = known.connect().backlog([snapshot() for _ in range(200)])
    assert "fingerprints" in known.add_worker(signing_key=TYPO).start().complaint()
    done = somgate("up", "--kafka", known.settings.kafka, "--port", 0, "--data-dir", tmp_path, **settings_of(known))
    assert (done.returncode, "SOMGATE_SIGNING_KEY" in done.stderr) == (78, True)
    assert known.records("verdicts") == known.records("changelog") == known.values_of("admin", workspace="demo") == []

    worker = known.add_worker().start()
    assert known.statuses(request_ids) == {202: 200}

    # It has missed the first step of a rotation, and the second begins.
    join(known, OLD, NEW)
    join(known, NEW, OLD)
    assert "fingerprints" in worker.complaint()


@pytest.mark.timeout(300)
def test_twenty_roles_that_start_at_once_on_a_slow_machine_all_come_up(kafka_address, tmp_path):
    values = {"kafka": kafka_address, "topic_prefix": f"t{secrets.token_hex(4)}.", "partitions": 1}
    values |= {"signing_key": OLD, "admin_token": NEW, "portal_index": False}
    kinds = [*["ingress"] * 12, *["worker", "delivery"] * 4]
    roles = [Role(kind, tmp_path / f"{kind}-{number}", values) for number, kind in enumerate(kinds)]
    try:
        for role, kind in zip(roles, kinds, strict=True):
            role.command = [*patched(SLOW_WRITER), kind]
            role.start()
        for role in roles:
            assert "did not confirm" not in role.wait().log.read_text()
    finally:
        for role in roles:
            role.kill()
    assert any("tried again" in role.log.read_text() for role in roles), "no writer was fenced"


def test_doctor_compares_the_topics_and_any_key_that_it_is_given(known):
    def finding(**settings):
        done = somgate("doctor", "--json", **settings_of(known), **settings)
        return next(each for each in json.loads(done.stdout)["findings"] if each["check"] == "bus record")

    assert finding(signing_key=OLD)["status"] == "ok"
    known.delete_topics(known.topics.refused)
    failed = finding(signing_key=NEW)
    assert (failed["status"], confirmation(failed["advice"])) == ("failed", confirmation(refusal(known, NEW)))
