"""A model's versions side by side: comparing, refitting, promoting, and cancelling a fit."""

from fastapi import Response

from app.api.dependencies import RequestContext, TheCall
from app.dashboard.forms import asked, page_number, posted
from app.dashboard.pages.reports import described
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Conflict, Invalid, NotFound, Problem
from app.schemas.common import PageOptions, parse_options
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.schemas.fits import RefitRequest
from app.services.datasets import datasets
from app.services.models import models
from app.services.models.refits import plan_refit
from app.services.views.model_page import side_by_side

router = new_router()

VERSIONS_SHOWN = 20


@router.get("/ui/models/{ref}/versions")
async def versions_page(ref: str, call: TheCall) -> Response:
    form = asked(call)
    if "compare" not in form:
        return await _show(call, ref, form)
    name = ref.partition(":")[0]
    refs = [f"{name}:{field.removeprefix('v.')}" for field in form if field.startswith("v.")]
    rows = {"dataset": form["on"]} if "on" in form else {"actuals": name, "since": form.get("from")}
    try:
        if not refs:
            raise Invalid("bad_options", "Tick the versions to compare.")
        evaluation = await call.service.evaluate(parse_options(EvaluationRequest, {"models": refs, **rows}))
    except Problem as problem:
        return await _show(call, ref, form, problem)
    return await _show(call, ref, form, evaluation=evaluation)


@router.post("/ui/models/{ref}/refit")
async def refit_model(ref: str, call: TheCall) -> Response:
    form = await posted(call)
    try:
        request = parse_options(RefitRequest, form)
        plan = await call.service.run(plan_refit, ref, request)
        version = await call.service.refit(ref, request, background=plan.heavy)
    except Problem as problem:
        return await _show(call, ref, form, problem)
    return redirect(call, f"/ui/models/{version['name']}:{version['version']}/fit")


@router.post("/ui/models/{ref}/promote")
async def promote_version(ref: str, call: TheCall) -> Response:
    model = await described(call, ref)
    await call.service.run(models.promote, model["name"], model["version"])
    return redirect(call, f"/ui/models/{model['name']}/versions")


@router.post("/ui/models/{ref}/cancel")
async def cancel_fit(ref: str, call: TheCall) -> Response:
    """Stops a fit, or clears away one that failed."""
    model = await described(call, ref)
    name, version = model["name"], f"{model['name']}:{model['version']}"
    if model["status"] == "ready":
        raise Conflict("already_fitted", f"{version} was fitted before it could be cancelled, and has been kept.")
    await call.service.run(models.delete, version, False)
    try:
        await described(call, name)
    except NotFound:
        return redirect(call, "/")
    return redirect(call, f"/ui/models/{name}/versions")


async def _show(
    call: RequestContext,
    ref: str,
    form: dict[str, str],
    problem: Problem | None = None,
    evaluation: Evaluation | None = None,
) -> Response:
    model, number = await described(call, ref), page_number(call)
    versions, count = await call.service.run(side_by_side, model["name"], (number - 1) * VERSIONS_SHOWN, VERSIONS_SHOWN)
    stored = await call.service.run(datasets.listing, PageOptions())
    return await page(
        call,
        "versions.html",
        problem,
        model=model,
        ref=ref,
        versions=versions,
        page=number,
        pages=-(-count // VERSIONS_SHOWN),
        datasets=[dataset["name"] for dataset in stored["items"]],
        form=form,
        evaluation=evaluation,
    )
