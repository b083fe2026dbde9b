"""A model's versions side by side, and compared on the same rows."""

from fastapi import Request, Response

from app.api.auth import READ
from app.api.dependencies import ContextDep, RequestContext
from app.api.disconnect import while_connected
from app.dashboard.forms import Filled, PageNumber, QueryForm
from app.dashboard.pages.datasets import dataset_names
from app.dashboard.pages.reports import describe_version
from app.dashboard.rendering import new_router, page
from app.errors import Invalid, Problem
from app.schemas.common import parse_options
from app.schemas.evaluations import EvaluationRequest
from app.services.views.model_page import side_by_side

router = new_router()

VERSIONS_SHOWN = 20


@router.get("/ui/models/{ref}/versions", dependencies=[READ])
async def versions_page(
    ref: str, fields: QueryForm, request: Request, context: ContextDep, number: PageNumber = 1
) -> Response:
    form = fields.filled()
    if "compare" not in form:
        return await _show(context, ref, form, number=number)
    name = ref.partition(":")[0]
    refs = [f"{name}:{field.removeprefix('v.')}" for field in form if field.startswith("v.")]
    recorded = {"actuals": name, "since": form.get("from"), "per_subject": form.get("per_subject", "all")}
    rows = {"dataset": form["on"]} if "on" in form else recorded
    try:
        if not refs:
            raise Invalid("bad_options", "Tick the versions to compare.")
        options = parse_options(EvaluationRequest, {"models": refs, "cluster": form.get("cluster"), **rows})
        evaluation = await while_connected(request, context.service.evaluate(options))
    except Problem as problem:
        return await _show(context, ref, form, problem, number=number)
    return await _show(context, ref, form, evaluation=evaluation, number=number)


async def _show(
    context: RequestContext, ref: str, form: Filled, problem: Problem | None = None, number: int = 1, **more: object
) -> Response:
    model, skipped = await describe_version(context, ref), (number - 1) * VERSIONS_SHOWN
    versions, count = await context.service.run(side_by_side, model["name"], skipped, VERSIONS_SHOWN)
    more |= {"page": number, "pages": -(-count // VERSIONS_SHOWN), "datasets": await dataset_names(context)}
    return await page(context, "versions.html", problem, model=model, versions=versions, form=form, **more)
