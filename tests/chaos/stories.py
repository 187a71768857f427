"""The messages that producers send: mostly a story's next snapshot, and now and then a mistake."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from tests.messages import encode, snapshot

_START = datetime(2026, 3, 14, 9, tzinfo=UTC)
_OPEN_STORIES = 12
_MOVES = {"next": 80, "resend": 6, "stale": 4, "drop": 2, "kill": 2, "reuse": 2, "retype": 1, "late": 1, "junk": 1}


def new_id(rng):
    return str(UUID(int=rng.getrandbits(128), version=4))


class Story:
    def __init__(self, rng, story_id=None):
        self.id = story_id or f"story-{new_id(rng)}"
        self.writer = "desk"
        self.killed = False
        self._rng = rng
        self._number = 0
        self._assets = 1

    def advance(self, **changes):
        self._number += 1
        self._assets += self._assets < 4 and self._rng.random() < 0.2
        return self.snapshot(self._number, **changes)

    def stale(self):
        return self.snapshot(self._rng.randint(1, max(1, self._number)))

    def snapshot(
        self, number, *, message_id=None, asset_type="VIDEO", dropped=0, seconds=None, story_type=None, **members
    ):
        assets = [
            {"asset_id": f"a{each}", "asset_type": asset_type, "status": "READY", "evidential_position": "PRIMARY"}
            for each in range(dropped, self._assets + dropped)
        ]
        message = snapshot(
            self.id,
            number,
            system_id=self.writer,
            message_id=message_id or new_id(self._rng),
            story_type=story_type or ("ACTIVE" if number > 2 else "PLANNED"),
            updated_at=(_START + timedelta(seconds=number if seconds is None else seconds)).isoformat(),
            assets=assets,
            **members,
        )
        return encode(message)


class Desk:
    """One producer's stories. It never looks at verdicts, so a seed fixes all that it writes."""

    def __init__(self, rng, story_ids):
        self._rng = rng
        self._story_ids = story_ids
        self.stories = [self._open() for _ in range(_OPEN_STORIES)]
        self._sent = []

    def _open(self):
        self._story_ids.add((story := Story(self._rng)).id)
        return story

    def write(self, count):
        """Story ids by body, in order. No body comes twice, so that a trace and a body name one attempt."""
        return dict(self._one() for _ in range(count))

    def _one(self):
        rng = self._rng
        story = self.stories[slot := rng.randrange(_OPEN_STORIES)]
        (move,) = rng.choices(list(_MOVES), _MOVES.values())
        if story.killed:
            self.stories[slot] = self._open()
            return story.advance(story_type="ACTIVE"), story.id  # a revival
        if move == "resend" and self._sent:
            return rng.choice(self._sent)[:2]
        if move == "reuse" and self._sent:
            return story.advance(message_id=rng.choice(self._sent)[2]), story.id
        message_id = new_id(rng)
        match move:
            case "stale":
                return story.stale(), story.id
            case "junk":
                return story.stale().replace(b'"slug"', b'"slag"'), story.id
            case "drop":
                return story.advance(dropped=1), story.id
            case "retype":
                return story.advance(asset_type="AUDIO"), story.id
            case "late":
                return story.advance(seconds=-1), story.id
        story.killed = move == "kill"
        body = story.advance(message_id=message_id, story_type="KILLED" if story.killed else None)
        self._sent.append((body, story.id, message_id))
        return body, story.id
