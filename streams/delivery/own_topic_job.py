"""Copies one partition's share of a workspace to the workspace's own topic."""

from streams.delivery.copy import ACCEPTED, Copy
from streams.delivery.erased import is_removed, without_content
from streams.delivery.jobs import STEP_BYTES, Job
from streams.delivery.own_topics import OwnTopic
from streams.delivery.queue.log import STEP
from streams.delivery.reading import Stored, subject_of_refusal
from streams.engine.outputs import Topic
from streams.engine.tables import Table
from streams.registry.view import Registry


class OwnTopicJob(Job):
    """A new topic, or one that was made again, is filled from what its source still holds."""

    def __init__(
        self, copy: Copy, positions: Table, registry: Registry, own: OwnTopic, partition: int, topic: Topic
    ) -> None:
        super().__init__(copy, positions, own.source, own.workspace, partition, f"{own.source_id} {own.id}")
        self.topic = topic
        self._registry = registry
        self._to = partition % own.partitions

    def _work(self, start: int, end: int) -> int | None:
        size = 0
        for count, found in enumerate(self._copy.records(self.source, self.workspace, self.partition, start)):
            if record := self._unless_removed(found):
                headers = record.header_list
                self.topic.send_soon(key=record.key, value=record.value, partition=self._to, headers=headers)
            if (size := size + len(found.value)) > STEP_BYTES or count == STEP:
                return found.offset + 1
        return None

    def _unless_removed(self, record: Stored) -> Stored | None:
        if not (removals := self._registry.removals(self.workspace)).version:
            return record
        if self.source != ACCEPTED:
            return None if removals.covers(*subject_of_refusal(record)) else record
        head = next(self._copy.heads(self.workspace, self.partition, record.offset, record.offset + 1))
        if is_removed(removals, head):
            return None
        return without_content(record) if removals.covers(head.story_id, head.at) else record
