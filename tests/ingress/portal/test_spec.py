import json
import re
from functools import reduce

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from jsonschema import Draft7Validator, Draft202012Validator
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from ingress.app import make_app
from ingress.context import Context
from ingress.portal import mount as portal
from ingress.portal.spec import asyncapi
from ingress.portal.spec.components import for_generators
from ingress.portal.spec.operations import BY_TAG
from ingress.settings import IngressSettings
from schemas import FAMILY_OF_TYPE, load_pack
from streams import kafka
from streams.bus.topic_specs import DeliveryTopics
from tests.harness import headers, until
from tests.ingress.portal.desk import STORY
from tests.messages import event, snapshot

OPERATIONS = {each.name: each for group in BY_TAG.values() for each in group}
del OPERATIONS["link_stream"]  # its answer never ends
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def document(bus):
    return requests.get(f"{bus.url}/openapi.json").json()


@pytest.fixture(scope="module")
def api(bus):
    return schemathesis.openapi.from_url(f"{bus.url}/openapi.json")


def operation_in(api, name):
    method, path = OPERATIONS[name].route.split()
    return api[path][method]


def references(value):
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from references(inner)


def resolve(document, reference):
    return reduce(lambda holder, step: holder[step], reference.removeprefix("#/").split("/"), document)


def test_the_document_has_every_route_of_the_router_and_no_other(bus, document):
    router = make_app(Context(IngressSettings(**bus.values)), [portal]).router
    routed = {(each.name, each.method.lower(), each.resource.canonical) for each in router.routes()}
    paths = document["paths"]
    described = {(each["operationId"], method, path) for path in paths for method, each in paths[path].items()}
    assert described == {route for route in routed if route[1] not in ("head", "options")}


def test_the_document_is_valid_openapi_3_1(api, document):
    api.validate()
    assert document["openapi"].startswith("3.1.")
    assert all(resolve(document, reference) for reference in references(document))
    for schema in document["components"]["schemas"].values():
        Draft202012Validator.check_schema(schema)


def fitting(document, union, message):
    """The names of the union's alternatives that the message fits."""
    alternatives = document["components"]["schemas"][union]["anyOf"]
    fits = (each for each in alternatives if Draft202012Validator(document | each).is_valid(message))
    return [each["$ref"].rpartition("/")[2] for each in fits]


@pytest.mark.parametrize(("message_type", "family"), FAMILY_OF_TYPE.items())
def test_a_type_chooses_one_alternative_and_that_types_its_payload(document, message_type, family):
    [name] = fitting(document, "Message", event(message_type))
    payload = document["components"]["schemas"][name]["properties"]["payload"]
    assert resolve(document, payload["$ref"])["title"] == load_pack()[family]["title"]
    assert fitting(document, "SomMessage", event(message_type)) == [name]
    assert fitting(document, "ReceivedMessage", event(message_type)) == [name, "AnyMessage"]
    assert fitting(document, "Message", event(message_type, payload={})) == []


def test_an_unknown_type_can_be_sent_and_it_and_a_newer_version_can_be_received(document):
    unknown, newer = event("weather.alert"), snapshot(mood="calm") | {"som_version": "1.1.0"}
    assert fitting(document, "Message", unknown) == ["OtherMessage"]
    assert fitting(document, "Message", unknown | {"signature": ""}) == []
    assert [fitting(document, "ReceivedMessage", each) for each in (unknown, newer)] == [["AnyMessage"]] * 2
    for name in ("QueuedMessage", "DeadLetter", "SnapshotPage"):
        assert "#/components/schemas/ReceivedMessage" in references(document["components"]["schemas"][name])


def objects(value):
    if isinstance(value, dict) and isinstance(value.get("type"), str | list) and "object" in value["type"]:
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(inner)


def test_an_object_of_any_members_says_so_because_a_generator_would_make_it_empty(document):
    keywords = {"properties", "additionalProperties", "patternProperties"}
    assert [each for each in objects(document) if keywords.isdisjoint(each)] == []
    assert document["components"]["schemas"]["OtherMessage"]["properties"]["payload"]["additionalProperties"] is True


@pytest.mark.parametrize("is_open", [True, False])
def test_a_schema_for_generators_admits_the_same_values(is_open):
    members = {"banned": False, "flag": {"const": True}, "list": {"type": "array"}}
    either = [{"required": ["flag"]}, {"required": ["list"]}]
    plain = for_generators(schema := {"properties": members, "additionalProperties": is_open, "anyOf": either})
    assert "anyOf" not in plain
    assert plain["properties"] == ({"banned": {"not": {}}} if is_open else {}) | {
        "flag": {"type": "boolean", "enum": [True]},
        "list": {"type": "array", "items": {}},
    }
    for value in ({}, {"flag": True}, {"flag": False}, {"flag": 1}, {"list": [], "banned": 1}, {"list": [1], "x": 1}):
        assert Draft202012Validator(plain).is_valid(value) == Draft202012Validator(schema).is_valid(value), value


def test_a_successful_call_of_every_operation_fits_the_document(bus, api, desk):
    producer, called = bus.connect(bus.workspace(keep_snapshots=True)), set()
    consumer = bus.consumer(producer.workspace, max_receives=1)

    def call(name, token=bus.admin_token, tenant=producer.workspace, query=None, body=None, expected=None, **ids):
        wanted = re.findall(r"{(\w+)}", OPERATIONS[name].route)
        ids = {each: ({"tenant": tenant, "rule_id": "rate.limited", "file": "app.js"} | ids)[each] for each in wanted}
        given = {"path_parameters": ids, "query": query} | ({"body": body} if body else {})
        answer = (
            operation_in(api, name)
            .Case(**given)
            .call_and_validate(headers={"Authorization": f"Bearer {token}"}, checks=CHECKS)
        )
        assert answer.status_code == (expected or OPERATIONS[name].status), name
        called.add(name)
        return answer

    first = snapshot("s")
    for name, body, expected in [
        ("validate", first, None),
        ("publish", first, None),
        ("publish", first, 200),
        ("publish", snapshot("s"), 409),
        ("publish_by_token", event("weather.alert"), None),
        ("bulk", {"events": [first, snapshot(), {}]}, None),
        ("playground", first, None),
    ]:
        call(name, producer.token, body=body, expected=expected)
    credentials = {"client_id": producer.client_id, "client_secret": producer.secret}
    call("token", body={"grant_type": "client_credentials"} | credentials)
    queue = {"token": consumer.token, "client_id": consumer.client_id}
    handles = [each["receipt_handle"] for each in call("pull", **queue, query={"wait": 20}).json()["messages"]]
    for name, more in ("extend", {"visibility": 60}), ("nack", {}), ("ack", {}):
        tried = handles if name != "ack" else []
        assert call(name, **queue, body={"receipt_handles": [*tried, "forged"], **more}).json()["failed"]
    dead = until(lambda: call("dead_letters", **queue).json()["items"], "a dead letter")
    assert call("redrive", **queue, body={"ids": [dead[0]["id"], "0:999999999"]}).json()["ok"]
    call("discard", **queue, body={"ids": ["0:999999999"]})
    call("seek", **queue, body={"to": "snapshots"})
    call("queue_status", **queue)
    call("skills", **queue)
    assert call("consumers").json()["items"][0]["queue"]
    assert call("snapshots").json()["items"]
    call("snapshot", story_id="s")
    call("story", story_id="s")
    call("handoff", story_id="s", body={"owner": "demo-mam"})
    call("publish", producer.token, body=snapshot("s", story_type="KILLED"), expected=409)
    refused_kill = next(each for each in call("alarms").json()["items"] if each["kind"] == "kill.refused")
    call("dismiss_alarm", alarm_id=refused_kill["id"], body={"reason": "Sent by mistake"})
    call("reset_story", story_id="s")
    call("erase_story", story_id="s", body={"reason": "A court order"})
    call("import_stories", body={"snapshots": [snapshot(), {}]})
    assert call("plan_import", body=json.dumps([snapshot()]).encode() + b"\n{oops}").json()["unreadable"]
    call("create_workspace", body={"name": f"{producer.workspace}-2"})
    for name in ("reset_workspace", "delete_workspace"):
        call(name, tenant=f"{producer.workspace}-2")
    for name in ("put_schema", "schema", "schemas", "delete_schema"):
        call(name, message_type="acme.graphic", body={"required": ["layer"]} if name == "put_schema" else None)
    call("update_workspace", body={"ownership": "refuse"})
    principal = {"issuer": "http://127.0.0.1:9", "audience": "bus", "subject": producer.workspace}
    bound = call("create_connection", body={"name": "Playout", "principal": principal}).json()
    call("challenge", client_id=bound["client_id"])
    call("update_connection", client_id=producer.client_id, body={"rate_limit": 0.5})
    for name in ("connection", "rotate", "suspend", "resume", "delete_connection"):
        call(name, client_id=producer.client_id)
    call("timeline", tenant=desk.workspace, query={"story_id": STORY})
    call("trace", tenant=desk.workspace, message_id=desk.timeline[0]["message_id"])
    call("on_air", tenant=desk.workspace, query={"story_id": STORY})
    call("export", tenant=desk.workspace, query={"format": "csv"})
    call("rules", query={"limit": 500})
    for name in ("record", "changes"):
        call(name, tenant=desk.workspace, record_id=desk.timeline[2]["id"])
    # These two need an outside issuer and a stranger's refusal. They share their answers' schemas with others.
    called |= {each.name for each in BY_TAG["Webhooks"]}  # test_webhooks.py has a bus that may push to loopback
    called |= {name for name in OPERATIONS if name.endswith("_sign_in")}  # test_keycloak.py has an issuer
    for name in OPERATIONS.keys() - called - {"verify_principal", "bus_record"}:
        call(name, tenant=desk.workspace)


@pytest.fixture(scope="module")
def fuzzed(bus):
    producer = bus.connect()
    return producer, bus.connect(producer.workspace, role="admin"), bus.consumer(producer.workspace)


@pytest.fixture(scope="module")
def api_without_som(document):
    """Generating whole SOM messages takes seconds each, and the stages have fuzz tests of their own."""
    schemas = document["components"]["schemas"] | {"Message": {"type": "object", "maxProperties": 2}}
    components = document["components"] | {"schemas": schemas}
    return schemathesis.openapi.from_dict(document | {"components": components})


@pytest.mark.parametrize("name", OPERATIONS)
def test_generated_requests_get_only_documented_answers(bus, api_without_som, fuzzed, name):
    (producer, admin, consumer), who = fuzzed, OPERATIONS[name].who
    # A workspace's admin may not bind an issuer, so no generated URL is ever fetched.
    token = {"producer": producer.token, "consumer": consumer.token, "bus-admin": bus.admin_token}.get(who, admin.token)
    operation = operation_in(api_without_som, name)
    modes = list(GenerationMode) if OPERATIONS[name].query or OPERATIONS[name].body else [GenerationMode.POSITIVE]

    for mode in modes:

        @settings(
            max_examples=5,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode))
        def check(case):
            if "tenant" in (case.path_parameters or {}):
                case.path_parameters["tenant"] = producer.workspace
            if "/consumers/" in case.path:
                case.path_parameters["client_id"] = consumer.client_id
            if name == "pull" and isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0  # or an empty queue would take its time
            for member in ("push_url", "alarm_url") if isinstance(case.body, dict) else ():
                case.body.pop(member, None)  # the delivery role would post to it
            case.call_and_validate(base_url=bus.url, headers={"Authorization": f"Bearer {token}"}, checks=CHECKS)

        check()


def test_asyncapi_is_sound_and_names_this_bus_topics(bus):
    described = requests.get(f"{bus.url}/asyncapi.json").json()
    assert described["asyncapi"] == "3.0.0"
    delivery, own = DeliveryTopics.of(bus.settings), [f"{name}.{{workspace}}" for name in bus.topics[1:3]]
    public = {*bus.topics[:5], bus.topics.alarms, delivery.receipts, delivery.stories, *own}
    assert {each["address"] for each in described["channels"].values()} == public
    assert all(resolve(described, reference) for reference in references(described))
    for operation in described["operations"].values():
        assert operation["action"] in ("send", "receive")
        assert all(each["$ref"].startswith(operation["channel"]["$ref"]) for each in operation["messages"])
    for schema in described["components"]["schemas"].values():
        Draft7Validator.check_schema(schema)  # the draft that AsyncAPI's own schema format extends


def test_real_records_fit_the_asyncapi_document(bus):
    described, client = asyncapi.document(), bus.connect(bus.workspace(keep_snapshots=True, own_topics=True))
    consumer = bus.consumer(client.workspace)

    def check(topic, part, value):
        schema = described["components"]["messages"][topic][part]
        Draft7Validator(schema | {"components": described["components"]}).validate(value)

    check("verdicts", "payload", client.direct(snapshot("s", 1)))
    check("verdicts", "payload", client.direct(snapshot("s", 1)))
    check("verdicts", "payload", client.direct(snapshot("s", 5)))
    for record in (accepted := bus.accepted(client.workspace)):
        check("accepted", "payload", json.loads(record.value()))
        check("accepted", "headers", headers(record))
        assert headers(record).keys() <= described["components"]["messages"]["accepted"]["headers"]["properties"].keys()
    assert len(accepted) == 2
    for topic in ("refused", "admin"):
        check(topic, "payload", bus.values_of(topic, workspace=client.workspace)[0])

    consumer.ack(consumer.pull(wait=20))
    receipt = bus.values_of("receipts", workspace=client.workspace)[0]
    check("receipts", "payload", receipt)
    assert receipt.keys() == described["components"]["schemas"]["Receipt"]["properties"].keys()
    key = f"{client.workspace}/s".encode()
    kept = until(lambda: [each for each in bus.records("stories") if each.key() == key], "the kept snapshot")
    check("stories", "payload", json.loads(kept[0].value()))
    check("stories", "headers", headers(kept[0]))
    admin, channels = kafka.admin(bus.settings), asyncapi.document(None, bus.settings.topic_prefix)["channels"]
    own = {channels[name]["address"].format(workspace=client.workspace) for name in ("own_accepted", "own_refused")}
    until(lambda: own <= admin.list_topics(timeout=20).topics.keys(), "the workspace's own topics")
