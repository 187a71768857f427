"""Adds the portal to the ingress's application."""

from aiohttp import web

from ingress.portal import audit, connections, pages, playground, rules, timeline
from ingress.portal.calls import CHANGING, INDEX, ORIGINALS
from ingress.portal.index.keeper import Index
from ingress.portal.originals import Originals
from ingress.portal.spec import serving
from ingress.portal.threads import Threads
from ingress.settings import IngressSettings


def mount(app: web.Application, settings: IngressSettings) -> None:
    """Call it last: the router tries routes in order, and a publish should be found first."""
    app[INDEX], app[ORIGINALS], app[CHANGING] = Index(settings), Originals(settings), Threads(1, "changes")
    for module in (playground, timeline, audit, connections, rules, pages, serving):
        app.add_routes(module.routes)
    app.on_cleanup.append(_close)


def start_indexing(app: web.Application) -> None:
    """Once the topics exist."""
    app[INDEX].start()


async def _close(app: web.Application) -> None:
    app[CHANGING].close()
    await app[INDEX].stop()
    await app[ORIGINALS].close()
