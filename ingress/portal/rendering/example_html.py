"""A rule's example as HTML: the lines at fault, the same lines mended, and the whole messages folded away."""

import json
from collections.abc import Iterator
from html import escape
from typing import Any, NamedTuple

from streams.gateway.conformance import schema_check
from streams.gateway.explaining.examples import Messages
from streams.gateway.explaining.mends import mended
from streams.gateway.rules import Rule

_CONTEXT = 2  # lines on each side of a marked one


class _Line(NamedTuple):
    pointer: str
    text: str  # without its comma, so that a neighbour's change leaves it equal


def block(title: str, value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2)
    return f"<h3>{escape(title)}</h3>" + ("" if value is None else f'<pre class="plain">{escape(text)}</pre>')


def folded(title: str, value: Any) -> str:
    text = escape(json.dumps(value, indent=2))
    return f'<details><summary>{escape(title)}</summary><pre class="plain">{text}</pre></details>'


def fault_and_mend(rule: Rule, example: Messages) -> str:
    good = mended(rule.id, example)
    if isinstance(example.message, str):
        first, comma, repeat = map(escape, example.message.removesuffix("}").partition(", "))
        fault = f'<h3>The fault</h3><pre class="plain">{first}{comma}<mark>{repeat}</mark>}}</pre>'
        return f'{fault}<h3>Mended</h3><pre class="plain">{first}}}</pre>{folded("A whole message", good)}'
    lines, whole = list(_lines(example.message)), folded("The whole message", example.message)
    if good is None:
        at = {line for line in lines if rule.path and line.pointer == rule.path}
        return (_excerpt("The fault", "bad", lines, at) if at else "") + whole
    good_lines = list(_lines(good))
    wrong, right = set(lines) - set(good_lines), set(good_lines) - set(lines)
    if not wrong:  # a member is missing, so its holder is at fault
        holder = min((line.pointer for line in right), key=len).rpartition("/")[0]
        wrong = {next(line for line in lines if line.pointer == holder)}
    # What is left out has no line of its own in the mended message, so both sides show the line before it.
    near = None if right else lines[min(map(lines.index, wrong)) - 1]
    return (
        f'<div class="pair mend"><div>{_excerpt("The fault", "bad", lines, wrong, near)}{whole}</div>'
        f"<div>{_excerpt('Mended' if right else 'Mended: it is left out', 'good', good_lines, right, near)}"
        f"{folded('The whole message, mended', good)}</div></div>"
    )


def _lines(value: Any, pointer: str = "", name: str = "") -> Iterator[_Line]:
    indent = "  " * pointer.count("/")
    if not (value and isinstance(value, dict | list)):
        yield _Line(pointer, indent + name + json.dumps(value))
        return
    is_object = isinstance(value, dict)
    yield _Line(pointer, indent + name + "[{"[is_object])
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _lines(inner, schema_check.pointer(pointer, key), f"{json.dumps(key)}: " if is_object else "")
    yield _Line(pointer, indent + "]}"[is_object])


def _excerpt(title: str, tone: str, lines: list[_Line], marked: set[_Line], near: _Line | None = None) -> str:
    """The marked lines and `near`, their neighbours, and the brackets around them."""
    centres = [at for at, line in enumerate(lines) if line in marked or line == near]
    rows: list[str] = []
    gap = '<div class="line"><span class="text muted">  …</span></div>'
    for at, line in enumerate(lines):
        encloses = any(f"{lines[centre].pointer}/".startswith(f"{line.pointer}/") for centre in centres)
        if encloses or any(abs(at - centre) <= _CONTEXT for centre in centres):
            following = lines[at + 1].text.strip() if at + 1 < len(lines) else "}"
            comma = "" if line.text.endswith(("{", "[")) or following in ("}", "]") else ","
            text = escape(line.text + comma)
            mark = f" hit {tone}" if line in marked else ""
            rows.append(f'<div class="line{mark}"><span class="text">{text}</span></div>')
        elif rows[-1] != gap:
            rows.append(gap)
    return f'<h3>{escape(title)}</h3><div class="code excerpt">{"".join(rows)}</div>'
