"""The pages that show how models are doing."""

from typing import Annotated, Any

from fastapi import Depends, Response

from app.api.auth import READ
from app.api.dependencies import ContextDep
from app.dashboard import charts
from app.dashboard.formatting import cell, error, has_labels
from app.dashboard.forms import PageNumber, QueryForm
from app.dashboard.rendering import new_router, page
from app.schemas.common import PageOptions
from app.schemas.monitoring import Drift, DriftOptions
from app.services.datasets import datasets
from app.services.models import models
from app.services.monitoring.drift import drift
from app.services.views.model_page import ModelPage, read_model_page
from app.services.views.overview import overview

router = new_router()

MODELS_SHOWN = 24


async def describe_version(context: ContextDep, ref: str) -> dict[str, Any]:
    return dict(await context.service.run(models.describe, ref))


VersionDep = Annotated[dict[str, Any], Depends(describe_version)]


@router.get("/", dependencies=[READ])
async def front_page(context: ContextDep, search: str = "", number: PageNumber = 1) -> Response:
    search = search.strip()
    found = await context.service.run(overview, search, (number - 1) * MODELS_SHOWN, MODELS_SHOWN)
    if not found.found and not search:
        stored = await context.service.run(datasets.listing, PageOptions(limit=1))
        return await page(context, "welcome.html", datasets=stored["items"])
    trends = [
        charts.sparkline(
            [error(group["metrics"]["mspe"], card.family) for group in card.trend],
            error(card.status.expected_mspe, card.family),
        )
        for card in found.cards
    ]
    pages = -(-found.found // MODELS_SHOWN)
    return await page(context, "models.html", overview=found, trends=trends, search=search, page=number, pages=pages)


@router.get("/ui/models/{ref}", dependencies=[READ])
async def model_page(ref: str, model: VersionDep, fields: QueryForm, context: ContextDep) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    form = fields.filled()
    record = await context.service.run(read_model_page, ref, form.get("every"), form.get("by"))
    change = await context.service.run(drift, ref, DriftOptions())
    figures = _figures(model, record, change)
    return await page(context, "model.html", model=model, record=record, drift=change, figures=figures, form=form)


def _figures(model: dict[str, Any], record: ModelPage, change: Drift) -> dict[str, charts.Figure | None]:
    figures: dict[str, charts.Figure | None] = {}
    if record.whole["metrics"]["n"]:
        figures["errors"] = charts.error_over_time(record, model["family"], change["alarms"])
        figures["coverage"] = charts.coverage_over_time(record)
    if record.metrics and not has_labels(model["family"]):
        figures["actuals"] = charts.predicted_against_actual(record.sample, model["response"])
        figures["residuals"] = charts.errors_against_predicted(record.sample, model["response"])
    elif record.metrics:
        figures["actuals"] = charts.probabilities_by_outcome(record.sample, cell(model["positive"]))
        figures["calibration"] = charts.calibration(record.metrics["calibration"] or [])
    return figures
