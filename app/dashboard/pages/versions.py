"""A model's versions side by side: comparing, refitting, promoting, and cancelling a fit."""

from fastapi import Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.forms import Filled, PageNumber, PostedForm, QueryForm
from app.dashboard.pages.reports import VersionDep, describe_version
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Conflict, Invalid, NotFound, Problem
from app.schemas.common import PageOptions, parse_options
from app.schemas.evaluations import EvaluationRequest
from app.schemas.fits import RefitRequest
from app.services.datasets import datasets
from app.services.models import models, promotion
from app.services.models.refits import plan_refit
from app.services.views.model_page import side_by_side

router = new_router()

VERSIONS_SHOWN = 20


@router.get("/ui/models/{ref}/versions", dependencies=[READ])
async def versions_page(ref: str, fields: QueryForm, context: ContextDep, number: PageNumber = 1) -> Response:
    form = fields.filled()
    if "compare" not in form:
        return await _show(context, ref, form, number=number)
    name = ref.partition(":")[0]
    refs = [f"{name}:{field.removeprefix('v.')}" for field in form if field.startswith("v.")]
    rows = {"dataset": form["on"]} if "on" in form else {"actuals": name, "since": form.get("from")}
    try:
        if not refs:
            raise Invalid("bad_options", "Tick the versions to compare.")
        evaluation = await context.service.evaluate(parse_options(EvaluationRequest, {"models": refs, **rows}))
    except Problem as problem:
        return await _show(context, ref, form, problem, number=number)
    return await _show(context, ref, form, evaluation=evaluation, number=number)


@router.post("/ui/models/{ref}/refit", dependencies=[ADMIN])
async def refit_model(ref: str, fields: PostedForm, context: ContextDep) -> Response:
    form = fields.filled()
    try:
        request = parse_options(RefitRequest, form)
        plan = await context.service.run(plan_refit, ref, request)
        version = await context.service.refit(
            ref, request, background=plan.heavy, author=context.author(request.reason)
        )
    except Problem as problem:
        return await _show(context, ref, form, problem)
    return redirect(context, f"/ui/models/{version['name']}:{version['version']}/fit")


@router.post("/ui/models/{ref}/promote", dependencies=[ADMIN])
async def promote_version(model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    try:
        force = "force" in fields.filled()
        await context.service.run(promotion.promote, model["name"], model["version"], force, context.author())
    except Conflict as conflict:
        if conflict.code != "would_refuse_traffic":
            raise
        return await _show(context, model["name"], {}, conflict, refused=model["version"])
    return redirect(context, f"/ui/models/{model['name']}/versions")


@router.post("/ui/models/{ref}/cancel", dependencies=[ADMIN])
async def cancel_fit(model: VersionDep, context: ContextDep) -> Response:
    """Stops a fit, or clears away one that failed."""
    name, version = model["name"], f"{model['name']}:{model['version']}"
    if model["status"] == "ready":
        raise Conflict("already_fitted", f"{version} was fitted before it could be cancelled, and has been kept.")
    await context.service.run(models.delete, version, False, context.author())
    try:
        await describe_version(context, name)
    except NotFound:
        return redirect(context, "/")
    return redirect(context, f"/ui/models/{name}/versions")


async def _show(
    context: RequestContext, ref: str, form: Filled, problem: Problem | None = None, number: int = 1, **more: object
) -> Response:
    model, skipped = await describe_version(context, ref), (number - 1) * VERSIONS_SHOWN
    versions, count = await context.service.run(side_by_side, model["name"], skipped, VERSIONS_SHOWN)
    names = [dataset["name"] for dataset in (await context.service.run(datasets.listing, PageOptions()))["items"]]
    more |= {"page": number, "pages": -(-count // VERSIONS_SHOWN), "datasets": names}
    return await page(context, "versions.html", problem, model=model, versions=versions, form=form, **more)
