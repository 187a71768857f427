"""Assembles the ingress, and runs it until it is told to stop."""

import asyncio
import logging

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError

from ingress import bulk, health, oauth, publish, stories
from ingress.context import CONTEXT, Context
from ingress.door import door
from ingress.listener import Listener
from ingress.portal.mount import mount, start_indexing
from ingress.settings import IngressSettings
from ingress.shedding import Shedder
from streams import logs, runtime
from streams.gateway.verdict import RefusalError
from streams.kafka import KafkaException
from streams.logs import fields, log
from streams.settings import SetupError
from streams.topics import UnreachableError


def make_app(context: Context) -> web.Application:
    app = web.Application(middlewares=[door])
    app[CONTEXT] = context
    app[health.READINESS] = health.Readiness()
    for module in (publish, bulk, stories, oauth, health):
        app.add_routes(module.routes)
    mount(app, context.settings)
    return app


def run(settings: IngressSettings) -> None:
    """Raises SetupError."""
    logs.configure(settings.log_level)
    logging.getLogger("aiohttp.server").addFilter(_not_about_a_client)
    uvloop.run(_serve(settings))


def _not_about_a_client(record: logging.LogRecord) -> bool:
    """aiohttp would log a malformed request's own bytes, which may hold a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], (HttpProcessingError, ConnectionError)))


async def _serve(settings: IngressSettings) -> None:
    context, stop = Context(settings), runtime.stop_signal()
    runner = web.AppRunner(make_app(context), shutdown_timeout=settings.verdict_wait_seconds + 1)
    await runner.setup()
    try:
        try:
            await Listener(runner, settings, Shedder(context)).start()
        except OSError as error:
            raise SetupError(f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
        while not context.connected and not stop.is_set():
            try:
                await asyncio.to_thread(context.connect, asyncio.get_running_loop())
            except (UnreachableError, KafkaException, RefusalError) as error:
                log.warning("Waiting for Kafka", extra=fields(cause=str(error)))
        if not stop.is_set():
            start_indexing(runner.app)
        runtime.tune()
        log.info("Serving", extra=fields(addresses=runner.addresses))
        await stop.wait()
    finally:
        await runner.cleanup()  # waiting requests get their verdicts first
        await asyncio.to_thread(context.close)
    log.info("Stopped")
