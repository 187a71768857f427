import json
import os
import re
import secrets
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import psutil
import pytest
import requests

from somgate.client import BusClient, RefusedError
from somgate.commands import topic_reader
from somgate.local.bus import LocalBus
from somgate.local.kafka_distribution import KAFKA_VERSION
from streams.bus.settings import KafkaSettings
from tests import release
from tests.harness import SOMGATE, Client, environment, headers, until
from tests.messages import rules, snapshot
from tests.somgate.commands.running import running, somgate


class Up:
    def __init__(self, process, folder, log):
        self.process, self.file, self.log = process, folder / "connection.json", log
        until(lambda: "somgate is ready" in log.read_text() or process.poll() is not None, "the bus", 150)
        assert process.poll() is None, log.read_text()
        self.told = told = SimpleNamespace(**json.loads(self.file.read_bytes()))
        self.client = Client(SimpleNamespace(ingresses=[told]), told, told.client_secret)

    def pids(self):
        """Kafka's, the ingress's, the workers', then the delivery role's."""
        pids = json.loads(self.file.read_bytes())["pids"]
        return [pids["kafka"], pids["ingress"], *pids["workers"], *pids["delivery"]]

    def connect(self, role):
        return BusClient.from_file(self.file, role, patience=120)

    def records(self, name):
        settings = KafkaSettings(kafka=self.told.kafka, topic_prefix=self.told.topic_prefix)
        return list(topic_reader.read(settings, name, follow=False))

    def accepted_ids(self):
        return [headers(record)["message_id"] for record in self.records("accepted")]

    def settled(self, message):
        """Retries as a producer should."""

        def attempt():
            try:
                status = self.client.publish(message).status_code
            except requests.ConnectionError:
                return None
            return status < 500 and status

        return until(attempt, "a verdict", 120)

    def stop(self, number):
        children = psutil.Process(self.process.pid).children(recursive=True)
        assert {child.pid for child in children} >= set(self.pids()) - {None}
        self.process.send_signal(number)
        assert self.process.wait(90) == 0
        assert all(map(has_ended, children))
        assert not self.file.exists()


@contextmanager
def up(folder, *arguments, program=SOMGATE, **settings):
    log = folder.with_name(f"{secrets.token_hex(4)}.log")
    command = [*program, "up", "--data-dir", folder, "--port", 0, *arguments]
    with running(command, log, environment(**settings)) as process:
        yield Up(process, folder, log)


@pytest.mark.timeout(480)
@pytest.mark.broker
def test_with_its_own_kafka_it_survives_faults_and_a_second_up_finds_everything(tmp_path):
    """One long story, because each start of Kafka is dear."""
    folder, first, paused = tmp_path / "bus ü", snapshot("story", 5), snapshot("story", 6)
    with up(folder, partitions=2, verdict_wait_seconds=3) as bus:
        assert [stat.S_IMODE(path.stat().st_mode) for path in (bus.file, folder / "secrets.json")] == [0o600] * 2
        assert bus.told.workspace == "demo"
        assert {bus.settled(first), bus.settled(snapshot(system_id="demo-mam"))} <= {200, 202}
        assert bus.settled(snapshot(system_id="other")) == 403

        rival = somgate("up", "--data-dir", folder, "--port", 0)
        assert (rival.returncode, "Another `somgate up`" in rival.stderr, bus.file.exists()) == (1, True, True)

        kafka = bus.pids()[0]
        os.kill(kafka, signal.SIGSTOP)
        try:
            until(lambda: psutil.Process(kafka).status() == psutil.STATUS_STOPPED, "Kafka to stand still")
            response = bus.client.publish(paused)
        finally:
            os.kill(kafka, signal.SIGCONT)
        assert (response.status_code, rules(response.json())) == (503, ["bus.publish_failed"])
        assert bus.settled(paused) in (200, 202)
        assert until(lambda: bus.accepted_ids().count(paused["message_id"]), "the record") == 1

        accepted, before = sorted(bus.accepted_ids()), bus
        bus.stop(signal.SIGINT)

    with up(folder) as bus:
        for name in ("client_id", "client_secret", "consumer_id", "consumer_secret", "admin_token"):
            assert getattr(bus.told, name) == getattr(before.told, name)
        bus.client.token = before.client.token
        assert bus.client.publish(first).status_code == 200
        assert rules(bus.client.publish(snapshot("story", 6)).json()) == ["sequence_number.not_increasing"]
        assert sorted(bus.accepted_ids()) == accepted

        killed = bus.pids()
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        until(lambda: not set(bus.pids()) & set(killed), "every child to be started again")
        assert bus.settled(snapshot("story", 7)) in (200, 202)  # on the same port
        assert bus.settled(snapshot("story", 7)) == 409
        with bus.connect("consumer") as consumer, bus.connect("producer") as producer:
            assert producer.snapshot("story")["payload"]["sequence_number"] == 7
            waiting = consumer.pull(visibility=0)
            assert [each.payload["sequence_number"] for each in waiting if each.story_id == "story"] == [5, 6, 7]

        children = [psutil.Process(pid) for pid in bus.pids()]
        bus.process.kill()
        until(lambda: all(map(has_ended, children)), "the children to follow their parent")


def test_a_first_start_that_was_cut_short_passes_its_partition_count_on(tmp_path, monkeypatch):
    def partitions(workers):
        bus = LocalBus(tmp_path, 0, None, workers, 1)
        bus._lock.close()
        return bus.settings.partitions

    assert partitions(workers=2) == 2
    (tmp_path / "kafka").mkdir()
    assert partitions(workers=1) == 2
    monkeypatch.setenv("SOMGATE_PARTITIONS", "4")
    assert partitions(workers=1) == 4
    monkeypatch.delenv("SOMGATE_PARTITIONS")
    assert partitions(workers=1) is None  # the topics tell


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_on_a_given_cluster_the_demo_plays_and_its_curl_line_works_as_pasted(kafka_address, tmp_path):
    prefix = f"t{secrets.token_hex(4)}."
    with up(tmp_path / "bus", "--kafka", kafka_address, "--workers", 2, "--demo", topic_prefix=prefix) as bus:
        assert (bus.told.kafka, bus.pids()[0], len(bus.pids())) == (kafka_address, None, 5)
        shown = bus.log.read_text()
        assert re.findall(r"(?m)^  [A-Z].*\. +(.*)", re.sub(r"\d+ ms", "N ms", shown)) == [
            "202 accepted",
            "409 snapshot.assets_dropped",
            "may air, off air",
            "may air, on air",
            "must not air, on air",
            "N ms after it was sent",
            "must not air, off air",
        ]
        until(lambda: len(bus.records("receipts")) == 5, "a receipt for each accepted message")
        assert "receive" not in somgate("queue", "pull", "--data-dir", tmp_path / "bus").stdout

        [line] = re.findall(r"^curl .*", shown, re.MULTILINE)
        verdict = json.loads(subprocess.check_output(["sh", "-c", line]))
        assert verdict["message_id"] in bus.accepted_ids()

        url = f"{bus.told.url}/v1/tenants/demo/stories/{re.search(r'bridge-[0-9a-f]+', shown)[0]}"
        state = requests.get(url, headers={"Authorization": f"Bearer {bus.told.admin_token}"}, timeout=30).json()
        assert state["story_type"] == "KILLED"
        assert "demo" in somgate("workspace", "list", "--data-dir", tmp_path / "bus").stdout
        bus.stop(signal.SIGTERM)


def test_a_folder_of_the_first_release_gains_a_consumer_and_keeps_no_snapshots(kafka_address, tmp_path):
    folder, arguments = tmp_path / "bus", ("--kafka", kafka_address)
    settings = {"topic_prefix": f"t{secrets.token_hex(4)}.", "partitions": 2}
    program = release.unpack(tmp_path / "release")
    with up(folder, *arguments, program=program, **settings) as old:
        assert old.settled(snapshot("story")) == 202
    with (
        up(folder, *arguments, **settings) as bus,
        bus.connect("producer") as producer,
        bus.connect("consumer") as consumer,
    ):
        assert (bus.told.client_id, bus.told.client_secret) == (old.told.client_id, old.told.client_secret)
        assert producer.publish(message := snapshot("story", 2)).status == 202
        assert [each.envelope for each in consumer.pull(wait=20)] == [message]
        with pytest.raises(RefusedError, match="keep_snapshots is off"):
            consumer.snapshot("story")
        listed = json.loads(somgate("connection", "list", "--json", "--data-dir", folder).stdout)
        assert [each["read_snapshots"] for each in listed] == [False, False]


@pytest.mark.timeout(480)
@pytest.mark.broker
def test_the_kafka_folder_of_the_last_release_opens_and_is_now_synced_before_each_202(tmp_path):
    folder, trace, first = tmp_path / "bus", tmp_path / "trace", snapshot("story", 1)
    program = release.unpack(tmp_path / "release", release.LATEST)
    with ExitStack() as stack:
        for attempts_left in (2, 1, 0):  # on a busy machine, that release's roles may give up on Kafka
            try:
                old = stack.enter_context(up(folder, program=program, partitions=1))
                break
            except AssertionError:
                if not attempts_left:
                    raise
        assert old.settled(first) == 202
        assert "kafka_2.13-4.0.2.jar" in " ".join(psutil.Process(old.pids()[0]).cmdline())

    # -D keeps `up` as our child. Each line is written as its call returns.
    strace = ["strace", "-D", "-f", "--seccomp-bpf", "-y", "-z", "-e", "trace=fsync,fdatasync", "-o", trace]
    with up(folder, program=[*strace, *SOMGATE]) as bus, bus.connect("consumer") as consumer:
        assert f"kafka_2.13-{KAFKA_VERSION}.jar" in " ".join(psutil.Process(bus.pids()[0]).cmdline())
        assert (bus.settled(first), bus.settled(snapshot("story", 1))) == (200, 409)
        for number in range(2, 7):
            before = trace.stat().st_size
            assert bus.client.publish(snapshot("story", number)).status_code == 202
            calls = trace.read_text()[before:].replace(" <unfinished ...>\n", "")  # strace splits calls that overlap
            synced = set(re.findall(r"/([\w.]+)-0/\d+\.log>\) += 0", calls))
            assert synced >= {"som.intake", "som.accepted", "som.changelog", "__transaction_state"}
        assert consumer.pull(wait=20)[0].envelope == first


def test_without_the_delivery_role_the_demo_still_plays_and_a_spare_worker_is_named(kafka_address, tmp_path):
    arguments = "--kafka", kafka_address, "--deliveries", 0, "--workers", 2, "--demo"
    with up(tmp_path / "bus", *arguments, topic_prefix=f"t{secrets.token_hex(4)}.", partitions=1) as bus:
        assert (bus.told.pids["delivery"], "must not air, off air" in bus.log.read_text()) == ([], True)
        assert "so 1 of the 2 --workers will only stand by" in bus.log.read_text()


@pytest.mark.broker
def test_a_taken_port_is_explained_and_a_stale_connection_file_is_removed(tmp_path):
    (tmp_path / "connection.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = somgate("up", "--data-dir", tmp_path, "--port", taken.getsockname()[1])
    assert (done.returncode, "is in use" in done.stderr) == (1, True)
    assert not (tmp_path / "connection.json").exists()


@pytest.mark.parametrize("content", ["{", "[]", '{"format": 1}'])
@pytest.mark.broker
def test_damaged_secrets_are_explained(tmp_path, content):
    (tmp_path / "secrets.json").write_text(content)
    done = somgate("up", "--data-dir", tmp_path, "--port", 0)
    assert (done.returncode, "secrets.json is damaged" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "value"), [("signing_key", "short"), ("session_timeout_seconds", "0.5"), ("id_retention_seconds", "0")]
)
@pytest.mark.broker
def test_wrong_settings_stop_it_before_anything_starts(tmp_path, name, value):
    done = somgate("up", "--data-dir", tmp_path, "--port", 0, **{name: value})
    assert (done.returncode, f"SOMGATE_{name.upper()}" in done.stderr) == (2, True)
    assert not (tmp_path / "kafka").exists()


@pytest.mark.broker
def test_kafka_alone_serves_the_commands_and_promises_no_publish(tmp_path):
    log = tmp_path / "output"
    taken = socket.create_server(("127.0.0.1", 0))  # it serves no HTTP, so that is no obstacle
    options = "--kafka-only", "--port", taken.getsockname()[1], "--data-dir", tmp_path / "bus"
    with taken, running([*SOMGATE, "up", *options], log) as process:
        address = until(lambda: re.search(r"--kafka (\S+)\n", log.read_text()), "Kafka", 120)[1]
        assert somgate("workspace", "create", "news", "--kafka", address).returncode == 0
        assert len(psutil.Process(process.pid).children()) == 1
        assert not (tmp_path / "bus" / "connection.json").exists()
    assert process.returncode == 0
