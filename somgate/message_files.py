"""Splits a file into messages. It holds either one, laid out in any way, or JSON Lines."""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec

from streams.gateway.document import strip_bom

STDIN = "-"
LONGEST = 32 * 1024 * 1024


def read_messages(path: Path | str, longest: int = LONGEST) -> Iterator[tuple[str, bytes]]:
    """Each message's `file:line` and bytes. `-` is standard input. Raises OSError.

    To bound memory, a message longer than `longest` is cut short, but stays longer than that.
    """
    if str(path) == STDIN:
        yield from _split(sys.stdin.buffer, "stdin", longest)
    else:
        with open(path, "rb") as stream:
            yield from _split(stream, str(path), longest)


def _split(stream: BinaryIO, name: str, longest: int) -> Iterator[tuple[str, bytes]]:
    lines = _lines(stream, longest)
    head = [next(lines, b"")]
    if not _is_json(head[0]):
        # Either a message that spans lines, or JSON Lines whose first line is blank or broken.
        room = longest
        for line in lines:
            head.append(line)
            if (room := room - len(line)) < 0:
                break
        whole = b"".join(head)
        if _is_json(whole) or not any(map(_looks_like_a_record, head)):
            yield f"{name}:1", whole
            return
    for number, line in enumerate(chain(head, lines), 1):
        if len(line) > longest or strip_bom(line).strip():
            yield f"{name}:{number}", line.removesuffix(b"\n").removesuffix(b"\r")


def _lines(stream: BinaryIO, longest: int) -> Iterator[bytes]:
    size = longest + len(b"\r\n")
    while line := stream.readline(size):
        rest = line
        while len(rest) == size and not rest.endswith(b"\n"):
            rest = stream.readline(size)
        yield line


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(strip_bom(text), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _looks_like_a_record(line: bytes) -> bool:
    """No pretty-printer puts a whole object with members at the very start of a line."""
    line = strip_bom(line).rstrip()
    return line.startswith(b"{") and line.endswith(b"}") and b":" in line
