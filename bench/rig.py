"""What the measurements share: a bus, its input, and the check of its output.

On such a bus, somgate runs with tokens, all stages, ids across stories, transactions and acks=all. Its rate limits are
raised out of the way, the portal's index is off, and it writes LZ4 as the peers do. Only the measures of queues run a
delivery process.

The accepted and refused topics are read back and counted after each backlog run, and after the last round of each other
measure. A wrong count fails the measure.
"""

import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec

from bench import workload
from somgate.commands import topic_reader
from somgate.processes import Process
from streams import kafka
from streams.bus.clock import now_ms
from streams.kafka import topics
from streams.registry import writing
from streams.registry.enrolment import ids_of
from streams.registry.identity.tokens import Tokens
from streams.registry.writing import Write
from streams.wire import bus_record
from tests.harness import Bus, until

PARTITIONS = 8
WORKSPACE = "bench"

Series = dict[str, list[float]]  # each name's value in each round


class WrongCountError(Exception):
    """A run whose output is wrong is a failure, not a figure."""


@dataclass
class Rig:
    address: str
    folder: Path
    rounds: int
    small: bool = False  # for trying a measure out
    against: Sequence[str] | None = None  # commits, in place of the usual other sides
    connections: Sequence[int] = (1, 4, 16, 64, 256)
    seconds: float = 2.5  # of a turn at one number of connections
    warm_up: int = 8000  # messages before those turns

    def sized(self, count: int) -> int:
        return max(2, count // 20) if self.small else count

    @contextmanager
    def bus(self) -> Iterator[Bus]:
        """With no processes yet. The portal's index is on no publish path, and every contender writes LZ4."""
        limits = {"connection_rate_limit": 1e6, "address_rate_limit": 1e6, "compression": "lz4"}
        bus = Bus(self.address, self.folder / uuid4().hex[:8], partitions=PARTITIONS, portal_index=False, **limits)
        try:
            bus.changes.create_workspace(WORKSPACE)
            yield bus
        finally:
            bus.close()
            admin = kafka.admin(bus.settings)
            _delete(bus, [name for name in admin.list_topics(timeout=20).topics if bus.settings.topic_prefix in name])
        shutil.rmtree(bus.folder, ignore_errors=True)


def authorization(bus: Bus, workspace: str = WORKSPACE, **members: Any) -> str:
    connection, _ = bus.changes.create_connection(workspace, name="bench", system_ids=["demo-ncs"], **members)
    return f"Bearer {Tokens(bus.settings).issue(connection, now_ms())}"


def filler(bus: Bus) -> Any:
    """A producer for what must be in a topic before a measure begins."""
    return kafka.producer(bus.settings, {"linger.ms": 200, "compression.type": "lz4", "enable.idempotence": True})


def fill_intake(bus: Bus, numbers: range, make: workload.Workload = workload.item) -> None:
    headers = [("authorization", authorization(bus))]
    producer: Any = kafka.producer(bus.settings, {"linger.ms": 50, "enable.idempotence": True})
    for number in numbers:
        item = make(number)
        producer.produce(bus.topics.intake, item.body, item.key, headers=headers)
        if number % 5000 == 0:
            producer.flush()
    producer.flush()


def _delete(bus: Bus, names: list[str]) -> None:
    admin = kafka.admin(bus.settings)
    for deleted in admin.delete_topics(names).values():
        deleted.result()
    until(lambda: not admin.list_topics(timeout=20).topics.keys() & names, "topics to go")


def empty_topics(bus: Bus, *names: str) -> None:
    """The accepted topic then takes the broker's append times, which every contender is timed by."""
    from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

    _delete(bus, [bus.settings.topic_prefix + name for name in names])
    bus.layout = topics.ensure(bus.settings, recreate=True)
    if known := bus.registry.bus:  # confirming the loss would make a worker skip the intake
        record = msgspec.structs.replace(known, topic_ids=ids_of(bus.settings, bus.layout.found))
        writing.commit(bus.registry, "bench", lambda _: Write({bus_record.KEY: record}, None, "bench", "bus", {}))
    entry = ConfigEntry("message.timestamp.type", "LogAppendTime", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, bus.topics.accepted, incremental_configs=[entry])
    admin = kafka.admin(bus.settings)
    admin.incremental_alter_configs([resource])[resource].result()


def wait_until_drained(bus: Bus, process: Process, records: int, timeout: float = 600) -> None:
    """Until the accepted topic has that many offsets, and has stopped growing. It reads no record meanwhile."""
    admin, before, deadline = kafka.admin(bus.settings), -1, time.monotonic() + timeout
    while True:
        ends = sum(kafka.offsets(admin, bus.topics.accepted, range(PARTITIONS)).values())
        stable = sum(kafka.offsets(admin, bus.topics.accepted, range(PARTITIONS), stable=True).values())
        if stable == ends == before >= records:
            return
        if process.poll() is not None or time.monotonic() > deadline:
            raise WrongCountError(f"the contender stopped at {ends} of {records}; its log is in {bus.folder}")
        before = ends
        time.sleep(0.4)


def check_topics(bus: Bus, *runs: range) -> list[int]:
    """Raises WrongCountError unless the topics hold just what the workload implies. Returns the accepted times."""
    fates = workload.fates(runs[0])
    for run in runs[1:]:
        fates += workload.fates(run)
    times, ids = [], set()
    for record in topic_reader.read(bus.settings, "accepted", follow=False):
        times.append(record.timestamp()[1])
        headers = dict(record.headers())
        ids.add((headers["workspace"], headers["message_id"]))
    found = len(times), len(ids), sum(1 for _ in topic_reader.read(bus.settings, "refused", follow=False))
    wanted = fates["accepted"], fates["accepted"], fates["stale"] + fates["invalid"]
    if found != wanted:
        raise WrongCountError(f"accepted, distinct and refused are {found}, not {wanted}")
    return sorted(times)


def rate(times: list[int]) -> float:
    """Accepted messages a second. The last tenth is left out: a contender may idle before its final commit."""
    times = times[: len(times) * 9 // 10]
    return (len(times) - 1) * 1000 / max(1, times[-1] - times[0])


def peak_megabytes(pid: int) -> float:
    peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert peak
    return int(peak[1]) * 1024 / 1e6


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def in_turn(names: list[str], rounds: int) -> Iterator[tuple[int, str]]:
    return ((round_, name) for round_ in range(rounds) for name in order_in(round_, names))


def order_in(round_: int, names: list[str]) -> list[str]:
    """Each round starts with another contender, so that drift favours none."""
    first = round_ % len(names)
    return names[first:] + names[:first]
