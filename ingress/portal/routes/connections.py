"""Routes about the caller, workspaces and connections."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from ingress.context import CONTEXT
from ingress.guards import access
from ingress.guards.unread import reads
from ingress.inputs import decode, query_of
from ingress.portal.calls import CHANGING, TENANT, admin, answer, require_bus_admin
from ingress.portal.paging import Page, Paged, page_by_position
from ingress.portal.registry_shapes import (
    ConnectionQuery,
    Grants,
    NewConnection,
    NewWorkspace,
    Policy,
    SecretRotation,
    Session,
)
from ingress.portal.routes import idempotency
from streams.gateway.parsing.document import strip_bom
from streams.gateway.verdict import quote, refusal
from streams.registry.editor import RegistryEditor
from streams.registry.model import Connection, Workspace
from streams.registry.view import Registry

CONNECTION = f"{TENANT}/connections/{{client_id}}"

T = TypeVar("T")
routes = web.RouteTableDef()


@routes.get("/v1/session", name="session")
async def session(request: web.Request) -> web.Response:
    context = request.app[CONTEXT]
    who, role, workspace, roles = await access.caller(context, request, access.ANYONE)
    return answer(Session(who, role, workspace, context.settings.portal_index, roles or msgspec.UNSET))


@routes.get("/v1/tenants", name="workspaces")
async def list_workspaces(request: web.Request) -> web.Response:
    caller, query = await access.caller(request.app[CONTEXT], request, access.READERS), query_of(request, Paged)
    known = list((await _current(request)).workspaces.values())
    views = ((each, caller.inside(each.name)) for each in known)
    shown = {(each.created_at, each.name): _shown(each, viewer) for each, viewer in views if viewer}
    return answer(page_by_position(shown, query))


@routes.post("/v1/tenants", name="create_workspace")
@reads("body")
async def create_workspace(request: web.Request) -> web.Response:
    caller = await admin(request)
    require_bus_admin(caller, "create a workspace")
    values = await _values(request, NewWorkspace)
    return answer(await changed(request, caller, lambda changes: changes.create_workspace(**values)), 201)


@routes.get(TENANT, name="workspace")
async def workspace(request: web.Request) -> web.Response:
    caller = await reader(request)
    return answer(_shown((await _current(request)).workspace(request.match_info["tenant"]), caller))


@routes.patch(TENANT, name="update_workspace")
@reads("body")
async def update_workspace(request: web.Request) -> web.Response:
    caller, name, policy = await admin(request), request.match_info["tenant"], await _values(request, Policy)
    return answer(await changed(request, caller, lambda changes: changes.update_workspace(name, **policy)))


@routes.get(f"{TENANT}/connections", name="connections")
async def list_connections(request: web.Request) -> web.Response:
    caller, name, query = await reader(request), request.match_info["tenant"], query_of(request, ConnectionQuery)
    known = [each for each in list((await _current(request)).connections.values()) if each.workspace == name]
    shown = [each for each in known if each.deleted_at is None or (query.deleted and not each.orphaned)]
    page = page_by_position({(each.created_at, each.client_id): each for each in shown}, query)
    return answer(Page([_shown(each, caller) for each in page.items], page.next, page.complete))


@routes.post(f"{TENANT}/connections", name="create_connection")
@reads("body")
async def create_connection(request: web.Request) -> web.Response:
    caller, name, values = await admin(request), request.match_info["tenant"], await _values(request, NewConnection)
    if values["principal"]:
        require_bus_admin(caller, "bind an outside identity, as the bus will then fetch its issuer's keys")
    if values["client_id"] or values["client_secret"]:
        require_bus_admin(caller, "choose a client id or a secret")
    key, bus_key = idempotency.key_in(request), request.app[CONTEXT].settings.keys[0]

    def create(changes: RegistryEditor) -> dict[str, Any]:
        if key is None:
            made, secret = changes.create_connection(name, **values)
        else:
            made, secret = idempotency.create_once(changes, name, values, key=key, who=caller.who, bus_key=bus_key)
        return _shown(made, caller) | {"client_secret": secret} | changes.shown_once

    return answer(await _change(request, caller, create), 201)


@routes.get(CONNECTION, name="connection")
async def connection(request: web.Request) -> web.Response:
    caller = await reader(request)
    return answer(_shown(await own_connection(request), caller))


@routes.patch(CONNECTION, name="update_connection")
@reads("body")
async def update_connection(request: web.Request) -> web.Response:
    caller, client_id = await admin(request), (await own_connection(request)).client_id
    grants = await _values(request, Grants)
    expected = grants.pop("expected")
    return answer(await changed(request, caller, lambda it: it.update_connection(client_id, expected, **grants)))


@routes.delete(CONNECTION, name="delete_connection")
async def delete_connection(request: web.Request) -> web.Response:
    return answer((await _act(request, RegistryEditor.delete)).public())


@routes.post(f"{CONNECTION}/suspend", name="suspend")
async def suspend(request: web.Request) -> web.Response:
    return answer((await _act(request, RegistryEditor.suspend)).public(whole_url=True))


@routes.post(f"{CONNECTION}/resume", name="resume")
async def resume(request: web.Request) -> web.Response:
    return answer((await _act(request, RegistryEditor.resume)).public(whole_url=True))


@routes.post(f"{CONNECTION}/rotate", name="rotate")
@reads("body")
async def rotate(request: web.Request) -> web.Response:
    caller, client_id = await admin(request), (await own_connection(request)).client_id
    body = strip_bom(await request.app[CONTEXT].small_body(request)).strip()
    asked = SecretRotation() if body in (b"", b"null") else decode(body, SecretRotation)
    rotated, secret = await _change(request, caller, lambda changes: changes.rotate(client_id, asked.overlap_seconds))
    return answer(rotated.public(whole_url=True) | {"client_secret": secret})


@routes.post(f"{CONNECTION}/challenge", name="challenge")
async def challenge(request: web.Request) -> web.Response:
    challenged, code = await _act(request, RegistryEditor.challenge)
    return answer(challenged.public(whole_url=True) | {"challenge": code})


async def reader(request: web.Request) -> access.Caller:
    return await access.caller(request.app[CONTEXT], request, access.READERS)


async def changed(
    request: web.Request, caller: access.Caller, change: Callable[[RegistryEditor], Workspace | Connection]
) -> dict[str, Any]:
    """The entry after the change, with a webhook's secret if that has made one."""
    return await _change(request, caller, lambda changes: _shown(change(changes), caller) | changes.shown_once)


def _shown(entry: Workspace | Connection, caller: access.Caller) -> dict[str, Any]:
    return entry.public(whole_url=caller.role == "admin")


async def _current(request: web.Request) -> Registry:
    """With what was just changed through another ingress or the command line."""
    registry = request.app[CONTEXT].registry
    await registry.refresh()
    return registry


async def _values(request: web.Request, shape: type[msgspec.Struct]) -> dict[str, Any]:
    values: dict[str, Any] = msgspec.to_builtins(await request.app[CONTEXT].json_body(request, shape))
    return values


async def own_connection(request: web.Request) -> Connection:
    """Another workspace's connection gets the same answer as none."""
    client_id = request.match_info["client_id"]
    found = (await _current(request)).connections.get(client_id)
    if found is None or found.workspace != request.match_info["tenant"] or found.deleted_at is not None:
        raise refusal("route.not_found", f"There is no connection {quote(client_id)}.")
    return found


async def _act(request: web.Request, action: Callable[[RegistryEditor, str], T]) -> T:
    caller, client_id = await admin(request), (await own_connection(request)).client_id
    return await _change(request, caller, lambda changes: action(changes, client_id))


async def _change(request: web.Request, caller: access.Caller, change: Callable[[RegistryEditor], T]) -> T:
    return await request.app[CHANGING].run(change, RegistryEditor(request.app[CONTEXT].registry, caller.who))
