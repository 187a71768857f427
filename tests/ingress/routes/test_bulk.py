import codecs
import gzip
import json
from contextlib import nullcontext

import pytest

from ingress.routes.bulk.sender import CHUNK_EVENTS, CHUNKS_IN_FLIGHT
from tests.harness import Bus, until
from tests.ingress.guarded import extra_ingress, paused, through, wait_until_empty
from tests.messages import encode, event, padded, rules, snapshot

PAST_THE_WINDOW = CHUNK_EVENTS * CHUNKS_IN_FLIGHT + 50


@pytest.fixture(scope="module")
def own_bus(kafka_address, tmp_path_factory):
    """So that other tests need not read past all these events."""
    with Bus(kafka_address, tmp_path_factory.mktemp("bulks"), session_timeout_seconds=30) as bus:
        yield bus.start()


def post(client, body, **options):
    return client.request("POST", "messages/bulk", body, **options)


def listing(*bodies):
    return b'{"events": [\n' + b" ,\n".join(bodies) + b"\n]}"


def test_each_event_gets_its_own_verdict_in_order(bus, client):
    first = snapshot("story", 2)
    repeated_key = encode(snapshot()).replace(b'"slug":', b'"slug":"A","slug":')
    bodies = [first, first, snapshot("story", 1), None, padded(snapshot(), 240_001), repeated_key, snapshot("story", 4)]
    response = post(client, listing(*(each if isinstance(each, bytes) else encode(each) for each in bodies)))
    events = response.json()["events"]
    assert response.status_code == 200
    assert [(each["status"], each["status_code"], *rules(each)) for each in events] == [
        ("ACCEPTED", 202),
        ("DUPLICATE", 200),
        ("FAILED", 409, "sequence_number.not_increasing"),
        ("FAILED", 400, "envelope.type"),
        ("FAILED", 413, "message.too_large"),
        ("FAILED", 400, "message.not_json"),
        ("ACCEPTED", 202, "sequence_number.gap"),
    ]
    assert events[1] == client.publish(first).json() | {"status": "DUPLICATE", "status_code": 200}
    assert events[3] == client.publish(b"null").json() | {"status": "FAILED"}
    assert len(bus.accepted(client.workspace)) == 2


def test_five_thousand_events_keep_the_order_of_each_story(own_bus):
    client = own_bus.connect()
    events = client.bulk([snapshot(f"story-{n % 5}", n // 5 + 1) for n in range(5000)]).json()["events"]
    assert [(each["status"], rules(each)) for each in events] == [("ACCEPTED", [])] * 5000
    numbers = {}
    for record in own_bus.accepted(client.workspace):
        numbers.setdefault(record.key(), []).append(json.loads(record.value())["payload"]["sequence_number"])
    assert list(numbers.values()) == [list(range(1, 1001))] * 5


def test_after_a_429_a_storys_later_events_fail_too_and_can_be_sent_again(own_bus):
    client = own_bus.connect(daily_quota=2)
    messages = [snapshot("story", number + 1) for number in range(PAST_THE_WINDOW)]
    failed = client.bulk(messages).json()["events"][2:]
    assert {(each["status_code"], *rules(each)) for each in failed} == {(429, "quota.exceeded")}
    until(lambda: len(own_bus.values_of("refused", producer=client.client_id)) == len(failed), "a record of each")

    own_bus.changes.update_connection(client.client_id, daily_quota=None)
    until(lambda: client.validate(messages[2]).status_code == 202, "the quota to be lifted")
    assert {each["status"] for each in client.bulk(messages[2:]).json()["events"]} == {"ACCEPTED"}


def test_the_quota_runs_out_at_the_same_event_as_one_at_a_time_and_lets_a_kill_pass(own_bus):
    client, invalid = own_bus.connect(daily_quota=3), [snapshot() | {"timestamp": 0} for _ in range(300)]
    story = [snapshot("story", 1), snapshot("story", 2), snapshot("story", 3, story_type="KILLED")]
    events = client.bulk([snapshot(), snapshot(), *invalid, story[0], snapshot(), *story[1:]]).json()["events"]
    assert [each["status_code"] for each in events] == [202, 202, *[400] * 300, 202, 429, 429, 202]


@pytest.mark.parametrize("sent", [0, 5], ids=["no plan", "too many waiting"])
def test_after_a_503_nothing_more_is_sent_and_the_rest_is_sampled(own_bus, tmp_path, sent):
    client = own_bus.connect()
    messages = [snapshot("story", number + 1) for number in range(PAST_THE_WINDOW)]
    settings = {"max_waiting": sent} if sent else {"verdict_wait_seconds": 1}
    with extra_ingress(own_bus, tmp_path, **settings) as ingress:
        ingress.wait()
        wait_until_empty(ingress)
        with nullcontext() if sent else paused(own_bus.workers[0].process):
            events = through(ingress, client).bulk(messages).json()["events"]
        assert [each["status"] for each in events[:sent]] == ["ACCEPTED"] * sent
        assert {rules(each)[0] for each in events[sent:]} == {"bus.overloaded"}
        first_unsent = {"producer": client.client_id, "message_id": messages[sent]["message_id"]}
        (sample,) = until(lambda: own_bus.values_of("refused", **first_unsent), "a sample")
    assert (sample["status"], sample["attempts"]) == (503, 1)
    again = [each["status"] for each in client.bulk(messages).json()["events"]]
    assert set(again) <= {"DUPLICATE", "ACCEPTED"}
    assert set(again[sent:]) == {"ACCEPTED"}


def test_an_event_reaches_the_accepted_topic_with_its_exact_bytes(bus, client):
    message = snapshot(headline="Köln", extensions={"com.example.price": "@"})
    body = json.dumps(message, indent=3).encode().replace(b'"@"', b"1.10")
    packed = gzip.compress(codecs.BOM_UTF8 + listing(body))
    assert post(client, packed, headers={"Content-Encoding": "gzip"}).json()["events"][0]["status"] == "ACCEPTED"
    assert [record.value() for record in bus.accepted(client.workspace)] == [body]


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        pytest.param(b'{"events": []}', "request.invalid", id="none"),
        pytest.param(listing(*[b"{}"] * 5001), "request.invalid", id="one too many"),
        pytest.param(b'{"events": {}}', "request.invalid", id="not a list"),
        pytest.param(b'{"events": null}', "request.invalid", id="null"),
        pytest.param(b"[{}]", "request.invalid", id="a bare list"),
        pytest.param(encode(snapshot()), "request.invalid", id="a bare message"),
        pytest.param(b"", "message.not_json", id="empty"),
        pytest.param(b'{"events": [{}, {]}', "message.not_json", id="malformed"),
        pytest.param(b'{"events": [{"a": "\xf6"}]}', "message.not_json", id="Latin-1"),
        pytest.param(listing(b"[" * 100_000 + b"]" * 100_000), "message.not_json", id="deep"),
        pytest.param(b'{"events":0,"events":[0]}', "message.not_json", id="repeated"),
        pytest.param(b'{"events":0,"events":"%b"}' % (b"x" * 70_000), "message.not_json", id="repeated and large"),
        pytest.param(b'{"a":"%b","events":[{}]}' % (b"x" * 70_000), "request.invalid", id="large other members"),
        pytest.param(listing(b"0," * 1_000_000 + b"0"), "request.invalid", id="a million"),
        pytest.param(rb'{"events":[{}],"\u0065vents":[{}]}', "message.not_json", id="repeated with an escape"),
    ],
)
def test_a_body_of_the_wrong_shape_is_refused_whole(regular, body, rule):
    response = post(regular, body)
    assert (response.status_code, rules(response.json())) == (400, [rule])


def test_nothing_of_a_refused_bulk_is_published(regular):
    message = event("link.committed")
    assert post(regular, listing(encode(message), b"{")).status_code == 400
    assert regular.publish(message).status_code == 202


def test_other_members_beside_events_are_ignored(regular):
    response = post(regular, {"batch": "nightly", "events": [snapshot()], "count": 1})
    assert [each["status"] for each in response.json()["events"]] == ["ACCEPTED"]


def test_the_limit_of_32_mb_is_exact(regular):
    body = listing(encode(snapshot())).ljust(32_000_000)
    assert post(regular, body).status_code == 200
    response = post(regular, gzip.compress(body + b" ", 1), headers={"Content-Encoding": "gzip"})
    assert (response.status_code, rules(response.json())) == (413, ["message.too_large"])
    assert post(regular, body + b" ").status_code == 413
