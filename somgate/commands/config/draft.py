"""A copy of the registry, on which its own editor tries changes without Kafka."""

from collections.abc import Callable, Iterable
from typing import Any

from streams.bus.clock import now_ms
from streams.bus.settings import KafkaSettings
from streams.kafka import accepted_offsets
from streams.registry.editor import E, RegistryEditor, require_kept_snapshots
from streams.registry.model import Connection, Entry, PushSetup
from streams.registry.view import Registry


class Draft(Registry):
    """It is never started, so it follows no topic and has no use for Kafka's address."""

    def __init__(self, entries: Iterable[Entry] = (), push_setup: PushSetup | None = None) -> None:
        super().__init__(KafkaSettings.model_construct(kafka=""))
        self.push_setup = push_setup
        for entry in entries:
            self.put(entry)

    @classmethod
    def of(cls, registry: Registry) -> "Draft":
        draft = cls([*list(registry.workspaces.values()), *list(registry.connections.values())], registry.push_setup)
        draft.schemas = dict(registry.schemas)
        return draft

    def put(self, entry: Entry) -> None:
        self._put(entry)

    def catch_up(self, timeout: float = 0, *, with_open: bool = False) -> None:
        pass


class TrialEditor(RegistryEditor):
    """Refuses what the editor would, or gives the entry that it would write."""

    def _starting_place(self, consumer: Connection) -> dict[str, Any]:
        if consumer.start == accepted_offsets.SNAPSHOTS:
            require_kept_snapshots(self.registry.existing_workspace(consumer.workspace))
        accepted_offsets.time_in(consumer.start)
        return {}

    def _commit(self, action: str, make: Callable[[int], E], **more: Any) -> E:
        return make(now_ms())
