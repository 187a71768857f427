import subprocess

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from somgate.local.kafka_distribution import KAFKA_VERSION
from streams import kafka
from streams.broker_release import Abilities, judge, release_findings
from streams.cluster_checks import TopicState, durability_findings, warn_at_start
from streams.settings import KafkaSettings
from streams.topic_specs import alter_command
from tests.harness import until

APACHE = frozenset({0, 1, 18})


def test_the_real_broker_is_recognised(kafka_address):
    (found,) = release_findings(KafkaSettings(kafka=kafka_address), None)
    assert found.status == "ok"
    assert f"Apache Kafka {KAFKA_VERSION.rpartition('.')[0]}," in found.what


@pytest.mark.parametrize(
    ("api_keys", "level", "cluster_id", "status", "said"),
    [
        (APACHE | {4}, None, "x", "ok", "3.9 or older"),
        (APACHE, 29, "x", "ok", "4.2"),
        (APACHE, 30, "x", "warning", "Kafka 4.3. Releases 4.3.0 to 4.3.2 and 4.4.0"),
        (APACHE, 33, "x", "warning", "Kafka 4.4"),
        (APACHE, 99, "x", "warning", "KAFKA-20734"),
        (APACHE, None, None, "warning", "not Apache Kafka"),
        (APACHE | {10_000}, 25, "x", "warning", "not Apache Kafka"),
        (APACHE, None, "redpanda.1", "failed", "Redpanda"),
    ],
)
def test_a_release_is_judged_by_what_its_broker_supports(api_keys, level, cluster_id, status, said):
    found = judge(Abilities(api_keys, {"metadata.version": level} if level else {}), cluster_id)
    assert (found.status, bool(found.advice)) == (status, status != "ok")
    assert said in found.what


@pytest.mark.parametrize(
    ("replicas", "in_sync", "statuses"), [(3, "1", ["warning"]), (3, "2", []), (1, "1", []), (3, None, ["not checked"])]
)
def test_one_replica_in_sync_of_three_is_too_few(replicas, in_sync, statuses):
    topic = TopicState(1, replicas, {"min.insync.replicas": in_sync, "unclean.leader.election.enable": "false"})
    findings = durability_findings(KafkaSettings(kafka="127.0.0.1:1"), {"som.intake": topic})
    assert [found.status for found in findings] == statuses


def test_a_printed_command_survives_the_shell():
    command = alter_command(KafkaSettings(kafka="[::1]:1"), "$topic", "retention.ms", 1)
    shell = ["sh", "-c", f"topic=som.admin; printf '%s\\n' {command}"]
    assert {"[::1]:1", "som.admin"} <= set(subprocess.check_output(shell, text=True).splitlines())


def test_a_start_warns_of_unclean_elections_and_of_nothing_on_a_sound_bus(new_bus, caplog):
    bus = new_bus()

    def warnings():
        caplog.clear()
        warn_at_start(bus.settings, bus.layout)
        return [record for record in caplog.records if "check" in getattr(record, "fields", {})]

    assert not warnings()
    change = ConfigEntry("unclean.leader.election.enable", "true", incremental_operation=AlterConfigOpType.SET)
    admin, resource = (
        kafka.admin(bus.settings),
        ConfigResource("topic", bus.topics.accepted, incremental_configs=[change]),
    )
    admin.incremental_alter_configs([resource])[resource].result()
    (warning,) = until(warnings, "the warning")
    assert warning.levelname == "WARNING"
    (command,) = warning.fields["commands"]
    assert command.endswith(f"{bus.topics.accepted} --add-config unclean.leader.election.enable=false")
