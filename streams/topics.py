"""The bus's topics: their names, their creation, and the checks that they are safe to use."""

import time
from dataclasses import dataclass

from confluent_kafka import TopicCollection
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from streams import kafka, topic_specs
from streams.kafka import Admin, AdminClient, KafkaError, KafkaException
from streams.logs import fields, log
from streams.settings import KafkaSettings, SetupError
from streams.topic_specs import DEFAULT_PARTITIONS, USUAL_REPLICAS, Spec, Topics

_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


class UnreachableError(SetupError):
    """Kafka did not answer in time."""


@dataclass(frozen=True)
class Layout:
    """What was found on the cluster."""

    topics: Topics
    partitions: int
    reply_partitions: int
    intake_id: str
    changelog_id: str  # differs between clusters too
    tombstone_ms: int


def ensure(settings: KafkaSettings, patience: float = 60) -> Layout:
    """Create missing topics, and check all. Waits for Kafka. Raises SetupError."""
    heard: list[KafkaError] = []
    admin = kafka.admin(settings, error_cb=heard.append)
    deadline = time.monotonic() + patience
    while True:
        try:
            with admin.asking() as client:
                return _ensure(client, settings)
        except KafkaException as failure:
            causes = [*reversed(heard), failure.args[0]]
            final = [e for e in causes if e.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL, *_DENIED)]
            if final or time.monotonic() > deadline:
                telling = [e for e in causes if e.code() != KafkaError._ALL_BROKERS_DOWN]
                kind = SetupError if final else UnreachableError
                raise kind(f"Cannot use Kafka at {settings.kafka}: {(final or telling)[0].str()}") from None
            time.sleep(0.1)


def _ensure(client: AdminClient, settings: KafkaSettings) -> Layout:
    topics = Topics.of(settings)
    cluster = client.list_topics(timeout=2)
    existing = cluster.topics.get(topics.intake)
    partitions = settings.partitions or (len(existing.partitions) if existing else 0) or DEFAULT_PARTITIONS
    specs = topic_specs.specs(topics, partitions)
    if missing := {name: spec for name, spec in specs.items() if name not in cluster.topics}:
        _create(client, settings, missing)

    described = client.describe_topics(TopicCollection(list(specs)), request_timeout=5)
    found = {name: answer.result() for name, answer in described.items()}
    answers = client.describe_configs([ConfigResource(ResourceType.TOPIC, name) for name in specs], request_timeout=5)
    configs = {asked.name: {k: v.value for k, v in answer.result().items()} for asked, answer in answers.items()}
    for name, spec in specs.items():
        _check(name, spec, len(found[name].partitions), configs[name], settings.max_record_bytes)
    wanted = settings.replication or min(USUAL_REPLICAS, len(cluster.brokers))
    if thin := [name for name, topic in found.items() if any(len(p.replicas) < wanted for p in topic.partitions)]:
        log.warning("Topics have too few replicas", extra=fields(topics=thin, wanted=wanted))
    return Layout(
        topics,
        partitions,
        len(found[topics.replies].partitions),
        str(found[topics.intake].topic_id),
        str(found[topics.changelog].topic_id),
        int(configs[topics.changelog]["delete.retention.ms"]),
    )


def _create(client: AdminClient, settings: KafkaSettings, specs: dict[str, Spec]) -> None:
    """Only the controller counts brokers that are down for the moment, so ask it for the most replicas first."""
    most, least = settings.replication or USUAL_REPLICAS, settings.replication or 1
    for replicas in range(most, least - 1, -1):
        new = [
            NewTopic(name, spec.partitions, replicas, config=spec.config(settings, replicas))
            for name, spec in specs.items()
        ]
        failures = (created.exception() for created in client.create_topics(new, operation_timeout=10).values())
        error = next((e for e in failures if e and e.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS), None)
        if error is None:
            return
        if replicas == least or error.args[0].code() != KafkaError.INVALID_REPLICATION_FACTOR:
            raise error


def replaced(admin: Admin, layout: Layout) -> list[str]:
    """Of the intake and the changelog, those recreated since `layout` was found. Raises KafkaException."""
    ids = {layout.topics.intake: layout.intake_id, layout.topics.changelog: layout.changelog_id}
    with admin.asking() as client:
        described = client.describe_topics(TopicCollection(list(ids)), request_timeout=3)
        return [name for name, answer in described.items() if str(answer.result().topic_id) != ids[name]]


def _check(name: str, spec: Spec, partitions: int, config: dict[str, str], record_bytes: int) -> None:
    if spec.exact and partitions != spec.partitions:
        raise SetupError(f"The topic {name} has {partitions} partitions, and must have {spec.partitions}.")
    for setting, value in spec.needed.items():
        if config[setting] != value:
            raise SetupError(f"The topic {name} has {setting}={config[setting]}, and must have {value}.")
    if int(config["max.message.bytes"]) < record_bytes:
        raise SetupError(f"The topic {name} must have max.message.bytes of at least {record_bytes}.")
