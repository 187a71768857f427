"""Metrics, logs and trace context, on a bus that logs at DEBUG."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from streams.records import OVERSIZED_EXCERPT
from tests.harness import Bus, headers, story_on, until
from tests.messages import encode, snapshot

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
OPERATIONS = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture(scope="module")
def watched(kafka_address, tmp_path_factory):
    with Bus(kafka_address, tmp_path_factory.mktemp("watched"), partitions=2, log_level="DEBUG") as bus:
        yield bus.start()


def test_verdicts_are_counted_by_workspace_and_rule(watched):
    client, message = watched.connect(), snapshot()
    (ingress,), (worker,) = watched.ingresses, watched.workers
    timed = ingress.metric("somgate_ingress_latency_seconds_count")
    client.publish(message)
    client.publish(message)
    client.bulk([snapshot(), snapshot() | {"som_version": "2.0.0"}])
    client.validate(snapshot())
    client.request("POST", "/v1/tenants/elsewhere/messages", message)
    client.direct(b"{")

    def counts(role, name):
        wanted = [(202, ""), (200, ""), (400, "som_version.unsupported_major"), (403, "tenant.mismatch")]
        wanted.append((400, "message.not_json"))
        return [role.metric(name, workspace=client.workspace, status=str(code), rule=rule) for code, rule in wanted]

    assert counts(ingress, "somgate_ingress_verdicts_total") == [2, 1, 1, 1, 0]
    until(lambda: counts(worker, "somgate_worker_verdicts_total") == [2, 1, 1, 0, 1], "the worker's counts")
    assert ingress.metric("somgate_ingress_latency_seconds_count") == timed + 2
    assert worker.metric("somgate_worker_batch_records_sum") >= 6
    assert worker.metric("somgate_worker_latency_seconds_count") > 0


def test_the_operations_page_lists_exactly_the_metrics_that_are_served(bus):
    roles = *bus.ingresses, *bus.workers, *bus.deliveries
    served = "".join(requests.get(f"{role.url}/metrics").text for role in roles)
    documented = set(re.findall(r"somgate_\w+\b(?!\*)", OPERATIONS.read_text()))
    assert documented == set(re.findall(r"# TYPE (somgate_\w+)", served))


def test_logs_are_json_lines_with_ids_and_no_payload_or_secret(watched):
    client, words = watched.connect(), "embargoed-until-dawn"
    good, bad = snapshot(headline=words), snapshot(priority={"level": words})
    broken = [encode(good)[:-1], encode(good) + words.encode() * (240_000 // len(words) + OVERSIZED_EXCERPT)]
    for message in (good, bad, *broken):
        client.publish(message)
        client.direct(message)
    client.bulk([good, bad])
    watched.admin("GET", f"/v1/tenants/{client.workspace}/stories/any")
    watched.send(encode(good), [("authorization", f"Bearer {client.token}x")])
    client.request("GET", f"/nothing?access_token={client.token}")

    logs = [role.log.read_text() for role in (*watched.ingresses, *watched.workers)]
    answered, judged = ([json.loads(line) for line in log.splitlines()] for log in logs)
    assert all(line.keys() >= {"time", "level", "event"} for line in answered + judged)
    assert any(line.get("producer") == client.client_id for line in answered)
    (line,) = [line for line in judged if line.get("message_id") == good["message_id"] and line["status"] == 202]
    assert (line["workspace"], line["via"]) == (client.workspace, "http")
    for secret in (words, client.token[-30:], client.secret, watched.admin_token, watched.values["signing_key"]):
        assert secret not in "".join(logs)


def test_the_ingress_puts_no_token_on_any_topic(watched):
    client = watched.connect()
    client.publish(snapshot())
    client.publish(b"{")
    client.request("POST", "/v1/tenants/elsewhere/messages", snapshot())
    until(lambda: len(watched.values_of("refused", workspace=client.workspace)) == 2, "both refusals")
    with ThreadPoolExecutor(len(watched.topics)) as pool:
        records = [record for topic in pool.map(watched.records, watched.topics._fields) for record in topic]
    written = repr([(record.key(), record.value(), record.headers()) for record in records])
    assert client.client_id in written
    assert client.token[-30:] not in written


def test_a_traceparent_reaches_the_record_by_every_path(watched):
    client, traced = watched.connect(), {"traceparent": TRACEPARENT}
    client.publish(snapshot(), headers=traced)
    client.request("POST", "messages/bulk", {"events": [snapshot()]}, traced)
    for partition in (0, 1):  # at home, and forwarded
        client.direct(snapshot(story_on(watched, 0)), extra_headers=traced.items(), partition=partition)
    client.publish(b"{", headers=traced)
    assert [headers(record)["traceparent"] for record in watched.accepted(client.workspace)] == [TRACEPARENT] * 4
    assert [each["traceparent"] for each in watched.values_of("refused", workspace=client.workspace)] == [TRACEPARENT]


def test_a_malformed_traceparent_is_dropped_and_its_message_accepted(watched):
    client = watched.connect()
    malformed = [TRACEPARENT.upper(), f"ff{TRACEPARENT[2:]}", f"00-{'0' * 32}{TRACEPARENT[35:]}", "\xff" * 55]
    for value in malformed:
        client.publish(snapshot(), headers={"traceparent": value})
        client.direct(snapshot(), extra_headers=[("traceparent", value.encode("latin-1"))])
    assert ["traceparent" in headers(record) for record in watched.accepted(client.workspace)] == [False] * 8
