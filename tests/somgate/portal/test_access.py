"""Who may call what is taken from the OpenAPI table, so the document and the routes are tested against each other."""

import pytest
import requests

from somgate.portal.spec.operations import BY_TAG
from tests.messages import rules
from tests.somgate.portal.desk import pages

GUARDED = [
    each for group in BY_TAG.values() for each in group if each.who in ("anyone", "reader", "admin", "bus-admin")
]
OPEN_TO_PRODUCERS = {"playground", "session", "story"}


def attempt(operation, desk, client):
    method, path = operation.route.split()
    ids = {"story_id": "ferry-strike", "client_id": desk.mam.client_id, "record_id": desk.timeline[0]["id"]}
    headers = dict([client.authorization]) if client else {}
    url = desk.ncs.bus.url + path.format(tenant=desk.workspace, **ids)
    answer = requests.request(method, url, headers=headers, data=b"{}" if operation.body else None, timeout=30)
    return "ok" if answer.ok else rules(answer.json())[0]


@pytest.fixture(scope="module")
def outsider(bus):
    return bus.connect(role="admin")


@pytest.mark.parametrize("operation", GUARDED, ids=lambda each: each.name)
def test_a_route_turns_away_all_who_lack_its_role(operation, desk, outsider):
    assert attempt(operation, desk, None) == "producer.unauthenticated"
    assert attempt(operation, desk, desk.ncs) == ("ok" if operation.name in OPEN_TO_PRODUCERS else "admin.required")
    if not operation.route.startswith("GET") and operation.name != "playground":
        assert attempt(operation, desk, desk.auditor) == "admin.required"
    if "{tenant}" in operation.route:
        assert attempt(operation, desk, outsider) == "tenant.mismatch"
    if operation.who == "bus-admin":
        assert attempt(operation, desk, desk.admin) == "admin.required"


def test_an_admin_reaches_nothing_of_another_workspace_through_their_own(desk, outsider):
    connection = f"connections/{desk.mam.client_id}"
    for method, route in [
        *((method, connection) for method in ("GET", "PATCH", "DELETE")),
        *(("POST", f"{connection}/{verb}") for verb in ("rotate", "suspend", "resume", "challenge")),
        *(("GET", f"records/{item['id']}{more}") for item in desk.timeline for more in ("", "/changes")),
    ]:
        assert outsider.request(method, route, {}).status_code == 404, route
    assert desk.mam.ask_for_token().ok
    assert pages(outsider, "refusals") == pages(outsider, "stories") == []
    assert pages(outsider, "timeline", story_id="ferry-strike") == []
    assert [each["name"] for each in pages(outsider, "/v1/tenants")] == [outsider.workspace]
    assert [each["client_id"] for each in pages(outsider, "connections")] == [outsider.client_id]


def test_the_session_names_the_caller(bus, desk):
    who = f"Standards desk ({desk.auditor.client_id})"
    expected = {"who": who, "role": "auditor", "workspace": desk.workspace, "index": True}
    assert desk.auditor.request("GET", "/v1/session").json() == expected
    assert bus.admin("GET", "/v1/session").json()["workspace"] is None
