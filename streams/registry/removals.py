"""What admins have erased or reset in a workspace. Kafka still holds those records, so every reader asks here.

Times are the broker's, in milliseconds, and are compared with a record's `received_at`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streams.registry.model import StoryMarks


@dataclass(frozen=True)
class Removals:
    """Story ids are bounded like a key."""

    reset_at: int = 0  # messages, refusals and receipts up to then are no longer the workspace's
    predecessor_ended_at: int = 0  # admin actions up to then were those of a deleted workspace of the same name
    stories: Mapping[str, StoryMarks] = field(default_factory=dict)
    version: int = 0  # differs after any change

    def erased_at(self, story_id: str | None) -> int:
        """Or 0, if the story was not erased since the workspace's reset."""
        marks = self.stories.get(story_id or "")
        return marks.erased_at if marks and marks.erased_at > self.reset_at else 0

    def story_reset_at(self, story_id: str | None) -> int:
        """Or 0, likewise."""
        marks = self.stories.get(story_id or "")
        return marks.reset_at if marks and marks.reset_at > self.reset_at else 0

    def covers(self, story_id: str | None, received_at: int) -> bool:
        """Whether a record's content must not be shown."""
        return received_at <= (self.erased_at(story_id) or self.reset_at)

    def outdates(self, story_id: str | None, received_at: int) -> bool:
        """Whether a snapshot no longer counts as its story's latest."""
        return self.covers(story_id, received_at) or received_at <= self.story_reset_at(story_id)
