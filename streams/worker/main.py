"""Runs a worker until it is told to stop."""

import asyncio
import os
from typing import NoReturn

import uvloop
from aiohttp import web

from streams import logs, runtime
from streams.gateway.verdict import RefusalError
from streams.kafka import KafkaException
from streams.logs import exit_for, exit_now, log
from streams.metrics import metrics_response
from streams.settings import SetupError, WorkerSettings
from streams.topics import UnreachableError
from streams.worker import metrics
from streams.worker.app import Worker

_DRAIN_SECONDS = 12


def run(settings: WorkerSettings) -> None:
    """Raises SetupError or PackError. Otherwise it ends the process."""
    logs.configure(settings.log_level)
    uvloop.run(_serve(settings))


async def _serve(settings: WorkerSettings) -> NoReturn:
    try:
        worker = Worker(settings)
    except (RefusalError, KafkaException, UnreachableError) as error:
        exit_now(f"The worker could not start. {error}")
    except SetupError as error:
        exit_for(error, "Starting")
    if settings.worker_port is not None:
        await _listen(worker, settings.host, settings.worker_port)
    runtime.tune()
    running, stop = asyncio.create_task(worker.run()), asyncio.create_task(runtime.stop_signal().wait())
    await asyncio.wait([running, stop], return_when=asyncio.FIRST_COMPLETED)
    if running.done():
        exit_for(running.exception() or RuntimeError("it returned"), "The worker")
    try:
        await asyncio.wait_for(worker.drain(), _DRAIN_SECONDS)
    except Exception as error:
        exit_now("The worker could not drain", error)
    log.info("Stopped")
    os._exit(0)  # Faust's threads would keep the process for seconds more


async def _listen(worker: Worker, host: str, port: int) -> None:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            return metrics_response(metrics.REGISTRY)
        good = worker.ready or request.path == "/healthz"
        return web.json_response({"status": "ok" if good else "not ready"}, status=200 if good else 503)

    app = web.Application()
    app.add_routes([web.get(path, answer) for path in ("/metrics", "/healthz", "/readyz")])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
