"""Runs an instance as a process: its health routes, its signals, and its end."""

import asyncio
import os
from collections.abc import Callable
from typing import NoReturn

import uvloop
from aiohttp import web

from streams import runtime
from streams.engine import metrics
from streams.engine.instance import Instance
from streams.logs import exit_for, exit_now, log
from streams.metrics import metrics_response
from streams.settings import SetupError

_DRAIN_SECONDS = 12


def serve(start: Callable[[], Instance], host: str = "127.0.0.1", port: int | None = None) -> None:
    """Calls `start` on the event loop, which Faust needs. Raises SetupError. Otherwise it ends the process."""
    uvloop.run(_serve(start, host, port))


async def _serve(start: Callable[[], Instance], host: str, port: int | None) -> NoReturn:
    instance = start()
    if port is not None:
        await _listen(instance, host, port)
    runtime.tune()
    running, stop = asyncio.create_task(instance.run()), asyncio.create_task(runtime.stop_signal().wait())
    await asyncio.wait([running, stop], return_when=asyncio.FIRST_COMPLETED)
    if running.done():
        exit_for(running.exception() or RuntimeError("it returned"), "The worker")
    try:
        await asyncio.wait_for(instance.drain(), _DRAIN_SECONDS)
    except Exception as error:
        exit_now("The worker could not drain", error)
    log.info("Stopped")
    os._exit(0)  # Faust's threads would keep the process for seconds more


async def _listen(instance: Instance, host: str, port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            return metrics_response(metrics.REGISTRY)
        good = instance.ready or request.path == "/healthz"
        return web.json_response({"status": "ok" if good else "not ready"}, status=200 if good else 503)

    app = web.Application()
    app.add_routes([web.get(path, answer) for path in ("/metrics", "/healthz", "/readyz")])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
