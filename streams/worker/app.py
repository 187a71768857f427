"""The Faust app: its agent, its tables, and what it does around a rebalance."""

import asyncio
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import faust

from schemas import load_pack
from streams import kafka
from streams.attestation import Attester
from streams.cluster_checks import warn_at_start
from streams.enrolment import enrol
from streams.gateway.som import SomStage
from streams.gateway.stages import Gateway
from streams.logs import exit_for, exit_now, fields, log
from streams.registry.identity import Identities
from streams.registry.tokens import Tokens
from streams.registry.view import Registry
from streams.settings import WorkerSettings
from streams.topic_watch import TopicWatch
from streams.topics import Layout
from streams.worker import entries, faust_edge, metrics
from streams.worker.admission import Admission
from streams.worker.batch import Buffer
from streams.worker.ledger import Tables
from streams.worker.store import Store
from streams.worker.takeover import SupersededError, TakeOver
from streams.worker.tenure import Equipment, Tenure
from streams.worker.watchdog import Watchdog

_LEAST_PATIENCE = 5  # seconds: the watchdog asks once a second, and a busy machine delays it


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        """Blocks until Kafka answers. Raises SetupError or PackError."""
        gateway = Gateway(SomStage(load_pack(settings.schema_dir)), settings.max_message_bytes)
        registry = Registry(settings)
        layout = enrol(settings, registry, "worker")
        assert registry.bus is not None
        threading.Thread(target=warn_at_start, args=(settings, layout), name="checks", daemon=True).start()
        buffer = Buffer(Store(settings.data_dir, layout, registry.bus.restored_at))
        attester = Attester(settings.keys, settings.environment)
        replies = kafka.sender(settings, layout.topics.replies, {"linger.ms": 0, "acks": 1, "message.timeout.ms": 5000})

        app: Any = faust_edge.make_app(settings, settings.data_dir)
        intake, changelog = (
            app.topic(name, key_type=bytes, value_type=bytes, value_serializer="raw", acks=False)
            for name in (layout.topics.intake, layout.topics.changelog)
        )
        tables = Tables(
            stories=app.Table(
                "stories", changelog_topic=changelog, options={"access": (entries.STORY, buffer.get, buffer.put)}
            ),
            ids=app.Table(
                "ids", changelog_topic=changelog, options={"access": (entries.ID, buffer.get, buffer.put_id)}
            ),
        )
        app.agent(intake, name="judge")(self._agent)
        app.on_partitions_revoked.connect(self._revoked)
        app.on_partitions_assigned.connect(self._assigned)

        admission = Admission(gateway, registry, Identities(registry, Tokens(settings)), attester)
        self._kit = Equipment(
            settings, layout, registry.bus, kafka.admin(settings), replies, attester, admission, buffer, tables
        )
        self._app: faust.App = app
        self._group = faust_edge.Group(app, layout.topics.intake)
        self._takeover: TakeOver | None = None
        self._holding: asyncio.Task[None] | None = None
        self._tenure: Tenure | None = None
        self._releasing = asyncio.Lock()
        self._assignment: tuple[list[int], int] | None = None  # with its generation
        self._joining = False
        self._stopping = False
        self._judging: list[int] | None = None
        self._watchdog = Watchdog(self._kit.admin, layout)
        metrics.PARTITIONS.set_function(lambda: len(self._judging or ()) if self.ready else 0)

    @property
    def ready(self) -> bool:
        """Cut off from Kafka, a worker would never hear that its partitions have gone to others."""
        patience = max(self._kit.settings.session_timeout_seconds, _LEAST_PATIENCE)
        return self._judging is not None and time.monotonic() - self._watchdog.answered_at < patience

    async def _agent(self, stream: faust.StreamT[bytes]) -> None:
        """Faust spends more on an event than the stages do on a message, so an event is a whole fetch."""
        try:
            async for event in stream.events():
                tenure, fetch = faust_edge.content_of(event)
                await tenure.judge(fetch)
        except Exception as error:  # Faust would restart the agent, and skip the event
            exit_now("The agent failed", error)

    async def _assigned(self, _: Any, assigned: Any, **__: Any) -> None:
        self._group.pause_fetching()
        partitions = sorted(place.partition for place in assigned if place.partition < self._kit.layout.partitions)
        self._assignment = partitions, self._group.generation
        await self._take_over()

    async def _revoked(self, *_: Any, **__: Any) -> None:
        self._assignment = None
        await self._release()

    async def _take_over(self) -> None:
        await self._release()
        if self._assignment and not self._stopping:
            self._takeover = self._new_takeover()
            self._holding = asyncio.create_task(self._hold(self._takeover, *self._assignment))

    def _new_takeover(self) -> TakeOver:
        kit = self._kit
        return TakeOver(kit.settings, kit.layout, kit.record, kit.buffer.store, kit.admin)

    async def _topics_changed(self, layout: Layout) -> None:
        """New scratch topics need new clients, and new intake partitions need to be read."""
        self._kit.layout = layout
        self._kit.replies.stale = True
        _note_surplus(layout)
        await self._take_over()

    async def _hold(self, takeover: TakeOver, partitions: list[int], generation: int) -> None:
        try:
            if partitions:
                self._tenure = Tenure(self._kit, await asyncio.to_thread(takeover.run, partitions, generation))
            if takeover.cancelled.is_set():
                return
            self._group.open_flow()
            self._judging = partitions
            metrics.TAKEOVERS.inc()
            log.info("Judging", extra=fields(partitions=partitions, generation=generation))
            if tenure := self._tenure:
                await tenure.pump(lambda fetch: self._group.deliver(partitions[0], (tenure, fetch)))
        except SupersededError:
            pass
        except Exception as error:
            exit_for(error, "Taking over or fetching")

    async def _release(self) -> None:
        """Stop judging, and finish the commits. A take-over is never left running: it would fence the next owner."""
        async with self._releasing:
            if self._judging:
                log.info("Releasing partitions", extra=fields(partitions=self._judging))
            self._judging = None
            if self._takeover and self._holding:
                self._takeover.cancelled.set()
                if self._tenure:
                    self._holding.cancel()
                await asyncio.wait([self._holding])
            if self._tenure:
                await self._tenure.close()
            self._takeover = self._holding = self._tenure = None

    def _committed(self) -> Mapping[int, int] | None:
        if tenure := self._tenure:
            return dict(tenure.committer.committed)
        return None if self._joining and self._assignment is None else {}

    def _saturated(self) -> bool:
        return (tenure := self._tenure) is not None and tenure.saturated

    async def run(self) -> None:
        """Until cancelled."""
        kit, loop = self._kit, asyncio.get_running_loop()
        watched = self._committed, self._saturated, kit.settings.data_dir
        threading.Thread(target=self._watchdog.run, args=watched, name="watchdog", daemon=True).start()
        TopicWatch(
            kit.settings,
            kit.layout,
            lambda new: asyncio.run_coroutine_threadsafe(self._topics_changed(new), loop).result(),
        )
        _note_surplus(kit.layout)
        await self._catch_up()
        self._joining = True
        await self._app.start()
        published = None
        while not self._group.failure:
            await asyncio.sleep(1)
            if (offsets := self._committed()) and offsets != published and await self._group.publish_offsets(offsets):
                published = offsets
        exit_for(self._group.failure, "Faust")

    async def _catch_up(self) -> None:
        while not self._stopping:
            self._takeover = self._new_takeover()
            self._holding = asyncio.create_task(asyncio.to_thread(self._takeover.catch_up))
            with suppress(SupersededError):
                await self._holding
                return
            await self._release()
        await asyncio.Event().wait()  # `drain` ends the process

    async def drain(self) -> None:
        """Commit what has been judged, send its replies, and leave the group at once."""
        self._stopping = True
        tenure = self._tenure
        await self._release()
        if tenure:
            await self._group.publish_offsets(tenure.committer.committed)
        flushing = asyncio.to_thread(self._kit.replies.client.flush, 5)
        await asyncio.gather(flushing, *([self._group.leave()] if self._joining else []))
        self._kit.buffer.store.close()


def _note_surplus(layout: Layout) -> None:
    metrics.SURPLUS.set(surplus := layout.intake_partitions - layout.partitions)
    if surplus:
        advice = "Their records are forwarded, and none is lost. See 'Partitions were added' in docs/recovery.md."
        log.error("The intake topic has gained partitions", extra=fields(surplus=surplus, advice=advice))
