"""What an agent can write besides tables. All of it waits in the open batch."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from prometheus_client import Counter

from streams.engine.state.batch import ANY_PARTITION, Batch, Buffer, Headers
from streams.engine.state.kept_replies import Packed

To = TypeVar("To")
Reply = TypeVar("Reply")
# From one commit's replies to one recipient, it makes records: value, key and partition.
Packer = Callable[[To, list[Reply]], Iterable[Packed]]


@dataclass
class Topic:
    name: str
    buffer: Buffer

    def send_soon(
        self,
        *,
        value: bytes | None,
        key: bytes | None = None,
        partition: int = ANY_PARTITION,
        headers: Headers | None = None,
    ) -> None:
        batch = self.buffer.open
        batch.outputs.append((self.name, value, key, partition, headers))
        batch.written_bytes += len(value or b"")

    def after_commit(self, action: Callable[[], None]) -> None:
        """Has the committer's thread call it, once the record that was sent last has been committed."""
        batch = self.buffer.open
        batch.afterwards.append((len(batch.outputs), action))


@dataclass
class Replies(Generic[To, Reply]):
    topic: str
    pack: Packer[To, Reply]
    buffer: Buffer
    kept: bool = False  # in the changelog, for the next owner to send again

    def packed(self, batch: Batch) -> Iterator[Packed]:
        return (record for to, replies in batch.replies.items() for record in self.pack(to, replies))

    def to_keep(self, batch: Batch) -> list[Packed]:
        return list(self.packed(batch)) if self.kept and not batch.only_looks_up else []

    def send_soon(self, to: To, reply: Reply, size: int, *, look_up: bool = False) -> None:
        """`look_up` says that its record changes nothing. A batch of only such is answered before its commit."""
        batch = self.buffer.open
        batch.look_ups += look_up
        batch.replies[to].append(reply)
        batch.written_bytes += size


@dataclass
class CommittedCounter:
    """Counts in a metric only what has been committed."""

    metric: Counter
    buffer: Buffer

    def add(self, *labels: object, amount: int = 1) -> None:
        self.buffer.open.counts[self.metric, labels] += amount
