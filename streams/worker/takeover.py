"""Taking over an assignment: fence its earlier owners, then bring the local store level."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

from streams import kafka
from streams.bus_record import ANY_INTAKE, BusRecord
from streams.kafka import Admin
from streams.logs import fields, log
from streams.settings import SetupError, WorkerSettings
from streams.topics import Layout
from streams.worker import entries, metrics
from streams.worker.changelog import FencedError, Writer
from streams.worker.claims import Claims
from streams.worker.entries import OWNER, PROGRESS, Owner, Progress, partition_key
from streams.worker.replica import Replica
from streams.worker.store import Changes, Store

_STALL_SECONDS = 60
_MOST_ROUNDS = 10
_SHORT_REPLAY = 1000  # offsets, which take less time than a new reader does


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
    def __init__(self, settings: WorkerSettings, layout: Layout, record: BusRecord, store: Store, admin: Admin) -> None:
        self._record = record
        self._settings = settings
        self._layout = layout
        self._store = store
        self._admin = admin
        self.cancelled = threading.Event()

    def catch_up(self) -> None:
        """Before joining the group, so that no partition waits for a rebuild. Blocks, and raises as `run` does."""
        self._rebuild_if_ahead()
        ends = self._ends(stable=True)
        behind = sum(max(0, end - self._store.applied(partition)) for partition, end in ends.items())
        if behind <= _SHORT_REPLAY:
            return
        log.info("Catching up with the changelog before joining", extra=fields(offsets=behind))
        with closing(Replica(self._settings, self._layout, self._store)) as replica:
            self._replay(replica, ends)
            self._replay(replica, self._ends(stable=True))  # what the others have written meanwhile
        log.info("Caught up with the changelog", extra=fields(offsets=behind))

    def _rebuild_if_ahead(self) -> None:
        if any(self._store.applied(partition) > end for partition, end in self._ends().items()):
            self._store.rebuild("it is ahead of the changelog")

    def run(self, partitions: list[int], generation: int) -> Holding:
        """Blocks. Raises SupersededError, SetupError, FencedError, KafkaException or TimeoutError."""
        layout = self._layout
        others = [partition for partition in range(layout.partitions) if partition not in partitions]
        self._rebuild_if_ahead()
        owner = Owner(entries.FORMAT, generation, None)
        if others:
            owner.claims_from = kafka.offsets(self._admin, layout.topics.claims, [0])[0]
            owner.claims_id = layout.found[layout.topics.claims].id

        writer = Writer(self._settings, partitions)
        replica = Replica(self._settings, layout, self._store)
        try:
            self._fence(writer, replica, {p: {partition_key(OWNER, p): entries.encode(owner)} for p in partitions})
            epochs = dict(writer.last)
            intake = [each for each in range(layout.intake_partitions) if each % layout.partitions in partitions]
            progress = {partition: self._progress(partition) for partition in intake}
            self._pin(writer, progress)
            if not others:
                replica.close()
                return Holding(writer, epochs, progress, None)
            replica.leave(partitions)
            return Holding(writer, epochs, progress, self._join(replica, others, owner))
        except BaseException:
            replica.close()
            raise

    def _fence(self, writer: Writer, replica: Replica, owners: Mapping[int, Changes]) -> None:
        """A late marker of an earlier owner can land behind an owner record. Two adjacent ones prove calm."""
        gaps = []
        for round_ in range(_MOST_ROUNDS):
            self._go_on()
            writer.send(owners)
            gaps.append(writer.flush(owners))
            writer.commit()
            self._replay(replica, {partition: last + 1 for partition, last in writer.last.items()})
            if not gaps[-1]:
                return
            if round_:
                log.warning("Other offsets lie between two owner records", extra=fields(offsets=gaps[-1]))
        if all(each == dict.fromkeys(owners, max(gaps[-1].values())) for each in gaps[1:]):
            raise SetupError(
                f"This broker spends {max(gaps[-1].values())} offsets on a transaction's markers where Apache Kafka "
                "spends one, so workers cannot fence each other on it. See docs/clusters.md for supported brokers."
            )
        raise FencedError(f"another process goes on writing to the changelog's partitions {list(gaps[-1])}")

    def _join(self, replica: Replica, others: list[int], mine: Owner) -> Claims:
        """Wait until every other partition has an owner that makes claims, and read those from their start."""

        def is_current(owner: Owner) -> bool:
            return owner.generation == mine.generation and owner.claims_id in (None, mine.claims_id)

        def starts() -> list[int | None]:
            owners = [replica.seen[partition].owner for partition in others]
            return [owner.claims_from if owner and is_current(owner) else None for owner in owners]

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
        changes: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)
        for partition, each in progress.items():
            stored = self._store.get(key := partition_key(PROGRESS, partition))
            if stored is None or entries.decode_progress(stored) != each:
                changes[partition % self._layout.partitions][key] = entries.encode(each)
        if changes:
            writer.send(changes)
            writer.check_fence(changes)
            writer.commit()
            for partition, changed in changes.items():
                self._store.apply(changed, {partition: writer.last[partition] + 1})

    def _progress(self, partition: int) -> Progress:
        stored, topics = self._store.get(partition_key(PROGRESS, partition)), self._layout.topics
        topic, intake_id, count = topics.intake, self._layout.intake_id, self._layout.partitions
        starts = self._record.intake_starts
        unknown = stored is None and starts is None and partition < count
        if unknown and kafka.offsets(self._admin, topics.accepted, [partition])[partition]:
            raise SetupError(
                f"{topics.accepted} has records that {topics.changelog} knows nothing of, so the changelog has been "
                "emptied. Judging the intake again would publish them twice. See 'Kafka lost data' in docs/recovery.md."
            )
        progress = entries.decode_progress(stored) if stored else Progress((starts or {}).get(partition, 0))
        if progress.partitions not in (None, count):
            raise SetupError(f"The bus was made with {progress.partitions} partitions, and now has {count}.")
        if progress.intake_id not in (None, intake_id):
            confirmed = {progress.intake_id, ANY_INTAKE}.intersection(self._record.former_intakes)
            if not confirmed and self._settings.adopt_intake != intake_id:
                raise SetupError(
                    f"The topic {topic} has been recreated, so its unjudged records are gone. "
                    f"To go on from the start of the new one, set SOMGATE_ADOPT_INTAKE={intake_id}"
                )
            progress = Progress()
        if progress.next and progress.next > (end := kafka.offsets(self._admin, topic, [partition])[partition]):
            raise SetupError(
                f"Partition {partition} of {topic} ends at {end}, before the stored offset {progress.next}: Kafka has "
                "lost records that it had acknowledged. See 'Kafka lost data' in docs/recovery.md."
            )
        progress.intake_id, progress.partitions = intake_id, count
        return progress

    def _ends(self, *, stable: bool = False) -> dict[int, int]:
        return kafka.offsets(self._admin, self._layout.topics.changelog, range(self._layout.partitions), stable=stable)

    def _go_on(self) -> None:
        if self.cancelled.is_set():
            raise SupersededError
