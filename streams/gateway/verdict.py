"""Violations, notes and verdicts, and the bodies that clients get."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec

from streams.gateway.rules import RULES, Source, rule_for

MAX_FINDINGS = 100
_QUOTE_LENGTH = 80
_ERROR_OF_STATUS = {
    400: "BAD_REQUEST",
    401: "UNAUTHORIZED",
    403: "FORBIDDEN",
    404: "NOT_FOUND",
    405: "METHOD_NOT_ALLOWED",
    409: "CONFLICT",
    410: "GONE",
    413: "PAYLOAD_TOO_LARGE",
    429: "RATE_LIMIT_EXCEEDED",
    500: "INTERNAL_SERVER_ERROR",
    503: "SERVICE_UNAVAILABLE",
}
_encode = msgspec.json.Encoder(decimal_format="number").encode


class Finding(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A violation, or a note on an accepted message."""

    source: Source
    rule: str
    message: str
    path: str | None = None


class Accepted(msgspec.Struct, omit_defaults=True, gc=False):
    accepted: bool
    message_id: str
    message_type: str
    family: str | None
    tolerated: Sequence[Finding] = ()
    truncated: bool = False

    @property
    def status_code(self) -> int:
        return 202


class Duplicate(msgspec.Struct, gc=False):
    accepted: bool
    duplicate: bool
    message_id: str

    @property
    def status_code(self) -> int:
        return 200


class Refused(msgspec.Struct, omit_defaults=True, gc=False):
    accepted: bool
    violations: Sequence[Finding]
    error: str
    message: str
    status_code: int
    truncated: bool = False
    retry_after: int | None = None

    @property
    def rule(self) -> str:
        return self.violations[0].rule


Verdict = Accepted | Duplicate | Refused


class RefusalError(Exception):
    """Carries a refusal out of code that has nothing else to return."""

    def __init__(self, refused: Refused) -> None:
        super().__init__(refused.message)
        self.refused = refused


def finding(rule_id: str, what: str, fix: str = "") -> Finding:
    """Say `what` happened, followed by the way out: `fix` if this case has its own, or else the rule's."""
    rule = RULES[rule_id]
    return Finding(rule.source, rule.id, f"{what} {fix or rule.fix}", rule.path)


def refuse_for(violations: Sequence[Finding]) -> Refused:
    """The first violation decides the status."""
    first = violations[0]
    status = rule_for(first.rule).status
    assert status is not None
    error = "IDEMPOTENCY_CONFLICT" if first.rule == "message_id.reused" else _ERROR_OF_STATUS[status]
    truncated = len(violations) > MAX_FINDINGS
    message = first.message + (f" (The list is capped at {MAX_FINDINGS} violations.)" if truncated else "")
    return Refused(False, violations[:MAX_FINDINGS], error, message, status, truncated)


def refuse(rule_id: str, what: str, retry_after: int = 1, *, fix: str = "") -> Refused:
    refused = refuse_for([finding(rule_id, what, fix)])
    if RULES[rule_id].retry:
        refused.retry_after = retry_after
    return refused


def refusal(rule_id: str, what: str, retry_after: int = 1, *, fix: str = "") -> RefusalError:
    return RefusalError(refuse(rule_id, what, retry_after, fix=fix))


def body_of(verdict: Verdict, **extra: Any) -> dict[str, Any]:
    """The verdict as plain JSON values, with further members."""
    body: dict[str, Any] = msgspec.to_builtins(verdict)
    return body | extra


def quote(value: Any) -> str:
    """A producer's value as short JSON, for a message to people."""
    if isinstance(value, str):
        value = value[: _QUOTE_LENGTH + 1].encode(errors="replace").decode()  # HTTP text may not be Unicode
    text = _encode(value).decode()
    return text if len(text) <= _QUOTE_LENGTH else text[:_QUOTE_LENGTH] + "…"


def quote_some(values: Iterable[Any], most: int = 8) -> str:
    shown = [quote(value) for value in islice(values, most + 1)]
    return ", ".join(shown[:most]) + (" and more" if len(shown) > most else "")
