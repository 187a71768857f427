"""Runs the last release, from this repository's history."""

import subprocess
import sys
from pathlib import Path

import pytest

COMMIT = "2adacf0"
_ROOT = Path(__file__).parents[1]
_START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from somgate.cli import main; main()"


def unpack(folder, commit=COMMIT):
    """The command that stands for the release's `somgate`."""
    packages = ["somgate", "ingress", "streams", "schemas"]
    archive = subprocess.run(["git", "-C", _ROOT, "archive", commit, *packages], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy of the repository lacks the commit {commit}")
    folder.mkdir(parents=True)
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return [sys.executable, "-P", "-c", _START, str(folder)]
