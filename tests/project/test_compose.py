"""Checks the Compose file without a Docker engine: its commands, settings and health checks run natively."""

import re
import secrets
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from ingress.settings import IngressSettings
from somgate.client import BusClient
from somgate.local.kafka_distribution import KAFKA_VERSION
from streams.bus.settings import DeliverySettings, WorkerSettings
from tests.harness import SOMGATE, Role, until
from tests.messages import snapshot

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
ROLES = {name: service for name, service in COMPOSE["services"].items() if name != "kafka"}
BROKER = COMPOSE["services"]["kafka"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
SETTINGS = {"ingress": IngressSettings, "worker": WorkerSettings, "delivery": DeliverySettings}
SECRET = re.compile(r"\$\{(\w+):\?[^}]+\}")


def settings_of(service):
    variables = dict(re.findall(r"^ENV (SOMGATE_\w+)=(.*)$", DOCKERFILE, re.MULTILINE)) | service["environment"]
    return {name.removeprefix("SOMGATE_").lower(): value for name, value in variables.items()}


def test_every_setting_exists_and_no_secret_has_a_default():
    for service in ROLES.values():
        known = SETTINGS[service["command"][0]].model_fields
        settings = settings_of(service)
        assert settings.keys() <= known.keys()
        assert all(SECRET.fullmatch(settings[name]) for name in {"signing_key", "admin_token"} & known.keys())


def test_the_ingress_is_passed_every_setting_for_signing_people_in():
    passed = ROLES["ingress"]["environment"]
    names = [f"SOMGATE_{name.upper()}" for name in IngressSettings.model_fields if name.startswith("oidc_")]
    assert names
    assert [passed.get(name) for name in names] == [f"${{{name}:-}}" for name in names]


def test_the_broker_is_the_tested_one_and_is_where_the_roles_look():
    assert BROKER["image"] == f"apache/kafka:{KAFKA_VERSION}"
    advertised = re.findall(r"://([^,]+)", BROKER["environment"]["KAFKA_ADVERTISED_LISTENERS"])
    assert {settings_of(service)["kafka"] for service in ROLES.values()} == {advertised[0]}
    assert [port.rpartition(":")[0] for port in BROKER["ports"]] == advertised[1:]


def test_the_broker_syncs_each_write():
    assert BROKER["environment"]["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == "1"


def test_the_broker_allows_the_shortest_session_timeout():
    least = WorkerSettings.model_json_schema()["properties"]["session_timeout_seconds"]["minimum"]
    assert int(BROKER["environment"]["KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS"]) <= least * 1000


def test_each_store_has_a_volume_of_its_own():
    folders = {"kafka": BROKER["environment"]["KAFKA_LOG_DIRS"]}
    folders |= {name: settings_of(ROLES[name])["data_dir"] for name in ("worker-1", "worker-2", "delivery")}
    assert COMPOSE["volumes"].keys() == folders.keys()
    for name, folder in folders.items():
        assert COMPOSE["services"][name]["volumes"] == [f"{name}:{folder}"]


def test_the_build_context_holds_all_that_the_package_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], project["project"]["readme"]}
    kept = set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert kept >= needed | {"pyproject.toml", "constraints.txt"}


def test_the_services_become_healthy_and_deliver_a_message(new_bus):
    bus, checks = new_bus(), []
    chosen = {"SOMGATE_SIGNING_KEY": secrets.token_hex(32), "SOMGATE_ADMIN_TOKEN": secrets.token_hex(32)}
    native = {"kafka": bus.settings.kafka, "topic_prefix": bus.settings.topic_prefix, "host": "127.0.0.1"}
    for name, service in ROLES.items():
        [kind] = service["command"]
        settings = {key: SECRET.sub(lambda used: chosen[used[1]], value) for key, value in settings_of(service).items()}
        assert settings.pop("metrics_token") == "${SOMGATE_METRICS_TOKEN:-}"
        settings = {key: re.sub(r"\$\{\w+:-\}", "", value) for key, value in settings.items()}  # as if unset
        role = Role(kind, bus.folder / name, settings | native)
        {"ingress": bus.ingresses, "worker": bus.workers, "delivery": bus.deliveries}[kind].append(role)
        form, program, *arguments = service["healthcheck"]["test"]
        assert (form, program, role.command) == ("CMD", "python", [*SOMGATE, kind])
        port = settings["port" if kind == "ingress" else f"{kind}_port"]
        checks.append([sys.executable, *(each.replace(f":{port}/", f":{role.port}/") for each in arguments)])
        assert checks[-1][1:] != arguments, "the health check must ask the port that the role listens on"

    def healthy(check):
        return subprocess.run(check, capture_output=True).returncode == 0

    assert not healthy(checks[0])
    for role in (*bus.workers, *bus.deliveries, *bus.ingresses):
        role.start()
    bus.wait_for_balance()
    until(lambda: all(map(healthy, checks)), "every health check to pass")
    producer, message = bus.connect(), snapshot()
    consumer = bus.connect(producer.workspace, role="consumer")
    assert producer.publish(message).status_code == 202
    with BusClient(bus.url, consumer.client_id, consumer.secret) as queue:
        assert [each.envelope for each in queue.pull(wait=20)] == [message]
