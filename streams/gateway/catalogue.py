"""Every rule id with its example, for the portal, `somgate explain` and docs/rules.md."""

from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

from streams.gateway.examples import Example, examples
from streams.gateway.rules import RULES, Rule, rule_for


@dataclass(frozen=True, slots=True)
class Entry:
    rule: Rule
    example: Example | None  # None: somgate never sends this rule

    def as_json(self) -> dict[str, Any]:
        """The rule's fields, `retry` and `example`."""
        return asdict(self.rule) | {"retry": self.rule.retry, "example": self.example and self.example.as_json()}


@cache
def _by_id() -> dict[str, Entry]:
    found = examples()
    return {rule_id: Entry(rule_for(rule_id), found.get(rule_id)) for rule_id in (*RULES, *found)}


def entries() -> list[Entry]:
    """The rule table in its order, then the schema rules. Examples are shared: copy a message to change it."""
    return list(_by_id().values())


def entry(rule_id: str) -> Entry:
    """Raises KeyError for an id that is not in the catalogue."""
    return _by_id()[rule_id]
