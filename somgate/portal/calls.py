"""What the portal's routes share: its services, and the reading and answering of requests."""

from typing import Any

from aiohttp import web

from ingress import access
from ingress.context import CONTEXT
from ingress.responses import json_response
from somgate.portal.index.database import NO_WORKSPACE
from somgate.portal.index.items import AcceptedMessage, Action, Item
from somgate.portal.index.keeper import Index
from somgate.portal.originals import Originals
from somgate.portal.paging import Page
from somgate.portal.threads import Threads
from streams.gateway.house import HouseRule
from streams.gateway.verdict import refusal

TENANT = "/v1/tenants/{tenant}"
BUS = "/v1/bus"  # records that belong to no workspace
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

INDEX = web.AppKey("index", Index)
ORIGINALS = web.AppKey("originals", Originals)
CHANGING = web.AppKey("changing", Threads)
HOUSE_RULES = web.AppKey[tuple[HouseRule, ...]]("house_rules")


def answer(value: Any, status: int = 200) -> web.Response:
    return json_response(value, status, PRIVATE)


async def readable_workspace(request: web.Request) -> str:
    """The route's workspace, if the caller may read its records. Raises RefusalError."""
    caller = await access.caller(request.app[CONTEXT], request, access.READERS)
    if "tenant" not in request.match_info:
        require_bus_admin(caller, "read records that belong to no workspace")
    return request.match_info.get("tenant", NO_WORKSPACE)


def require_bus_admin(caller: access.Caller, what: str) -> None:
    if caller.workspace is not None:
        raise refusal("admin.required", f"Only the admin of the whole bus may {what}.")


def name_connections(request: web.Request, item: Item) -> None:
    """Names can change, so the index holds only client ids."""
    connections = request.app[CONTEXT].registry.connections
    if not isinstance(item, Action):
        item.producer_name = known.name if (known := connections.get(item.producer or "")) else None
        for ack in item.acks if isinstance(item, AcceptedMessage) else ():
            ack.consumer_name = known.name if (known := connections.get(ack.consumer)) else None
    elif item.action.startswith(("connection.", "queue.")):
        item.target_name = known.name if (known := connections.get(item.target)) else None


def with_names(request: web.Request, page: Page[Any]) -> Page[Any]:
    for item in page.items:
        name_connections(request, item)
    return page
