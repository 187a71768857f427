"""Installs and starts the programs that judge the intake topic, and runs other servers.

Quix Streams commits once a second. Kafka Streams has one thread, a 256 MB heap and a bounded cache. The bare loop
commits 2,000 records a transaction, and has no expiry or quota.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import jgo

from schemas import load_pack
from somgate import processes
from somgate.local.download_cache import cache_folder
from somgate.processes import Process, StartError
from tests.harness import SOMGATE, Bus, environment, until

ROOT = Path(__file__).resolve().parents[2]
BUILT = cache_folder() / "bench"
_PEERS = ROOT / "bench" / "peers"
_JARS = "org.apache.kafka:kafka-streams:4.4.0+com.networknt:json-schema-validator:3.0.9+org.slf4j:slf4j-simple:2.0.17"

Start = Callable[[Bus, str], Process]  # the name keeps one run's folder and group apart from another's


@cache
def _quix_python() -> str:
    """Quix Streams needs an older confluent-kafka than somgate, and so an environment of its own."""
    folder = BUILT / "quix"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "-qr", _PEERS / "quix-requirements.txt"], check=True)
    return str(folder / "bin" / "python")


@cache
def _streams_class_path() -> str:
    folder = BUILT / "streams"
    folder.mkdir(parents=True, exist_ok=True)
    for name, schema in load_pack().items():
        (folder / f"{name}.json").write_text(json.dumps(schema))
    class_path = os.pathsep.join(map(str, [folder, *jgo.build(_JARS).all_jars]))
    subprocess.run(["javac", "-cp", class_path, "-d", folder, _PEERS / "StreamsPeer.java"], check=True)
    return class_path


def _peer(bus: Bus, name: str, program: list[str], *more: str) -> Process:
    command = [*program, bus.settings.kafka, bus.settings.topic_prefix, str(bus.folder / name), *more]
    return processes.spawn(command, bus.folder / f"{name}.log", environment() | {"PYTHONPATH": str(ROOT)})


def somgate(bus: Bus, name: str, command: Sequence[str] = SOMGATE, **settings: str) -> Process:
    worker = bus.add_worker(**settings)
    worker.command = [*command, "worker"]
    worker.settings["data_dir"] = bus.folder / name
    process: Process = worker.start().process
    return process


def bare_loop(bus: Bus, name: str) -> Process:
    return _peer(bus, name, [sys.executable, "-m", "bench.peers.bare_loop"])


def quix(bus: Bus, name: str) -> Process:
    return _peer(bus, name, [_quix_python(), "-m", "bench.peers.quix"], application_id(bus, name))


def kafka_streams(bus: Bus, name: str, commit_ms: int = 100) -> Process:
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    program = [*java, "-cp", _streams_class_path(), "StreamsPeer"]
    return _peer(bus, name, program, application_id(bus, name), str(BUILT / "streams"), str(commit_ms))


def application_id(bus: Bus, name: str) -> str:
    return f"{bus.settings.topic_prefix}{name}"


@contextmanager
def running(start: Start, bus: Bus, name: str) -> Iterator[Process]:
    process = start(bus, name)
    try:
        yield process
    finally:
        processes.stop(process, grace=25)


@contextmanager
def serving(command: Sequence[str], log: Path, ready: str) -> Iterator[Process]:
    """From when its log says `ready`."""
    process = processes.spawn(command, log, environment())
    try:
        until(lambda: ready in log.read_text() or process.poll() is not None, repr(ready), 300)
        if process.poll() is not None:
            raise StartError(f"It has stopped. The end of {log}:\n{processes.last_lines(log)}")
        yield process
    finally:
        processes.stop(process, grace=45)
