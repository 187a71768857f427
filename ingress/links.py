"""Links from a response to the bus's own pages."""

import re
from collections.abc import Iterable
from urllib.parse import quote

import msgspec
from aiohttp import web

_PREFIX = re.compile(r"(/[A-Za-z0-9._~-]+)+/?")
_MOST_LINKS = 8
_LONGEST_ROOT = 200  # so that the header stays within what proxies take


class _Violation(msgspec.Struct, gc=False):
    rule: str


class _Refusal(msgspec.Struct, gc=False):
    violations: list[_Violation] = []


_decode = msgspec.json.Decoder(_Refusal).decode


def root_of(request: web.Request) -> str:
    """Relative, so that it holds under any proxy's path prefix, unless that was typed without its last slash."""
    if _PREFIX.fullmatch(prefix := request.headers.get("X-Forwarded-Prefix", "")):
        return f"{prefix.rstrip('/')}/"
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def link_rules(request: web.Request, response: web.Response, rules: Iterable[str]) -> None:
    """In a header, so that a verdict's body is the same over HTTP as over Kafka."""
    if (distinct := list(dict.fromkeys(rules))[:_MOST_LINKS]) and len(root := root_of(request)) <= _LONGEST_ROOT:
        response.headers["Link"] = ", ".join(f'<{root}rules/{quote(rule, safe="")}>; rel="help"' for rule in distinct)


def link_refusal(request: web.Request, response: web.StreamResponse) -> None:
    if isinstance(response, web.Response) and response.content_type == "application/json" and not response.prepared:
        assert isinstance(response.body, bytes)
        link_rules(request, response, (each.rule for each in _decode(response.body).violations))
