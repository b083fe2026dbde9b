"""The pages that show how models are doing."""

from typing import Annotated, Any

from fastapi import Depends, Response

from app.api.auth import READ
from app.api.dependencies import ContextDep
from app.api.model_keys import model_of
from app.dashboard import charts, time_charts
from app.dashboard.formatting import cell, error, has_labels
from app.dashboard.forms import PageNumber, QueryForm
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Invalid
from app.schemas.common import PageOptions, parse_options
from app.schemas.monitoring import Drift, DriftOptions
from app.services.datasets import datasets
from app.services.models import models
from app.services.monitoring.drift import drift
from app.services.views.model_page import ModelPage, ModelPageOptions, read_model_page
from app.services.views.overview import overview
from app.services.views.time_window import overlaps

router = new_router()

MODELS_SHOWN = 24


async def describe_version(context: ContextDep, ref: str) -> dict[str, Any]:
    return dict(await context.service.run(models.describe, ref))


VersionDep = Annotated[dict[str, Any], Depends(describe_version)]


@router.get("/", dependencies=[READ])
async def front_page(context: ContextDep, search: str = "", number: PageNumber = 1) -> Response:
    if only := model_of(context.caller):
        return redirect(context, f"/ui/models/{only}")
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
    form, problem = fields.filled(), None
    try:
        options = parse_options(ModelPageOptions, form)
        record = await context.service.run(read_model_page, ref, options)
    except Invalid as refusal:  # The page then shows its usual figures, under the reason.
        problem, options = refusal, ModelPageOptions()
        record = await context.service.run(read_model_page, ref, options)
    change = await context.service.run(drift, ref, DriftOptions())
    figures = _figures(model, record, change, weighted=options.weight_column is not None)
    values = {"model": model, "record": record, "drift": change, "figures": figures, "form": form, "options": options}
    return await page(context, "model.html", problem, **values)


def _figures(
    model: dict[str, Any], record: ModelPage, change: Drift, weighted: bool
) -> dict[str, charts.Figure | None]:
    figures: dict[str, charts.Figure | None] = {}
    periods, shown = record.periods, record.periods.selection
    if any(group["metrics"]["n"] for group in periods.groups):
        alarms = [alarm for alarm in change["alarms"] if overlaps(alarm, shown)]
        figures = {
            "errors": time_charts.error_over_time(periods, model["family"], model["expected_mspe"], alarms),
            "coverage": time_charts.coverage_over_time(periods),
            "wrong_labels": time_charts.wrong_labels_over_time(periods),
            "shares": None if weighted else time_charts.calibration_over_time(periods),
        }
    if record.sample.ids and not has_labels(model["family"]):
        figures["actuals"] = charts.predicted_against_actual(record.sample, model["response"])
        figures["residuals"] = charts.errors_against_predicted(record.sample, model["response"])
    elif record.sample.ids:
        figures["actuals"] = charts.probabilities_by_outcome(record.sample, cell(model["positive"]))
    if record.metrics and (bins := record.metrics.get("calibration")):
        figures["calibration"] = charts.calibration(bins)
    return figures
