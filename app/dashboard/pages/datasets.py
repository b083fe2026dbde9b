"""The pages of datasets: uploading one, checking how it was read, and fitting on it."""

from fastapi import Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.forms import Filled, PostedForm, QueryForm
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Conflict, Problem
from app.schemas.common import PageOptions, parse_options
from app.schemas.evaluations import EvaluationRequest
from app.schemas.fits import FitRequest
from app.services.datasets import datasets, deletion
from app.services.models import fits
from app.services.names import check_name
from app.stats.formula.tree import quote_name

router = new_router()

DATASETS_SHOWN = 50
ROWS_SHOWN = 5
_COMPARE_OPTIONS = ("positive", "split", "cluster", "tz")


@router.get("/ui/datasets", dependencies=[READ])
async def datasets_page(context: ContextDep, cursor: str = "") -> Response:
    options = PageOptions(limit=DATASETS_SHOWN, cursor=cursor or None)
    stored = await context.service.run(datasets.listing, options)
    return await page(context, "datasets.html", datasets=stored, options=options)


@router.get("/ui/upload", dependencies=[READ])
async def upload_page(context: ContextDep) -> Response:
    return await page(context, "upload.html")


@router.post("/ui/upload", dependencies=[ADMIN])
async def upload_dataset(context: ContextDep) -> Response:
    """`replace` corrects a reading. The old one goes once the file has been read anew, unless a model uses it."""
    query = dict(context.query())
    name, replace = str(query.pop("name", "")), query.pop("replace", None)
    check_name(name)
    upload = await context.upload(dataset=True)
    try:
        report, created = await context.service.store(name, upload, query)
    except Conflict as conflict:
        if replace != name or conflict.code != "dataset_exists":
            raise
        await context.service.run(deletion.delete, name, False)
        report, created = await context.service.store(name, upload, query)
    rows = (await context.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN)))["items"]
    return await page(context, "upload.html", dataset=report, rows=rows, created=created or replace == name)


@router.get("/ui/datasets/{name}", dependencies=[READ])
async def dataset_page(name: str, fields: QueryForm, context: ContextDep) -> Response:
    form = fields.filled()
    if formulas := [line.strip() for line in form.get("formulas", "").splitlines() if line.strip()]:
        options = {"formulas": formulas, "dataset": name} | {key: form.get(key) for key in _COMPARE_OPTIONS}
        try:
            evaluation = await context.service.evaluate(parse_options(EvaluationRequest, options))
        except Problem as problem:
            return await _show(context, name, form, problem)
        return await _show(context, name, form, evaluation=evaluation)
    return await _show(context, name, form)


@router.post("/ui/datasets/{name}/fit", dependencies=[ADMIN])
async def fit_model(name: str, fields: PostedForm, context: ContextDep) -> Response:
    """A fit that takes a while goes on in the background, where it can be watched and cancelled."""
    form = fields.filled()
    try:
        request = parse_options(FitRequest, form | {"dataset": name})
        plan = await context.service.run(fits.plan_fit, request)
        version = await context.service.fit(request, background=plan.heavy, author=context.author(request.reason))
    except Problem as problem:
        return await _show(context, name, form, problem)
    return redirect(context, f"/ui/models/{version['name']}:{version['version']}/fit")


async def _show(
    context: RequestContext, name: str, form: Filled, problem: Problem | None = None, **more: object
) -> Response:
    dataset = await context.service.run(datasets.describe, name)
    rows = (await context.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN)))["items"]
    terms = [quote_name(column["name"]) for column in dataset["columns"]]
    return await page(context, "dataset.html", problem, dataset=dataset, rows=rows, terms=terms, form=form, **more)
