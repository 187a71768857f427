"""What the metrics of both roles have in common."""

from aiohttp import web
from prometheus_client import CollectorRegistry, disable_created_metrics, generate_latest

LATENCY_BUCKETS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60)

disable_created_metrics()  # type: ignore[no-untyped-call]


def metrics_response(registry: CollectorRegistry) -> web.Response:
    return web.Response(body=generate_latest(registry), headers={"Content-Type": "text/plain; version=0.0.4"})
