"""How a command finds its bus: SOMGATE_* variables, or the folder of a running `somgate up`."""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from somgate.local import CONNECTION_FILE

if TYPE_CHECKING:
    from streams.registry.view import Registry
    from streams.settings import KafkaSettings

DEFAULT_DATA_DIR = Path(".somgate")
WRONG_CALL = 2

DataDir = Annotated[
    Path | None, typer.Option("--data-dir", help="The folder of a running `somgate up`.", show_default=".somgate")
]
KafkaOption = Annotated[str | None, typer.Option("--kafka", help="Bootstrap servers, instead of SOMGATE_KAFKA.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def fail(message: str, code: int = WRONG_CALL) -> NoReturn:
    print(f"somgate: {message}", file=sys.stderr)
    raise typer.Exit(code)


def local_bus(data_dir: Path | None, otherwise: str) -> dict[str, Any]:
    path = (data_dir or DEFAULT_DATA_DIR) / CONNECTION_FILE
    try:
        connection: dict[str, Any] = json.loads(path.read_bytes())
    except (OSError, ValueError):
        fail(f"No bus is running in {path.parent}. Start `somgate up`, name its --data-dir, or {otherwise}.")
    return connection


def kafka_settings(data_dir: Path | None, kafka: str | None) -> "KafkaSettings":
    from streams.settings import KafkaSettings

    given: dict[str, Any] = {"kafka": kafka} if kafka else {}
    if not kafka and (data_dir or not os.environ.get("SOMGATE_KAFKA")):
        bus = local_bus(data_dir, "set SOMGATE_KAFKA")
        given = {"kafka": bus["kafka"], "topic_prefix": bus["topic_prefix"]}
    with explained_setup():
        return KafkaSettings(**given)


@contextmanager
def open_registry(data_dir: Path | None, kafka: str | None, *, whole_bus: bool = True) -> Iterator["Registry"]:
    """Loaded. With `whole_bus`, a new bus's topics are made first, and a used one must have all of its own."""
    from streams.registry.view import Registry
    from streams.topics import ensure

    settings = kafka_settings(data_dir, kafka)
    with explained_setup(), closing(Registry(settings)) as registry:
        if whole_bus:
            ensure(settings, patience=10)
        registry.start()
        yield registry


def command_user() -> str:
    """For the admin topic."""
    return f"{os.environ.get('USER') or os.getuid()}@{socket.gethostname()} (command line)"


@contextmanager
def explained_setup() -> Iterator[None]:
    """Turn wrong settings and an unusable cluster into a message and an exit status."""
    from pydantic import ValidationError

    from schemas import PackError
    from streams.logs import EXIT_RESTART, EXIT_SETUP
    from streams.settings import SetupError, UnreachableError

    try:
        yield
    except ValidationError as error:
        problems = [
            f"SOMGATE_{str(each['loc'][0]).upper()}: {each['msg']}" if each["loc"] else each["msg"]
            for each in error.errors()
        ]
        fail("\n  ".join(["The settings are wrong:", *problems]))
    except (SetupError, PackError) as error:
        fail(str(error), EXIT_RESTART if isinstance(error, UnreachableError) else EXIT_SETUP)
