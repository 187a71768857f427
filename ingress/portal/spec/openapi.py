"""Builds the OpenAPI 3.1 document from the table of operations, the routes' own types and the rule table."""

import re
from http import HTTPStatus
from pathlib import Path
from typing import Any, get_origin

import msgspec

from ingress.portal.paging import Page
from ingress.portal.spec import components
from ingress.portal.spec.components import TRACE_HEADERS, Json, ref
from ingress.portal.spec.operations import BY_TAG, SCHEMAS, Media, Operation, Who
from ingress.routes.oauth import TOKEN_PATH
from streams.gateway.explaining.samples import STORY_ID
from streams.gateway.keys import MAX_KEY_BYTES
from streams.gateway.rules import RULES
from streams.registry.vendor_schemas.changes import MESSAGE_TYPE

_ABOUT = (
    "A gateway for SOM 1.0 newsroom messages. A refusal's first violation is its verdict, and `/rules/{rule_id}` "
    "explains each rule. Only 429 and 5xx are safe to retry with the same bytes. A route that changes something "
    "refuses a query parameter or a member that is not listed here. For the hosted SOM bus's clients, `bulk`, `ack`, "
    "`nack` and `extend` ignore a member that is unlike any of their own."
)
_WHO: dict[Who, str] = {
    "public": "Needs no token.",
    "client": "Takes the client id and secret by Basic authentication, or in the form.",
    "anyone": "For a producer, an auditor or an admin.",
    "producer": "For a producer.",
    "outside": "For the token of an outside issuer.",
    "reader": "For an auditor or an admin.",
    "admin": "For an admin.",
    "bus-admin": "For the admin of the whole bus.",
    "scraper": "For the admin of the whole bus, or with `SOMGATE_METRICS_TOKEN` as the bearer token.",
    "consumer": "For the queue's own consumer.",
    "queue-reader": "For the queue's own consumer, an auditor or an admin.",
    "queue-admin": "For the queue's own consumer, or an admin.",
    "link-reader": "For an auditor, an admin, or a consumer that may receive link events.",
    "snapshot-reader": (
        "For an auditor, an admin, a consumer that may receive the snapshot, or a producer with `read_snapshots`. "
        "The workspace needs `keep_snapshots`."
    ),
}
_PATH_PARAMETERS: dict[str, tuple[str, Json]] = {
    "tenant": ("The workspace.", {"pattern": "^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$", "examples": ["demo"]}),
    "story_id": (f"Percent-encoded, of at most {MAX_KEY_BYTES:,} bytes.", {"examples": [STORY_ID]}),
    "client_id": ("The connection's id.", {}),
    "message_id": (
        "The id that the message claims, percent-encoded.",
        {"examples": ["5f0c7c1e-52a4-4b0e-9d3b-0d1f6c2a9e47"]},
    ),
    "record_id": ("Topic, partition and offset.", {"pattern": "^(accepted|refused)-[0-9]{1,4}-[0-9]{1,14}$"}),
    "message_type": ("One that SOM does not define.", {"pattern": MESSAGE_TYPE, "examples": ["acme.graphic"]}),
    "alarm_id": ("As GET alarms gives it.", {}),
    "rule_id": ("As a violation or a note names it.", {"examples": ["message_id.reused"]}),
    "file": ("The file's name.", {"examples": ["app.js"]}),
}
_LINK: Json = {"description": 'Each rule\'s page, as a relative URL with rel="help".', "schema": {"type": "string"}}
_SECURITY = {
    "bearer": {
        "type": "http",
        "scheme": "bearer",
        "description": f"A connection's token from {TOKEN_PATH} or its outside issuer, a person's, or the admin token.",
    },
    "client": {"type": "http", "scheme": "basic", "description": "A client id and its secret."},
}


class _Types:
    """Turns msgspec types into schemas, and collects those that they refer to."""

    def __init__(self) -> None:
        self.named: Json = {}

    def schema(self, shape: Any) -> Json:
        if isinstance(shape, dict):
            return shape
        (schema,), named = msgspec.json.schema_components([shape], ref_template=ref("{name}")["$ref"])
        if get_origin(shape) is Page:  # in place, as a generic type has no usable name
            schema = named.pop(schema["$ref"].rpartition("/")[2]) | {"title": "Page"}
        self.named |= named
        return schema

    def content(self, shape: Any) -> Json:
        by_type = shape if isinstance(shape, Media) else {"application/json": shape}
        return {
            media_type: {"schema": components.for_generators(self.schema(each))} for media_type, each in by_type.items()
        }


def document(schema_dir: Path | None = None) -> Json:
    types, paths = _Types(), dict[str, Json]()
    for tag, operations in BY_TAG.items():
        for operation in operations:
            method, path = operation.route.split()
            paths.setdefault(path, {})[method.lower()] = _operation(operation, tag, types)
    for name in ("QueuedMessage", "DeadLetter"):  # their types know an envelope only as an object
        types.named[name]["properties"]["envelope"] = ref("ReceivedMessage")
    types.named["SnapshotPage"]["properties"]["items"]["items"] = ref("ReceivedMessage")
    named = components.verdict_schemas() | SCHEMAS | types.named | components.message_schemas(schema_dir)
    statuses = sorted({rule.status for rule in RULES.values() if rule.status})
    return {
        "openapi": "3.1.0",
        "info": {"title": "somgate", "version": components.VERSION, "description": _ABOUT},
        "servers": [{"url": ".", "description": "Where this document is, with any path prefix of a proxy."}],
        "tags": [{"name": tag} for tag in BY_TAG],
        "paths": paths,
        "components": {
            "schemas": {name: components.for_generators(each) for name, each in named.items()},
            "responses": {str(status): _refusal(status, "Refused") for status in statuses},
            "securitySchemes": _SECURITY,
        },
    }


def _operation(operation: Operation, tag: str, types: _Types) -> Json:
    responses: dict[int, Json] = {
        status: {"description": HTTPStatus(status).phrase, "content": types.content(shape)}
        for status, shape in ({operation.status: operation.answer} | operation.more).items()
    }
    for status in _refusal_statuses(operation):
        shared = {"$ref": f"#/components/responses/{status}"}
        responses[status] = _refusal(status, "OAuthError") if operation.who == "client" else shared
    described: Json = {
        "operationId": operation.name,
        "tags": [tag],
        "summary": operation.summary,
        "description": _WHO[operation.who],
        "security": _security(operation.who),
        "parameters": _path_parameters(operation.route) + _query_parameters(operation.query),
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }
    described["parameters"] += [
        {"name": name, "in": "header", "description": about, "schema": {"type": "string"}}
        for name, about in (TRACE_HEADERS if operation.who == "producer" else operation.headers).items()
    ]
    if operation.body is not None:
        described["requestBody"] = {"required": operation.needs_body, "content": types.content(operation.body)}
    return described


def _security(who: Who) -> list[Json]:
    if who == "public":
        return []
    return [{"client": []}, {}] if who == "client" else [{"bearer": []}]


def _refusal_statuses(operation: Operation) -> list[int]:
    occurs = {
        401: operation.who != "public",
        404: ("{" in operation.route or operation.who == "bus-admin") and 404 not in operation.more,
        409: 409 in operation.more,
        413: operation.name == "pull" or not operation.route.startswith("GET"),
    }
    return [400, 403, 429, 500, 503, *(status for status, possible in occurs.items() if possible)]


def _refusal(status: int, schema: str) -> Json:
    rules = [f"`{rule.id}`" for rule in RULES.values() if rule.status == status]
    rules += ["a schema's rule", "a house rule"] * (status == 400)
    why = f": {', '.join(rules)}" if schema == "Refused" else ""
    response: Json = {
        "description": f"{HTTPStatus(status).phrase}{why}.",
        "content": {"application/json": {"schema": ref(schema)}},
    }
    headers = {"Link": _LINK} if schema == "Refused" else {}
    if status == 429 or status >= 500:
        headers["Retry-After"] = {"description": "Whole seconds.", "schema": {"type": "integer"}}
    if headers:
        response["headers"] = headers
    return response


def _path_parameters(route: str) -> list[Json]:
    parameters = []
    for name in re.findall(r"{(\w+)}", route):
        description, schema = _PATH_PARAMETERS[name]
        schema = {"type": "string", "minLength": 1} | schema
        parameters.append({"name": name, "in": "path", "required": True, "description": description, "schema": schema})
    return parameters


def _query_parameters(shape: Any) -> list[Json]:
    parameters = []
    for each in msgspec.structs.fields(shape) if shape else ():
        schema = msgspec.json.schema(each.type)
        schema = next((one for one in schema.get("anyOf", ()) if one.get("type") != "null"), schema)
        if not each.required and each.default is not None:
            schema["default"] = each.default
        about = {"required": each.required, "description": schema.pop("description")}
        parameters.append({"name": each.name, "in": "query", **about, "schema": schema})
    return parameters
