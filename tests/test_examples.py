import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import until
from tests.messages import snapshot
from tests.somgate.commands import running, write_connection

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def command(client, tmp_path):
    return lambda name: [sys.executable, EXAMPLES / name, write_connection(client, tmp_path)]


def output_up_to(text, command, log):
    with running(command, log) as process:
        until(lambda: text in log.read_text() or process.poll() is not None, f"{text} to be printed")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0, log.read_text()
    return log.read_text()


def test_no_example_imports_the_gateway():
    sources = [path.read_text() for path in EXAMPLES.glob("*.py")]
    imported = {name for source in sources for name in re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)}
    assert imported - sys.stdlib_module_names == {"aiokafka", "confluent_kafka"}


def test_the_http_producer_resynchronises_after_a_conflict(client, command):
    lines = subprocess.check_output(command("http_producer.py"), text=True).splitlines()
    story_ids, outcomes = zip(*(line.split(" ", 1) for line in lines), strict=True)
    assert outcomes == ("#1 202", "#1 409 sequence_number.not_increasing", "#2 202")
    assert client.story(story_ids[0]).json()["sequence_number"] == 2


def test_the_direct_producer_prints_its_verdict(client, command):
    story_id, status = subprocess.check_output(command("direct_producer.py"), text=True).split()
    assert (status, client.story(story_id).json()["sequence_number"]) == ("202", 1)


def test_the_consumer_prints_its_own_workspaces_snapshots_in_order(client, regular, command, tmp_path):
    assert regular.publish(snapshot("consumed", 1, headline="Of another workspace")).ok
    assert client.bulk([snapshot("consumed", seq, headline=f"Take {seq}") for seq in (1, 1, 2)]).ok
    output = output_up_to("Take 2", command("consumer.py"), tmp_path / "output")
    assert output.splitlines() == ["'consumed' #1 'Take 1'", "'consumed' #2 'Take 2'"]


def test_the_auditor_counts_refusals_and_prints_them_as_text(client, command, tmp_path):
    assert client.bulk([snapshot("\x1b[2J", 1) for _ in range(3)]).ok
    expected = f"{client.client_id} sequence_number.not_increasing x2 '\\x1b[2J'"
    assert expected in output_up_to(expected, command("auditor.py"), tmp_path / "output")
