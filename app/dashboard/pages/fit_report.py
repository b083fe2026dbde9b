"""The page that shows what a version learnt."""

from typing import Any

from fastapi import Response

from app.api.auth import READ
from app.api.dependencies import ContextDep
from app.dashboard import charts
from app.dashboard.effect_charts import LEVELS_SHOWN, effect_figure
from app.dashboard.formatting import has_labels
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page
from app.errors import Conflict
from app.services.models import models
from app.services.views.samples import training_residuals
from app.services.views.version_details import given_options, read_terms

router = new_router()

EFFECTS_SHOWN = 24


@router.get("/ui/models/{ref}/fit", dependencies=[READ])
async def fit_page(model: VersionDep, context: ContextDep) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    if not model["fit"]:
        return await page(context, "fit.html", model=model)
    run, name, number = context.service.run, model["name"], model["version"]
    try:
        rows = await run(training_residuals, f"{name}:{number}", model["dataset_rows"] + model["recorded_rows"])
    except Conflict:  # The dataset has been deleted, which the page says.
        rows = []
    effects = (await run(models.effects, f"{name}:{number}"))["effects"]
    times = {each["name"] for each in model["inputs"] if each["type"] == "datetime"}
    figures: dict[str, Any] = {"effects": [effect_figure(effect, times) for effect in effects[:EFFECTS_SHOWN]]}
    if rows:
        figures["residuals"] = charts.residuals_against_fitted(rows)
        if any(row["cooks_distance"] is not None for row in rows):
            figures["influence"] = charts.influence(rows)
        if not has_labels(model["family"]):
            figures["quantiles"] = charts.residual_quantiles(rows)
    terms, options = await run(read_terms, name, number), await run(given_options, name, number)
    values = {"effects": effects, "levels_shown": LEVELS_SHOWN, "figures": figures, "sampled": len(rows)}
    return await page(context, "fit.html", model=model, terms=terms, options=options, **values)
