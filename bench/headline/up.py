"""`somgate up` as it comes, of this tree or of an earlier commit, as a producer and a consumer see it."""

import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import msgspec
import psutil

from bench import load
from bench.consumer import Message, Pulled
from bench.headline.turns import MOST, Publish, Puller, Snapshot
from bench.peers.contenders import serving
from bench.rig import Rig, WrongCountError
from somgate.client import BusClient
from somgate.local import CONNECTION_FILE
from tests.harness import SOMGATE, until

PARTS = ("broker", "worker", "ingress", "delivery", "index", "all")
_SYNCING = "log.flush.interval.messages"
_QUIET = 0.25  # of a core


class Up:
    def __init__(self, folder: Path, pid: int) -> None:
        self._folder, self._supervisor = folder, psutil.Process(pid)
        told = self.told()
        self._first_pids = told["pids"]
        self._port = urlsplit(told["url"]).port or 80
        self._path = f"/v1/tenants/{told['workspace']}"
        self._queue = f"{self._path}/consumers/{told['consumer_id']}"
        self._tokens = {}
        for holder in ("client", "consumer"):
            credentials = told[f"{holder}_id"], told[f"{holder}_secret"]
            with BusClient(told["url"], *credentials, workspace=told["workspace"]) as client:
                self._tokens[holder] = f"Bearer {client.token()}"

    def told(self) -> dict[str, Any]:
        told: dict[str, Any] = json.loads((self._folder / CONNECTION_FILE).read_bytes())
        return told

    @asynccontextmanager
    async def producer(self) -> AsyncIterator[Publish]:
        async with load.calls(self._port) as call:

            async def publish(snapshot: Snapshot) -> None:
                await call(load.request(f"{self._path}/messages", self._tokens["client"], snapshot.body), 202)

            yield publish

    @asynccontextmanager
    async def consumer(self) -> AsyncIterator[Puller]:
        async with load.calls(self._port) as call:
            yield _Puller(call, self._queue, self._tokens["consumer"])

    def processes(self) -> list[psutil.Process]:
        return [self._supervisor, *self._supervisor.children(recursive=True)]

    def cpu_seconds(self) -> Counter[str]:
        """By part. "all" includes the supervisor. The ingress's child keeps the portal's index."""
        pids = self.told()["pids"]
        if pids != self._first_pids:
            raise WrongCountError(f"a process has been restarted; the logs are in {self._folder}")
        parts = {pids["kafka"]: "broker", pids["ingress"]: "ingress"}
        parts |= dict.fromkeys(pids["workers"], "worker") | dict.fromkeys(pids["delivery"], "delivery")
        used: Any = Counter()
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                seconds = sum(process.cpu_times()[:2])
                used[parts.get(process.pid, "index" if process.ppid() == pids["ingress"] else "other")] += seconds
                used["all"] += seconds
        return Counter(used)

    def _cores_used(self, seconds: float) -> float:
        before, began = self.cpu_seconds()["all"], time.perf_counter()
        time.sleep(seconds)
        return (self.cpu_seconds()["all"] - before) / (time.perf_counter() - began)

    def settle(self) -> None:
        """Until it has done what a turn left to do, such as indexing, so that the next turn does not pay for it."""
        until(lambda: self._cores_used(0.3) < _QUIET, "somgate up to fall quiet", 120, pause=0)


class _Puller:
    def __init__(self, call: load.Call, path: str, authorization: str) -> None:
        self._call, self._path, self._authorization = call, path, authorization
        self._pulled: list[Message] = []

    async def pull(self) -> list[str]:
        request = load.request(f"{self._path}/messages?wait=20&max={MOST}", self._authorization, b"", "GET")
        self._pulled = msgspec.json.decode(await self._call(request, 200), type=Pulled).messages
        return [message.envelope.message_id for message in self._pulled]

    async def ack(self) -> None:
        body = msgspec.json.encode({"receipt_handles": [message.receipt_handle for message in self._pulled]})
        answer = await self._call(load.request(f"{self._path}/ack", self._authorization, body), 200)
        if failed := msgspec.json.decode(answer)["failed"]:
            raise WrongCountError(f"{len(failed)} acks failed, the first with {failed[0]['rule']}")


def make_syncing(unpacked: Path) -> None:
    """Adds that one setting to the broker of an earlier commit."""
    with (unpacked / "somgate" / "local" / "kafka_node.py").open("a") as source:
        source.write(f'_PROPERTIES["{_SYNCING}"] = "1"\n')


@contextmanager
def running(on: Rig, command: Sequence[str] = SOMGATE) -> Iterator[Up]:
    folder = on.folder / f"up-{uuid4().hex[:8]}"
    up = [*command, "up", "--data-dir", str(folder), "--port", "0"]
    with serving(up, folder / "up.log", "somgate is ready") as process:
        if f"{_SYNCING}=1\n" not in (folder / "kafka" / "server.properties").read_text():
            raise WrongCountError("the broker of `somgate up` does not sync")
        yield Up(folder, process.pid)
