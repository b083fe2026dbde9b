"""The page that shows what a version learnt."""

from fastapi import Response

from app.api.auth import READ
from app.api.dependencies import ContextDep
from app.dashboard import charts
from app.dashboard.formatting import has_labels
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page
from app.errors import Conflict
from app.services.views.samples import training_residuals

router = new_router()


@router.get("/ui/models/{ref}/fit", dependencies=[READ])
async def fit_page(model: VersionDep, context: ContextDep) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    rows, figures = [], {}
    if model["fit"]:
        count = model["dataset_rows"] + model["recorded_rows"]
        try:
            rows = await context.service.run(training_residuals, f"{model['name']}:{model['version']}", count)
        except Conflict:  # The dataset has been deleted, which the page says.
            rows = []
    if rows:
        figures = {"residuals": charts.residuals_against_fitted(rows), "influence": charts.influence(rows)}
        if not has_labels(model["family"]):
            figures["quantiles"] = charts.residual_quantiles(rows)
    return await page(context, "fit.html", model=model, figures=figures, sampled=len(rows))
