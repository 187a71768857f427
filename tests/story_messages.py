"""Messages of every family about one story, each with a new id."""

from uuid import uuid4

from tests.messages import event, snapshot


def asset(asset_id, asset_type="VIDEO"):
    return {"asset_id": asset_id, "asset_type": asset_type, "status": "READY"}


class Desk:
    """One story, with an asset and a link of its own. Keywords replace members of a payload."""

    def __init__(self, story_id=None, correlation_id=None, asset_id=None):
        self.story_id = f"story-{uuid4()}" if story_id is None else story_id
        self.correlation_id = correlation_id or str(uuid4())
        self.asset_id = asset_id or f"clip-{uuid4()}"
        self.link_id = str(uuid4())
        self.sequence_number = 0

    def snapshot(self, story_type="ACTIVE", **members):
        self.sequence_number += 1
        members = {"story_type": story_type, "assets": [asset(self.asset_id)]} | members
        return snapshot(self.story_id, self.sequence_number, **members) | {"correlation_id": self.correlation_id}

    def event(self, message_type, correlation_id=None, **members):
        message = event(message_type, correlation_id=correlation_id or self.correlation_id)
        own = {"story_id": self.story_id, "link_id": self.link_id, "asset_id": self.asset_id}
        own["target"] = {"kind": "ASSET", "id": self.asset_id}
        message["payload"] |= {name: value for name, value in own.items() if name in message["payload"]} | members
        return message

    def stray(self, message_type, **members):
        """From a system that makes up a correlation id for each message."""
        return self.event(message_type, str(uuid4()), **members)

    def life(self):
        """Every family, before and after a kill."""
        return [
            self.snapshot(),
            self.event("delivery.media_available"),
            self.stray("link.committed"),
            self.event("skill.warning.raised"),
            self.stray("telling.started"),
            self.snapshot("KILLED"),
            self.event("telling.started"),
            self.event("system.audit"),
        ]
