"""Who is calling, and whether they may enter the workspace that the route names."""

from collections.abc import Container
from hmac import compare_digest
from typing import NamedTuple

from aiohttp import web

from ingress.context import LEAST_REQUEST_RATE, Context
from streams.bus.clock import now_ms
from streams.gateway.verdict import quote, quote_some, refusal
from streams.registry.identity.authentication import StandingError, bearer_token, require_current
from streams.registry.identity.people import EVERY_WORKSPACE, Roles, role_in
from streams.registry.model import Connection, Role

ANYONE: frozenset[Role] = frozenset({"producer", "auditor", "admin"})
READERS: frozenset[Role] = frozenset({"auditor", "admin"})
ADMINS: frozenset[Role] = frozenset({"admin"})


class Caller(NamedTuple):
    who: str  # as written to the admin topic
    role: Role
    workspace: str | None  # None: the bus's admin, who may enter all
    roles: Roles | None = None  # of a person. If the route names no workspace, `workspace` is the first of these.

    def inside(self, workspace: str) -> "Caller | None":
        """As they would be in that workspace. None if they may not enter it."""
        if self.workspace in (None, workspace):
            return self
        role = role_in(self.roles or {}, workspace)
        return self._replace(role=role, workspace=workspace) if role else None


async def producer(context: Context, request: web.Request) -> Connection:
    """A producer in good standing. Raises RefusalError."""
    authorization, now = request.headers.get("Authorization"), now_ms()
    connection = context.identities.known_producer(authorization, now)
    if connection is None:
        context.require_connected()
        connection = await context.identities.producer(authorization, now, context.registry.refresh)
    return connection


def require_tenant(request: web.Request, connection: Connection) -> None:
    if (named := request.match_info.get("tenant", connection.workspace)) != connection.workspace:
        what = f"The token is for {quote(connection.workspace)}, not {quote(named)}."
        raise StandingError(connection, "tenant.mismatch", what)


async def caller(context: Context, request: web.Request, roles: Container[Role]) -> Caller:
    """Someone with one of `roles` in the route's `{tenant}`, if it has one. Raises RefusalError."""
    found, connection = await identify(context, request)
    if connection and connection.role not in roles:
        raise refusal("admin.required", f"A connection with the role {connection.role} may not do this.")
    if found.role not in roles:
        fix = "It takes an admin's group, and the issuer must be up to confirm that."
        raise refusal("admin.required", f"You are signed in here as an {found.role}, who may not do this.", fix=fix)
    return found


async def identify(context: Context, request: web.Request, *, again: bool = False) -> tuple[Caller, Connection | None]:
    """Anyone who may enter the route's `{tenant}`. The bus's admin and people have no connection. Raises RefusalError.

    `again` is for a request that has been let in, and spends nothing of its rate.
    """
    authorization, now, registry = request.headers.get("Authorization"), now_ms(), context.registry
    context.require_connected()
    found, named = Caller("admin", "admin", None), request.match_info.get("tenant")
    admin_token = context.settings.admin_token.get_secret_value()
    if not compare_digest(bearer_token(authorization).encode(), admin_token.encode()):
        claims = await context.identities.claims(authorization, registry.refresh)
        require_current(claims, now)
        if claims.roles:
            if not again:
                rate = max(context.settings.connection_rate_limit, LEAST_REQUEST_RATE)
                context.rates.spend(claims.subject, rate)
            found = _person(claims.subject, claims.roles, named)
        elif claims.bus_admin:
            found = Caller(claims.subject, "admin", None)
        else:
            connection = await context.identities.connection(claims, now, registry.refresh)
            if not again:
                context.spend_request_rate(connection)
            require_tenant(request, connection)
            who = f"{connection.name} ({connection.client_id})"
            return Caller(who, connection.role, connection.workspace), connection

    if named is not None and named not in registry.workspaces:
        await registry.refresh()
        if named not in registry.workspaces:
            raise refusal("route.not_found", f"There is no workspace {quote(named)}.")
    return found, None


def _person(who: str, roles: Roles, named: str | None) -> Caller:
    """An admin of every workspace is the bus's admin. Raises RefusalError."""
    if roles.get(EVERY_WORKSPACE) == "admin":
        return Caller(who, "admin", None, roles)
    workspace = min(roles) if named is None else named
    if (role := role_in(roles, workspace)) is None:
        what = f"Your groups give you a role in {quote_some(roles)}, and none in {quote(workspace)}."
        raise refusal("tenant.mismatch", what, fix="Ask the bus's admin for access.")
    return Caller(who, role, workspace, roles)
