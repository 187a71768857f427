"""Every route refuses in one shape."""

import pytest
import requests

from tests.harness import until
from tests.messages import snapshot

GUARDED = [
    ("POST", "messages"),
    ("POST", "messages/bulk"),
    ("POST", "validate"),
    ("GET", "stories/any"),
    ("POST", "stories/any/handoff"),
]


def refusal(response):
    """The status, `error` and first rule, once the shape is checked."""
    body = response.json()
    assert response.headers["Content-Type"] == "application/json"
    assert (body["accepted"], body["status_code"]) == (False, response.status_code)
    assert body["message"] == body["violations"][0]["message"] != ""
    return response.status_code, body["error"], body["violations"][0]["rule"]


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer nonsense", "Basic YTpi", "Bearer é"])
@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_without_a_good_token_every_route_is_unauthorized(regular, method, path, authorization):
    response = regular.request(method, path, {}, headers={"authorization": authorization})
    assert refusal(response) == (401, "UNAUTHORIZED", "producer.unauthenticated")
    assert response.headers["WWW-Authenticate"].startswith("Bearer")


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_a_route_that_names_another_workspace_is_forbidden(regular, method, path):
    response = regular.request(method, f"/v1/tenants/elsewhere/{path}", {})
    assert refusal(response) == (403, "FORBIDDEN", "tenant.mismatch")


@pytest.mark.parametrize("path", ["/v2/jwt/messages", "/v1/tenants//messages", "/v1/tenants/a/stories/", "/%FF%00"])
def test_an_unknown_path_is_not_found(regular, path):
    assert refusal(regular.request("GET", path)) == (404, "NOT_FOUND", "route.not_found")


def test_the_admin_is_told_of_a_workspace_that_does_not_exist(bus):
    assert refusal(bus.admin("GET", "/v1/tenants/nowhere/stories/any")) == (404, "NOT_FOUND", "route.not_found")


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [("GET", "/v1/jwt/messages", "POST"), ("PUT", "validate", "POST"), ("DELETE", "/healthz", "GET, HEAD")],
)
def test_a_wrong_method_is_told_the_right_ones(regular, method, path, allowed):
    response = regular.request(method, path)
    assert refusal(response) == (405, "METHOD_NOT_ALLOWED", "method.not_allowed")
    assert response.headers["Allow"] == allowed


def test_refused_messages_carry_the_error_of_their_status(regular):
    message = snapshot()
    story_id = message["payload"]["story_id"]
    assert regular.publish(message).ok
    bodies = b"{", b" " * 240_001, snapshot(story_id), snapshot(message_id=message["message_id"])
    assert [refusal(regular.publish(body)) for body in bodies] == [
        (400, "BAD_REQUEST", "message.not_json"),
        (413, "PAYLOAD_TOO_LARGE", "message.too_large"),
        (409, "CONFLICT", "sequence_number.not_increasing"),
        (409, "IDEMPOTENCY_CONFLICT", "message_id.reused"),
    ]


def test_the_admin_token_cannot_publish(bus, regular):
    response = requests.post(
        f"{bus.url}/v1/jwt/messages",
        json=snapshot(),
        headers={"Authorization": f"Bearer {bus.admin_token}"},
        timeout=30,
    )
    assert refusal(response) == (401, "UNAUTHORIZED", "producer.unauthenticated")


def test_only_a_connection_that_can_be_resumed_is_advised_so(bus, client):
    def advice():
        return until(lambda: client.request("GET", "/v1/session").json().get("message"), "a refusal")

    assert client.token
    path = f"/v1/tenants/{client.workspace}/connections/{client.client_id}"
    assert bus.admin("POST", f"{path}/suspend").ok
    assert advice() == "The connection is suspended. Ask an admin to resume the connection."
    assert bus.admin("DELETE", path).ok
    assert advice() == "The connection is deleted. Ask an admin for a new connection."
