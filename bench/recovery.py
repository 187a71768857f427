"""How long verdicts pause when a worker or a broker is killed. Each partition gets a publish every 0.1 s.

Workers have the 2.5 s session of `somgate up`. `in-flight` times one request, whose worker is killed just before its
commit, or between that and the reply.

`leader` kills each of three brokers in turn, so it also meets the active controller and both coordinators. Its brokers
have the 2 s session and the quick election that docs/clusters.md advises. Those of `leader-defaults` have Kafka's own
time-outs, and its workers the default session of 6 s.
"""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from uuid import uuid4

import uvloop

from bench import load, rig
from bench.consumer import Consumer, Message, UnavailableError, connected
from bench.rig import WORKSPACE, Rig, Series, WrongCountError
from bench.workers.brokers import KAFKA_DEFAULTS, three_brokers
from streams.bus.logs import EXIT_RESTART
from streams.bus.settings import DEFAULT_SESSION_SECONDS, SHORT_SESSION_SECONDS
from streams.gateway.explaining import samples
from tests.chaos import trap
from tests.harness import Bus, Role, story_on
from tests.messages import encode

WORKERS = 3
_PAUSE = 0.1  # between one partition's publishes
_CALM = 1.5  # seconds of verdicts on every partition, before a fault and after it
_SUPERVISOR_SECONDS = 0.1  # the longest that `somgate up` takes to notice a death
_LAST_STEPS = {"before its commit": "check_fence", "before its reply": "commit"}
_QUICK_ELECTION = {
    "controller.quorum.fetch.timeout.ms": "1000",  # a healthy controller holds a fetch for up to 500 ms
    "controller.quorum.election.timeout.ms": "500",
    "controller.quorum.election.backoff.max.ms": "250",
}


class _Publisher:
    """Publishes to every partition, one message at a time on each, and notes when each was accepted."""

    def __init__(self, bus: Bus, authorization: str, consumer: Consumer | None = None) -> None:
        self._bus, self._authorization, self._consumer = bus, authorization, consumer
        self.restarts = 0
        self._stories = [story_on(bus, partition) for partition in range(bus.layout.partitions)]
        self._accepted_at: dict[str, list[float]] = {story_id: [] for story_id in self._stories}
        self._pulled_at: dict[str, list[float]] = {story_id: [] for story_id in self._stories if consumer}

    async def _publish(self, story_id: str) -> None:
        connection = await load.connect(self._bus.ingresses[0].port)
        try:
            for sequence in count(1):
                body = encode(samples.small_snapshot(story_id, sequence, message_id=str(uuid4())))
                request = load.request(f"/v1/tenants/{WORKSPACE}/messages", self._authorization, body)
                while connection.statuses[202] + connection.statuses[200] < sequence:
                    await connection.send(iter([request]))
                    if connection.statuses.keys() - {200, 202, 503}:
                        raise WrongCountError(f"the statuses are {connection.statuses}")
                self._accepted_at[story_id].append(time.perf_counter())
                await asyncio.sleep(_PAUSE)
        finally:
            connection.transport.abort()

    async def _consume(self, consumer: Consumer) -> None:
        async with connected(consumer):
            while True:
                with suppress(UnavailableError):
                    if messages := await consumer.pull(wait=20, visibility=30):
                        for message in messages:  # an earlier round's story is not looked at
                            self._pulled_at.get(message.story_id or "", []).append(time.perf_counter())
                        await _ack(consumer, messages)

    async def _supervise(self) -> None:
        """A role that is in doubt exits, and counts on this."""
        while True:
            await asyncio.sleep(_SUPERVISOR_SECONDS)
            for role in (*self._bus.workers, *self._bus.deliveries):
                if role.process.poll() == EXIT_RESTART:
                    self.restarts += 1
                    role.start()

    async def _calm(self) -> None:
        began, noted = time.perf_counter(), [*self._accepted_at.values(), *self._pulled_at.values()]
        while any(sum(at > began for at in times) < _CALM / _PAUSE for times in noted):
            await asyncio.sleep(_PAUSE)

    async def pauses(self, fault: Callable[[], object]) -> dict[int, float]:
        """Each partition's longest time between two verdicts, in seconds."""
        async with asyncio.timeout(90), asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(self._publish(story_id)) for story_id in self._stories]
            running.append(tasks.create_task(self._supervise()))
            if self._consumer:
                running.append(tasks.create_task(self._consume(self._consumer)))
            await self._calm()
            fault()
            await self._calm()
            for each in running:
                each.cancel()
        return dict(enumerate(map(_longest_gap, self._accepted_at.values())))

    @property
    def consumer_pause(self) -> float:
        """The longest time between two pulled messages of one story."""
        return max(map(_longest_gap, self._pulled_at.values()))


def _longest_gap(times: list[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times))


async def _ack(consumer: Consumer, messages: list[Message]) -> None:
    """Until it is answered, because the stories' next messages wait for it."""
    while True:
        with suppress(UnavailableError):
            return await consumer.settle("ack", messages)


def _partitions_of(worker: Role) -> list[int]:
    lines = (line for line in reversed(worker.log.read_text().splitlines()) if '"Judging"' in line)
    return list(json.loads(next(lines))["partitions"])


def _start(bus: Bus, workers: int, session: float, deliveries: int = 0) -> str:
    bus.values["session_timeout_seconds"] = session
    return rig.authorization(bus.start(workers, deliveries=deliveries))


def measure_failover(on: Rig) -> Series:
    """One of three workers is killed, and stays down."""
    series: Series = defaultdict(list)
    with on.bus() as bus:
        authorization = _start(bus, WORKERS, SHORT_SESSION_SECONDS)
        for round_ in range(on.rounds):
            victim = bus.workers[round_ % WORKERS]
            lost = _partitions_of(victim)
            pauses = uvloop.run(_Publisher(bus, authorization).pauses(victim.kill))
            series["its own"].append(max(pauses[partition] for partition in lost))
            series["the others"].append(max(pause for partition, pause in pauses.items() if partition not in lost))
            victim.start().wait()
            bus.wait_for_balance()
    return series


def _in_flight(bus: Bus, authorization: str, step: str) -> float:
    """The request's seconds. A lone worker is started again at once, and one of two only after the verdict."""
    victim, lone = bus.workers[0], len(bus.workers) == 1
    body = encode(samples.small_snapshot(story_on(bus, _partitions_of(victim)[0]), 1, message_id=str(uuid4())))
    request = load.request(f"/v1/tenants/{WORKSPACE}/messages", authorization, body)
    trap.arm(victim, step)
    with ThreadPoolExecutor(1) as thread:
        answered = thread.submit(uvloop.run, load.one_by_one(bus.ingresses[0].port, [request], 0, only=202))
        victim.process.wait(30)
        if lone:
            time.sleep(_SUPERVISOR_SECONDS)
        else:
            answered.result()
        victim.start().wait()
    bus.wait_for_balance()
    return answered.result()[0] / 1000


def measure_in_flight(on: Rig) -> Series:
    """Any answer but 202 fails the measure."""
    series: Series = defaultdict(list)
    for workers, name in ((1, "one worker"), (2, "two workers")):
        with on.bus() as bus:
            bus.values["session_timeout_seconds"] = SHORT_SESSION_SECONDS
            victim = bus.add_worker()
            victim.command = [*trap.COMMAND, "worker"]
            victim.start()
            authorization = rig.authorization(bus.start(workers - 1))
            bus.wait_for_balance()
            for _ in range(on.rounds):
                times = {when: _in_flight(bus, authorization, step) for when, step in _LAST_STEPS.items()}
                for when, seconds in times.items():
                    series[f"{name}, {when}"].append(seconds)
                series[name].append(max(times.values()))
    return series


def _lose_leaders(on: Rig, properties: Mapping[str, str], session: float) -> Series:
    """One round, whose figures are those of the worst of the three kills."""
    verdicts, messages, restarts = [], [], 0
    with (
        three_brokers(on.folder / uuid4().hex[:8], properties) as brokers,
        replace(on, address=brokers.address).bus() as bus,
    ):
        authorization, consumer = _start(bus, 1, session, deliveries=1), Consumer(bus)
        for node in brokers.controller_last():
            brokers.restore()
            publisher = _Publisher(bus, authorization, consumer)
            verdicts.append(max(uvloop.run(publisher.pauses(partial(brokers.kill, node))).values()))
            messages.append(publisher.consumer_pause)
            restarts += publisher.restarts
    return {
        "verdicts": [max(verdicts)],
        "a waiting consumer": [max(messages)],
        "verdicts, another broker": verdicts[:-1],
        "verdicts, the controller": verdicts[-1:],
        "restarts": [restarts],
    }


def measure_leader(on: Rig) -> Series:
    return _lose_leaders(on, _QUICK_ELECTION, SHORT_SESSION_SECONDS)


def measure_leader_with_defaults(on: Rig) -> Series:
    return _lose_leaders(on, KAFKA_DEFAULTS, DEFAULT_SESSION_SECONDS)
