"""The forms that make a version: a fit, a refit, a known equation and a model served elsewhere."""

from typing import Any

from fastapi import Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.formatting import cell
from app.dashboard.forms import FormFields, PostedForm, read_number
from app.dashboard.pages.datasets import dataset_names, show_dataset
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Invalid, quoted
from app.schemas.common import parse_options
from app.schemas.fits import FitRequest, RefitRequest
from app.schemas.models import VersionReport
from app.services.models.fits import plan_fit
from app.services.models.refits import plan_refit
from app.services.names import check_name
from app.services.views.version_details import given_options

router = new_router()


@router.post("/ui/datasets/{name}/fit", dependencies=[ADMIN])
async def fit_model(name: str, fields: PostedForm, context: ContextDep) -> Response:
    return await _fit(context, fields, dataset=name, exclude=fields.each("exclude"))


@router.get("/ui/register", dependencies=[READ])
async def register_page(context: ContextDep) -> Response:
    return await page(context, "register.html", datasets=await dataset_names(context))


@router.post("/ui/register", dependencies=[ADMIN])
async def register_model(fields: PostedForm, context: ContextDep) -> Response:
    form = fields.filled()
    if "coefficients" in form:
        return await _fit(context, fields, coefficients=_coefficients(form["coefficients"]))
    return await _fit(context, fields, exclude=fields.lines("exclude"))


@router.post("/ui/models/{ref}/refit", dependencies=[ADMIN])
async def refit_model(ref: str, fields: PostedForm, context: ContextDep) -> Response:
    request = parse_options(RefitRequest, fields.options())
    plan = await context.service.run(plan_refit, ref, request)
    key, author = fields.idempotency_key(context), context.author(request.reason)
    return _to_version(context, await context.service.refit(ref, request, key, plan.heavy, author))


@router.get("/ui/models/{ref}/edit", dependencies=[READ])
async def edit_page(model: VersionDep, context: ContextDep) -> Response:
    """The form that made this version, filled in as it was."""
    options = await context.service.run(given_options, model["name"], model["version"])
    form: dict[str, Any] = {name: value if name == "exclude" else cell(value) for name, value in options.items()}
    form["name"] = model["name"]
    if model["external"]:
        form |= {"dataset": model["dataset"], "exclude": "\n".join(options.get("exclude", ()))}
        return await page(context, "register.html", external=form, datasets=await dataset_names(context))
    if model["status"] == "ready" and not model["fit"]:
        form["coefficients"] = "\n".join(f"{each['term']} = {cell(each['estimate'])}" for each in model["coefficients"])
        return await page(context, "register.html", equation=form, datasets=await dataset_names(context))
    if not model["dataset"]:
        return redirect(context, "/ui/datasets", "That version has no dataset. Choose one to fit on.")
    if not model["target"]:
        return await show_dataset(context, model["dataset"], written=form)
    chosen = {name: cell(model[name]) for name in ("formula", "family", "power") if model.get(name)}
    written = form | chosen if model["status"] == "ready" else {}
    return await show_dataset(context, model["dataset"], searched=form, written=written)


async def _fit(context: RequestContext, fields: FormFields, **more: object) -> Response:
    """A fit that takes a while goes on in the background, where it can be watched and cancelled."""
    options = fields.options()
    check_name(options.get("name", ""))
    request = parse_options(FitRequest, options | more)
    plan = await context.service.run(plan_fit, request)
    key, author = fields.idempotency_key(context), context.author(request.reason)
    return _to_version(context, await context.service.fit(request, key, plan.heavy, author))


def _to_version(context: RequestContext, version: VersionReport) -> Response:
    return redirect(context, f"/ui/models/{version['name']}:{version['version']}/fit")


def _coefficients(text: str) -> dict[str, float]:
    found: dict[str, float] = {}
    for line in filter(str.strip, text.splitlines()):
        term, _, value = (part.strip() for part in line.rpartition("="))
        if not term or term in found:
            fault = "repeats a term" if term else "should be written as in sqft = 280.76"
            raise Invalid("bad_coefficients", f"In `coefficients`, the line {quoted(line)} {fault}.")
        found[term] = read_number(term, value)
    return found
