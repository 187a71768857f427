"""A position in an intake partition, and which batches of a fetch count from there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

from streams.engine.record_batches import RecordBatch

Cause = Literal["retention", "damaged", "too_large"]
EMPTY_ANSWER_SECONDS = 10  # a damaged length hides its batch, but a sound broker too can answer with nothing


class Loss(NamedTuple):
    """Offsets that will never be processed."""

    offsets: range
    cause: Cause

    def details(self, partition: int) -> dict[str, int | str]:
        first, last = self.offsets[0], self.offsets[-1]
        return {"partition": partition, "first_offset": first, "last_offset": last, "cause": self.cause}


@dataclass
class Advance:
    """What lies between two positions: committed batches, or a loss."""

    partition: int
    start: int
    next: int
    batches: list[RecordBatch] = field(default_factory=list)
    loss: Loss | None = None


@dataclass
class Cursor:
    """The intake is not compacted, so each batch begins where the last one ended. Any other is damaged."""

    partition: int
    offset: int
    _at_batch_start: bool = False
    _failing_since: float | None = None
    _damaged_from: int | None = None

    def read(self, batches: Sequence[RecordBatch], aborted: Sequence[tuple[int, int]]) -> Advance | None:
        """Up to the first damage. `aborted` holds producer ids, each with the first offset of its transaction."""
        # A batch whose offsets are damaged can make the broker start its answer too early.
        start = max((place for place, batch in enumerate(batches) if self._continues(batch)), default=None)
        if start is None:
            return None
        if self._damaged_from is not None:
            return self.skip_to(self.offset, "damaged")
        advance = Advance(self.partition, self.offset, self.offset)
        ahead, undone = sorted(aborted, key=lambda each: -each[1]), set()
        for batch in batches[start:]:
            if not self._continues(batch):
                break
            while ahead and ahead[-1][1] < batch.next:
                undone.add(ahead.pop()[0])
            if batch.is_marker:
                undone.discard(batch.producer_id)
            elif not (batch.transactional and batch.producer_id in undone):
                advance.batches.append(batch)
            advance.next = self.offset = batch.next
            self._at_batch_start, self._failing_since = True, None
        return advance

    def _continues(self, batch: RecordBatch) -> bool:
        within = batch.first == self.offset if self._at_batch_start else batch.first <= self.offset < batch.next
        return batch.intact and within

    def pass_damage(self, batches: Sequence[RecordBatch], end: int, now: float, *, evident: bool) -> Advance | None:
        """For a fetch that should have moved the cursor, and did not. The first time, the network may be at fault."""
        if self._failing_since is None:
            self._failing_since = now
            return None
        if not evident and now - self._failing_since < EMPTY_ANSWER_SECONDS:
            return None
        if self._damaged_from is None:
            self._damaged_from = self.offset
        self.offset = min(self._first_sound_offset(batches, end), end)
        self._at_batch_start = True
        return self.skip_to(self.offset, "damaged") if self.offset == end else None

    def _first_sound_offset(self, batches: Sequence[RecordBatch], end: int) -> int:
        for batch, following in pairwise([*batches, None]):
            assert batch is not None
            if batch.intact and batch.first > self.offset and batch.next == (following.first if following else end):
                return batch.first
        if batches and (damaged := batches[0]).count == damaged.next - damaged.first:  # two fields agree on its size
            return max(self.offset + 1, min(damaged.first, self.offset) + damaged.count)
        return self.offset + 1

    def skip_to(self, offset: int, cause: Cause) -> Advance:
        start = self.offset if self._damaged_from is None else self._damaged_from
        self.offset, self._damaged_from, self._failing_since = offset, None, None
        self._at_batch_start = cause == "damaged"  # an operator can cut a partition in the middle of a batch
        return Advance(self.partition, start, offset, loss=Loss(range(start, offset), cause))
