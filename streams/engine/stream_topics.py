"""The topics that an app runs on. The engine makes none of them."""

from dataclasses import dataclass
from typing import NamedTuple


class TopicInfo(NamedTuple):
    name: str
    id: str  # tells it from an earlier topic of that name
    partitions: int


@dataclass(frozen=True)
class StreamTopics:
    intake: TopicInfo  # what the agent reads. It must not be compacted.
    changelog: TopicInfo  # compacted. Its partition n holds the state of the intake's n, n + its count, and so on.
    tombstone_ms: int  # the changelog's delete.retention.ms
    broadcast: TopicInfo | None = None  # one partition, which every instance reads while there are several
    restored_at: str | None = None  # when it changes, every store is rebuilt

    @property
    def partitions(self) -> int:
        return self.changelog.partitions
