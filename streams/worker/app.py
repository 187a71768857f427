"""The Faust app: its agent, its tables, and what it does around a rebalance."""

import asyncio
import threading
from collections.abc import Mapping
from typing import Any

import faust

from schemas import load_pack
from streams import kafka
from streams.attestation import Notary
from streams.gateway.som import SomStage
from streams.gateway.stages import Gateway
from streams.logs import EXIT_SETUP, exit_now, fields, log
from streams.registry.identity import Identities
from streams.registry.tokens import Tokens
from streams.registry.view import Registry
from streams.settings import SetupError, WorkerSettings
from streams.topics import ensure
from streams.worker import entries, faust_edge, metrics
from streams.worker.admission import Admission
from streams.worker.batch import Buffer
from streams.worker.ledger import Tables
from streams.worker.store import Store
from streams.worker.takeover import SupersededError, TakeOver
from streams.worker.tenure import Equipment, Tenure
from streams.worker.watchdog import Watchdog


class Worker:
    def __init__(self, settings: WorkerSettings) -> None:
        """Blocks until Kafka answers. Raises SetupError or PackError."""
        gateway = Gateway(SomStage(load_pack(settings.schema_dir)), settings.max_message_bytes)
        layout = ensure(settings)
        buffer = Buffer(Store(settings.data_dir, layout))
        registry = Registry(settings)
        notary = Notary(settings.keys, settings.environment)
        replies = kafka.sender(settings, layout.topics.replies, {"linger.ms": 0, "acks": 1, "message.timeout.ms": 5000})
        registry.start()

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

        admission = Admission(gateway, registry, Identities(registry, Tokens(settings)), notary)
        self._kit = Equipment(settings, layout, kafka.admin(settings), replies, notary, admission, buffer, tables)
        self._app: faust.App = app
        self._group = faust_edge.Group(app, layout.topics.intake)
        self._takeover: TakeOver | None = None
        self._holding: asyncio.Task[None] | None = None
        self._tenure: Tenure | None = None
        self._releasing = asyncio.Lock()
        self._in_group = False
        self._stopping = False
        self.ready = False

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
        await self._release()
        if not self._stopping:
            kit = self._kit
            self._in_group = True
            self._takeover = TakeOver(kit.settings, kit.layout, kit.buffer.store, kit.admin)
            partitions = sorted(place.partition for place in assigned)
            self._holding = asyncio.create_task(self._hold(self._takeover, partitions, self._group.generation))

    async def _revoked(self, *_: Any, **__: Any) -> None:
        self._in_group = False
        await self._release()

    async def _hold(self, takeover: TakeOver, partitions: list[int], generation: int) -> None:
        try:
            if partitions:
                self._tenure = Tenure(self._kit, await asyncio.to_thread(takeover.run, partitions, generation))
            if takeover.cancelled.is_set():
                return
            self._group.open_flow()
            self.ready = True
            metrics.TAKEOVERS.inc()
            metrics.PARTITIONS.set(len(partitions))
            log.info("Judging", extra=fields(partitions=partitions, generation=generation))
            if tenure := self._tenure:
                await tenure.pump(lambda fetch: self._group.deliver(min(fetch), (tenure, fetch)))
        except SupersededError:
            pass
        except SetupError as error:
            exit_now(str(error), code=EXIT_SETUP)
        except Exception as error:
            exit_now("Taking over or fetching failed", error)

    async def _release(self) -> None:
        """Stop judging, and finish the commits. A take-over is never left running: it would fence the next owner."""
        async with self._releasing:
            self.ready = False
            metrics.PARTITIONS.set(0)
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
        return {} if self._in_group else None

    def _saturated(self) -> bool:
        return (tenure := self._tenure) is not None and tenure.saturated

    async def run(self) -> None:
        """Until cancelled."""
        watchdog = Watchdog(self._kit.admin, self._kit.layout)
        threading.Thread(
            target=watchdog.run, args=[self._committed, self._saturated], name="watchdog", daemon=True
        ).start()
        await self._app.start()
        published = None
        while not self._group.failure:
            await asyncio.sleep(1)
            if (offsets := self._committed()) and offsets != published and await self._group.publish_offsets(offsets):
                published = offsets
        exit_now("Faust failed", self._group.failure)

    async def drain(self) -> None:
        """Commit what has been judged, send its replies, and leave the group at once."""
        self._stopping = True
        tenure = self._tenure
        await self._release()
        if tenure:
            await self._group.publish_offsets(tenure.committer.committed)
        await asyncio.gather(self._group.leave(), asyncio.to_thread(self._kit.replies.client.flush, 5))
        self._kit.buffer.store.close()
