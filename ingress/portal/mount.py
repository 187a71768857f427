"""Adds the portal to the ingress's application."""

from aiohttp import web

from ingress.limits.rates import Budget
from ingress.portal import pages
from ingress.portal.calls import CHANGING, HOUSE_RULES, INDEX, ORIGINALS
from ingress.portal.index.keeper import IndexKeeper
from ingress.portal.on_air.rounds import Rounds
from ingress.portal.originals import Originals
from ingress.portal.routes import connections, evidence, export, playground, records, rules, trace, upkeep, wall
from ingress.portal.routes.vendor_schemas import route as vendor_schemas
from ingress.portal.routes.webhooks import route as webhooks
from ingress.portal.sign_in import route as sign_in
from ingress.portal.spec import serving
from ingress.portal.threads import Threads
from ingress.settings import IngressSettings
from schemas import load_pack
from streams.house.loading import house_rules_for


def mount(app: web.Application, settings: IngressSettings) -> None:
    """Raises SetupError or PackError."""
    if settings.schema_dir:
        load_pack(settings.schema_dir)  # now, and not as a 500 for whoever first asks for the API's description
    app[HOUSE_RULES] = house_rules_for(settings)  # only to describe them: the workers run them
    app[INDEX], app[ORIGINALS], app[CHANGING] = IndexKeeper(settings), Originals(settings), Threads(1, "changes")
    app[wall.KILL_LISTS] = Rounds(wall.ROUND_SECONDS)
    app[export.CHECKS] = Threads(1, "exports")
    app[evidence.EXPORTS] = Budget(evidence.MOST_EXPORTS, "evidence exports at a time")
    sign_in.set_up(app, settings)
    for module in (
        playground,
        records,
        wall,
        trace,
        export,
        connections,
        webhooks,
        vendor_schemas,
        evidence,
        upkeep,
        sign_in,
        rules,
        pages,
        serving,
    ):
        app.add_routes(module.routes)
    app.on_cleanup.append(_close)


def connected(app: web.Application) -> None:
    """Once the topics exist."""
    app[INDEX].start()


async def _close(app: web.Application) -> None:
    app[wall.KILL_LISTS].close()
    app[CHANGING].close()
    app[export.CHECKS].close()
    await app[INDEX].stop()
    await app[ORIGINALS].close()
