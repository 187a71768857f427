"""The workspace and the connection that `somgate up` provides."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from streams.enrolment import enrol
from streams.registry.editor import RegistryEditor
from streams.registry.model import hash_secret
from streams.registry.view import Registry
from streams.settings import BusSettings, UnreachableError


def ensure_connection(
    settings: BusSettings,
    kept: dict[str, Any],
    workspace: str,
    system_ids: tuple[str, ...],
    check: Callable[[], None],
    patience: float,
) -> dict[str, Any]:
    """New credentials, or nothing if the `kept` ones still stand. Calls `check` while it waits for Kafka."""
    deadline = time.monotonic() + patience
    with closing(Registry(settings)) as registry:
        while True:
            try:
                enrol(settings, registry, "somgate up", patience=2)  # nothing may be added to another's bus
                break
            except UnreachableError:
                check()
                if time.monotonic() > deadline:
                    raise
        known = registry.connections.get(kept.get("client_id", ""))
        if known and known.secret_hash == hash_secret(kept["client_secret"]):
            return {}
        changes = RegistryEditor(registry, "somgate up")
        if workspace not in registry.workspaces:
            changes.create_workspace(workspace)
        created, secret = changes.create_connection(workspace, name="demo", system_ids=system_ids)
        return {"client_id": created.client_id, "client_secret": secret}
