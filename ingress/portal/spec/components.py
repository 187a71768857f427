"""JSON Schemas that both documents use: SOM's messages, and somgate's verdicts and records."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import schemas

Json = dict[str, Any]
TRACE_HEADERS = {
    "traceparent": "A W3C trace context, passed on from the producer if it is valid.",
    "tracestate": "Its vendors' data, passed on if it is valid and beside a valid traceparent.",
}
VERSION = version("somgate")
_SENT = "A SOM 1.0 message. One of a newer 1.x may also have members and enum values that are not listed."
_RECEIVED = "An accepted message, or its stand-in. Take the first alternative that fits."
_ANY_MESSAGE = {
    "description": "Of a type that SOM 1.0 lacks, or of a newer 1.x. It may still be a kill, so read its message_type.",
    "type": "object",
    "required": ["message_id", "message_type", "payload"],
    "properties": {
        "message_id": {"type": "string"},
        "message_type": {"type": "string"},
        "payload": {"type": "object", "additionalProperties": True},
    },
    "additionalProperties": True,
}
_SOM = "A message of one of SOM 1.0's own types, which its message_type tells apart."
_CONTENT = frozenset({"properties", "additionalProperties", "patternProperties", "unevaluatedProperties"})
_CONSTANTS = {bool: "boolean", str: "string"}
_RECORD_NAMES = {
    "refusal": "RefusalRecord",
    "admin": "AdminRecord",
    "verdict-record": "VerdictRecord",
    "receipt": "Receipt",
    "alarm": "AlarmRecord",
}


def ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def message_schemas(schema_dir: Path | None) -> Json:
    """A union of whole envelopes, one for each family, because generators of clients understand no `if`.

    It has no discriminator, with which a generated client would fail on a type that it does not know.
    """
    pack: Json = schemas.load_pack(schema_dir)
    envelope = pack.pop(schemas.ENVELOPE)
    shared = {name: each for name, each in envelope.get("properties", {}).items() if _has_members(each)}
    members = envelope.get("properties", {}) | {name: ref(f"som.{name}") for name in shared}

    def variant(title: str, about: str, message_type: Json, **payload: Json) -> Json:
        own = {"message_type": members.get("message_type", {}) | message_type, **payload}
        return {title: envelope | {"title": title, "description": about, "properties": members | own}}

    known: Json = {}
    for family in pack:
        types, title = _types_of(family), f"{family.title().replace('-', '')}Message"
        known |= variant(title, f"Of the type {' or '.join(types)}.", {"enum": types}, payload=ref(f"som.{family}"))
    other = variant("OtherMessage", "Of a type that SOM 1.0 lacks.", {"not": {"enum": list(schemas.FAMILY_OF_TYPE)}})
    unions = {
        "Message": {"description": _SENT, "anyOf": [ref(name) for name in known | other]},
        "SomMessage": {"description": _SOM, "anyOf": [ref(name) for name in known]},
        "ReceivedMessage": {"description": _RECEIVED, "anyOf": [ref(name) for name in (*known, "AnyMessage")]},
    }
    parts = {f"som.{name}": schema for name, schema in (pack | shared).items()}
    return unions | known | other | {"AnyMessage": _ANY_MESSAGE} | parts


def _has_members(schema: schemas.Schema) -> bool:
    return isinstance(schema, dict) and "properties" in schema


def for_generators(schema: Any) -> Any:
    """It admits the same values, but avoids the forms on which a generator of clients fails."""
    if isinstance(schema, bool):
        return schema
    plain = schemas.map_subschemas(schema, for_generators)
    if plain.get("type") == "array" and "unevaluatedItems" not in plain:
        plain.setdefault("items", {})
    members = plain.get("properties", {})
    if "object" in _json_types(plain) and _CONTENT.isdisjoint(plain):
        plain["additionalProperties"] = True  # or it would be taken for an object that must be empty
    if members and "anyOf" in plain and "not" not in plain:  # it would be taken for a union, and lose its members
        plain["not"] = {"not": {"anyOf": plain.pop("anyOf")}}
    is_closed = plain.get("additionalProperties") is False and "patternProperties" not in plain
    for name, member in list(members.items()):
        if member is False and is_closed:
            del members[name]
        elif member is False:
            members[name] = {"not": {}}
        elif member is not True and name not in plain.get("required", ()) and type(member.get("const")) in _CONSTANTS:
            constant = member.pop("const")
            member |= {"type": _CONSTANTS[type(constant)], "enum": [constant]}
    return plain


def _json_types(schema: Json) -> list[str]:
    named = schema.get("type", [])
    return [named] if isinstance(named, str) else list(named)


def verdict_schemas() -> Json:
    verdict: Any = schemas.load(schemas.RECORDS, "verdict")["verdict"]
    kinds = dict(zip(("Accepted", "Duplicate", "Refused"), verdict["oneOf"], strict=True))
    return kinds | {"Verdict": verdict | {"oneOf": [ref(name) for name in kinds]}}


def record_schemas() -> Json:
    return {_RECORD_NAMES[name]: schema for name, schema in schemas.load(schemas.RECORDS, *_RECORD_NAMES).items()}


def _types_of(family: str) -> list[str]:
    return [kind for kind, each in schemas.FAMILY_OF_TYPE.items() if each == family]
