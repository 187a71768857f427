"""The bus's topics: their names, and the settings that they are made with and must keep."""

import shlex
from typing import NamedTuple

from streams.bus.settings import KafkaSettings
from streams.gateway.stages import DAY_MS

DEFAULT_PARTITIONS = 8
USUAL_REPLICAS = 3
NO_LIMIT = str(2**63 - 1)
_HOUR_MS = 3_600_000
_REPLY_MS = 600_000
_KEPT_BY_MSK_EXPRESS = ("min.insync.replicas", "unclean.leader.election.enable", "segment.ms", "segment.bytes")
_OF_COMPACTION = ("delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms")
_KEPT_BY_MSK_SERVERLESS = (*_KEPT_BY_MSK_EXPRESS, *_OF_COMPACTION)
KEPT_BY_HOSTS: tuple[tuple[str, ...], ...] = ((), _KEPT_BY_MSK_EXPRESS, _KEPT_BY_MSK_SERVERLESS)  # fewest first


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
    alarms: str

    @classmethod
    def of(cls, settings: KafkaSettings) -> "Topics":
        return cls(*(settings.topic_prefix + name for name in cls._fields))

    @property
    def scratch(self) -> tuple[str, ...]:
        """Those whose records matter only for seconds, so that they can be made again."""
        return self.claims, self.replies

    @property
    def lasting(self) -> tuple[str, ...]:
        return tuple(name for name in self if name not in self.scratch)

    @property
    def original(self) -> tuple[str, ...]:
        """The lasting topics that every release has made. Only the bus's record can tell that another is lost."""
        return tuple(name for name in self.lasting if name != self.alarms)


class DeliveryTopics(NamedTuple):
    """The delivery role makes them, so a bus may lack them."""

    queue_requests: str
    queue_replies: str
    queue_changelog: str
    stories: str
    receipts: str

    @classmethod
    def of(cls, settings: KafkaSettings) -> "DeliveryTopics":
        return cls(*(settings.topic_prefix + name.replace("_", "-") for name in cls._fields))

    @property
    def lasting(self) -> tuple[str, ...]:
        return self.queue_changelog, self.stories, self.receipts


class Spec(NamedTuple):
    partitions: int
    needed: dict[str, str]  # checked at every start
    initial: dict[str, int]  # the operator may change these
    exact: bool = False  # a new bus needs this partition count too
    synced: bool = True  # whether a lone broker must have each record on its disk

    def config(self, settings: KafkaSettings, replicas: int, left_out: tuple[str, ...] = ()) -> dict[str, str]:
        """What the topic is created with."""
        common = {
            "max.message.bytes": settings.max_record_bytes,
            "min.insync.replicas": replicas // 2 + 1 if replicas > 2 else 1,
            "unclean.leader.election.enable": "false",
        }
        if replicas == 1 and not self.synced:
            common["flush.messages"] = NO_LIMIT
        return {
            name: str(value) for name, value in (common | self.initial).items() if name not in left_out
        } | self.needed


def specs(topics: Topics, partitions: int) -> dict[str, Spec]:
    delete, compact = {"cleanup.policy": "delete"}, {"cleanup.policy": "compact"}
    few = -(-partitions // 8)  # each partition that a transaction touches costs a request and a marker
    brief = {"retention.ms": _HOUR_MS, "segment.ms": _HOUR_MS, "segment.bytes": 128 << 20}
    changelog = {"delete.retention.ms": 7 * DAY_MS, "segment.bytes": 64 << 20}
    changelog["max.compaction.lag.ms"] = 7 * DAY_MS  # bounds how long it keeps content that was erased
    return {
        topics.intake: Spec(
            partitions, delete | {"message.timestamp.type": "LogAppendTime"}, {"retention.ms": 7 * DAY_MS}, True
        ),
        topics.accepted: Spec(partitions, delete, {"retention.ms": 30 * DAY_MS}, True),
        topics.refused: Spec(few, delete, {"retention.ms": 30 * DAY_MS}),
        topics.verdicts: Spec(few, delete, {"retention.ms": 7 * DAY_MS}),
        topics.admin: Spec(1, delete, {"retention.ms": -1}),
        topics.registry: Spec(1, compact, {}, True),
        topics.changelog: Spec(partitions, compact, changelog, True),
        topics.claims: Spec(1, delete, brief, True),
        topics.replies: Spec(partitions, delete, brief, synced=False),  # a reply may be lost in any case
        # An alarm's last record stays for ever. Its opening stays beside its closing as long as a message would.
        topics.alarms: Spec(1, compact, {"min.compaction.lag.ms": 30 * DAY_MS}, True),
    }


def delivery_specs(topics: DeliveryTopics, partitions: int) -> dict[str, Spec]:
    alike = specs(names := Topics(*Topics._fields), partitions)
    brief = {"retention.ms": _REPLY_MS, "segment.ms": _REPLY_MS, "segment.bytes": 128 << 20}  # they hold whole messages
    compacted = alike[names.changelog]
    return {
        topics.queue_requests: alike[names.intake]._replace(initial=alike[names.replies].initial),
        topics.queue_replies: alike[names.replies]._replace(initial=brief),
        topics.queue_changelog: compacted,
        topics.stories: compacted,
        topics.receipts: alike[names.refused],
    }


def alter_command(settings: KafkaSettings, topic: str, setting: str, value: object) -> str:
    """The call of Kafka's own tool that changes one setting. `topic` may be a shell variable."""
    change = f"{setting}={value}"
    return _command(
        settings, "configs", "--alter", "--entity-type", "topics", "--entity-name", topic, "--add-config", change
    )


def create_command(settings: KafkaSettings, topic: str, spec: Spec, replicas: int) -> str:
    """The call of Kafka's own tool that makes a topic as somgate would."""
    size = "--partitions", str(spec.partitions), "--replication-factor", str(replicas)
    config = (
        word for name, value in spec.config(settings, replicas).items() for word in ("--config", f"{name}={value}")
    )
    return _command(settings, "topics", "--create", "--if-not-exists", "--topic", topic, *size, *config)


def acl_command(settings: KafkaSettings, resource: str, *operations: str) -> str:
    """The call of Kafka's own tool that grants rights on all the bus's topics, groups or transactional ids."""
    user = settings.kafka_username if settings.kafka_sasl_mechanism != "OAUTHBEARER" else None
    principal = shlex.quote(f"User:{user or 'YOUR_USER'}")
    names = f"--{resource}", settings.topic_prefix, "--resource-pattern-type", "prefixed"
    rights = (word for operation in operations for word in ("--operation", operation))
    return _command(settings, "acls", "--add", "--allow-principal", principal, *names, *rights)


def _command(settings: KafkaSettings, tool: str, *arguments: str) -> str:
    login = () if settings.kafka_protocol == "PLAINTEXT" else ("--command-config", "admin.properties")
    return " ".join([f"kafka-{tool}.sh", "--bootstrap-server", shlex.quote(settings.kafka), *login, *arguments])
