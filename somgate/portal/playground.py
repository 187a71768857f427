"""Routes of the Playground: a dry run without grants, and messages to start from."""

import msgspec
from aiohttp import web

from ingress import access
from ingress.context import CONTEXT
from ingress.guards.bodies import TooLargeError
from ingress.guards.limits import Lease
from ingress.responses import reply_response
from schemas import FAMILY_OF_TYPE
from somgate.portal.calls import TENANT, answer, query_of
from somgate.portal.paging import Paged, page_in_memory
from somgate.portal.shapes import Sample, StageResult, Trial
from streams.attestation import Kind
from streams.gateway import samples
from streams.gateway.document import strip_bom
from streams.gateway.keys import skim_key
from streams.gateway.rules import Stage, rule_for
from streams.records import Reply, reply_of

STAGES: tuple[Stage, ...] = ("size", "json", "som", "grants", "idempotency", "sequence", "ownership")

routes = web.RouteTableDef()


@routes.post(f"{TENANT}/playground", name="playground")
async def playground(request: web.Request) -> web.Response:
    context = request.app[CONTEXT]
    caller = await access.caller(context, request, access.ANYONE)
    with Lease(context.message_bytes) as lease:
        try:
            body = await context.bodies.read(request, context.settings.max_message_bytes, lease)
        except TooLargeError as error:
            return _trial(reply_of(0, error.refused, dry_run=True))
        key = skim_key(strip_bom(body))
        return _trial(await context.bus.ask(Kind.PLAYGROUND, request.match_info["tenant"], caller.who, body, key))


@routes.get("/v1/samples", name="samples")
async def list_samples(request: web.Request) -> web.Response:
    def sample(kind: str) -> Sample:
        return Sample(kind, FAMILY_OF_TYPE[kind], samples.sample(kind))

    kinds = samples.MESSAGE_TYPES
    return answer(page_in_memory(kinds, query_of(request, Paged), sample, lambda kind: (kinds.index(kind), "")))


def _trial(reply: Reply) -> web.Response:
    verdict = msgspec.json.decode(reply.body)
    last = rule_for(reply.rule).stage if reply.rule else "idempotency" if verdict.get("duplicate") else None
    if last is not None and last not in STAGES:  # the bus failed, and the message was not judged
        return reply_response(reply)
    noted = {rule_for(note["rule"]).stage for note in verdict.get("tolerated", ())}
    results = []
    for number, stage in enumerate(STAGES):
        result = StageResult(stage, "noted" if stage in noted else "passed")
        if stage == "grants":
            result.outcome = "skipped"
        elif stage == last:
            result.outcome = "refused" if reply.rule else "duplicate"
        elif last is not None and number > STAGES.index(last):
            result.outcome = "not_reached"
        results.append(result)
    return answer(Trial(reply.status, verdict, results))
