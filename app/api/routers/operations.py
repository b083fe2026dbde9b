"""The routes for orchestrators and monitors."""

import asyncio
from contextlib import suppress

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from typing_extensions import TypedDict

from app.api.auth import METRICS, PUBLIC, READ
from app.api.dependencies import ContextDep, ServiceDep
from app.api.model_gauges import read_scrape
from app.api.model_keys import model_of
from app.api.prometheus import PrometheusMetrics
from app.api.routing import new_router
from app.errors import Unavailable

router = new_router("Operations")


class Alive(TypedDict):
    status: str


@router.get("/healthz", dependencies=[PUBLIC])
async def check_alive() -> Alive:
    """The process answers."""
    return {"status": "ok"}


@router.get("/readyz", dependencies=[PUBLIC])
async def check_ready(service: ServiceDep) -> Alive:
    """The database has just taken a write."""
    await service.check_ready()
    return {"status": "ok"}


@router.get(METRICS, dependencies=[READ], response_class=PlainTextResponse)
async def read_metrics(request: Request, context: ContextDep) -> Response:
    """For Prometheus: requests, latency, queue depth, and each model's errors, alarm and concerns."""
    metrics: PrometheusMetrics = request.state.metrics
    metrics.queue_depth.set(context.service.queue_depth)
    scrape, only = None, model_of(context.caller)
    # The counters are most wanted in an outage or an overload.
    if not context.stale_keys:
        with suppress(Unavailable):
            scrape = await context.service.run(read_scrape, only)
    metrics.publish()
    return Response(await asyncio.to_thread(metrics.exposition, scrape, only), media_type=CONTENT_TYPE_PLAIN_0_0_4)
