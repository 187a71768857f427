"""Taking over an assignment: fence its earlier owners, then bring the local store level."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from streams import kafka
from streams.kafka import Admin
from streams.settings import SetupError, WorkerSettings
from streams.topics import Layout
from streams.worker import entries, metrics
from streams.worker.changelog import Writer
from streams.worker.claims import Claims
from streams.worker.entries import OWNER, PROGRESS, Owner, Progress, partition_key
from streams.worker.replica import Replica
from streams.worker.store import Store

_STALL_SECONDS = 60


class SupersededError(Exception):
    """The group has rebalanced again, or the worker is stopping."""


@dataclass
class Holding:
    """What a worker needs to judge its partitions."""

    writer: Writer
    epochs: dict[int, int]
    progress: dict[int, Progress]
    claims: Claims | None  # None: there is no other worker


class TakeOver:
    def __init__(self, settings: WorkerSettings, layout: Layout, store: Store, admin: Admin) -> None:
        self._settings = settings
        self._layout = layout
        self._store = store
        self._admin = admin
        self.cancelled = threading.Event()

    def run(self, partitions: list[int], generation: int) -> Holding:
        """Blocks. Raises SupersededError, SetupError, FencedError, KafkaException or TimeoutError."""
        layout = self._layout
        others = [partition for partition in range(layout.partitions) if partition not in partitions]
        if any(self._store.applied(partition) > end for partition, end in self._ends().items()):
            self._store.rebuild("it is ahead of the changelog")
        claims_from = kafka.offsets(self._admin, layout.topics.claims, [0])[0] if others else None
        owner = entries.encode(Owner(entries.FORMAT, generation, claims_from))
        records = {partition: {partition_key(OWNER, partition): owner} for partition in partitions}

        writer = Writer(self._settings, partitions)
        replica = Replica(self._settings, layout, self._store)
        try:
            # A late marker of an earlier owner can land behind an owner record. Two adjacent ones prove calm.
            disturbed = True
            while disturbed:
                self._go_on()
                writer.send(records)
                disturbed = bool(writer.flush(records))
                writer.commit()
                self._replay(replica, {partition: last + 1 for partition, last in writer.last.items()})
            epochs = dict(writer.last)
            progress = {partition: self._progress(partition) for partition in partitions}
            self._pin(writer, progress)
            if not others:
                replica.close()
                return Holding(writer, epochs, progress, None)
            replica.leave(partitions)
            return Holding(writer, epochs, progress, self._join(replica, others, generation))
        except BaseException:
            replica.close()
            raise

    def _join(self, replica: Replica, others: list[int], generation: int) -> Claims:
        """Wait until every other partition has an owner that makes claims, and read those from their start."""

        def starts() -> list[int | None]:
            owners = [replica.seen[partition].owner for partition in others]
            return [owner.claims_from if owner and owner.generation == generation else None for owner in owners]

        self._replay(replica, self._ends(), lambda: None not in starts(), others)
        first = kafka.offsets(self._admin, self._layout.topics.claims, [0], earliest=True)[0]
        return Claims(self._settings, replica, max(first, min(start or 0 for start in starts())))

    def _replay(
        self,
        replica: Replica,
        ends: Mapping[int, int],
        and_until: Callable[[], bool] = lambda: True,
        only: list[int] | None = None,
    ) -> None:
        before, moved_at = None, time.monotonic()
        while True:
            remaining = sum(max(0, ends[p] - replica.seen[p].offset) for p in only or ends)
            metrics.RESTORE_REMAINING.set(remaining)
            if not remaining and and_until():
                return
            if remaining != before:
                before, moved_at = remaining, time.monotonic()
            elif time.monotonic() - moved_at > _STALL_SECONDS:
                raise TimeoutError(f"the changelog did not move for {_STALL_SECONDS} s")
            self._go_on()
            replica.step()

    def _pin(self, writer: Writer, progress: Mapping[int, Progress]) -> None:
        """Record a new or adopted intake at once: a quiet partition might not commit for days."""
        changes = {}
        for partition, each in progress.items():
            stored = self._store.get(key := partition_key(PROGRESS, partition))
            if stored is None or entries.decode_progress(stored) != each:
                changes[partition] = {key: entries.encode(each)}
        if changes:
            writer.send(changes)
            writer.check_fence(changes)
            writer.commit()
            for partition, changed in changes.items():
                self._store.apply(changed, {partition: writer.last[partition] + 1})

    def _progress(self, partition: int) -> Progress:
        stored, topics = self._store.get(partition_key(PROGRESS, partition)), self._layout.topics
        if stored is None and kafka.offsets(self._admin, topics.accepted, [partition])[partition]:
            raise SetupError(
                f"{topics.accepted} has records that {topics.changelog} knows nothing of, so the changelog has been "
                "deleted or emptied. Judging the intake again would publish them twice. Restore the changelog, or "
                "start a new bus under another SOMGATE_TOPIC_PREFIX."
            )
        progress = entries.decode_progress(stored) if stored else Progress()
        topic, intake_id, count = topics.intake, self._layout.intake_id, self._layout.partitions
        if progress.partitions not in (None, count):
            raise SetupError(f"The bus was made with {progress.partitions} partitions, and now has {count}.")
        if progress.intake_id not in (None, intake_id):
            if self._settings.adopt_intake != intake_id:
                raise SetupError(
                    f"The topic {topic} has been recreated, so its unjudged records are gone. "
                    f"To go on from the start of the new one, set SOMGATE_ADOPT_INTAKE={intake_id}"
                )
            progress = Progress()
        if progress.next and progress.next > (end := kafka.offsets(self._admin, topic, [partition])[partition]):
            raise SetupError(
                f"Partition {partition} of {topic} ends at {end}, before the stored offset {progress.next}: Kafka has "
                "lost records that it had acknowledged. See 'Kafka lost data' in docs/operations.md."
            )
        progress.intake_id, progress.partitions = intake_id, count
        return progress

    def _ends(self) -> dict[int, int]:
        return kafka.offsets(self._admin, self._layout.topics.changelog, range(self._layout.partitions))

    def _go_on(self) -> None:
        if self.cancelled.is_set():
            raise SupersededError
