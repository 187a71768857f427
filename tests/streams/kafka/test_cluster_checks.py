import re
import subprocess

import pytest

from somgate.local.kafka_distribution import KAFKA_VERSION
from streams import kafka
from streams.bus.settings import KafkaSettings
from streams.bus.topic_specs import DeliveryTopics, alter_command, create_command, delivery_specs
from streams.kafka import topics
from streams.kafka.broker_requests import Abilities
from streams.kafka.checks.broker_release import judge, release_findings
from streams.kafka.checks.risks import TopicState, any_config, durability_findings, topic_states, weigh
from tests.harness import until
from tests.messages import snapshot
from tests.somgate.commands.diagnosis import diagnose, having, obey
from tests.suite.forking import patched

UNCLEAN = "unclean.leader.election.enable"
# A role that takes the real broker for a release with KAFKA-20734, and inspects its cluster every other second.
SUSPICIOUS = (
    "from streams.kafka.checks import broker_release; from streams.registry import topic_watch;"
    "broker_release._FIRST_WITH_BUG = 0;"
    "topic_watch.LOOKS_PER_INSPECTION = 2"
)
APACHE = frozenset({0, 1, 18})


def test_the_real_broker_is_recognised(bus):
    admin = kafka.admin(bus.settings)
    (found,) = release_findings(bus.settings, admin, any_config(topic_states(admin, [bus.topics.intake])))
    assert found.status == "ok"
    assert f"Apache Kafka {KAFKA_VERSION.rpartition('.')[0]}," in found.what


@pytest.mark.parametrize(
    ("api_keys", "level", "cluster_id", "status", "said"),
    [
        (APACHE | {4}, None, "x", "warning", "3.9 or older, which has published vulnerabilities"),
        (APACHE, 25, "x", "warning", "4.0, which has published vulnerabilities"),
        (APACHE, 27, "x", "warning", "4.1, which has published vulnerabilities"),
        (APACHE, 29, "x", "ok", "4.2"),
        (APACHE, 30, "x", "failed", "Kafka 4.3. Releases 4.3.0 to 4.3.2 and 4.4.0"),
        (APACHE, 33, "x", "failed", "Kafka 4.4"),
        (APACHE, 99, "x", "failed", "KAFKA-20734"),
        (APACHE, None, None, "warning", "not Apache Kafka"),
        (APACHE | {10_000}, 25, "x", "warning", "not Apache Kafka"),
        (APACHE, None, "redpanda.1", "failed", "Redpanda"),
    ],
)
def test_a_release_is_judged_by_what_its_broker_supports(api_keys, level, cluster_id, status, said):
    found = judge(Abilities(api_keys, {"metadata.version": level} if level else {}), cluster_id)
    assert (found.status, bool(found.advice)) == (status, status != "ok")
    assert said in found.what
    assert bool(found.risks) == (status == "failed")


def test_a_4_2_without_the_security_fixes_is_told_by_its_topics_settings():
    found = judge(Abilities(APACHE, {"metadata.version": 29}), "x", {"retention.ms": "1"})
    assert (found.status, "4.2.0 or 4.2.1" in found.what) == ("warning", True)


def test_accepting_one_release_does_not_accept_the_next():
    settings = KafkaSettings(kafka="127.0.0.1:1", accept_risks="kafka-4.3")
    findings = [weigh(settings, judge(Abilities(APACHE, {"metadata.version": level}), "x")) for level in (30, 31)]
    assert [found.status for found in findings] == ["warning", "failed"]


@pytest.mark.parametrize(
    ("replicas", "in_sync", "statuses"), [(3, "1", ["failed"]), (3, "2", []), (1, "1", []), (3, None, ["not checked"])]
)
def test_one_replica_in_sync_of_three_is_too_few(replicas, in_sync, statuses):
    topic = TopicState(1, replicas, {"min.insync.replicas": in_sync, "unclean.leader.election.enable": "false"})
    findings = durability_findings(KafkaSettings(kafka="127.0.0.1:1"), {"som.intake": topic})
    assert [found.status for found in findings] == statuses


def test_a_printed_command_survives_the_shell():
    command = alter_command(KafkaSettings(kafka="[::1]:1"), "$topic", "retention.ms", 1)
    shell = ["sh", "-c", f"topic=som.admin; printf '%s\\n' {command}"]
    assert {"[::1]:1", "som.admin"} <= set(subprocess.check_output(shell, text=True).splitlines())


def risks_named_by(role):
    return re.search(r"SOMGATE_ACCEPT_RISKS=(\S+)$", role.complaint())[1]


def test_every_role_stops_on_a_release_with_the_bug_until_it_is_accepted_and_on_a_later_unclean_election(new_bus):
    bus = new_bus(partitions=1)
    roles = [bus.add_worker(), bus.add_ingress(), bus.add_delivery()]
    for role in roles:
        role.command = [*patched(SUSPICIOUS), role.command[-1]]
        role.start()
    for role in roles:
        assert "KAFKA-20734" in role.complaint()
        role.settings["accept_risks"] = risks_named_by(role)
    assert bus.records("registry") == []
    for role in [role.start() for role in roles]:
        assert "SOMGATE_ACCEPT_RISKS accepts this" in role.wait().log.read_text()
    assert bus.connect().publish(snapshot()).status_code == 202

    obey(
        alter_command(bus.settings, stories := DeliveryTopics.of(bus.settings).stories, UNCLEAN, "true"),
        bus.settings.kafka,
    )
    assert risks_named_by(roles[2]) == f"kafka-4.2,unclean-election:{stories}"
    obey(alter_command(bus.settings, bus.topics.accepted, UNCLEAN, "true"), bus.settings.kafka)
    assert {risks_named_by(role) for role in roles[:2]} == {f"kafka-4.2,unclean-election:{bus.topics.accepted}"}


def test_unclean_elections_stop_a_start_until_each_topic_is_mended_or_accepted(new_bus):
    bus = new_bus(partitions=1)
    names, address = DeliveryTopics.of(bus.settings), bus.settings.kafka
    receipts = delivery_specs(names, 1)[names.receipts]
    obey(create_command(bus.settings, names.receipts, receipts._replace(initial={UNCLEAN: "true"}), 1), address)
    obey(alter_command(bus.settings, bus.topics.changelog, UNCLEAN, "true"), address)
    until(lambda: "durability" in having("failed", diagnose(**bus.values)), "doctor to see it")
    role = bus.add_delivery(accept_risks=f"unclean-election:{bus.topics.intake}").start()
    obey(re.search("Run `(.+)`", role.complaint())[1], address)

    accepted = risks_named_by(role.start())
    assert accepted == f"unclean-election:{bus.topics.intake},unclean-election:{names.receipts}"
    role.settings["accept_risks"] = accepted
    role.start().wait()
    assert not having("failed", diagnose(**bus.values, accept_risks=accepted))


def test_a_risk_on_a_workspaces_own_topic_pauses_its_copying_and_fails_the_doctor(new_bus):
    bus = new_bus(partitions=1).start(deliveries=1)
    client, role = bus.connect(bus.workspace(own_topics=True)), bus.deliveries[0]
    own, admin = f"{bus.topics.accepted}.{client.workspace}", kafka.admin(bus.settings)

    def copied():
        return len(list(kafka.last_records(bus.settings, admin, own, 0, 100)))

    assert client.publish(snapshot()).status_code == 202
    until(copied, "the first copy")
    obey(alter_command(bus.settings, own, UNCLEAN, "true"), bus.settings.kafka)
    until(lambda: role.metric("somgate_delivery_missing_own_topics"), "the role to see it", 20)
    assert "durability" in having("failed", diagnose(**bus.values))
    assert client.publish(snapshot()).status_code == 202
    assert copied() == 1

    obey(alter_command(bus.settings, own, UNCLEAN, "false"), bus.settings.kafka)
    until(lambda: copied() == 2, "the copying to catch up")


def test_a_start_bounds_how_long_a_changelog_of_the_last_release_keeps_erased_content(new_bus):
    bus, lag = new_bus(partitions=1), "max.compaction.lag.ms"
    admin, name = kafka.admin(bus.settings), bus.topics.changelog

    def lag_is(value):
        return topic_states(admin, [name])[name].config[lag] == str(value)

    obey(alter_command(bus.settings, name, lag, 2**63 - 1), bus.settings.kafka)
    until(lambda: lag_is(2**63 - 1), "Kafka's default")
    topics.ensure(bus.settings)
    until(lambda: lag_is(7 * 86_400_000), "the bound", 10)
