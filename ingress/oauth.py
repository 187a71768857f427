"""The token service, and the route by which an outside identity proves itself."""

import asyncio
from hmac import compare_digest
from urllib.parse import parse_qsl

import msgspec
from aiohttp import BasicAuth, web

from ingress.context import CONTEXT, Context
from ingress.responses import json_response
from streams.clock import now_ms
from streams.gateway.verdict import Refused, refusal
from streams.registry.changes import Changes, answers_challenge
from streams.registry.model import Connection, hash_secret
from streams.registry.tokens import LIFETIME_SECONDS, SCOPE

TOKEN_PATH = "/v1/oauth/token"
_NO_STORE = {"Cache-Control": "no-store", "Pragma": "no-cache"}
_ERROR_OF_STATUS = {403: "access_denied", 429: "slow_down", 500: "server_error", 503: "temporarily_unavailable"}

routes = web.RouteTableDef()


class _Answer(msgspec.Struct):
    challenge: str


def _error(status: int, code: str, description: str) -> web.Response:
    response = json_response({"error": code, "error_description": description}, status, _NO_STORE)
    if status == 401:
        response.headers["WWW-Authenticate"] = 'Basic realm="somgate"'
    return response


def error_for(refused: Refused) -> web.Response:
    """A refusal at the token route, in OAuth's own shape."""
    response = _error(
        refused.status_code, _ERROR_OF_STATUS.get(refused.status_code, "invalid_request"), refused.message
    )
    if refused.retry_after:
        response.headers["Retry-After"] = str(refused.retry_after)
    return response


@routes.post(TOKEN_PATH, name="token")
async def token(request: web.Request) -> web.Response:
    context = request.app[CONTEXT]
    form = dict(parse_qsl((await context.small_body(request)).decode(errors="replace").strip()))
    if "grant_type" not in form:
        return _error(400, "invalid_request", "Send a form body with grant_type=client_credentials.")
    if form["grant_type"] != "client_credentials":
        return _error(400, "unsupported_grant_type", "The only grant_type is client_credentials.")
    if form.get("scope", SCOPE) != SCOPE:
        return _error(400, "invalid_scope", f"The only scope is {SCOPE}.")
    try:
        client_id, secret, _ = BasicAuth.decode(request.headers.get("Authorization", ""))
    except ValueError:
        client_id, secret = form.get("client_id", ""), form.get("client_secret", "")

    context.require_connected()
    connection = _holder(context, client_id, secret)
    if connection is None:
        await context.registry.refresh()
        connection = _holder(context, client_id, secret)
    if connection is None:
        return _error(401, "invalid_client", "The client id or secret is wrong, or the connection is not active.")
    context.spend_rate(connection)
    issued = {"access_token": context.tokens.issue(connection, now_ms()), "token_type": "Bearer"}
    return json_response(issued | {"expires_in": LIFETIME_SECONDS, "scope": SCOPE}, headers=_NO_STORE)


def _holder(context: Context, client_id: str, secret: str) -> Connection | None:
    connection = context.registry.connections.get(client_id)
    if (
        connection
        and connection.status == "active"
        and compare_digest(connection.secret_hash or "", hash_secret(secret))
    ):
        return connection
    return None


@routes.post("/v1/principal/verify", name="verify_principal")
async def verify_principal(request: web.Request) -> web.Response:
    context = request.app[CONTEXT]
    identities, registry = context.identities, context.registry
    context.require_connected()
    claims = await identities.claims(request.headers.get("Authorization"), registry.refresh)
    connection = await identities.connection(claims, now_ms(), registry.refresh, unverified=True)
    context.spend_rate(connection)
    code = (await context.json_body(request, _Answer)).challenge
    await registry.refresh()
    if not answers_challenge(registry.connections[connection.client_id], code, now_ms()):
        raise refusal("principal.not_verified", "The challenge is wrong, used or expired.")
    verified = await asyncio.to_thread(Changes(registry, claims.subject).verify, connection.client_id, code)
    return json_response(verified.public())
