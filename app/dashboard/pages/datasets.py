"""The pages of datasets: uploading one, checking how it was read, and fitting on it."""

import re

from fastapi import Response

from app.api.dependencies import RequestContext, TheCall
from app.dashboard.forms import asked, posted
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Conflict, Problem
from app.schemas.common import PageOptions, parse_options
from app.schemas.evaluations import EvaluationRequest
from app.schemas.fits import FitRequest
from app.services.datasets import datasets, deletion
from app.services.models import fits
from app.services.names import check_name

router = new_router()

DATASETS_SHOWN = 50
ROWS_SHOWN = 5


@router.get("/ui/datasets")
async def datasets_page(call: TheCall) -> Response:
    options = PageOptions(limit=DATASETS_SHOWN, cursor=asked(call).get("cursor"))
    return await page(
        call, "datasets.html", datasets=await call.service.run(datasets.listing, options), options=options
    )


@router.get("/ui/upload")
async def upload_page(call: TheCall) -> Response:
    return await page(call, "upload.html")


@router.post("/ui/upload")
async def upload_dataset(call: TheCall) -> Response:
    """`replace` corrects a reading. The old one goes once the file has been read anew, unless a model uses it."""
    query = dict(call.query())
    name, replace = str(query.pop("name", "")), query.pop("replace", None)
    check_name(name)
    upload = await call.upload(dataset=True)
    try:
        stored = await call.service.store(name, upload, query)
    except Conflict as clash:
        if replace != name or clash.code != "dataset_exists":
            raise
        await call.service.run(deletion.delete, name, False)
        stored = await call.service.store(name, upload, query)
    rows = await call.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN))
    return await page(
        call, "upload.html", dataset=stored.report, rows=rows["items"], created=stored.created or replace == name
    )


@router.get("/ui/datasets/{name}")
async def dataset_page(name: str, call: TheCall) -> Response:
    form = asked(call)
    if formulas := [line.strip() for line in form.get("formulas", "").splitlines() if line.strip()]:
        wanted = {"formulas": formulas, "dataset": name, "positive": form.get("positive")}
        try:
            evaluation = await call.service.evaluate(parse_options(EvaluationRequest, wanted))
        except Problem as problem:
            return await _show(call, name, form, problem)
        return await _show(call, name, form, evaluation=evaluation)
    return await _show(call, name, form)


@router.post("/ui/datasets/{name}/fit")
async def fit_model(name: str, call: TheCall) -> Response:
    """A fit that takes a while goes on in the background, where it can be watched and cancelled."""
    form = await posted(call)
    try:
        request = parse_options(FitRequest, form | {"dataset": name})
        plan = await call.service.run(fits.plan_fit, request)
        version = await call.service.fit(request, background=plan.heavy)
    except Problem as problem:
        return await _show(call, name, form, problem)
    return redirect(call, f"/ui/models/{version['name']}:{version['version']}/fit")


async def _show(
    call: RequestContext, name: str, form: dict[str, str], problem: Problem | None = None, **more: object
) -> Response:
    dataset = await call.service.run(datasets.describe, name)
    rows = await call.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN))
    terms = [_as_term(column["name"]) for column in dataset["columns"]]
    return await page(
        call, "dataset.html", problem, dataset=dataset, rows=rows["items"], terms=terms, form=form, **more
    )


def _as_term(column: str) -> str:
    return column if re.fullmatch(r"[A-Za-z][A-Za-z0-9_.]*", column) else f"`{column}`"
