import ast
from pathlib import Path

import pytest

import streams.gateway

PURE = {"codecs", "collections", "copy", "dataclasses", "decimal", "functools", "hashlib", "itertools", "json", "re"}
PURE |= {"difflib", "enum", "inspect", "operator", "typing", "blake3", "jsonschema_rs", "msgspec", "schemas"}
PURE_NAMES = {"datetime.date", "urllib.parse.unquote", "urllib.parse.urljoin", "uuid.uuid5", "uuid.NAMESPACE_URL"}
IMPURE_CALLS = {"open", "print", "input", "today", "now", "load", "load_pack", "__import__"}


@pytest.mark.parametrize(
    "file", sorted(Path(streams.gateway.__file__).parent.rglob("*.py")), ids=lambda file: file.name
)
def test_the_stages_use_no_io_clock_kafka_or_faust(file):
    nodes = list(ast.walk(ast.parse(file.read_bytes())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names}
    outside = {name for name in imported if not name.startswith("streams.gateway.")}
    assert {name for name in outside if name.partition(".")[0] not in PURE} <= PURE_NAMES
    called = {ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call)}
    assert not called & IMPURE_CALLS
