"""Each measure's latest results, kept between runs with the machine that gave them.

They are in .venv-bench/results/, so the whole can be run in parts. Both sides of a ratio come from one run.
"""

import json
import os
import re
from pathlib import Path

import psutil

from bench.rig import Series
from somgate.local.kafka_distribution import KAFKA_VERSION

Results = dict[str, Series]  # by measure


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores" + (f" ({model[1]})" if model else "")
    return f"{cores} and {psutil.virtual_memory().total / 2**30:.0f} GB, with Kafka {KAFKA_VERSION}"


def save(folder: Path, name: str, series: Series) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps({"machine": this_machine(), "series": series}, indent=1))


def forget(folder: Path, name: str) -> None:
    (folder / f"{name}.json").unlink(missing_ok=True)


def load(folder: Path) -> Results:
    """Only this machine's, so that a page never mixes two."""
    found = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    return {name: each["series"] for name, each in found.items() if each["machine"] == this_machine()}
