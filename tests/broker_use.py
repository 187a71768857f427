"""Tells which tests need Kafka, by reading their code, and stops the others from starting it."""

import inspect
import os
from functools import cache
from types import CodeType

from somgate.local.kafka_node import LocalKafka

REFUSAL = "This test starts Kafka, which --no-broker forbids. Mark it with @pytest.mark.broker."
_JAVA = f"""#!/bin/sh
if [ "$1" = -version ]; then echo 'openjdk version "21"' >&2; exit; fi
echo '{REFUSAL}' >&2
exit 1
"""


def needs_broker(item):
    """Whether the test or one of its fixtures uses `LocalKafka` or `somgate up`, itself or through helpers."""
    fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
    return any(map(starts_broker, [item.function, *fixtures]))


@cache
def starts_broker(function):
    seen, waiting = set(), [function]
    while waiting:
        used = waiting.pop()
        if used is LocalKafka or (isinstance(used, str) and used == "up"):
            return True
        if id(used) not in seen:
            seen.add(id(used))
            waiting.extend(_used_by(used))
    return False


def _used_by(thing):
    """The constants and globals that a function of the tests names, or the bases and methods of a class of theirs."""
    if inspect.isclass(thing) and thing.__module__.startswith("tests."):
        return [*thing.__bases__, *vars(thing).values()]
    if inspect.isfunction(thing) and (function := inspect.unwrap(thing)).__module__.startswith("tests."):
        # Hypothesis keeps the test's own body here.
        function = function.hypothesis.inner_test if hasattr(function, "hypothesis") else function
        return _named_in(function.__code__, function.__globals__)
    return []


def _named_in(code, namespace):
    yield from (namespace[name] for name in code.co_names if name in namespace)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named_in(constant, namespace)
        else:
            yield from constant if isinstance(constant, tuple) else [constant]


def forbid_brokers(patch, folder):
    """Put a `java` that runs nothing first on PATH, so that child processes cannot start Kafka either."""
    java = folder / "java"
    java.write_text(_JAVA)
    java.chmod(0o755)
    patch.setenv("PATH", str(folder), prepend=os.pathsep)
