"""Finds Java and Apache Kafka's jars, fetching each once."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from rich.console import Console

from somgate.processes import StartError

# Not newer until KAFKA-20734 is fixed: 4.4.0 drops the commit marker of a partition that is briefly
# without a leader, as after a pause, and so loses or doubles committed messages.
KAFKA_VERSION = "4.0.2"
_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_JAVA_NEEDED = 17
_INSTALL_JAVA = (
    f"Install Java {_JAVA_NEEDED} or newer and put it on PATH (Debian, Ubuntu: apt install default-jre-headless; "
    "macOS: brew install openjdk), or name a running cluster with --kafka."
)
_console = Console(stderr=True)


@cache
def java() -> str:
    if found := shutil.which("java"):
        said = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= _JAVA_NEEDED:
            return found
    import cjdk

    _console.print(f"No Java {_JAVA_NEEDED} or newer is on PATH. Using one from cjdk, which is fetched once.")
    try:
        return str(cjdk.java_home(vendor="temurin-jre", version="21") / "bin" / "java")
    except Exception as error:
        raise StartError(f"Kafka needs Java, and fetching it failed ({error}).\n{_INSTALL_JAVA}") from error


@cache
def class_path() -> str:
    """Resolving takes seconds even with every jar at hand, so the answer is kept too."""
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    memo = cache_home / "somgate" / f"kafka-{KAFKA_VERSION}.classpath"
    known = memo.read_text() if memo.exists() else ""
    if known and all(Path(jar).exists() for jar in known.split(os.pathsep)):
        return known
    jars = os.pathsep.join(map(str, _fetch_jars()))
    memo.parent.mkdir(parents=True, exist_ok=True)
    memo.write_text(jars)
    return jars


def _fetch_jars() -> list[Path]:
    import jgo
    from jgo.maven import PythonResolver

    _console.print(f"Fetching Apache Kafka {KAFKA_VERSION} (40 MB). This happens once.")

    @contextmanager
    def show(name: str, size: int) -> Iterator[Callable[[int], None]]:
        status.update(name)
        yield lambda _received: None
        if name.endswith(".jar"):
            _console.print(f"  {name} ({size / 1e6:.1f} MB)", style="dim", highlight=False)

    try:
        with _console.status("Resolving") as status:
            return list(jgo.build(_ARTIFACTS, resolver=PythonResolver(progress_callback=show)).all_jars)
    except Exception as error:
        raise StartError(
            f"Apache Kafka could not be fetched from Maven ({error}). "
            "Check the network, or name a running cluster with --kafka."
        ) from error
