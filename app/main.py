"""The FastAPI application: `uvicorn app.main:app`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.routing import Match

from app.api import openapi, webhook_sender
from app.api.auth import deny_undeclared
from app.api.dependencies import get_settings
from app.api.middleware import RequestMiddleware
from app.api.prometheus import PrometheusMetrics
from app.api.routers import automation, datasets, models, operations, predictions, reports
from app.api.v2 import inference
from app.dashboard import assets, pages
from app.dashboard.rendering import error_response
from app.errors import Problem
from app.services.automation import summary_job
from app.services.automation.deliveries import Deliverer
from app.services.automation.jobs import logging_failures
from app.services.automation.scheduler import Scheduler
from app.services.maintenance import migrated
from app.services.runtime.dispatcher import running
from app.services.runtime.preload import load_statistics

DESCRIPTION = "Fit regressions, record every prediction, report the actuals, and learn how good the model really was."


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    """Migrates the database, and runs the service on it."""
    settings, metrics = app.dependency_overrides.get(get_settings, get_settings)(), PrometheusMetrics()
    with migrated(settings):
        pass
    load_statistics()
    _build_routes(app, "/v1/models")
    async with running(settings) as service:
        with logging_failures("Preparing for the first reports failed"):
            if summary_job.prepare(service.context):
                _build_routes(app, "/v1/models/any/performance")
                _build_routes(app, "/ui/models/any")
        loops = (
            metrics.watch_queue(service),
            service.keys.keep_recent(),
            Scheduler(service.executor).run(),
            Deliverer(service.context.database, webhook_sender.post).run(),
        )
        watchers = [asyncio.create_task(each) for each in loops]
        try:
            yield {"service": service, "metrics": metrics}
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.wait(watchers)


def _build_routes(app: FastAPI, up_to: str) -> None:
    """FastAPI builds a router's validators when a request is first matched against it, in the time of ten reports."""
    for route in app.routes:
        match, _ = route.matches({"type": "http", "method": "GET", "path": up_to, "root_path": "", "headers": []})
        if match == Match.FULL:
            return


async def _on_error(request: Request, error: Exception) -> Response:
    return error_response(request.scope["context"], error)


def create_app() -> FastAPI:
    app = FastAPIOffline(
        title="Aftercast",
        version=version("aftercast"),
        description=DESCRIPTION,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        exception_handlers=dict.fromkeys((Problem, RequestValidationError, HTTPException), _on_error),
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_middleware(RequestMiddleware, lifespan, error_response)
    app.mount("/ui/static", assets.FILES)
    # It holds for each route from here on. Those so far are the documentation and static files.
    app.router.dependencies.append(Depends(deny_undeclared))
    for module in (operations, datasets, models, predictions, reports, automation, inference, pages):
        app.include_router(module.router)
    app.openapi = cache(lambda: openapi.document(app))  # type: ignore[method-assign]
    return app


app = create_app()
