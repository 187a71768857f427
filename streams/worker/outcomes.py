"""Gives each admitted request its one outcome, in the open batch. Nothing here awaits."""

import logging

import msgspec

from streams import clock, records
from streams.attestation import HEADER, MAX_AGE_MS, Attestation, Attester, Kind, StoryRequest
from streams.clock import now_ms
from streams.gateway.keys import record_key, table_key
from streams.gateway.stages import Candidate, Labels, Rejected, decide
from streams.gateway.verdict import Accepted, Finding, Refused, Verdict, quote, refuse, refuse_for
from streams.kafka import partition_of
from streams.logs import fields, log, warn_of_clock, warn_seldom
from streams.records import Arrival, Reply, reply_of
from streams.topics import Layout
from streams.worker import entries, metrics
from streams.worker.admission import Request, internal_error
from streams.worker.batch import ANY_PARTITION, Buffer
from streams.worker.bulk_order import BulkOrder
from streams.worker.cursor import Loss
from streams.worker.entries import PROGRESS, Progress, partition_key
from streams.worker.feed import Slice
from streams.worker.ledger import TableLedger
from streams.worker.record_batches import MAX_INFLATED_BYTES

_decode_story_request = msgspec.json.Decoder(StoryRequest).decode
_TOO_OLD, _OUT_OF_TURN = (
    refuse_for([Finding("policy", "producer.unauthenticated", message)])
    for message in (
        f"The bus signed this record over {MAX_AGE_MS // 1000} s before Kafka appended it. It is a copy, or was "
        "held up by an outage, or the clocks of an ingress and a broker differ. No producer's token is at fault.",
        "The bus signed this record, and has already seen it or a later one. It is a copy, or Kafka delivered an "
        "ingress's write late or twice after an outage. No producer's token is at fault.",
    )
)
_LOSSES = {
    "retention": "retention removed them before they were judged",
    "damaged": "their batch is damaged",
    "too_large": f"their batch inflates past {MAX_INFLATED_BYTES:,} bytes",
}


class Outcomes:
    def __init__(
        self,
        layout: Layout,
        buffer: Buffer,
        ledger: TableLedger,
        attester: Attester,
        max_bytes: int,
        restored_at: str | None,
    ) -> None:
        self._topics = layout.topics
        self._partitions = layout.partitions
        self._forwarder = f"{layout.intake_id[:6]}>"  # and the source partition: the sender of a forward
        self._restored_at = restored_at
        self._buffer = buffer
        self._ledger = ledger
        self._attester = attester
        self._max_bytes = max_bytes
        self._bulks = BulkOrder()
        self._log_each = log.isEnabledFor(logging.DEBUG)

    def settle(self, partition: int, fetched: Slice, requests: list[Request], progress: Progress) -> None:
        batch, changes = self._buffer.open, self._buffer.turn_to(partition % self._partitions)
        for request in requests:
            batch.bytes += len(request.raw)
            if (attested := request.attestation) is not None:
                seen = progress.senders.get(attested.sender)
                too_old = request.appended_at - attested.signed_at > MAX_AGE_MS and not self._is_kept(attested.sender)
                if too_old or (seen is not None and attested.serial <= seen[0]):
                    self._refuse_copy(partition, request, attested, _TOO_OLD if too_old else _OUT_OF_TURN)
                    continue
                if (ahead := attested.signed_at - request.appended_at) > clock.TOLERANCE_MS:
                    warn_seldom("A process signs with a clock that is ahead of Kafka's", seconds=ahead // 1000)
                progress.senders[attested.sender] = attested.serial, attested.signed_at
                if attested.kind >= Kind.STORY:
                    self._serve(request, attested)
                    continue
            self._judge(partition, request)
        for loss in fetched.losses:
            self._report_loss(partition, loss)
        if requests:
            first, last = requests[0].appended_at, requests[-1].appended_at
            batch.records += len(requests)
            batch.oldest = min(batch.oldest or first, first)
            if (ahead := last - now_ms()) > clock.TOLERANCE_MS:
                warn_of_clock(-ahead)
            # A copy of a forgotten sender's record is refused for its age.
            progress.senders = {
                name: seen
                for name, seen in progress.senders.items()
                if last - seen[1] < 2 * MAX_AGE_MS or self._is_kept(name)
            }
        if partition < self._partitions:  # no story lives on a partition that was added later
            changes.next = fetched.next
            if requests:
                changes.latest = max(changes.latest, last)
                self._ledger.finish(partition, last)
        progress.next = batch.reached[partition] = fetched.next
        key = partition_key(PROGRESS, partition)
        changes.entries.pop(key, None)  # it goes last: a follower that sees it has all the rest
        changes.entries[key] = entries.encode(progress)

    def _is_kept(self, sender: str) -> bool:
        """Forwarders are few, so their serials are kept for good. No clock is then needed to know a copy."""
        return sender.startswith(self._forwarder)

    def home_of(self, message: Candidate) -> tuple[bytes, int]:
        key = record_key(message.story_id, message.correlation_id)
        assert key is not None
        return key, partition_of(key, self._partitions)

    def _judge(self, partition: int, request: Request) -> None:
        message, attested = request.examined, request.attestation
        verdict: Verdict
        if isinstance(message, Candidate):
            key, home = self.home_of(message)
            if home != partition:
                self._forward(partition, request, key, home)
                return
            try:
                verdict = decide(message, self._ledger, request.arrival.received_at)
            except Exception as error:  # no input may stop a partition
                verdict = internal_error(request, error)
        else:
            assert message is not None
            verdict = message.refused
        if attested is not None and attested.follows is not None:
            verdict = self._bulks.keep(attested, verdict)

        if attested is not None and attested.kind is not Kind.PUBLISH:
            self._reply(attested, reply_of(attested.ticket, verdict, dry_run=True))
            return
        rule = ""
        if isinstance(verdict, Accepted):
            assert isinstance(message, Candidate)
            self._ledger.record(message, request.arrival.received_at)
            headers = records.accepted_headers(message, verdict, request.arrival)
            if self._restored_at:
                headers.append(("restored_at", self._restored_at))
            self._buffer.open.outputs.append((self._topics.accepted, message.body, key, partition, headers))
        elif isinstance(verdict, Refused):
            rule = verdict.rule
            self._record_refusal(request, verdict, message.labels)
        self._answer(request, message, verdict)
        self._buffer.open.verdicts[request.arrival.workspace, verdict.status_code, rule] += 1

    def _record_refusal(self, request: Request, refused: Refused, labels: Labels) -> None:
        cut = len(request.raw) > self._max_bytes
        value = records.refusal_record(refused, labels, request.arrival, request.raw, cut=cut)
        self._buffer.open.bytes += len(value)
        self._buffer.open.outputs.append((self._topics.refused, value, labels.key, ANY_PARTITION, None))

    def _answer(self, request: Request, message: Candidate | Rejected, verdict: Verdict) -> None:
        attested = request.attestation
        if attested is not None and attested.reply_to is not None:
            self._buffer.open.replies[attested.reply_to].append(reply_of(attested.ticket, verdict))
        elif (request_id := attested.request_id if attested else request.request_id) is not None:
            value = records.verdict_record(verdict, message.labels.message_id, request.arrival)
            self._buffer.open.outputs.append((self._topics.verdicts, value, request_id, ANY_PARTITION, None))
        if self._log_each:
            ids = msgspec.structs.asdict(request.arrival) | {"message_id": (message.labels.message_id or "")[:64]}
            log.debug("Judged", extra=fields(status=verdict.status_code, rule=getattr(verdict, "rule", None), **ids))

    def _reply(self, attested: Attestation, reply: Reply) -> None:
        assert attested.reply_to is not None
        self._buffer.open.bytes += len(reply.body)
        self._buffer.open.replies[attested.reply_to].append(reply)

    def _forward(self, partition: int, request: Request, key: bytes, home: int) -> None:
        """To the story's own partition. The source's offsets serve as serials."""
        arrival, first = request.arrival, request.attestation
        assert arrival.intake is not None
        attestation = Attestation(
            first.kind if first else Kind.PUBLISH,
            home,
            f"{self._forwarder}{partition}",
            request.offset,
            now_ms(),
            arrival.workspace or "",
            arrival.producer or "",
            arrival.traceparent,
            first.reply_to if first else None,
            first.ticket if first else 0,
            first.request_id if first else request.request_id,
            (arrival.intake, arrival.received_at),
            arrival.tracestate,
        )
        header = self._attester.sign(attestation, request.raw)
        self._buffer.open.outputs.append((self._topics.intake, request.raw, key, home, [(HEADER, header)]))

    def _refuse_copy(self, partition: int, request: Request, attested: Attestation, refused: Refused) -> None:
        """Whoever wrote it, the caller that it names did not, so it is put to nobody's name."""
        request.examined = Rejected(refused, request.examined.labels if request.examined else Labels())
        request.attestation = None
        request.arrival = Arrival("kafka", request.appended_at, f"{partition}:{request.offset}")
        if attested.kind in (Kind.PUBLISH, Kind.HANDOFF):
            self._judge(partition, request)
        else:  # dry runs, look-ups and probes never reach the refused topic
            self._answer(request, request.examined, refused)

    def _serve(self, request: Request, attested: Attestation) -> None:
        """A probe, a story look-up or a hand-off."""
        if attested.kind is Kind.PROBE:
            self._reply(attested, Reply(attested.ticket, 200, b"{}"))
            return
        asked = _decode_story_request(request.raw)
        story_key = table_key(attested.workspace, asked.story_id)
        if (story := self._ledger.story(story_key)) is None:
            missing = refuse("story.not_found", f"There is no story {quote(asked.story_id)}.")
            self._reply(attested, reply_of(attested.ticket, missing))
            return
        if attested.kind is Kind.HANDOFF and asked.owner is not None:
            details = {"owner": {"from": story.owner, "to": asked.owner}, "intake": request.arrival.intake}
            story.owner = asked.owner
            self._ledger.put_story(story_key, story)
            who = attested.workspace, attested.producer, request.appended_at
            record = records.admin_record(*who, "story.handoff", asked.story_id, details)
            self._buffer.open.outputs.append(
                (self._topics.admin, record, attested.workspace.encode(), ANY_PARTITION, None)
            )
        self._reply(attested, Reply(attested.ticket, 200, records.encode(story.body(asked.story_id))))

    def _report_loss(self, partition: int, loss: Loss) -> None:
        offsets, cause = loss
        details = {"partition": partition, "first_offset": offsets[0], "last_offset": offsets[-1], "cause": cause}
        log.critical(f"Intake records were lost: {_LOSSES[cause]}", extra=fields(**details))
        metrics.LOST.labels(cause).inc(len(offsets))
        record = records.admin_record(None, "worker", now_ms(), "intake.lost", str(partition), details)
        self._buffer.open.outputs.append((self._topics.admin, record, None, ANY_PARTITION, None))
