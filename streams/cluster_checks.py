"""The quick checks of a cluster, which the roles run at start and `somgate doctor` runs too."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from confluent_kafka.admin import ConfigResource, ResourceType, TopicMetadata

from streams import kafka
from streams.broker_release import release_findings
from streams.findings import Finding, Status
from streams.kafka import AdminClient, KafkaException
from streams.logs import fields, log
from streams.settings import KafkaSettings
from streams.topic_specs import USUAL_REPLICAS, alter_command

if TYPE_CHECKING:
    from streams.topics import Layout

_PATIENCE = 5


class TopicState(NamedTuple):
    partitions: int
    replicas: int  # of the partition with the fewest
    config: Mapping[str, str]


def warn_at_start(settings: KafkaSettings, layout: "Layout") -> None:
    """Logs each risk, and each check that could not run. Blocks. What it finds never stops a start."""
    findings: list[Finding] = []
    cluster_id = None
    try:
        with kafka.admin(settings).asking() as client:
            metadata = client.list_topics(timeout=_PATIENCE)
            cluster_id = metadata.cluster_id
            states = topic_states(
                client, {name: metadata.topics[name] for name in layout.topics if name in metadata.topics}
            )
        findings += durability_findings(settings, states)
    except KafkaException as error:
        what = f"The topics' settings were not read: {error.args[0].str()}"
        findings.append(Finding("durability", Status.NOT_CHECKED, what, "Run `somgate doctor`."))
    for found in (*findings, *release_findings(settings, cluster_id)):
        if found.status is not Status.OK:
            log.warning(found.what, extra=fields(check=found.check, advice=found.advice, commands=found.commands))


def topic_states(client: AdminClient, topics: Mapping[str, TopicMetadata]) -> dict[str, TopicState]:
    """Raises KafkaException."""
    asked = [ConfigResource(ResourceType.TOPIC, name) for name in topics]
    states = {}
    for resource, answer in client.describe_configs(asked, request_timeout=_PATIENCE).items() if asked else ():
        partitions = topics[resource.name].partitions.values()
        config = {name: entry.value for name, entry in answer.result().items()}
        replicas = min((len(partition.replicas) for partition in partitions), default=0)
        states[resource.name] = TopicState(len(partitions), replicas, config)
    return states


def durability_findings(settings: KafkaSettings, topics: Mapping[str, TopicState]) -> Iterator[Finding]:
    """Only what is wrong: settings under which Kafka can lose a record that it has acknowledged."""

    def mend(status: Status, what: str, setting: str, values: Mapping[str, object]) -> Iterator[Finding]:
        if values:
            commands = tuple(alter_command(settings, name, setting, value) for name, value in values.items())
            yield Finding("durability", status, what.format(", ".join(values)), f"Change {setting}.", commands)

    election, in_sync = "unclean.leader.election.enable", "min.insync.replicas"
    for setting in (election, in_sync):
        if silent := [name for name, topic in topics.items() if topic.config.get(setting) is None]:
            what = f"The brokers do not tell {setting} of {', '.join(silent)}."
            yield Finding("durability", Status.NOT_CHECKED, what, "Ask the cluster's operator how it keeps records.")
    yield from mend(
        Status.WARNING,
        "Unclean leader election is on for {}, so a replica that is behind can take over and lose accepted messages.",
        election,
        {name: "false" for name, topic in topics.items() if topic.config.get(election) == "true"},
    )
    yield from mend(
        Status.WARNING,
        "min.insync.replicas is 1 for {}, so an accepted message may be on one broker only.",
        in_sync,
        {name: 2 for name, t in topics.items() if t.replicas >= USUAL_REPLICAS and t.config.get(in_sync) == "1"},
    )
