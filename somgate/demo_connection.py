"""The workspace and the connection that `somgate up` provides."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from streams.registry.changes import Changes
from streams.registry.model import hash_secret
from streams.registry.view import Registry
from streams.settings import KafkaSettings
from streams.topics import UnreachableError, ensure


def ensure_connection(
    settings: KafkaSettings,
    kept: dict[str, Any],
    workspace: str,
    system_ids: tuple[str, ...],
    check: Callable[[], None],
    patience: float,
) -> dict[str, Any]:
    """New credentials, or nothing if the `kept` ones still stand. Calls `check` while it waits for Kafka."""
    deadline = time.monotonic() + patience
    while True:
        try:
            ensure(settings, patience=2)
            break
        except UnreachableError:
            check()
            if time.monotonic() > deadline:
                raise
    with closing(Registry(settings)) as registry:
        registry.start()
        known = registry.connections.get(kept.get("client_id", ""))
        if known and known.secret_hash == hash_secret(kept["client_secret"]):
            return {}
        changes = Changes(registry, "somgate up")
        if workspace not in registry.workspaces:
            changes.create_workspace(workspace)
        created, secret = changes.create_connection(workspace, name="demo", system_ids=system_ids)
        return {"client_id": created.client_id, "client_secret": secret}
