"""What a queue must do, in the plainest way: a state for every message. It knows nothing of positions."""

from dataclasses import dataclass

from streams.delivery.queue.log import Head

OPEN = ("waiting", "out", "delayed")


@dataclass
class Message:
    head: Head
    state: str = "waiting"  # or out, delayed, dead, acked, superseded, discarded or expired
    receives: int = 0
    until: int = 0
    lease: int = 0


class Model:
    def __init__(self, partitions, max_receives):
        self.messages = {}  # by partition and offset, in the order of the log
        self.max_receives = max_receives
        self.starts = [0] * partitions
        self.acked_snapshot = {}  # by group: the latest offset

    def in_state(self, *states, group=None):
        return [each for each in self.messages.values() if each.state in states and group in (None, each.head.group)]

    def is_superseded(self, message):
        return message.head.is_snapshot and self.acked_snapshot.get(message.head.group, -1) > message.head.offset

    def settle(self, now):
        for each in self.in_state(*OPEN, "dead"):
            if each.state in ("out", "delayed") and each.until <= now:
                each.state = "waiting"
            if each.state == "out":
                continue
            if each.state != "dead" and self.is_superseded(each):
                each.state = "superseded"
            elif each.head.offset < self.starts[each.head.partition]:
                each.state = "expired"
            elif self.max_receives and each.receives >= self.max_receives and not each.head.ends_story:
                each.state = "dead"

    def offerable(self):
        """By group, in order."""
        busy, groups = {each.head.group for each in self.in_state("out", "delayed")}, {}
        for each in self.in_state("waiting"):
            if each.head.group not in busy:
                groups.setdefault(each.head.group, []).append(each)
        return groups

    def ack(self, message):
        """Whether it leaves a receipt."""
        head, first = message.head, message.state in (*OPEN, "dead", "superseded")
        if first:
            message.state = "acked"
        if head.is_snapshot:
            self.acked_snapshot[head.group] = max(head.offset, self.acked_snapshot.get(head.group, -1))
        return first
