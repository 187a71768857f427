"""Turns away a flood of publishes for a fraction of what routing them would cost."""

import math

from ingress import metrics
from ingress.context import Context
from ingress.guards.limits import RateLimiter
from ingress.responses import raw_response
from streams.clock import now_ms
from streams.gateway.verdict import refuse
from streams.records import Arrival

ROUTED_PER_SECOND = 100  # while the bus is full, these many still meet the stages in their order
_REFUSED = refuse("bus.overloaded", "The ingress is full, and is turning publishes away unread.")
_ANSWER = raw_response(_REFUSED, close=False)


class Shedder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._routed = RateLimiter()

    @property
    def room(self) -> float:
        return self._context.bus.room if self._context.connected else math.inf

    def answer(self, method: str, path: str) -> bytes | None:
        """When there is no room: the whole HTTP response, or None for a request that should be routed."""
        if method != "POST" or not path.endswith("/messages") or not self._routed.wait("", ROUTED_PER_SECOND):
            return None
        self._context.refusals.record(metrics.counted(_REFUSED), Arrival("http", now_ms()), None)
        return _ANSWER
