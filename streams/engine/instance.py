"""One running instance of an app: it catches up, joins the group, and has a task for each assignment."""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from streams import kafka
from streams.bus.logs import exit_for, fields, log
from streams.engine import faust_edge, metrics
from streams.engine.app import App
from streams.engine.group.membership import Membership
from streams.engine.group.takeover import SupersededError, TakeOver
from streams.engine.stream_topics import StreamTopics
from streams.engine.task import Task
from streams.engine.watchdog import Watchdog

_LULL_SECONDS = 15  # longer than Kafka takes, by default, to drop a dead broker
_LEAST_PATIENCE = 5  # seconds: the watchdog asks once a second, and a busy machine delays it
# Readers get only replicated records, so waiting for the replicas delays no reply, and a leader's death loses none.
_REPLIES = {"linger.ms": 0, "acks": "all", "message.timeout.ms": 8000}


class Instance:
    def __init__(self, app: App) -> None:
        """On the event loop. Blocks until Kafka answers. Raises KafkaException."""
        self._app = app
        self._loop = asyncio.get_running_loop()
        self._admin = kafka.admin(app.settings)
        self._replies = kafka.sender(app.settings, app.reply_topic.topic, _REPLIES) if app.reply_topic else None
        self._group = faust_edge.ConsumerGroup(app.faust, app.topics.intake.name)
        self._membership = Membership(app.settings, app.faust.conf.id, app.data_dir)
        self._watchdog = Watchdog(self._admin, app.topics.intake.name, lambda: app.listener.occupied)
        self._assigned: tuple[list[int], int] | None = None  # partitions, and the group's generation
        self._takeover: TakeOver | None = None
        self._work: asyncio.Task[None] | None = None  # the take-over, and then the task
        self._task: Task | None = None
        self._processing: list[int] | None = None
        self._releasing = asyncio.Lock()
        self._joining = False
        self._stopping = False
        app.faust.on_partitions_revoked.connect(self._on_revoked)
        app.faust.on_partitions_assigned.connect(self._on_assigned)
        metrics.PARTITIONS.set_function(lambda: len(self._processing or ()) if self.ready else 0)
        for partition in range(app.topics.partitions):
            metrics.OWNED.labels(app.topics.intake.name, partition).set_function(partial(self._owns, partition))

    def _owns(self, partition: int) -> bool:
        return self.ready and partition in (self._processing or ())

    @property
    def ready(self) -> bool:
        """Cut off from Kafka, an instance would never hear that its partitions have gone to others."""
        patience = max(self._app.session_seconds, _LEAST_PATIENCE)
        return self._processing is not None and time.monotonic() - self._watchdog.answered_at < patience

    async def run(self) -> None:
        """Until cancelled."""
        watched = self._committed, self._saturated, self._app.data_dir
        threading.Thread(target=self._watchdog.run, args=watched, name="watchdog", daemon=True).start()
        await self._catch_up()
        await self._app.listener.before_joining()
        await asyncio.to_thread(self._membership.end_earlier)
        if self._stopping:
            await asyncio.Event().wait()  # `drain` ends the process
        self._joining = True
        await self._app.faust.start()
        published = None
        while not self._group.failure:
            await asyncio.sleep(1)
            if kafka.has_several_brokers(self._app.settings) and self._committed() != published:
                await self._after_a_commit()
            if (offsets := self._committed()) and offsets != published and await self._group.publish_offsets(offsets):
                published = offsets
        exit_for(self._group.failure, "Faust")

    async def _after_a_commit(self) -> None:
        """Or after a long lull. A commit shows that Kafka takes writes.

        Until a dead replica has been dropped, a write of the group's offsets holds up the heartbeats behind it.
        """
        before, deadline = self._committed(), time.monotonic() + _LULL_SECONDS
        while self._committed() == before and time.monotonic() < deadline and not self._group.failure:
            await asyncio.sleep(0.02)

    async def drain(self) -> None:
        """Commit what has been processed, send its replies, and leave the group at once."""
        self._stopping = True
        task = self._task
        await self._release()
        if task:
            await self._group.publish_offsets(task.committer.committed)
        flushing = [asyncio.to_thread(self._replies.client.flush, 5)] if self._replies else []
        await asyncio.gather(*flushing, *([self._group.leave()] if self._joining else []))
        self._app.buffer.store.close()

    def change_topics(self, topics: StreamTopics) -> None:
        """From another thread. A new broadcast or reply topic needs new clients, and new partitions must be read."""

        async def change() -> None:
            self._app.topics = topics
            if self._replies:
                self._replies.stale = True
            await self._take_over()

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    async def _catch_up(self) -> None:
        while not self._stopping:
            self._takeover = self._new_takeover()
            self._work = asyncio.create_task(asyncio.to_thread(self._takeover.catch_up))
            with suppress(SupersededError):
                await self._work
                return
            await self._release()
        await asyncio.Event().wait()  # `drain` ends the process

    async def _on_assigned(self, _: Any, assigned: Any, **__: Any) -> None:
        self._group.pause_fetching()
        partitions = sorted(place.partition for place in assigned if place.partition < self._app.topics.partitions)
        self._assigned = partitions, self._group.generation
        self._membership.keep(self._group.member_id)
        await self._take_over()

    async def _on_revoked(self, *_: Any, **__: Any) -> None:
        self._assigned = None
        await self._release()

    async def _take_over(self) -> None:
        await self._release()
        if self._assigned and not self._stopping:
            self._takeover = self._new_takeover()
            self._work = asyncio.create_task(self._process(self._takeover, *self._assigned))

    def _new_takeover(self) -> TakeOver:
        app = self._app
        store, outputs = app.buffer.store, app.written_topics
        return TakeOver(app.name, app.settings, app.topics, store, self._admin, app.listener, outputs, app.migration)

    async def _process(self, takeover: TakeOver, partitions: list[int], generation: int) -> None:
        try:
            if partitions:
                assignment = await asyncio.to_thread(takeover.run, partitions, generation)
                self._task = Task(self._app, assignment, self._admin, self._replies)
            if takeover.cancelled.is_set():
                return
            self._group.open_flow()
            self._processing = partitions
            metrics.TAKEOVERS.inc()
            log.info(self._app.activity, extra=fields(partitions=partitions, generation=generation))
            if self._task:
                await self._task.run(lambda fetch: self._group.deliver(partitions[0], fetch))
        except SupersededError:
            pass
        except Exception as error:
            exit_for(error, "Taking over or fetching")

    async def _release(self) -> None:
        """Stop processing, and finish the commits. A take-over is never left running: it would fence the next owner."""
        async with self._releasing:
            if self._processing:
                log.info("Releasing partitions", extra=fields(partitions=self._processing))
            self._processing = None
            if self._takeover and self._work:
                self._takeover.cancelled.set()
                if self._task:
                    self._work.cancel()
                await asyncio.wait([self._work])
            if self._task:
                await self._task.close()
            self._takeover = self._work = self._task = None

    def _committed(self) -> Mapping[int, int] | None:
        if task := self._task:
            return dict(task.committer.committed)
        return None if self._joining and self._assigned is None else {}

    def _saturated(self) -> bool:
        return (task := self._task) is not None and task.saturated
