"""The assigned intake partitions' records, from the stored offsets on, in parts of bounded size."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from streams.bus.settings import KafkaSettings
from streams.engine.fetch.cursor import Advance, Loss
from streams.engine.fetch.fetcher import Fetcher
from streams.engine.fetch.record_batches import BatchTooLargeError, Record, Unpacker
from streams.kafka import Admin

MAX_RECORDS = 500
MAX_BYTES = 2 << 20  # processing takes time by the byte
_BEHIND_SECONDS = 0.1  # for the rest of a backlog


@dataclass
class Slice:
    """One partition's share of a fetch."""

    records: list[Record] = field(default_factory=list)
    next: int = 0  # may pass the last record: markers and aborted records have offsets too
    losses: list[Loss] = field(default_factory=list)


_Step = tuple[int, Record | Loss | None, int]  # the partition, what is found there, and the offset after it


class Feed:
    def __init__(self, settings: KafkaSettings, topic: str, starts: Mapping[int, int], admin: Admin) -> None:
        self.behind = False  # more is waiting than the last fetch held
        self._fetcher = Fetcher(settings, topic, starts, admin)
        self._unpacker = Unpacker()
        self._steps: Iterator[_Step] = iter(())
        self._left_over: _Step | None = None

    async def fetch(self, *, wait: float) -> dict[int, Slice]:
        """What has arrived, which may be nothing even after `wait` seconds."""
        step = self._left_over or self._next_step()
        if step is None and (wait or self.behind):
            await self._fetcher.wait(_BEHIND_SECONDS if self.behind else wait)
            step = self._next_step()
        fetch: dict[int, Slice] = {}
        count = size = 0
        while step is not None and count < MAX_RECORDS:
            partition, found, after = step
            if found is not None:
                size += found.size if isinstance(found, Record) else MAX_BYTES  # a loss may have cost much inflating
                if size > MAX_BYTES and count:
                    break
                count += 1
            fetched = fetch.get(partition) or fetch.setdefault(partition, Slice())
            fetched.next = after
            if isinstance(found, Record):
                fetched.records.append(found)
            elif found is not None:
                fetched.losses.append(found)
            step = self._next_step()
        self._left_over = step
        self.behind = step is not None or self._fetcher.has_more
        return fetch

    def stop_waiting(self) -> None:
        self._fetcher.stop_waiting()

    def _next_step(self) -> _Step | None:
        if (step := next(self._steps, None)) is None and (advance := self._fetcher.take()):
            self._steps = self._unpack(advance)
            return next(self._steps)
        return step

    def _unpack(self, advance: Advance) -> Iterator[_Step]:
        partition, reached = advance.partition, advance.start
        for batch in advance.batches:
            reached = max(reached, batch.first)
            try:
                for record in self._unpacker.records(batch):
                    if record.offset >= reached:
                        yield partition, record, (reached := record.offset + 1)
            except BatchTooLargeError:
                yield partition, Loss(range(reached, batch.next), "too_large"), batch.next
            except ValueError:
                yield partition, Loss(range(reached, batch.next), "damaged"), batch.next
        if advance.loss or reached < advance.next:
            yield partition, advance.loss, advance.next

    async def close(self) -> None:
        await self._fetcher.close()
