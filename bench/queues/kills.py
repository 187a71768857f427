"""From a kill's 202 until a pulling client's handler has it, while something is wrong. All settings are the defaults.

Each case runs with the Python client, and with a plain one that only pulls, acks and nacks. Both wait twice as long
after each failure of a message.

- The handler has failed three times on the one or two snapshots before the kill.
- Another client has just pulled the story's snapshot, and says no more.
- 100,000 snapshots of other stories wait, and the handler takes 30 ms for each.
- The delivery process of a `somgate up`, with its own broker, gets `kill -9` just before the kill is published.
"""

import os
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import uuid4

import requests

from bench import workload
from bench.headline import up
from bench.queues.rates import LONGEST_WAIT, fill_accepted
from bench.rig import Rig, Series, WrongCountError
from somgate.client import BusClient
from somgate.client.errors import ClientError
from somgate.client.session import log
from streams.gateway.explaining import samples
from tests.harness import Bus, until

BACKLOG = 100_000
SLOW_SECONDS = 0.03
_FAILURES = 3
_PATIENCE = 60  # seconds, after which the measure fails
_SETTLED_SECONDS = 3  # that a process must have lived, or `somgate up` takes it for one that keeps dying

Handler = Callable[[dict[str, Any]], None]  # of a payload


class _Desk(NamedTuple):
    """A producer and a consumer of one workspace."""

    url: str
    workspace: str
    producer: tuple[str, str]  # these two: an id and a secret
    consumer: tuple[str, str]

    def client(self, credentials: tuple[str, str]) -> BusClient:
        return BusClient(self.url, *credentials, workspace=self.workspace)

    def publish(self, story_id: str, sequence: int, story_type: str = "ACTIVE") -> float:
        """When it had its 202."""
        with self.client(self.producer) as client:
            client.publish(samples.small_snapshot(story_id, sequence, story_type=story_type))
            return time.perf_counter()

    def waiting(self) -> int:
        with self.client(self.consumer) as client:
            return client.queue_status().waiting


def _desk(bus: Bus) -> _Desk:
    producer = bus.connect()
    consumer = bus.consumer(producer.workspace)
    return _Desk(bus.url, producer.workspace, *((each.client_id, each.secret) for each in (producer, consumer)))


def _python_client(desk: _Desk, handle: Handler, stop: threading.Event) -> None:
    with desk.client(desk.consumer) as client:
        client.consume(lambda message: handle(message.payload), stop=stop)


def _plain_client(desk: _Desk, handle: Handler, stop: threading.Event) -> None:
    queue = f"{desk.url}/v1/tenants/{desk.workspace}/consumers/{desk.consumer[0]}"
    with requests.Session() as session, desk.client(desk.consumer) as client:
        session.headers["Authorization"] = f"Bearer {client.token()}"
        while not stop.is_set():
            answer = session.get(f"{queue}/messages", params={"wait": LONGEST_WAIT}, timeout=_PATIENCE)
            if not answer.ok:
                time.sleep(float(answer.headers["Retry-After"]))
                continue
            for message in answer.json()["messages"]:
                route, body = "ack", {"receipt_handles": [message["receipt_handle"]]}
                try:
                    handle(message["envelope"]["payload"])
                except _HandlerError:
                    route, body = "nack", body | {"delay_seconds": 2 ** (message["receive_count"] - 1)}
                session.post(f"{queue}/{route}", json=body, timeout=_PATIENCE)


Consume = Callable[[_Desk, Handler, threading.Event], None]
CLIENTS: dict[str, Consume] = {"Python client": _python_client, "plain client": _plain_client}


class _HandlerError(Exception):
    pass


@dataclass
class _Playout:
    """It takes a story off air when it is killed, and then stops."""

    desk: _Desk
    consume: Consume
    fails: bool = False
    seconds: float = 0

    def __post_init__(self) -> None:
        self.story_id = f"story-{uuid4()}"
        self.handled: list[int] = []  # sequence numbers
        self._killed_at = 0.0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self.consume, args=(self.desk, self._handle, self._stop), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _handle(self, payload: dict[str, Any]) -> None:
        if payload["story_type"] == "KILLED":
            if payload["story_id"] == self.story_id and not self._stop.is_set():
                self._killed_at = time.perf_counter()
                self._stop.set()
            return
        time.sleep(self.seconds)
        self.handled.append(payload["sequence_number"])
        if self.fails:
            raise _HandlerError

    def kill(self, sequence: int) -> float:
        """The seconds that it took to come."""
        accepted_at = self.desk.publish(self.story_id, sequence, "KILLED")
        if not self._stop.wait(_PATIENCE):
            self._stop.set()
            raise WrongCountError(f"the kill had not come after {_PATIENCE} s")
        self._thread.join(_PATIENCE)
        return max(0, self._killed_at - accepted_at)


def _behind_failing(desk: _Desk, consume: Consume, count: int) -> float:
    playout = _Playout(desk, consume, fails=True)
    for sequence in range(1, count + 1):
        desk.publish(playout.story_id, sequence)
    playout.start()
    until(lambda: playout.handled.count(1) >= _FAILURES, "the handler to fail")
    return playout.kill(count + 1)


def _held_by_crashed(desk: _Desk, consume: Consume) -> float:
    playout = _Playout(desk, consume)
    desk.publish(playout.story_id, 1)
    with desk.client(desk.consumer) as crashed:
        if not crashed.pull(wait=LONGEST_WAIT):
            raise WrongCountError("the snapshot was not offered")
    playout.start()
    return playout.kill(2)


def _behind_backlog(desk: _Desk, consume: Consume) -> float:
    playout = _Playout(desk, consume, seconds=SLOW_SECONDS)
    desk.publish(playout.story_id, 1)
    playout.start()
    until(lambda: len(playout.handled) > 10, "the consumer to be at work")
    return playout.kill(2)


def _after_crash(desk: _Desk, consume: Consume, bus: up.Up) -> float:
    playout = _Playout(desk, consume)
    playout.start()
    desk.publish(playout.story_id, 1)
    until(lambda: playout.handled, "the snapshot")
    time.sleep(_SETTLED_SECONDS)
    os.kill(bus.told()["pids"]["delivery"][0], signal.SIGKILL)
    return playout.kill(2)


def _measure_crash(on: Rig) -> Series:
    series: Series = defaultdict(list)
    with up.running(on) as bus:
        told = bus.told()
        credentials = ((told[f"{each}_id"], told[f"{each}_secret"]) for each in ("client", "consumer"))
        desk = _Desk(told["url"], told["workspace"], *credentials)
        for _ in range(on.rounds):
            for client, consume in CLIENTS.items():
                series[f"crash, {client}"].append(_after_crash(desk, consume, bus))
    return series


def measure(on: Rig) -> Series:
    series: Series = defaultdict(list)
    backlog = on.sized(BACKLOG)
    mostly_waiting: dict[str, Callable[[_Desk, Consume], float]] = {
        "one failing": lambda desk, consume: _behind_failing(desk, consume, 1),
        "two failing": lambda desk, consume: _behind_failing(desk, consume, 2),
        "held": _held_by_crashed,
    }
    with on.bus() as bus, _without_tracebacks():
        bus.start(deliveries=1)
        for _ in range(on.rounds):
            desks = {(case, client): _desk(bus) for case in mostly_waiting for client in CLIENTS}
            with ThreadPoolExecutor(len(desks)) as pool:  # side by side, each in a workspace of its own
                runs = {key: pool.submit(mostly_waiting[key[0]], desk, CLIENTS[key[1]]) for key, desk in desks.items()}
            for key, run in runs.items():
                series[", ".join(key)].append(run.result())
        desk = _desk(bus)
        fill_accepted(bus, desk.workspace, [workload.story_id(n) for n in range(workload.STORIES)], backlog)
        until(lambda: _has_waiting(desk, backlog), "the backlog", 300, pause=0.5)
        for _ in range(on.rounds):
            for client, consume in CLIENTS.items():
                series[f"backlog, {client}"].append(_behind_backlog(desk, consume))
    return series | _measure_crash(on)


def _has_waiting(desk: _Desk, count: int) -> bool:
    with suppress(ClientError):
        return desk.waiting() == count
    return False


@contextmanager
def _without_tracebacks() -> Iterator[None]:
    """The Python client logs each failure of the handler."""
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False
