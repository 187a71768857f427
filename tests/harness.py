"""Runs somgate's real processes against a real Kafka, and talks to them as users do."""

import json
import os
import re
import secrets
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import cached_property
from urllib.parse import quote
from uuid import uuid4

import confluent_kafka
import psutil
import requests

from somgate import processes
from somgate.commands import topic_reader
from somgate.local.bus import last_complaint
from streams import kafka
from streams.bus.clock import now_ms
from streams.bus.logs import EXIT_SETUP
from streams.bus.settings import BusSettings
from streams.kafka import topics
from streams.registry.editor import RegistryEditor
from streams.registry.identity.tokens import Tokens
from streams.registry.view import Registry
from tests.messages import encode

SOMGATE = (sys.executable, "-m", "somgate")
_PORTS = {"ingress": "port", "worker": "worker_port", "delivery": "delivery_port"}


def until(condition, what, timeout=60, pause=0.05):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return value


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    wait_until_frozen(process)


def wait_until_frozen(process):
    """On a busy machine its threads work on for a while after SIGSTOP. It need not be a child."""
    whole = psutil.Process(process.pid)

    def frozen():
        with suppress(psutil.NoSuchProcess):  # a thread may end meanwhile
            parts = [psutil.Process(thread.id) for thread in whole.threads()] if psutil.LINUX else [whole]
            return all(part.status() == psutil.STATUS_STOPPED for part in parts)

    until(frozen, f"process {process.pid} to stand still", pause=0.005)


def fetch(method, url, **options):
    """`requests.request` without its search for a proxy, which is a third of its CPU time."""
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, **options)


def environment(**settings):
    """This process's environment, with exactly these SOMGATE_* settings."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("SOMGATE_")}
    return others | {f"SOMGATE_{name.upper()}": str(value) for name, value in settings.items() if value is not None}


class Role:
    """An ingress, a worker or a delivery process. Change `settings` or `command` between starts."""

    def __init__(self, role, folder, settings):
        self.folder = folder
        self.log = folder / "output.log"
        self.port = processes.free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = [*SOMGATE, role]
        self.settings = settings | {"data_dir": folder, _PORTS[role]: self.port}
        self.process = None

    def start(self):
        # No role here needs the system's certificates, and loading them is a fifth of its start.
        env = environment(**self.settings) | {"SSL_CERT_FILE": os.devnull}
        self.process = processes.spawn(self.command, self.log, env)
        return self

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def ready(self):
        assert self.alive, f"it has exited:\n{processes.last_lines(self.log)}"
        try:
            return fetch("GET", f"{self.url}/readyz", timeout=5).ok
        except requests.RequestException:
            return False

    def wait(self):
        until(self.ready, f"{self.folder.name} to be ready", 90)
        return self

    def stop(self):
        processes.stop(self.process)
        return self

    def kill(self):
        if self.alive:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()
        return self

    def complaint(self, status=EXIT_SETUP):
        """Why it ended, once it has."""
        assert self.process.wait(90) == status, processes.last_lines(self.log)
        return last_complaint(self.log)

    def lose_store(self):
        shutil.rmtree(self.folder / "rocksdb")
        return self

    def metrics_text(self):
        token = self.settings.get("metrics_token") or self.settings.get("admin_token")
        answer = fetch("GET", f"{self.url}/metrics", headers={"Authorization": f"Bearer {token}"}, timeout=5)
        answer.raise_for_status()  # or a refusal would read as a metric of zero
        return answer.text

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        from prometheus_client.parser import text_string_to_metric_families

        lines = [line for line in self.metrics_text().split("\n") if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        samples = (sample for family in families for sample in family.samples if sample.name == name)
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def start_as(program, *roles):
    """`program` stands for `somgate`, such as an earlier release's. Does not wait for the roles."""
    for role in roles:
        role.command = [*program, role.command[-1]]
        role.start()
    return roles


class Bus:
    """One bus, under a topic prefix of its own. Keywords are SOMGATE_* settings, in lower case."""

    def __init__(self, address, folder, **settings):
        self.folder = folder
        self.admin_token = secrets.token_hex(32)
        self.values = {
            "kafka": address,
            "topic_prefix": f"t{secrets.token_hex(4)}.",
            "partitions": 4,
            "portal_index": False,  # a process that few tests need
            "signing_key": secrets.token_hex(32),
            "admin_token": self.admin_token,
        } | settings
        self.settings = BusSettings(**{k: v for k, v in self.values.items() if k in BusSettings.model_fields})
        self.layout = topics.ensure(self.settings)
        self.topics = self.layout.topics
        self.registry = Registry(self.settings)
        self.registry.start()
        self.changes = RegistryEditor(self.registry, "tests")
        self.workers, self.ingresses, self.deliveries = [], [], []

    def add_worker(self, **settings):
        """Not yet started."""
        self.workers.append(Role("worker", self.folder / f"worker-{len(self.workers)}", self.values | settings))
        return self.workers[-1]

    def add_ingress(self, **settings):
        self.ingresses.append(Role("ingress", self.folder / f"ingress-{len(self.ingresses)}", self.values | settings))
        return self.ingresses[-1]

    def add_delivery(self, **settings):
        folder = self.folder / f"delivery-{len(self.deliveries)}"
        self.deliveries.append(Role("delivery", folder, self.values | settings))
        return self.deliveries[-1]

    def start(self, workers=1, ingresses=1, deliveries=0):
        roles = [self.add_worker() for _ in range(workers)] + [self.add_ingress() for _ in range(ingresses)]
        roles += [self.add_delivery() for _ in range(deliveries)]
        for role in roles:
            role.start()
        for role in roles:
            role.wait()
        if workers > 1:
            self.wait_for_balance()
        return self

    def wait_for_balance(self):
        """Until the living workers share all the partitions."""

        def balanced():
            living = [worker for worker in self.workers if worker.alive]
            if not all(worker.ready() for worker in living):
                return False
            shares = [worker.metric("somgate_worker_partitions") for worker in living]
            return sum(shares) == self.layout.partitions and max(shares) - min(shares) <= 1

        until(balanced, "the workers to share the partitions", 90)

    def confirm_with(self, role):
        """Start a role that has stopped for an operator, as it advised."""
        role.settings["confirm"] = re.search(r"SOMGATE_CONFIRM=([\w-]+)", role.complaint())[1]
        return role.start()

    def delete_topics(self, *names):
        admin = kafka.admin(self.settings)
        for deleted in admin.delete_topics(list(names)).values():
            deleted.result()

    @property
    def url(self):
        return self.ingresses[0].url

    def workspace(self, **policy):
        return self.changes.create_workspace(f"w{secrets.token_hex(4)}", **policy).name

    def connect(self, workspace=None, **grants):
        """A new connection, by default in a new workspace and with every grant."""
        grants = {"name": "test", "system_ids": ["*"]} | grants
        return Client(self, *self.changes.create_connection(workspace or self.workspace(), **grants))

    def consumer(self, workspace, **members):
        members = {"name": "test", "role": "consumer"} | members
        return Client(self, *self.changes.create_connection(workspace, **members))

    def admin(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.admin_token}"}
        return fetch(method, self.url + path, headers=headers, timeout=30, **options)

    def records(self, name):
        """Every committed record of a topic, such as "accepted"."""
        return list(topic_reader.read(self.settings, name, follow=False))

    def accepted(self, workspace):
        return [record for record in self.records("accepted") if headers(record)["workspace"] == workspace]

    def values_of(self, name, **members):
        """The JSON values of a topic that have these members."""
        values = (json.loads(record.value()) for record in self.records(name))
        return [value for value in values if all(value.get(key) == wanted for key, wanted in members.items())]

    def producer(self, **config):
        """A direct producer with librdkafka's defaults. Write `compression.type` as `compression_type`."""
        return confluent_kafka.Producer(
            kafka.client_config(self.settings) | {name.replace("_", "."): value for name, value in config.items()}
        )

    @cached_property
    def default_producer(self):
        return self.producer(message_max_bytes=2_000_000)

    @cached_property
    def _verdict_reader(self):
        reader = kafka.reader(self.settings, {"fetch.wait.max.ms": 100})
        partitions = reader.client.list_topics(self.topics.verdicts, 20).topics[self.topics.verdicts].partitions
        reader.assign([kafka.TopicPartition(self.topics.verdicts, each, kafka.OFFSET_BEGINNING) for each in partitions])
        return reader, {}

    def verdict(self, request_id, timeout=30):
        """The verdict record for a direct producer's request id."""
        reader, seen = self._verdict_reader

        def arrived():
            for record in kafka.take(reader, 1000, 0 if request_id in seen else 0.2):
                if not record.error():
                    assert record.key() not in seen, "a request got two verdicts"
                    seen[record.key()] = json.loads(record.value())
            return seen.get(request_id)

        return until(arrived, "a verdict", timeout, pause=0)

    def statuses(self, request_ids):
        return Counter(self.verdict(request_id)["status"] for request_id in request_ids)

    def send(self, value, record_headers, key=None, producer=None, **options):
        """Write a record to the intake, with a request id, and wait for its verdict."""
        producer, request_id = producer or self.default_producer, uuid4().hex.encode()
        producer.produce(
            self.topics.intake, value, key, headers=[*record_headers, ("request-id", request_id)], **options
        )
        assert not producer.flush(30)
        return self.verdict(request_id)

    def close(self):
        for role in (*self.ingresses, *self.workers, *self.deliveries):
            role.kill()
        if "_verdict_reader" in vars(self):
            self._verdict_reader[0].close()
        self.registry.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Client:
    """A connection's holder. A message is a dict, or bytes to send as they are."""

    def __init__(self, bus, connection, secret):
        self.bus = bus
        self.workspace = connection.workspace
        self.client_id = connection.client_id
        self.secret = secret
        self.ingress = bus.ingresses[0] if bus.ingresses else None

    def ask_for_token(self):
        form, auth = {"grant_type": "client_credentials"}, (self.client_id, self.secret)
        return fetch("POST", f"{self.ingress.url}/v1/oauth/token", data=form, auth=auth, timeout=30)

    @cached_property
    def token(self):
        if self.ingress is None:
            return Tokens(self.bus.settings).issue(self.bus.registry.connections[self.client_id], now_ms())
        return self.ask_for_token().json()["access_token"]

    def backlog(self, messages, **options):
        """Straight to the intake topic, without waiting for verdicts. Returns the request ids."""
        request_ids = [uuid4().hex.encode() for _ in messages]
        for message, request_id in zip(messages, request_ids, strict=True):
            record_headers = [self.authorization, ("request-id", request_id)]
            self.bus.default_producer.produce(
                self.bus.topics.intake, encode(message), headers=record_headers, **options
            )
        assert not self.bus.default_producer.flush(30)
        return request_ids

    @property
    def authorization(self):
        return "authorization", f"Bearer {self.token}"

    def request(self, method, path, body=None, headers=None, **options):
        """`path` is below the workspace's own, unless it starts with a slash."""
        path = path if path.startswith("/") else f"/v1/tenants/{self.workspace}/{path}"
        data = encode(body) if isinstance(body, dict) else body
        headers = dict([self.authorization]) | (headers or {})
        return fetch(method, self.ingress.url + path, data=data, headers=headers, timeout=60, **options)

    def publish(self, message, **options):
        return self.request("POST", "messages", message, **options)

    def validate(self, message):
        return self.request("POST", "validate", message)

    def bulk(self, messages):
        return self.request("POST", "messages/bulk", {"events": messages})

    def story(self, story_id):
        return self.request("GET", f"stories/{quote(story_id, safe='')}")

    def queue(self, method, path, body=None, **options):
        """`path` is below this consumer's own."""
        return self.request(method, f"consumers/{self.client_id}/{path}", body, **options)

    def pull(self, **query):
        answer = self.queue("GET", "messages", params=query)
        assert answer.status_code == 200, answer.text
        return answer.json()["messages"]

    def ack(self, messages, route="ack", **members):
        """Or nack or extend them. Returns the answer's body."""
        handles = [message["receipt_handle"] for message in messages]
        answer = self.queue("POST", route, {"receipt_handles": handles} | members)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def direct(self, message, key=None, extra_headers=(), **options):
        """Straight to the intake topic. Returns the verdict record."""
        value = encode(message) if isinstance(message, dict) else message
        return self.bus.send(value, [self.authorization, *extra_headers], key, **options)


def headers(record):
    return {name: value.decode() for name, value in record.headers()}


def story_on(bus, partition):
    """A new story id whose home is this partition."""
    candidates = (f"story-{uuid4()}" for _ in range(10_000))
    return next(each for each in candidates if kafka.partition_of(each.encode(), bus.layout.partitions) == partition)
