"""An ingress's copy of the alarms. A thread follows the topic, and all else happens on the event loop."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from ingress.alarms.ledger import AlarmLedger
from streams import kafka
from streams.bus.logs import exit_for, fields, log
from streams.bus.runtime import SharedRefresh
from streams.bus.topic_specs import Topics
from streams.gateway.verdict import RefusalError, refusal
from streams.kafka import KafkaException, Message
from streams.registry.view import Registry
from streams.wire import alarms
from streams.wire.alarms import Alarm

PATIENCE = 2  # seconds, for Kafka's answer and again for the records
_BATCH = 500

Listener = Callable[[Alarm], None]


class AlarmView(AlarmLedger):
    """What it lists is up to date directly after `refresh`, and only then."""

    def __init__(self, registry: Registry) -> None:
        super().__init__(lambda workspace: registry.workspace(workspace).reset_at)
        self.loaded = False  # it has reached the topic's end at least once
        self.registry = registry
        self._topic = Topics.of(registry.settings).alarms
        self._listeners: defaultdict[str, list[Listener]] = defaultdict(list)
        self._reached = 0
        self._progress = asyncio.Condition()
        self._refresh = SharedRefresh()
        self._closing = False
        self._thread: threading.Thread | None = None

    def start(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._follow, args=(loop,), name="alarms", daemon=True)
            self._thread.start()

    async def refresh(self) -> None:
        """Waits for every opening, closing and reset that was committed before the call. Raises RefusalError."""
        await self._refresh.join(self._catch_up)

    @contextmanager
    def subscription(self, workspace: str, listener: Listener) -> Iterator[list[Alarm]]:
        """Gives the open alarms, oldest first. `listener` gets each later opening and closing, and must not raise."""
        self._listeners[workspace].append(listener)
        try:
            yield self.open_in(workspace)
        finally:
            self._listeners[workspace].remove(listener)

    def close(self) -> None:
        """Blocks, so not on the event loop."""
        self._closing = True
        if self._thread:
            self._thread.join()

    async def _catch_up(self) -> None:
        end, _ = await asyncio.gather(asyncio.to_thread(self._end), self.registry.refresh(PATIENCE))
        try:
            async with asyncio.timeout(PATIENCE), self._progress:
                await self._progress.wait_for(lambda: self._reached >= end)
        except TimeoutError:
            raise _behind("The alarms topic could not be read to its end.") from None

    def _end(self) -> int:
        """Past open transactions, because one may have committed although its marker is yet to come."""
        try:
            return self.registry.admin.offsets(self._topic, [0], timeout=PATIENCE)[0]
        except KafkaException as error:
            raise _behind(f"Kafka did not answer about the alarms ({error.args[0].name()}).") from None

    def _follow(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            config = {"enable.partition.eof": True, "fetch.wait.max.ms": 500}
            with closing(kafka.reader(self.registry.settings, config)) as consumer:
                consumer.assign([kafka.TopicPartition(self._topic, 0, kafka.OFFSET_BEGINNING)])
                for records in kafka.follow(consumer, _BATCH):
                    if self._closing:
                        break
                    if records:
                        asyncio.run_coroutine_threadsafe(self._take(records), loop).result()
                    elif self.loaded and (position := consumer.positions()[0].offset) > self._reached:
                        asyncio.run_coroutine_threadsafe(self._reach(position), loop).result()
        except BaseException as error:  # a copy that has stopped would keep its subscribers in the dark
            exit_for(error, "Following the alarms")

    async def _take(self, records: list[Message]) -> None:
        for record in records:
            self._reached = record.offset() or 0
            if record.error():  # the end of the partition
                self.loaded = True
                continue
            self._reached += 1
            if (alarm := _alarm_in(record)) and self.put(alarm):
                for listener in list(self._listeners.get(alarm.workspace, ())):
                    listener(alarm)
        await self._reach(self._reached)

    async def _reach(self, offset: int) -> None:
        async with self._progress:
            self._reached = offset
            self._progress.notify_all()


def _alarm_in(record: Message) -> Alarm | None:
    try:
        alarm = alarms.decode(record.value() or b"")
        _ = alarm.reset_at, alarms.partition_in(alarm.id)
    except (ValueError, RecursionError):
        log.error("Ignored an unreadable record of the alarms topic", extra=fields(offset=record.offset()))
        return None
    return alarm


def _behind(what: str) -> RefusalError:
    return refusal("registry.unavailable", what, fix="Ask again after Retry-After. Until then, assume no all-clear.")
