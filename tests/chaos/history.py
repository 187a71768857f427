"""What a run leaves for the checker: the producers' log, and the topics as plain data."""

from dataclasses import dataclass, field
from typing import NamedTuple

Position = tuple[int, int]  # partition, offset


class Attempt(NamedTuple):
    trace: str  # sent as the traceparent; with the body it names the attempt
    via: str
    body: bytes
    status: int | None  # None: no answer came
    rule: str | None = None

    @property
    def outcome(self):
        if self.status in (200, 202):
            return "ok"
        return "unknown" if self.status is None or self.status == 429 or self.status >= 500 else "refused"


class Intake(NamedTuple):
    kind: str  # "publish", "handoff" or "question": a dry run, a look-up or a probe
    body: bytes
    wants_verdict: bool = False
    sender: str | None = None
    serial: int = 0
    origin: Position | None = None  # of the record that this one forwards
    age_ms: int = 0  # from its signing to its append


class Accepted(NamedTuple):
    partition: int
    body: bytes
    intake: Position
    trace: str | None
    notes: tuple[str, ...]


class Refusal(NamedTuple):
    intake: Position
    status: int
    rule: str
    trace: str | None


class Verdict(NamedTuple):
    intake: Position
    status: int


class Handoff(NamedTuple):
    intake: Position
    story_id: str
    owner: str


class Loss(NamedTuple):
    partition: int
    offsets: range
    cause: str  # "retention", "damaged" or "too_large"


@dataclass
class History:
    """Topics hold committed records only, each partition's in their order."""

    attempts: list[Attempt] = field(default_factory=list)
    acknowledged_handoffs: list[tuple[str, str]] = field(default_factory=list)  # story, owner
    intake: dict[Position, Intake] = field(default_factory=dict)  # with those copied before retention took them
    accepted: list[Accepted] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    handoffs: list[Handoff] = field(default_factory=list)
    reported_lost: list[Loss] = field(default_factory=list)
    damaged: list[Loss] = field(default_factory=list)  # the batches in which a bit was flipped
    trimmed_to: set[Position] = field(default_factory=set)  # where retention was seen to leave a partition's start
    tables: list[dict[str, dict | None]] = field(default_factory=list)  # each reading of the story route
