"""Verdicts as text for people."""

import sys
from typing import Any


def printable(text: str) -> str:
    """Spell out what a terminal might act on (escapes, line ends, direction overrides) or cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    text = text.encode(encoding, "backslashreplace").decode(encoding)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def describe(body: dict[str, Any], status: int) -> str:
    """A headline, then an indented line for each violation or note. Print it as plain text, not as markup."""
    if body.get("duplicate"):
        lines = [f"{status} duplicate {body['message_id']}"]
    elif body.get("accepted"):
        lines = [f"{status} accepted {body['message_type']} {body['message_id']}"]
    else:
        lines = [f"{status} refused"]
    for prefix, member in (("", "violations"), ("note ", "tolerated")):
        for found in body.get(member, ()):
            place = f" at {found['path']}" if found.get("path") else ""
            lines.append(f"  {prefix}{found['rule']}{place}: {found['message']}")
    if body.get("truncated"):
        lines.append("  and more: the list is capped")
    return "\n".join(map(printable, lines))
