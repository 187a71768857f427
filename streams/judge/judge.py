"""The three steps that the agent takes with each fetch: admit, claim the ids, settle."""

from streams import clock, kafka
from streams.attestation import Attester
from streams.engine.app import App
from streams.engine.assignment import Assignment, AssignmentListener
from streams.engine.entries import Progress
from streams.engine.task import Fetch, Part
from streams.judge import metrics, resuming
from streams.judge.admission import Admission, Request
from streams.judge.bus import Bus
from streams.judge.claims import Claims, PartitionClaim
from streams.judge.copies import Copies
from streams.judge.footprint import Footprint
from streams.judge.forwarder import Forwarder
from streams.judge.handlers import Handlers
from streams.judge.ledger import TableLedger, Tables
from streams.judge.outputs import Outputs, Recorder
from streams.judge.placement import PLACES_BY_STORY, Placement
from streams.judge.sweeping import Sweeper
from streams.logs import log, warn_of_clock
from streams.registry.identity import Identities
from streams.registry.tokens import Tokens

Requests = dict[int, list[Request]]  # by partition


class Judge(AssignmentListener):
    app_version = PLACES_BY_STORY

    def __init__(self, app: App, bus: Bus, tables: Tables, outputs: Outputs) -> None:
        settings, partitions = bus.settings, bus.layout.partitions
        attester, identities = Attester(settings.keys, settings.environment), Identities(bus.registry, Tokens(settings))
        forwarder = Forwarder(outputs.forwards, attester, bus.layout.intake_id)
        self._bus = bus
        self._admin = kafka.admin(settings)
        self._admission = Admission(bus.gateway, bus.registry, identities, attester, partitions)
        self._copies = Copies(forwarder.sender_prefix)
        self._ledger = TableLedger(tables, partitions)
        self._recorder = Recorder(outputs, app.counter(metrics.VERDICTS), app.counter(metrics.KILLED), bus)
        self._placement = Placement(self._ledger, partitions)
        self._handlers = Handlers(self._ledger, self._recorder, forwarder, self._placement)
        self._sweeper = Sweeper(tables, bus.registry, partitions)
        self._claims: Claims | None = None  # None: there is no other worker
        self._epochs: dict[int, int] = {}

    async def admit(self, fetch: Fetch) -> Requests:
        return {part.partition: await self._admission.admit(part.partition, part.records) for part in fetch.parts}

    async def claim_ids(self, fetch: Fetch, requests: Requests) -> None:
        self._ledger.contended_ids = frozenset()
        if self._claims is None or fetch.revoked:
            return
        claims, footprint = [], Footprint(self._ledger, self._placement.by_story)
        for partition, admitted in requests.items():
            if (written := footprint.add(admitted)) and partition in self._epochs:  # a surplus one only forwards
                claims.append(PartitionClaim(partition, self._epochs[partition], admitted[-1].offset, written))
        if claims or footprint.ids_read or footprint.awaited:
            # A rival may in turn be waiting for an earlier claim of ours, so that is committed before any wait.
            self._ledger.contended_ids = await self._claims.claim(
                claims, footprint.ids_read, footprint.awaited, fetch.commit_earlier
            )

    def settle(self, part: Part, requests: list[Request]) -> None:
        """Gives each request its one outcome."""
        handlers, senders = self._handlers, part.progress.senders
        for request in requests:
            if request.attestation is not None and (refused := self._copies.refusal(request, senders)):
                handlers.refuse_copy(request, refused)
            else:
                handlers.of_kind[request.kind](request)
        self._ledger.store_usage(part.partition)
        for loss in part.losses:
            self._recorder.admin(
                None, "worker", clock.now_ms(), "intake.lost", str(part.partition), loss.details(part.partition)
            )
        if requests:
            self._copies.forget_idle(senders, last := requests[-1].appended_at)
            if (behind := last - clock.now_ms()) > clock.TOLERANCE_MS:
                warn_of_clock(-behind)

    def sweep(self, partition: int) -> None:
        if self._placement.by_story:  # an earlier worker would fail on a tombstone
            self._sweeper.step(partition)

    def resume(self, partition: int, stored: Progress | None) -> Progress:
        return resuming.progress_for(self._bus, self._admin, partition, stored)

    def assigned(self, assignment: Assignment) -> None:
        self._epochs = assignment.epochs
        self._sweeper.start_afresh()
        self._placement.by_story = assignment.oldest_app_version >= PLACES_BY_STORY
        if not self._placement.by_story:
            log.warning("Until every worker is upgraded, only a message with a story_id belongs to a story")
        self._claims = Claims(self._bus.settings, assignment.standby) if assignment.standby else None

    def revoked(self) -> None:
        if self._claims:
            self._claims.abandon()
