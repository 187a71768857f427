"""The routes by which the portal's page signs a person in and out. No cookie is involved, so no other site can."""

from aiohttp import web

from ingress.context import CONTEXT
from ingress.guards.unread import reads
from ingress.limits.rates import Budget, Lease
from ingress.portal.calls import answer
from ingress.portal.sign_in.sessions import Sessions
from ingress.portal.sign_in.shapes import SignInFinish, SignInRenewal, SignInStart
from ingress.settings import IngressSettings
from streams.gateway.verdict import refusal

SIGN_IN = "/v1/sign-in"
_MOST_FINISHING = 32  # a stranger's made-up code costs a call to the issuer
_SESSIONS = web.AppKey("sessions", Sessions)
_FINISHING = web.AppKey("finishing", Budget)

routes = web.RouteTableDef()


def set_up(app: web.Application, settings: IngressSettings) -> None:
    app[_FINISHING] = Budget(_MOST_FINISHING, "sign-ins at a time")
    if settings.oidc_issuer:
        app[_SESSIONS] = Sessions(settings)


@routes.post(f"{SIGN_IN}/start", name="start_sign_in")
@reads("body")
async def start(request: web.Request) -> web.Response:
    asked = await request.app[CONTEXT].json_body(request, SignInStart)
    return answer(await _sessions(request).start(asked.ask_again))


@routes.post(f"{SIGN_IN}/finish", name="finish_sign_in")
@reads("body")
async def finish(request: web.Request) -> web.Response:
    given = await request.app[CONTEXT].json_body(request, SignInFinish)
    with Lease(request.app[_FINISHING]) as lease:
        lease.grow_to(1)
        return answer(await _sessions(request).finish(given))


@routes.post(f"{SIGN_IN}/renew", name="renew_sign_in")
@reads("body")
async def renew(request: web.Request) -> web.Response:
    given = await request.app[CONTEXT].json_body(request, SignInRenewal)
    return answer(await _sessions(request).renew(given.renewal))


@routes.post(f"{SIGN_IN}/end", name="end_sign_in")
@reads("body")
async def end(request: web.Request) -> web.Response:
    given = await request.app[CONTEXT].json_body(request, SignInRenewal)
    return answer(await _sessions(request).end(given.renewal))


def _sessions(request: web.Request) -> Sessions:
    if _SESSIONS not in request.app:
        fix = "Sign in with a connection or a token, or ask the bus's admin to set SOMGATE_OIDC_ISSUER."
        raise refusal("route.not_found", "This ingress has no issuer to sign people in.", fix=fix)
    return request.app[_SESSIONS]
