"""What `--no-broker` and `CI` do to a run of the tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import messages
from tests.broker_use import REFUSAL

SAMPLE = """
import os, pytest
from somgate.local import kafka_node
from somgate.local.kafka_node import LocalKafka

def helper(folder): return LocalKafka(folder)
def test_by_fixture(client): assert False
def test_by_helper(tmp_path): assert not helper(tmp_path)
def test_by_command(): assert not ["somgate", "up", "--demo"]
@pytest.mark.broker
def test_by_mark(): assert False

def test_without(): assert "TEST_KAFKA" not in os.environ
def test_unnoticed(tmp_path, monkeypatch):
    monkeypatch.setattr(kafka_node, "class_path", lambda: "nothing to download")
    getattr(kafka_node, "LocalKafka")(tmp_path).start()
"""


def test_no_broker_leaves_out_what_uses_kafka_and_fails_what_starts_it_unnoticed(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--no-broker"]
    done = subprocess.run(
        [*command, "--import-mode=importlib", f"--rootdir={tmp_path}", f"--basetemp={tmp_path / 'tmp'}", tmp_path],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TEST_KAFKA": "unused", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 passed, 4 deselected" in done.stdout, done.stdout + done.stderr
    assert REFUSAL in done.stdout


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail), ("1", pytest.fail)])
def test_a_missing_published_pack_fails_only_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setattr(messages, "PUBLISHED_PACK", tmp_path / "absent")
    monkeypatch.setenv("CI", ci)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        messages.require_published_pack()
    assert raised.type is outcome.Exception
