"""Where is my message: the route, the command, the refusals' filters, and who sees a 401."""

import gzip
import json
from types import SimpleNamespace
from urllib.parse import quote
from uuid import uuid4

import jwt
import pytest
from typer.testing import CliRunner

from somgate.cli import app
from streams.bus.clock import now_ms
from streams.gateway.stages import DAY_MS
from streams.registry.identity.tokens import Tokens
from tests.harness import until
from tests.ingress.guarded import flood
from tests.ingress.portal.desk import indexed, pages
from tests.ingress.portal.routes.test_audit_command import audit, signed_in
from tests.messages import encode, snapshot

ODD_ID = "not/a uuid{1}%2F\x1b"


@pytest.fixture(scope="module")
def sent(bus):
    """One message that was refused twice and then accepted, with consumers that did various things."""
    producer = bus.connect(name="NCS")
    workspace, message = producer.workspace, snapshot("ferry")
    options = {"acks": {}, "idle": {}, "pulls": {}, "fails": {"max_receives": 1}}
    options["picky"] = {"message_types": ["link.committed"]}
    consumers = {name: bus.consumer(workspace, name=name, **members) for name, members in options.items()}
    broken = [snapshot("ferry", message_id=message["message_id"], headline=n) for n in (1, 2)]
    others = [snapshot("ferry", message_id=ODD_ID, system_id="mam-1")]
    assert [producer.publish(each).status_code for each in (*broken, message, *others)] == [400, 400, 202, 400]
    pulled = {name: until(consumers[name].pull, "the message") for name in ("acks", "pulls", "fails")}
    consumers["fails"].ack(pulled["fails"], "nack")
    consumers["pulls"].ack(pulled["pulls"], "extend", visibility=3600)
    bus.consumer(workspace, name="late")
    consumers["acks"].ack(pulled["acks"])
    return SimpleNamespace(id=message["message_id"], auditor=bus.connect(workspace, role="auditor"))


def trace(auditor, *arguments):
    return CliRunner().invoke(app, ["trace", *signed_in(auditor), *arguments], catch_exceptions=False)


def test_a_trace_has_every_attempt_and_each_consumers_outcome(sent):
    found = sent.auditor.request("GET", f"messages/{sent.id.upper()}", params={"wait": "true"}).json()
    assert (found["verdict"], found["story_id"], found["complete"]) == ("accepted", "ferry", True)
    assert [each.get("status", 202) for each in found["attempts"]] == [202, 400, 400]
    assert {each["name"]: (each["state"], bool(each["acked_at"])) for each in found["consumers"]} == {
        "acks": ("acked", True),
        "fails": ("dead", False),
        "idle": ("waiting", False),
        "late": ("before_start", False),
        "picky": ("filtered", False),
        "pulls": ("in_flight", False),
    }
    first = sent.auditor.request("GET", f"messages/{sent.id}", params={"limit": 2}).json()
    rest = sent.auditor.request("GET", f"messages/{sent.id}", params={"cursor": first["next"]}).json()
    assert (first["attempts"] + rest["attempts"], rest["next"]) == (found["attempts"], None)


def test_the_command_tells_accepted_from_refused_and_unknown(bus, sent):
    shown = trace(sent.auditor, sent.id)
    assert (shown.exit_code, shown.stdout.splitlines()[0]) == (0, f"{sent.id}  accepted  story ferry")
    assert (shown.stdout.count("400 refused  from NCS"), "dead letter" in shown.stdout) == (2, True)
    refused = trace(sent.auditor, ODD_ID, "--json")
    assert (refused.exit_code, json.loads(refused.stdout)["message_id"]) == (1, ODD_ID)
    elsewhere = trace(bus.connect(role="auditor"), sent.id)
    assert (elsewhere.exit_code, "is on record" in elsewhere.stderr) == (1, True)


def test_refusals_are_filtered_by_message_and_by_system(sent):
    indexed(sent.auditor, "refusals", 3)
    assert [each["message_id"] for each in pages(sent.auditor, "refusals", message_id=sent.id)] == [sent.id] * 2
    assert [each["message_id"] for each in pages(sent.auditor, "refusals", system_id="mam-1")] == [ODD_ID]
    assert pages(sent.auditor, "refusals", system_id="mam-1", message_id=sent.id) == []
    assert sent.auditor.request("GET", f"refusals/chart?message_id={quote(sent.id)}").json()["total"] == 2
    assert (
        len(audit(*signed_in(sent.auditor), "--message-id", sent.id, "--system-id", "demo-ncs").stdout.splitlines())
        == 2
    )


def test_auditors_see_the_401_of_an_ended_token_and_never_that_of_a_forged_one(bus, client):
    auditor, rotated = bus.connect(client.workspace, role="auditor"), client.token
    expired = Tokens(bus.settings).issue(bus.registry.connections[client.client_id], now_ms() - 30 * DAY_MS)
    claims = jwt.decode_complete(expired, options={"verify_signature": False})
    forged = jwt.encode(claims["payload"], "x" * 64, claims["header"]["alg"], claims["header"])
    assert bus.admin("POST", f"/v1/tenants/{client.workspace}/connections/{client.client_id}/rotate").ok
    ids = {}
    for name, client.token in (("forged", forged), ("rotated", rotated), ("expired", expired)):
        for via in ("http", "kafka"):
            ids[name, via] = (message := snapshot(message_id=str(uuid4())))["message_id"]
            status = client.publish(message).status_code if via == "http" else client.direct(message)["status"]
            assert status == 401
    seen = {(each["message_id"], each["producer"]) for each in indexed(auditor, "refusals", 4)}
    assert seen == {(sent_id, client.client_id) for (name, _), sent_id in ids.items() if name != "forged"}


def test_sampled_refusals_add_up_to_all_that_were_refused(bus):
    producer = bus.connect(rate_limit=1)
    auditor = bus.connect(producer.workspace, role="auditor")
    sent = [snapshot(f"story-{number}") for number in range(60)]
    refused = {each["message_id"]: each for each in flood(producer, sent)}
    limited = len(refused)
    until(lambda: auditor.request("GET", "refusals/chart").json()["total"] == limited, "the burst's end to be counted")
    rows = pages(auditor, "refusals")
    assert auditor.request("GET", "refusals/chart").json()["records"] == len(rows) < limited
    assert sum(each["attempts"] for each in rows) == limited

    listed = {each["message_id"] for each in rows}
    for message_id, message in refused.items():
        found = auditor.request("GET", f"messages/{message_id}").json()
        story_id = message["payload"]["story_id"] if message_id in listed else None
        assert (found["message_id"], found["verdict"], found["story_id"]) == (message_id, "refused", story_id)
        assert [each["status"] for each in found["attempts"]] == [429]
    assert "429 refused (not kept, as one of" in trace(auditor, min(refused.keys() - listed)).stdout


def test_a_message_that_is_too_large_is_found_or_its_refusal_is_named_if_its_id_was_not_read(bus):
    producer, early, late = bus.connect(name="NCS"), snapshot(), snapshot()
    auditor, filling = bus.connect(producer.workspace, role="auditor"), {"extensions": {"com.example.a": "x" * 300_000}}
    for message in (early | filling, filling | late):
        body = gzip.compress(encode(message))
        assert producer.publish(body, headers={"Content-Encoding": "gzip"}).status_code == 413
    indexed(auditor, "refusals", 2)
    assert "413 refused  from NCS" in trace(auditor, early["message_id"]).stdout
    assert trace(auditor, late["message_id"]).stderr.count("413 message.too_large from NCS at 20") == 1
