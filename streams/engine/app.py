"""What a topology is declared on. It reads like Faust's App, and has one underneath.

Unlike Faust's, every write to a topic or a table joins one Kafka transaction with the offsets that caused it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import faust
from prometheus_client import Counter

from streams.bus.logs import exit_now
from streams.bus.settings import DEFAULT_SESSION_SECONDS, KafkaSettings
from streams.engine import faust_edge
from streams.engine.group.assignment import AssignmentListener, Within
from streams.engine.group.migration import Migration, Steps
from streams.engine.outputs import CommittedCounter, Packer, Replies, Topic
from streams.engine.state import kept_replies, tables
from streams.engine.state.batch import Buffer
from streams.engine.state.store import Derivation, IndexChanges, Store
from streams.engine.stream_topics import StreamTopics
from streams.wire import changelog

Agent = Callable[[faust.StreamT[bytes]], Awaitable[None]]
To = TypeVar("To")
Reply = TypeVar("Reply")


class Timer(NamedTuple):
    seconds: float
    function: Callable[[int], None]


@dataclass
class App:
    """Making one opens the store, and raises SetupError."""

    name: str  # its consumer group is this + "s", and partition n's transactional id is this + "-n"
    settings: KafkaSettings
    topics: StreamTopics
    data_dir: Path
    session_seconds: float = DEFAULT_SESSION_SECONDS
    activity: str = "Processing"  # what the log calls the agent's work

    def __post_init__(self) -> None:
        self.listener = AssignmentListener()
        self.buffer = Buffer(Store(self.data_dir, self.topics))
        group = f"{self.name}s"
        self.faust: Any = faust_edge.make_app(group, self.settings, self.data_dir, self.session_seconds, tables.Table)
        self.written_topics: list[str] = []
        self.timers: list[Timer] = []
        self.on_round: Callable[[Within], None] | None = None
        self.on_wake: Callable[[], None] = lambda: None
        self.expiring: tables.ExpiringTable | None = None
        self.migration: Migration | None = None
        self.reply_topic: Replies[Any, Any] | None = None
        self._prefixes = {changelog.PACK, changelog.OWNER, changelog.APPLIED, changelog.ORIGIN, changelog.PURGE}
        self.progress = self.GlobalTable("progress", prefix=changelog.PROGRESS)

    def topic(self, name: str) -> Topic:
        self.written_topics.append(name)
        return Topic(name, self.buffer)

    def Table(self, name: str, *, prefix: bytes) -> tables.Table:
        """Each partition has entries of its own, and sees no other's.

        All tables share the changelog and the store. The one byte of `prefix` begins this one's keys there.
        """
        own = tables.PartitionKeys(self.buffer)
        return self._table(name, prefix, own.get, own.put, own.scan)

    def GlobalTable(self, name: str, *, prefix: bytes) -> tables.Table:
        """Every partition sees all entries. Write each key from one partition only, or a rebuild may undo writes."""
        return self._table(name, prefix, self.buffer.get, self.buffer.put, self.buffer.scan)

    def ExpiringTable(self, name: str, *, prefix: bytes, seconds: float) -> tables.ExpiringTable:
        """A global table."""
        if self.expiring:
            raise ValueError("an app can have only one expiring table")
        table = self._table(name, prefix, self.buffer.get, self.buffer.pack, self.buffer.scan)
        self.expiring = tables.ExpiringTable(table, self.buffer, int(seconds * 1000))
        return self.expiring

    def Index(self, table: tables.Table, changes: IndexChanges, *, prefix: bytes, version: int) -> tables.Index:
        """Of a global table. Raise `version` when `changes` does. Blocks while a store that lacks it is indexed."""
        self._take_prefix(f"the index of {table.name}", prefix)
        return tables.Index(self.buffer, Derivation(prefix, table.access.prefix, version, changes))

    def SharedTable(
        self, name: str, changes: IndexChanges, *, prefix: bytes, index_prefix: bytes, index_version: int
    ) -> tables.SharedTable:
        def changes_of_stamped(key: bytes, old: bytes | None, new: bytes | None) -> Any:
            return changes(key, old and old[changelog.STAMP.size :], new and new[changelog.STAMP.size :])

        table = self.GlobalTable(name, prefix=prefix)
        self.buffer.store.shared_prefixes.add(prefix[0])
        index = self.Index(table, changes_of_stamped, prefix=index_prefix, version=index_version)
        return tables.SharedTable(table, index, self.buffer)

    def _take_prefix(self, name: str, prefix: bytes) -> None:
        if len(prefix) != 1 or prefix in self._prefixes:
            raise ValueError(f"the prefix of {name} must be one byte, and none of {sorted(self._prefixes)}")
        self._prefixes.add(prefix)

    def _table(self, name: str, prefix: bytes, *access: Callable[..., Any]) -> tables.Table:
        self._take_prefix(name, prefix)
        topic = self._faust_topic(self.topics.changelog.name)
        table: tables.Table = self.faust.Table(name, changelog_topic=topic, options={"access": (prefix, *access)})
        return table

    def replies(self, topic: str, pack: Packer[To, Reply], *, kept: bool = False) -> Replies[To, Reply]:
        """Answers that leave after their transaction has committed. Look-ups may leave sooner.

        They leave at most once, unless they are `kept`. Then a partition's next owner sends its last ones again.
        """
        self.reply_topic = Replies(topic, pack, self.buffer, kept)
        if kept:
            self.timer(kept_replies.RENEW_SECONDS)(self._renew_progress)
        return self.reply_topic

    def _renew_progress(self, partition: int) -> None:
        for intake_partition in range(partition, self.topics.intake.partitions, self.topics.partitions):
            if stored := self.progress.get(key := changelog.partition_key(b"", intake_partition)):
                self.progress.put(key, stored)

    def counter(self, metric: Counter) -> CommittedCounter:
        return CommittedCounter(metric, self.buffer)

    def agent(self, intake: Topic) -> Callable[[Agent], None]:
        if intake.name != self.topics.intake.name:
            raise ValueError(f"the agent reads {self.topics.intake.name}")

        def register(agent: Agent) -> None:
            @wraps(agent)
            async def until_it_fails(stream: faust.StreamT[bytes]) -> None:
                try:
                    await agent(stream)
                except Exception as error:  # Faust would restart the agent, and skip the event
                    exit_now("The agent failed", error)

            self.faust.agent(self._faust_topic(intake.name), name=agent.__name__)(until_it_fails)

        return register

    def timer(self, seconds: float) -> Callable[[Callable[[int], None]], None]:
        """Calls a function with each assigned partition, this often and between fetches. It may write."""
        return lambda function: self.timers.append(Timer(seconds, function))

    def each_round(self, function: Callable[[Within], None]) -> None:
        """Calls it after each fetch, and at least every 0.1 s. It writes `within` whichever partitions it chooses."""
        self.on_round = function

    def migrate(self, steps: Steps, *, to_version: int) -> None:
        """Each owner runs the steps for a partition whose progress has an earlier version. All wait for the last."""
        self.migration = Migration(to_version, steps, self.buffer)

    def wake(self) -> None:
        """On the event loop: end the wait for records, so that the next round begins at once."""
        self.on_wake()

    def _faust_topic(self, name: str) -> Any:
        return self.faust.topic(name, key_type=bytes, value_type=bytes, value_serializer="raw", acks=False)
