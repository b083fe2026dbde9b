"""The routes for orchestrators and monitors."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from typing_extensions import TypedDict

from app.api.dependencies import TheService
from app.api.prometheus import PrometheusMetrics
from app.api.routing import as_json, new_router
from app.services.monitoring import model_status

router = new_router("Operations")


class Alive(TypedDict):
    status: str


@router.get("/healthz", response_model=Alive)
async def check_alive() -> Response:
    """The process answers."""
    return as_json({"status": "ok"})


@router.get("/readyz", response_model=Alive)
async def check_ready(service: TheService) -> Response:
    """The database has just taken a write."""
    await service.check_ready()
    return as_json({"status": "ok"})


@router.get("/metrics", response_class=PlainTextResponse)
async def read_metrics(request: Request, service: TheService) -> Response:
    """For Prometheus: requests, latency, queue depth, and each model's live MSPE, waiting count and alarm."""
    meters: PrometheusMetrics = request.app.state.meters
    meters.queue_depth.set(service.queue_depth)
    text = await service.run(lambda context: meters.exposition(model_status.of_all_models(context)))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
