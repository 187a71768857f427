"""A real Apache Kafka node on loopback, as broker and controller in one."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from somgate import processes
from somgate.local.kafka_distribution import class_path, java
from somgate.processes import LOOPBACK, Process, StartError

# Quick to start and small, which suits a laptop better than peak speed.
JVM_OPTIONS = (
    *("-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms256m"),
    "-XX:MaxTenuringThreshold=1",  # or each pause copies the timers of all recent requests again
)
_PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.num.partitions": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.max.timeout.ms": "60000",  # bounds how long a direct producer can hold a partition
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",  # the least SOMGATE_SESSION_TIMEOUT_SECONDS
    "broker.session.timeout.ms": "2000",  # or a restart after a kill waits 14 s
    "broker.heartbeat.interval.ms": "500",
    "metadata.max.idle.interval.ms": "0",  # or the controller syncs an empty record twice a second
    "num.io.threads": "2",  # the defaults suit many cores; on a few, they only add hand-overs
    "num.network.threads": "1",
    "log.cleaner.dedupe.buffer.size": "33554432",
    "socket.send.buffer.bytes": "-1",
    "socket.receive.buffer.bytes": "-1",
}
_SYNCING = {"log.flush.interval.messages": "1"}  # no replica would hold what a power cut takes from the page cache


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class LocalKafka:
    """Keeps its data in `folder`. `properties` add to and replace the broker's settings.

    If it `syncs`, a record is on the disk before it is acknowledged.
    """

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        syncs: bool = True,
        node_id: int = 1,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        properties: Mapping[str, str] | None = None,
        format_options: Sequence[str] = (),
        jvm_options: Sequence[str] = JVM_OPTIONS,
    ) -> None:
        self.folder = folder.resolve()
        self.log = self.folder / "kafka.log"
        self.port = port or processes.free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.process: Process | None = None
        controller = f"{LOOPBACK}:{controller_port or processes.free_port()}"
        self._format_options = [f"--cluster-id={cluster_id or new_cluster_id()}", *format_options]
        self._jvm_options = jvm_options
        self._properties = {
            **_PROPERTIES,
            **(_SYNCING if syncs else {}),
            "node.id": str(node_id),
            "controller.quorum.voters": f"{node_id}@{controller}",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "log.dirs": str(self.folder / "data"),
            **(properties or {}),
        }

    def start(self) -> Process:
        """Launch the node, formatting its storage the first time. Does not wait for it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        config = self.folder / "server.properties"
        # Java reads the file as Latin-1, with \u escapes.
        lines = "".join(f"{name}={value}\n" for name, value in self._properties.items())
        config.write_text("".join(c if c.isascii() else _java_escape(c) for c in lines))
        jvm = [java(), *self._jvm_options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", class_path()]
        if not (self.folder / "data" / "meta.properties").exists():
            command = [*jvm, "kafka.tools.StorageTool", "format", "--config", str(config), *self._format_options]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise StartError(f"Kafka could not format {self.folder}:\n{done.stdout}{done.stderr}")
        self.process = processes.spawn([*jvm, "kafka.Kafka", str(config)], self.log)
        return self.process

    def wait(self, timeout: float = 90) -> None:
        """Block until the node takes connections. Raises StartError."""
        deadline = time.monotonic() + timeout
        while self.process and self.process.poll() is None and time.monotonic() < deadline:
            try:
                socket.create_connection((LOOPBACK, self.port), 1).close()
                return
            except OSError:
                time.sleep(0.05)
        raise StartError(f"Kafka did not start. The end of {self.log}:\n{processes.last_lines(self.log)}")

    def stop(self) -> None:
        processes.stop(self.process)

    def __enter__(self) -> "LocalKafka":
        self.start()
        try:
            self.wait()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _java_escape(character: str) -> str:
    return "\\u" + character.encode("utf-16-be").hex(":", 2).replace(":", "\\u")
