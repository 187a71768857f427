"""Keeps a bulk's later events from overtaking one of their story that has to be sent again."""

from streams.attestation import Attestation
from streams.gateway.verdict import Duplicate, Refused, Verdict, refuse

_REMEMBERED = 20_000  # stories, far more than the ingresses have in flight


class BulkOrder:
    """The ingress cannot do this alone: it sends the later events before it has the earlier verdict."""

    def __init__(self) -> None:
        self._failed: dict[tuple[str, int, bytes], Refused] = {}  # oldest first

    def keep(self, attested: Attestation, key: bytes, verdict: Verdict) -> Verdict:
        """The verdict that the event gets in place of its own, or its own."""
        story = attested.sender, attested.bulk, key
        if isinstance(verdict, Refused) and verdict.retry_after:
            if len(self._failed) >= _REMEMBERED:
                del self._failed[next(iter(self._failed))]
            self._failed[story] = verdict
        elif (earlier := self._failed.get(story)) and not isinstance(verdict, Duplicate):
            what = "An earlier event of this story in the bulk failed so, and this one must not overtake it."
            return refuse(earlier.rule, what, earlier.retry_after or 1)
        return verdict
