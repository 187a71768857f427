"""Finds the bus's topics on the cluster, makes those that may be made, and checks that they are safe to use."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from streams import kafka
from streams.bus import topic_specs
from streams.bus.logs import fields, log, warn_seldom
from streams.bus.settings import KafkaSettings, SetupError, UnreachableError
from streams.bus.topic_specs import DEFAULT_PARTITIONS, NO_LIMIT, USUAL_REPLICAS, Spec, Topics, alter_command
from streams.gateway.stages import DAY_MS
from streams.kafka import Admin, KafkaError, KafkaException
from streams.kafka.admin_client import Overview

DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
_SETTING_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_REFUSED = (*_SETTING_REFUSED, KafkaError.INVALID_PARTITIONS, *DENIED)
_LAG = "max.compaction.lag.ms"
NEWS_SECONDS = 1  # for every broker to hear of a new topic

T = TypeVar("T")


class Found(NamedTuple):
    id: str
    partitions: int


class MissingTopicsError(SetupError):
    """A bus that has been used lacks topics whose records mattered."""

    def __init__(self, missing: Collection[str], found: Mapping[str, Found]) -> None:
        super().__init__(
            f"The bus has lost {', '.join(missing)}. Start a worker or an ingress, which says how to go on."
        )
        self.found = found


@dataclass(frozen=True)
class Layout:
    """What was found on the cluster."""

    topics: Topics
    partitions: int  # those that stories are placed on. A topic may have been given more.
    tombstone_ms: int
    found: Mapping[str, Found] = field(hash=False)

    @property
    def intake_id(self) -> str:
        return self.found[self.topics.intake].id

    @property
    def intake_partitions(self) -> int:
        return self.found[self.topics.intake].partitions

    @property
    def changelog_id(self) -> str:
        """It differs between clusters too."""
        return self.found[self.topics.changelog].id


def ensure(settings: KafkaSettings, patience: float = 60, *, recreate: bool = False, enrolling: bool = False) -> Layout:
    """Create a new bus's topics, or a used one's scratch topics, and check all. Waits for Kafka. Raises SetupError.

    It also makes those that an earlier release lacked, unless the caller is `enrolling` and can tell a loss.
    """

    def attempt(admin: Admin) -> Layout:
        cluster = admin.overview(timeout=2)
        kafka.note_brokers(settings, cluster)
        layout = inspect(admin, settings, recreate=recreate, enrolling=enrolling)
        _warn_of_few_replicas(settings, cluster)
        return layout

    return patiently(settings, attempt, patience)


def patiently(settings: KafkaSettings, attempt: Callable[[Admin], T], patience: float) -> T:
    """Repeats `attempt` while Kafka fails in a way that may pass. Raises SetupError."""
    heard: list[KafkaError] = []
    admin = kafka.admin(settings, error_cb=heard.append)
    deadline = time.monotonic() + patience
    while True:
        try:
            return attempt(admin)
        except KafkaException as failure:
            causes = [*reversed(heard), failure.args[0]]
            final = [e for e in causes if kafka.refuses_login(e) or e.code() in DENIED]
            if final or time.monotonic() > deadline:
                telling = [e for e in causes if e.code() != KafkaError._ALL_BROKERS_DOWN]
                kind = SetupError if final else UnreachableError
                raise kind(f"Cannot use Kafka at {settings.kafka}: {(final or telling)[0].str()}") from None
            time.sleep(0.1)


def _warn_of_few_replicas(settings: KafkaSettings, cluster: Overview) -> None:
    wanted = settings.replication or min(USUAL_REPLICAS, len(cluster.brokers))
    ours = {name: cluster.topics.get(name, {}).values() for name in Topics.of(settings)}
    if thin := [name for name, partitions in ours.items() if any(len(each.assigned) < wanted for each in partitions)]:
        log.warning("Topics have too few replicas", extra=fields(topics=thin, wanted=wanted))


def find(admin: Admin, names: Collection[str], timeout: float = 2) -> dict[str, Found]:
    """Those of the topics that exist. Raises KafkaException."""
    described = admin.describe(names, timeout, may_lack=names)
    return {name: Found(topic.id, topic.partitions) for name, topic in described.items()}


def inspect(admin: Admin, settings: KafkaSettings, *, recreate: bool = False, enrolling: bool = False) -> Layout:
    """One attempt at `ensure`. Raises SetupError or KafkaException."""
    topics = Topics.of(settings)
    found = find(admin, topics)
    required = topics.lasting if enrolling else topics.original
    if not recreate and set(required) - found.keys() and _is_used(admin, topics, found):
        time.sleep(NEWS_SECONDS)
        found = find(admin, topics)
        if lost := [name for name in required if name not in found]:
            raise MissingTopicsError(lost, found)
    counts = [found[name].partitions for name in (topics.intake, topics.accepted, topics.changelog) if name in found]
    partitions = settings.partitions or min(counts, default=DEFAULT_PARTITIONS)
    specs = topic_specs.specs(topics, partitions)
    found, configs = provide(admin, settings, specs)
    grown = [name for name, spec in specs.items() if spec.exact and found[name].partitions > spec.partitions]
    if grown and not _is_used(admin, topics, found):
        raise wrong_partition_count(grown[0], found[grown[0]].partitions, specs[grown[0]].partitions)
    return Layout(topics, partitions, tombstone_ms(configs[topics.changelog]), found)


def tombstone_ms(config: Mapping[str, str]) -> int:
    """A hosted cluster that does not let it be set may not tell it either. Kafka's default is a day."""
    return int(config.get("delete.retention.ms") or DAY_MS)


def provide(
    admin: Admin, settings: KafkaSettings, specs: Mapping[str, Spec]
) -> tuple[dict[str, Found], dict[str, dict[str, str]]]:
    """Makes the topics that are missing, and checks all. With their settings. Raises SetupError or KafkaException."""
    found = find(admin, specs)
    if missing := {name: spec for name, spec in specs.items() if name not in found}:
        _create(admin, settings, missing)
        if len(found := find(admin, specs)) < len(specs):
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART, "the new topics are not listed yet"))
    configs = admin.configs(specs)
    for name, spec in specs.items():
        if spec.exact and found[name].partitions < spec.partitions:
            raise wrong_partition_count(name, found[name].partitions, spec.partitions)
        _check(admin, settings, name, spec, configs[name])
    return found, configs


def wrong_partition_count(name: str, count: int, wanted: int) -> SetupError:
    return SetupError(
        f"The topic {name} has {count} partitions, and must have {wanted}. A bus's partition count cannot change, so "
        "add none to any topic. If you have changed SOMGATE_PARTITIONS, unset it. Otherwise this topic was made "
        "wrongly: delete it, and start again."
    )


def _is_used(admin: Admin, topics: Topics, found: Mapping[str, Found]) -> bool:
    lasting = {name: range(found[name].partitions) for name in topics.lasting if name in found}
    return any(any(admin.offsets(name, partitions, timeout=5).values()) for name, partitions in lasting.items())


def _create(admin: Admin, settings: KafkaSettings, specs: dict[str, Spec]) -> None:
    """Only the controller counts brokers that are down for the moment, so ask it for the most replicas first."""
    most, least = settings.replication or USUAL_REPLICAS, settings.replication or 1
    for replicas in range(most, least - 1, -1):
        if not (errors := try_creating(admin, settings, specs, replicas)):
            return
        name, error = next(iter(errors.items()))
        if error.code() in _REFUSED:
            raise SetupError(
                f"Kafka refuses to create the topic {name}: {error.str().rstrip('.')}. Have the cluster's operator "
                "create the topics: `somgate doctor --print-topics` gives the commands."
            )
        if replicas == least or error.code() != KafkaError.INVALID_REPLICATION_FACTOR:
            raise KafkaException(error)


def try_creating(
    admin: Admin, settings: KafkaSettings, specs: Mapping[str, Spec], replicas: int, *, rehearse: bool = False
) -> dict[str, KafkaError]:
    """Why topics were not made. Leaves out the settings that a hosted cluster keeps to itself, if it refuses them."""
    errors: dict[str, KafkaError] = {}
    for left_out in topic_specs.KEPT_BY_HOSTS:
        new = {name: (spec.partitions, spec.config(settings, replicas, left_out)) for name, spec in specs.items()}
        failures = admin.create(new, replicas, rehearse=rehearse)
        if not rehearse and (made := sorted(specs.keys() - failures.keys())):
            log.info("Created topics", extra=fields(topics=made, replicas=replicas))
            if left_out:
                cause = next(iter(errors.values())).str()
                log.warning(
                    "Kafka refused some topic settings, and uses its own", extra=fields(left_out=left_out, cause=cause)
                )
        errors = {name: error for name, error in failures.items() if error.code() != KafkaError.TOPIC_ALREADY_EXISTS}
        if not any(error.code() in _SETTING_REFUSED for error in errors.values()):
            break
        specs = {name: specs[name] for name in errors}
    return errors


def _check(admin: Admin, settings: KafkaSettings, name: str, spec: Spec, config: dict[str, str]) -> None:
    for setting, value in spec.needed.items():
        if config[setting] != value:
            command = alter_command(settings, name, setting, value)
            raise SetupError(f"The topic {name} has {setting}={config[setting]}, and must have {value}. Run: {command}")
    if int(config["max.message.bytes"]) < settings.max_record_bytes:
        _raise_size_limit(admin, settings, name)
    if _LAG in spec.initial and config.get(_LAG) == NO_LIMIT and _set(admin, name, _LAG, spec.initial[_LAG]):
        command = alter_command(settings, name, _LAG, spec.initial[_LAG])
        warn_seldom("Erased content may stay in a topic whose settings somgate may not change", topic=name, run=command)


def _set(admin: Admin, name: str, setting: str, value: int) -> str | None:
    """Kafka's reason, if it refuses."""
    try:
        admin.configure(name, setting, str(value))
    except KafkaException as failure:
        if failure.args[0].code() not in _REFUSED:
            raise
        return str(failure.args[0].str().rstrip("."))
    log.warning(f"Changed a topic's {setting}", extra=fields(topic=name, to=value))
    return None


def _raise_size_limit(admin: Admin, settings: KafkaSettings, name: str) -> None:
    size, alike = settings.max_record_bytes, Topics.of(settings) if name in Topics.of(settings) else [name]
    if cause := _set(admin, name, "max.message.bytes", size):
        raise SetupError(
            f"The topic {name} must have max.message.bytes of at least {size}, and Kafka refuses to let somgate set "
            f"that ({cause}). Run: for topic in {' '.join(alike)}; "
            f"do {alter_command(settings, '$topic', 'max.message.bytes', size)}; done"
        )
