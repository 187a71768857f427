"""One assignment's work, from the end of its take-over to the next rebalance."""

import asyncio
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass

from streams.attestation import Attester, Kind
from streams.bus_record import BusRecord
from streams.gateway.stages import Candidate
from streams.kafka import Admin, Sender
from streams.settings import WorkerSettings
from streams.topics import Layout
from streams.worker.admission import Admission, Request
from streams.worker.batch import Buffer
from streams.worker.claims import PATIENCE, Claims, Stake
from streams.worker.commit import Committer
from streams.worker.feed import Feed, Fetch
from streams.worker.ledger import TableLedger, Tables
from streams.worker.outcomes import Outcomes
from streams.worker.takeover import Holding

_GATHER_SECONDS = 0.01  # between fetches, while a commit is in flight anyway
_HOLD_SECONDS = 2  # the longest that a batch stays open for more
_HOLD_SECONDS_WITH_CLAIMS = PATIENCE / 4  # another worker may be waiting for it


@dataclass
class Equipment:
    """What a worker keeps from one assignment to the next."""

    settings: WorkerSettings
    layout: Layout
    record: BusRecord
    admin: Admin
    replies: Sender
    attester: Attester
    admission: Admission
    buffer: Buffer
    tables: Tables


class Tenure:
    def __init__(self, kit: Equipment, holding: Holding) -> None:
        settings, layout = kit.settings, kit.layout
        starts = {partition: progress.next for partition, progress in holding.progress.items()}
        self._holding = holding
        self._admission = kit.admission
        self._ledger = TableLedger(kit.tables, kit.buffer, layout.partitions, int(settings.id_retention_seconds * 1000))
        self._outcomes = Outcomes(
            layout, kit.buffer, self._ledger, kit.attester, settings.max_message_bytes, kit.record.restored_at
        )
        self._feed = Feed(settings, layout.topics.intake, starts, kit.admin)
        self._judged = asyncio.Event()
        self._closed = False
        self.committer = Committer(kit.buffer, holding.writer, kit.replies)
        self.committer.committed |= starts

    async def pump(self, deliver: Callable[[Fetch], Awaitable[None]]) -> None:
        """Hand the agent one fetch at a time. Faust drops an event only in a rebalance, which ends the tenure."""
        committer, feed, held = self.committer, self._feed, False
        longest = _HOLD_SECONDS_WITH_CLAIMS if self._holding.claims else _HOLD_SECONDS
        while True:
            await committer.room()
            if not feed.behind:
                await committer.pause(_GATHER_SECONDS)
            if fetch := await feed.fetch(wait=not held and not committer.busy):
                self._judged.clear()
                await deliver(fetch)
                await self._judged.wait()
            # Fetches and transactions have high fixed costs. So the batch stays open through a backlog,
            # and until the last commit has ended and what arrived meanwhile has joined it.
            held = committer.busy or (feed.behind and committer.open_seconds < longest)
            committer.release(hold_for_more=held)

    @property
    def saturated(self) -> bool:
        return self._feed.behind

    async def judge(self, fetch: Fetch) -> None:
        admitted = {partition: await self._admission.admit(partition, got.records) for partition, got in fetch.items()}
        if self._holding.claims and not self._closed:
            self._ledger.contended_ids = await self._claim(self._holding.claims, admitted)
        if self._closed:  # the next owner reads these records again
            return
        with self.committer.lock:
            for partition, requests in admitted.items():
                self._outcomes.settle(partition, fetch[partition], requests, self._holding.progress[partition])
        self._judged.set()

    async def _claim(self, claims: Claims, admitted: dict[int, list[Request]]) -> Set[bytes]:
        stakes, wanted = [], set()
        for partition, requests in admitted.items():
            ids = []
            for request in requests:
                message = request.examined
                if isinstance(message, Candidate) and self._outcomes.home_of(message)[1] == partition:
                    wanted.add(message.id_key)
                    if request.attestation is None or request.attestation.kind is Kind.PUBLISH:
                        ids.append(message.id_key)
            if ids:
                stakes.append(Stake(partition, self._holding.epochs[partition], requests[-1].offset, ids))
        # The rival may in turn be waiting for an earlier claim of ours, whose batch is still open.
        return await claims.claim(stakes, wanted, self.committer.release) if wanted else wanted

    async def close(self) -> None:
        """Commit what has been judged. Call it once `pump` has been cancelled."""
        self._closed = True
        if claims := self._holding.claims:
            claims.abandon()
        await self.committer.close()
        await asyncio.gather(self._feed.close(), *([asyncio.to_thread(claims.close)] if claims else []))
