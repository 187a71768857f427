"""A queue with its waiting polls and its gauges, and when it next needs a turn."""

from collections import deque
from contextlib import suppress
from typing import Any

from streams.clock import iso
from streams.delivery import metrics
from streams.delivery.owned_queue import OwnedQueue
from streams.delivery.polls import Polls
from streams.delivery.services import Services

_GAUGE_MS = 2000
_SAMPLE_MS = 15_000
_SAMPLES = 120
_BEHIND_MS = 50  # between looks at a queue that the copy has not reached


class ServedQueue:
    def __init__(self, services: Services, owned: OwnedQueue, now: int) -> None:
        self.owned = owned
        self.polls = Polls(services, owned, now)
        self.history: deque[dict[str, Any]] = deque(maxlen=_SAMPLES)
        self.due_at = 0  # set it to 0 to have the next turn
        self._labels = owned.connection.workspace, owned.connection.client_id
        self._gauges_at = self._sample_at = 0
        metrics.EXPIRED.labels(*self._labels)  # an alarm on its increase needs the zero

    def turn(self, now: int) -> bool:
        """Whether there is more to do at once."""
        owned = self.owned
        readable = owned.prepare(now)
        queue = owned.queue
        more = self.polls.answer(now, readable=readable) if self.polls else False
        if readable and now >= self._gauges_at:
            if queue.count():
                self._measure(now)
            else:
                more = True
        owned.save_if_needed(now)
        if not readable:
            more, self.due_at = queue.level, now + _BEHIND_MS
        elif self.polls:
            self.due_at = min(self._gauges_at, self.polls.first_deadline, queue.next_due or self._gauges_at)
        else:
            self.due_at = self._gauges_at
        if more:
            self.due_at = 0
        return more

    def _measure(self, now: int) -> None:
        status = self.owned.queue.status()
        age = 0 if status.oldest_waiting_at is None else max(0, now - status.oldest_waiting_at) / 1000
        for gauge, value in zip(metrics.GAUGES, (status.waiting, status.in_flight, status.dead, age), strict=True):
            gauge.labels(*self._labels).set(value)
        self._gauges_at = now + _GAUGE_MS
        if now >= self._sample_at:
            counts = {"waiting": status.waiting, "in_flight": status.in_flight, "dead": status.dead}
            self.history.append({"at": iso(now), **counts})
            self._sample_at = now + _SAMPLE_MS

    def close(self) -> None:
        for gauge in metrics.GAUGES:
            with suppress(KeyError):  # it was never measured
                gauge.remove(*self._labels)
