"""The pulls of one queue that have no answer yet."""

import msgspec

from streams.delivery import rendering
from streams.delivery.owned_queue import OwnedQueue
from streams.delivery.queue_store import prefix_of
from streams.delivery.requests import WAITING, Pull, Request, encode
from streams.delivery.services import Services
from streams.gateway.verdict import Refused, refuse

_GRACE_MS = 3000  # for a queue that cannot yet say whether it is empty
_BEHIND = refuse("delivery.unavailable", "The queue's owner is still catching up with the accepted topic.")


class _Poll(msgspec.Struct, array_like=True):
    request: Request
    pull: Pull
    deadline: int
    stored: bool = False


_decode = msgspec.msgpack.Decoder(_Poll).decode


class Polls:
    def __init__(self, services: Services, owned: OwnedQueue, now: int) -> None:
        self._services = services
        self._owned = owned
        self._table = services.tables.polls
        self._prefix = prefix_of(owned.connection.client_id)
        stored = sorted((_decode(value) for _, value in self._table.scan(self._prefix)), key=lambda p: p.deadline)
        self._waiting = {poll.pull.lease: poll for poll in stored}  # oldest first
        for poll in stored:
            if poll.deadline + _GRACE_MS < now:  # its ingress may be gone, and then nothing would undo a pull
                self._end(poll, _BEHIND)

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def first_deadline(self) -> int:
        return min(poll.deadline for poll in self._waiting.values())

    def add(self, request: Request, pull: Pull, now: int) -> None:
        self._waiting[pull.lease] = _Poll(request, pull, now + pull.wait_ms)

    def drop(self, lease: int) -> bool:
        """Without an answer. Whether it was waiting."""
        if (poll := self._waiting.pop(lease, None)) and poll.stored:
            self._table.delete(self._key(poll))
        return poll is not None

    def refuse_all(self, refused: Refused) -> None:
        for poll in list(self._waiting.values()):
            self._end(poll, refused)

    def answer(self, now: int, *, readable: bool) -> bool:
        """Whether there is more to do at once. The newest goes first: its client is the least likely to be gone."""
        owned, empty, answered = self._owned, False, False
        for poll in list(reversed(self._waiting.values())) if readable else ():
            pull = poll.pull
            if not self._services.has_room:
                break
            if (found := owned.queue.pull(pull.most, pull.visibility_ms, pull.lease, owned.render)) is None:
                break
            if empty := not found:
                break
            self._end(poll, rendering.messages(found))
            answered = True
        for poll in list(self._waiting.values()):
            if empty and poll.deadline <= now:
                self._end(poll, rendering.messages(()))
                answered = True
            elif poll.deadline + _GRACE_MS <= now:
                self._end(poll, _BEHIND)
            elif poll.pull.wait_ms and not poll.stored:
                poll.stored = answered = True
                self._table.put(self._key(poll), encode(poll))
                self._services.reply(poll.request, b"", WAITING)
        if answered:
            owned.save(now)
        return readable and not empty and bool(self._waiting)

    def _end(self, poll: _Poll, answer: bytes | Refused) -> None:
        self.drop(poll.pull.lease)
        if isinstance(answer, Refused):
            self._services.refuse(poll.request, answer)
        else:
            self._services.reply(poll.request, answer)

    def _key(self, poll: _Poll) -> bytes:
        return self._prefix + poll.pull.lease.to_bytes(8)
