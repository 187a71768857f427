"""The workspace, the producer and the consumer that `somgate up` provides."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from somgate.local import WORKSPACE
from streams.bus.settings import BusSettings, UnreachableError
from streams.registry.editor import RegistryEditor
from streams.registry.enrolment import enrol
from streams.registry.model import hash_secret
from streams.registry.view import Registry
from streams.registry.writing import START_PATIENCE


def ensure_connections(
    settings: BusSettings, kept: dict[str, Any], check: Callable[[], None], patience: float
) -> tuple[dict[str, Any], int]:
    """New credentials in place of the `kept` ones that no longer stand, and the bus's partition count.

    Calls `check` while it waits for Kafka.
    """
    deadline = time.monotonic() + patience
    with closing(Registry(settings)) as registry:
        while True:
            try:
                layout = enrol(settings, registry, "somgate up", patience=2)  # nothing may be added to another's bus
                break
            except UnreachableError:
                check()
                if time.monotonic() > deadline:
                    raise
        changes, snapshots = RegistryEditor(registry, "somgate up", START_PATIENCE), kept.get("snapshots", False)
        wanted: dict[str, dict[str, Any]] = {
            "client": {"name": "demo", "system_ids": ("demo-ncs", "demo-mam"), "read_snapshots": snapshots},
            "consumer": {"name": "demo consumer", "role": "consumer"},
        }
        made: dict[str, Any] = {}
        for holder, values in wanted.items():
            known = registry.connections.get(kept.get(f"{holder}_id", ""))
            if known and known.secret_hash == hash_secret(kept.get(f"{holder}_secret", "")):
                continue
            if WORKSPACE not in registry.workspaces:
                changes.create_workspace(WORKSPACE, keep_snapshots=snapshots)
            created, secret = changes.create_connection(WORKSPACE, **values)
            made |= {f"{holder}_id": created.client_id, f"{holder}_secret": secret}
        return made, layout.partitions
