"""How long to leave Kafka after a commit, so that it has written the markers before the next transaction begins.

A transaction that begins sooner is turned back, and librdkafka then backs off for much longer than the markers take.
Nothing tells when they are written, so the wait grows at each back-off and shrinks slowly while there is none.
"""

from dataclasses import dataclass

BACK_OFF_SECONDS = 0.02  # librdkafka's, which cannot be set
MOST_SECONDS = 0.012  # a longer wait would save little
_GROWTH_SECONDS = 0.003
_SHRINKING = 0.99


@dataclass
class MarkerWait:
    seconds: float = 0
    _last_end: float = float("-inf")

    def note_commit(self, began: float, ended: float) -> None:
        """One that began long after the last cannot have been turned back, so it tells nothing."""
        if began - self._last_end < BACK_OFF_SECONDS:
            backed_off = ended - began > BACK_OFF_SECONDS
            self.seconds = (
                min(self.seconds + _GROWTH_SECONDS, MOST_SECONDS) if backed_off else self.seconds * _SHRINKING
            )
        self._last_end = ended

    def left(self, now: float) -> float:
        return max(0, self._last_end + self.seconds - now)
