"""Sends a message on to its story's partition, attested by the worker, within the transaction."""

from streams.attestation import HEADER, Attestation, Attester
from streams.clock import now_ms
from streams.engine.outputs import Topic
from streams.gateway.stages import Candidate
from streams.judge.admission import Request


class Forwarder:
    def __init__(self, intake: Topic, attester: Attester, intake_id: str) -> None:
        self._intake = intake
        self._attester = attester
        self.sender_prefix = f"{intake_id[:6]}>"

    def forward(self, request: Request, message: Candidate) -> None:
        """The source partition is the sender, and its offsets serve as serials.

        A decision on the message's story goes with it, so that it is never sent back.
        """
        arrival, first = request.arrival, request.attestation
        assert arrival.intake is not None
        attestation = Attestation(
            request.kind,
            request.home,
            f"{self.sender_prefix}{request.partition}",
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
        if message.story_id is None and not message.undecided:
            attestation.decided = message.story_key, message.story_name
        header = self._attester.sign(attestation, request.raw)
        self._intake.send_soon(key=request.key, value=request.raw, partition=request.home, headers=[(HEADER, header)])
