"""What every request passes: the firewall, the address's rate limit, and one shape for errors."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from ingress import metrics, oauth
from ingress.context import CONTEXT, Context
from ingress.guards.firewall import rate_group
from ingress.links import link_refusal, link_rules
from ingress.publish import record
from ingress.responses import refused_response
from streams.gateway.verdict import RefusalError, quote, refusal, refuse
from streams.logs import fields, log
from streams.registry.identity import StandingError

PROBES = ("/healthz", "/readyz")  # an orchestrator's address is seldom on the allow list
_PUBLISHING = ("publish", "publish_by_token", "bulk")

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    context = request.app[CONTEXT]
    workspace, allow = "", None
    try:
        if request.path not in PROBES:
            _admit(context, request)
        answer = await handler(request)
        if answer.status >= 400:
            link_refusal(request, answer)
        return answer
    except RefusalError as error:
        refused = error.refused
        workspace = error.connection.workspace if isinstance(error, StandingError) else ""
    except web.HTTPNotFound:
        refused = refuse("route.not_found", f"There is nothing at {quote(request.raw_path.partition('?')[0])}.")
    except web.HTTPMethodNotAllowed as error:
        allow = ", ".join(sorted(error.allowed_methods))
        refused = refuse("method.not_allowed", f"This path takes {allow}, not {quote(request.method)}.")
    except ConnectionError:
        raise  # the client has gone
    except Exception:
        log.exception("A request failed", extra=fields(route=request.match_info.route.name))
        refused = refuse("bus.internal_error", "The request could not be served.")
    metrics.verdicts(workspace, refused.status_code, refused.rule).inc()
    if request.path == oauth.TOKEN_PATH and request.method == "POST":
        return oauth.error_for(refused)
    response = refused_response(refused, dry_run=request.match_info.route.name == "validate")
    link_rules(request, response, (each.rule for each in refused.violations))
    if allow:
        response.headers["Allow"] = allow
    return response


def _admit(context: Context, request: web.Request) -> None:
    client = context.exact_address(request)
    try:
        if not context.firewall.admits(client):
            raise refusal("request.blocked", f"The address {client} is not allowed.")
        context.rates.spend(rate_group(client), context.settings.address_rate_limit)
    except RefusalError as error:
        if request.match_info.route.name in _PUBLISHING:
            record(context, request, error.refused, None, None)
        raise
