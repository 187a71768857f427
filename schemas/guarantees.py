"""What any schema pack must promise, because the stages read these members without looking first."""

from typing import Any

_EACH = "*"
_STRING = {"type": "string"}
_OBJECT = {"type": "object"}
_OPTIONAL = {"assets"}
_READ = {
    "envelope": {
        "som_version": _STRING,
        "message_id": _STRING,
        "correlation_id": _STRING,
        "message_type": _STRING,
        "originating_system/system_id": _STRING,
        "payload": _OBJECT,
    },
    "story-context": {
        "story_id": _STRING,
        "story_type": _STRING,
        "sequence_number": {"type": "integer"},
        "updated_at": _STRING | {"format": "date-time"},
        "assets/*/asset_id": _STRING,
        "assets/*/asset_type": _STRING,
    },
}


def first_lack(name: str, schema: Any) -> str | None:
    """What the schema, free of references, fails to demand. None if it demands enough."""
    for path, demands in _READ.get(name, {}).items():
        if not all(_demands(schema, path.split("/"), *demand) for demand in demands.items()):
            return f"require /{path} with " + " and ".join(f"{keyword} {value}" for keyword, value in demands.items())
    return None


def _demands(schema: Any, steps: list[str], keyword: str, value: str) -> bool:
    if isinstance(schema, bool):
        return not schema
    if any(_demands(part, steps, keyword, value) for part in schema.get("allOf", ())):
        return True
    if all(_demands(branch, steps, keyword, value) for branch in schema.get("anyOf") or schema.get("oneOf") or [True]):
        return True
    if not steps:
        return bool(schema.get(keyword) == value)
    step, rest = steps[0], steps[1:]
    if step == _EACH:
        every_item = schema.get("type") == "array" and "prefixItems" not in schema
        return every_item and _demands(schema.get("items", True), rest, keyword, value)
    present = schema.get("type") == "object" and (step in _OPTIONAL or step in schema.get("required", ()))
    return present and _demands(schema.get("properties", {}).get(step, True), rest, keyword, value)
