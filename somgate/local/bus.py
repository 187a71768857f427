"""The processes of `somgate up`: starting them, restarting them, and saying how to reach them."""

import errno
import fcntl
import json
import os
import secrets
import shlex
import signal
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import httpx

from ingress.settings import IngressSettings
from somgate import processes
from somgate.local import CONNECTION_FILE, WORKSPACE, write_whole
from somgate.local.kafka_distribution import class_path, java
from somgate.local.kafka_node import LocalKafka
from somgate.processes import LOOPBACK, Process, StartError
from streams.bus.logs import EXIT_SETUP
from streams.bus.settings import SHORT_SESSION_SECONDS, DeliverySettings, SetupError, WorkerSettings
from streams.engine.state import disk

FORMAT = 1
_NEW_PARTITIONS = "new_partitions"
_START_SECONDS = 300  # a first start may have a long changelog to replay
_CLUSTER_SECONDS = 15  # for one that should be running already
_SIGN_IN_SECONDS = 12 * 3600
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares each probe loading the certificate authorities
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop_on_signals() -> None:
    def interrupt(*_: object) -> None:
        for number in _SIGNALS:  # a second Ctrl-C must not cut the clean-up short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _SIGNALS:
        signal.signal(number, interrupt)


@dataclass
class _Child:
    name: str
    log: Path
    launch: Callable[[], Process]
    url: str = ""
    process: Process | None = None
    started_at: float = 0
    pause: float = 0

    def start(self) -> None:
        self.process, self.started_at = self.launch(), time.monotonic()

    @property
    def dead(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None


class LocalBus:
    def __init__(self, data_dir: Path, port: int, kafka: str | None, workers: int, deliveries: int) -> None:
        self._folder = data_dir.resolve()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (self._folder / "up.lock").open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartError(f"Another `somgate up` is using {self._folder}.") from None
        except OSError as error:
            kind = SetupError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StartError
            raise kind(f"Cannot use {self._folder}: {error.strerror}.") from None
        (self._folder / CONNECTION_FILE).unlink(missing_ok=True)
        disk.require_room(self._folder, disk.TO_START)
        http_port = processes.free_port(port)
        if port not in (0, http_port):
            raise StartError(f"Port {port} is in use. Choose another with --port, or 0 for any.")
        self.kept = self._load_kept()

        self._kafka = None
        if kafka is None:
            self.kept["kafka_port"] = processes.free_port(self.kept.get("kafka_port", 0))
            node = self._node = LocalKafka(self._folder / "kafka", self.kept["kafka_port"])
            self._kafka, kafka = _Child("kafka", node.log, node.start), node.address
            if not node.folder.exists():  # kept until the topics exist, because this start may be cut short
                self.kept[_NEW_PARTITIONS] = max(workers, deliveries)  # each one more makes every transaction dearer
        if not self._kafka or "SOMGATE_PARTITIONS" in os.environ:
            self.kept.pop(_NEW_PARTITIONS, None)
        self._write("secrets.json", self.kept)
        self._values: dict[str, Any] = {"kafka": kafka, "host": LOOPBACK}
        for name in ("signing_key", "admin_token"):
            self._values[name] = os.environ.get(f"SOMGATE_{name.upper()}") or self.kept[name]
        if _NEW_PARTITIONS in self.kept:
            self._values["partitions"] = self.kept[_NEW_PARTITIONS]
        self.settings = IngressSettings(**self._values)
        if self._kafka and "SOMGATE_SESSION_TIMEOUT_SECONDS" not in os.environ:
            self._values["session_timeout_seconds"] = SHORT_SESSION_SECONDS
        for of_a_role in (WorkerSettings, DeliverySettings):  # so that a wrong one is named before anything starts
            of_a_role(**{name: value for name, value in self._values.items() if name in of_a_role.model_fields})
        self._workers = [self._role("worker", f"worker-{n}", "worker_port") for n in range(workers)]
        self._deliveries = [self._role("delivery", f"delivery-{n}", "delivery_port") for n in range(deliveries)]
        self._ingress = self._role("ingress", "ingress", "port", http_port)
        self.url = self._ingress.url
        # Kafka goes last, so that the roles load while its storage is being formatted.
        self._children = [child for child in (*self._workers, *self._deliveries, self._ingress, self._kafka) if child]

    def _load_kept(self) -> dict[str, Any]:
        path = self._folder / "secrets.json"
        if not path.exists():
            keys = {"signing_key": secrets.token_hex(32), "admin_token": secrets.token_hex(32)}
            return {"format": FORMAT, **keys, "snapshots": True}  # an older folder must not keep content unasked
        with suppress(ValueError):
            match kept := json.loads(path.read_bytes()):
                case {"format": int(written_as)} if written_as != FORMAT:
                    raise StartError(f"{path} has format {written_as}, which needs a newer somgate.")
                case {"signing_key": str(), "admin_token": str()}:
                    return dict(kept)
        raise StartError(f"{path} is damaged. Delete it to make new secrets. The next start asks you to confirm them.")

    def _role(self, role: str, name: str, port_setting: str, port: int = 0) -> _Child:
        port = port or processes.free_port()
        given = self._values | {port_setting: port, "data_dir": self._folder / name}
        env = os.environ | {f"SOMGATE_{setting.upper()}": str(value) for setting, value in given.items()}
        log = self._folder / "logs" / f"{name}.log"
        # -P: a folder named "streams" or "schemas" where the user stands must not shadow ours.
        launch = partial(processes.spawn, [sys.executable, "-P", "-m", "somgate", role], log, env)
        return _Child(name, log, launch, f"http://{LOOPBACK}:{port}")

    def run_only_kafka(self) -> NoReturn:
        """Until interrupted. No `connection.json` is written, because no publish would succeed."""
        assert self._kafka
        self._children = [self._kafka]
        self._kafka.start()
        self._node.wait()
        print(f"Only Kafka is running. Ctrl-C stops it. Give commands: --kafka {self.settings.kafka}", flush=True)
        while True:
            self._check_children()
            time.sleep(0.1)

    def start(self) -> None:
        """Returns once a publish and a pull would succeed. Raises StartError."""
        print(f"Starting {', '.join(child.name for child in self._children)} in {self._folder}", flush=True)
        if self._kafka:
            java()  # fetching these may take longer than the roles would wait for Kafka
            class_path()
        for child in self._children:
            child.start()
        from somgate.local.demo_connection import ensure_connections

        patience = _START_SECONDS if self._kafka else _CLUSTER_SECONDS
        made, partitions = ensure_connections(self.settings, self.kept, self._check_children, patience)
        self.kept |= made
        self.kept.pop(_NEW_PARTITIONS, None)
        for option, children in {"--workers": self._workers, "--deliveries": self._deliveries}.items():
            if len(children) > partitions:
                print(
                    f"This bus's partition count is {partitions} and cannot change, so {len(children) - partitions} of "
                    f"the {len(children)} {option} will only stand by. To use them all, start a new bus.",
                    flush=True,
                )
        self._write("secrets.json", self.kept)
        deadline = time.monotonic() + _START_SECONDS
        for child in self._children:
            while child.url and not _is_ready(child.url):
                self._check_children()
                if time.monotonic() > deadline:
                    raise StartError(f"The bus did not become ready. See the logs in {self._folder / 'logs'}.")
                time.sleep(0.05)
        self._announce()

    def _check_children(self) -> None:
        for child in self._children:
            if child.dead:
                self._stop_for_an_operator(child)
                raise StartError(
                    f"The {child.name} stopped. The end of {child.log}:\n{processes.last_lines(child.log)}"
                )

    def _stop_for_an_operator(self, dead: _Child) -> None:
        """Raises SetupError if starting the child again would not help."""
        disk.require_room(self._folder, disk.TO_GO_ON)  # on a full disk its log cannot say why
        if dead.process and dead.process.returncode == EXIT_SETUP:
            complaint = last_complaint(dead.log)
            if self._kafka and "--bootstrap-server" in complaint:
                complaint += (
                    "\nThat command comes with Apache Kafka's download. Its broker stops now too, so first run: "
                    f"somgate up --kafka-only --data-dir {shlex.quote(str(self._folder))}"
                )
            raise SetupError(f"The {dead.name} stopped. {complaint}")

    def supervise(self) -> None:
        """Restart children that die, with a growing pause for one that keeps dying."""
        while True:
            time.sleep(0.1)
            for child in self._children:
                lived = time.monotonic() - child.started_at
                if child.dead and lived >= child.pause:
                    self._stop_for_an_operator(child)
                    child.pause = min(2 * child.pause + 1, 15) if lived < child.pause + 3 else 0
                    print(f"The {child.name} stopped, and is starting again. See {child.log}", flush=True)
                    child.start()
                    self._announce()

    def _announce(self) -> None:
        pids = {
            "kafka": self._kafka and self._kafka.pid,
            "ingress": self._ingress.pid,
            "workers": [worker.pid for worker in self._workers],
            "delivery": [delivery.pid for delivery in self._deliveries],
        }
        connection = {
            "format": FORMAT,
            "url": self.url,
            "kafka": self.settings.kafka,
            "topic_prefix": self.settings.topic_prefix,
            "workspace": WORKSPACE,
            **{name: self.kept[name] for name in ("client_id", "client_secret", "consumer_id", "consumer_secret")},
            "admin_token": self._values["admin_token"],
            "worker_urls": [worker.url for worker in self._workers],
            "delivery_urls": [delivery.url for delivery in self._deliveries],
            "pids": pids,
        }
        self._write(CONNECTION_FILE, connection)

    def _write(self, name: str, value: dict[str, Any]) -> None:
        try:
            write_whole(self._folder / name, json.dumps(value, indent=2).encode())
        except OSError as error:
            raise SetupError(f"Cannot write {self._folder / name}: {error.strerror}.") from None

    def sign_in_token(self) -> str:
        from streams.bus.clock import now_ms
        from streams.registry.identity.tokens import Tokens

        return Tokens(self.settings).issue_admin("local admin", now_ms(), _SIGN_IN_SECONDS)

    def summary(self) -> str:
        return (
            f"\nsomgate is ready. Ctrl-C stops it.\n"
            f"  HTTP         {self.url}\n"
            f"  Kafka        {self.settings.kafka}\n"
            f"  Credentials  {self._folder / CONNECTION_FILE}\n"
            f"  Portal       {self.url}/#token={self.sign_in_token()}"
        )

    def close(self) -> None:
        """Waiting requests get their verdicts, then the other roles commit, then Kafka stops."""
        (self._folder / CONNECTION_FILE).unlink(missing_ok=True)
        grace = 2 if self._kafka and self._kafka.dead else 12
        processes.stop(self._ingress.process, grace=grace)
        processes.stop(*(child.process for child in (*self._workers, *self._deliveries)), grace=grace)
        processes.stop(self._kafka.process if self._kafka else None)


def last_complaint(log: Path) -> str:
    """A role logs JSON lines, but prints a plain one if it stops before it has begun."""
    for line in reversed(processes.last_lines(log).splitlines()):
        if line.startswith("somgate: "):
            return line.removeprefix("somgate: ")
        with suppress(ValueError, LookupError, TypeError):
            if (entry := json.loads(line))["level"] == "critical":
                return str(entry["event"])
    return f"See {log}."


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/readyz", trust_env=False, verify=_NO_TLS, timeout=5).status_code == 200
    except httpx.RequestError:
        return False
