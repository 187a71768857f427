"""Makes the topics of the workspaces that have `own_topics`, on a thread, so that no queue waits for it."""

import threading
import time
from typing import NamedTuple

from streams import kafka, topic_specs, topics
from streams.delivery import metrics
from streams.delivery.copy import ACCEPTED, REFUSED
from streams.kafka import AdminClient, KafkaException
from streams.logs import exit_for, warn_seldom
from streams.registry.view import Registry
from streams.settings import KafkaSettings, SetupError
from streams.topics import Layout

_LOOK_SECONDS = 0.2
_CHECK_SECONDS = 5


class OwnTopic(NamedTuple):
    workspace: str
    source: bytes
    source_id: str
    name: str
    id: str
    partitions: int


class OwnTopics:
    def __init__(self, settings: KafkaSettings, layout: Layout, registry: Registry) -> None:
        self.ready: tuple[OwnTopic, ...] = ()  # it is replaced when it changes
        self._settings = settings
        self._layout = layout
        self._registry = registry
        self._sources = {ACCEPTED: layout.topics.accepted, REFUSED: layout.topics.refused}
        threading.Thread(target=self._run, name="own topics", daemon=True).start()

    def _run(self) -> None:
        try:
            admin, seen, check_at = kafka.admin(self._settings), None, 0.0
            while True:
                if seen != (change := self._registry.last_change) or time.monotonic() > check_at:
                    seen, check_at = change, time.monotonic() + _CHECK_SECONDS
                    with admin.asking() as client:
                        self._provide(client)
                time.sleep(_LOOK_SECONDS)
        except BaseException as error:
            exit_for(error, "Making the workspaces' own topics")

    def _provide(self, client: AdminClient) -> None:
        names = [each.name for each in list(self._registry.workspaces.values()) if each.own_topics]
        known = {(each.workspace, each.source): each for each in self.ready}
        wanted = [(name, source) for name in names for source in self._sources]
        ready = tuple(found for each in wanted if (found := self._provide_one(client, *each, known.get(each))))
        metrics.MISSING_TOPICS.set(len(wanted) - len(ready))
        if ready != self.ready:
            self.ready = ready

    def _provide_one(
        self, client: AdminClient, workspace: str, source: bytes, known: OwnTopic | None
    ) -> OwnTopic | None:
        layout, shared = self._layout, self._sources[source]
        name, spec = f"{shared}.{workspace}", topic_specs.specs(layout.topics, layout.partitions)[shared]
        try:
            if known and (found := topics.find(client, [name]).get(name)) and found.id == known.id:
                return known
            found = topics.provide(client, self._settings, {name: spec._replace(exact=False)})[0][name]
        except (KafkaException, SetupError) as error:
            warn_seldom("A workspace's own topic could not be made or checked", topic=name, cause=str(error))
            return known if isinstance(error, KafkaException) else None
        return OwnTopic(workspace, source, layout.found[shared].id, name, *found)
