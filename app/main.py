"""The application factory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from app.api import openapi
from app.api.middleware import RequestMiddleware
from app.api.prometheus import PrometheusMetrics
from app.api.routes import FAST_ROUTES, ROUTERS
from app.api.routing import respond
from app.dashboard.rendering import refusal
from app.dashboard.routes import PAGES
from app.errors import Problem
from app.services.runtime.dispatcher import Dispatcher, running
from app.services.runtime.workers import tune_interpreter
from app.settings import Settings

DESCRIPTION = "Fit regressions, record every prediction, report the actuals, and learn how good the model really was."


def create_app(settings: Settings | None = None) -> RequestMiddleware:
    """For a database that has been migrated. With no settings it reads the environment, as each worker does."""
    chosen, meters = settings or Settings(), PrometheusMetrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with running(chosen) as service:
            tune_interpreter()
            watcher = asyncio.create_task(_watch_queue(service, meters))
            yield {"service": service, "gate": gate}
            watcher.cancel()

    async def refuse(request: Request, error: Exception) -> Response:
        call = request.scope["call"]
        return respond(call, refusal(call, error))

    app = FastAPIOffline(
        title="Aftercast",
        version=version("aftercast"),
        description=DESCRIPTION,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((Problem, RequestValidationError, HTTPException, Exception), refuse),
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.meters = meters
    for router in (*ROUTERS, *PAGES):
        app.include_router(router)
    app.openapi = cache(lambda: openapi.document(app))  # type: ignore[method-assign]
    gate = RequestMiddleware(app, FAST_ROUTES, meters, refusal)
    return gate


async def _watch_queue(service: Dispatcher, meters: PrometheusMetrics) -> None:
    """A scrape reaches one worker, so each keeps its own share up to date."""
    while True:
        await asyncio.sleep(0.5)
        meters.queue_depth.set(service.queue_depth)
