"""The bus's topics: their names, their creation, and the checks that they are safe to use."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from confluent_kafka import TopicCollection
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from streams import kafka
from streams.gateway.stages import DAY_MS
from streams.kafka import Admin, AdminClient, KafkaError, KafkaException
from streams.logs import fields, log
from streams.settings import KafkaSettings, SetupError

DEFAULT_PARTITIONS = 8
_USUAL_REPLICAS = 3
_HOUR_MS = 3_600_000
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


class UnreachableError(SetupError):
    """Kafka did not answer in time."""


class Topics(NamedTuple):
    intake: str
    accepted: str
    refused: str
    verdicts: str
    admin: str
    registry: str
    changelog: str
    claims: str
    replies: str

    @classmethod
    def of(cls, settings: KafkaSettings) -> "Topics":
        return cls(*(settings.topic_prefix + name for name in cls._fields))


@dataclass(frozen=True)
class Layout:
    """What was found on the cluster."""

    topics: Topics
    partitions: int
    reply_partitions: int
    intake_id: str
    changelog_id: str  # differs between clusters too
    tombstone_ms: int


class _Spec(NamedTuple):
    partitions: int
    needed: dict[str, str]  # checked at every start
    initial: dict[str, int]  # the operator may change these
    exact: bool = False  # the partition count is needed too


def _specs(topics: Topics, partitions: int) -> dict[str, _Spec]:
    delete, compact = {"cleanup.policy": "delete"}, {"cleanup.policy": "compact"}
    few = -(-partitions // 8)  # each partition that a transaction touches costs a request and a marker
    brief = {"retention.ms": _HOUR_MS, "segment.ms": _HOUR_MS, "segment.bytes": 128 << 20}
    return {
        topics.intake: _Spec(
            partitions, delete | {"message.timestamp.type": "LogAppendTime"}, {"retention.ms": 7 * DAY_MS}, True
        ),
        topics.accepted: _Spec(partitions, delete, {"retention.ms": 30 * DAY_MS}, True),
        topics.refused: _Spec(few, delete, {"retention.ms": 30 * DAY_MS}),
        topics.verdicts: _Spec(few, delete, {"retention.ms": 7 * DAY_MS}),
        topics.admin: _Spec(1, delete, {"retention.ms": -1}),
        topics.registry: _Spec(1, compact, {}, True),
        topics.changelog: _Spec(
            partitions, compact, {"delete.retention.ms": 7 * DAY_MS, "segment.bytes": 64 << 20}, True
        ),
        topics.claims: _Spec(1, delete, brief, True),
        topics.replies: _Spec(partitions, delete, brief),
    }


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
    specs = _specs(topics, partitions)
    if missing := {name: spec for name, spec in specs.items() if name not in cluster.topics}:
        _create(client, settings, missing)

    described = client.describe_topics(TopicCollection(list(specs)), request_timeout=5)
    found = {name: answer.result() for name, answer in described.items()}
    answers = client.describe_configs([ConfigResource(ResourceType.TOPIC, name) for name in specs], request_timeout=5)
    configs = {asked.name: {k: v.value for k, v in answer.result().items()} for asked, answer in answers.items()}
    for name, spec in specs.items():
        _check(name, spec, len(found[name].partitions), configs[name], settings.max_record_bytes)
    wanted = settings.replication or min(_USUAL_REPLICAS, len(cluster.brokers))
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


def _create(client: AdminClient, settings: KafkaSettings, specs: dict[str, _Spec]) -> None:
    """Only the controller counts brokers that are down for the moment, so ask it for the most replicas first."""
    most, least = settings.replication or _USUAL_REPLICAS, settings.replication or 1
    for replicas in range(most, least - 1, -1):
        common = {
            "max.message.bytes": settings.max_record_bytes,
            "min.insync.replicas": replicas // 2 + 1 if replicas > 2 else 1,
            "unclean.leader.election.enable": "false",
        }
        new = [
            NewTopic(
                name,
                spec.partitions,
                replicas,
                config={k: str(v) for k, v in (common | spec.initial).items()} | spec.needed,
            )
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


def _check(name: str, spec: _Spec, partitions: int, config: dict[str, str], record_bytes: int) -> None:
    if spec.exact and partitions != spec.partitions:
        raise SetupError(f"The topic {name} has {partitions} partitions, and must have {spec.partitions}.")
    for setting, value in spec.needed.items():
        if config[setting] != value:
            raise SetupError(f"The topic {name} has {setting}={config[setting]}, and must have {value}.")
    if int(config["max.message.bytes"]) < record_bytes:
        raise SetupError(f"The topic {name} must have max.message.bytes of at least {record_bytes}.")
