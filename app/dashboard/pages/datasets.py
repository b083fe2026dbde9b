"""The pages of datasets: uploading one, checking how it was read, appending, deleting, and comparing formulas."""

from fastapi import Request, Response

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.api.disconnect import while_connected
from app.dashboard.formatting import counted
from app.dashboard.forms import PostedForm, QueryForm
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Conflict, Problem
from app.schemas.common import DeleteOptions, PageOptions, parse_options
from app.schemas.datasets import ColumnReport, DatasetReport
from app.schemas.evaluations import EvaluationRequest
from app.services.datasets import datasets, deletion
from app.services.names import check_name
from app.stats.formula.tree import quote_name

router = new_router()

DATASETS_SHOWN = 50
ROWS_SHOWN = 5


@router.get("/ui/datasets", dependencies=[READ])
async def datasets_page(context: ContextDep, cursor: str = "") -> Response:
    options = PageOptions(limit=DATASETS_SHOWN, cursor=cursor or None)
    stored = await context.service.run(datasets.listing, options)
    return await page(context, "datasets.html", datasets=stored, options=options)


@router.get("/ui/upload", dependencies=[READ])
async def upload_page(fields: QueryForm, context: ContextDep) -> Response:
    return await page(context, "upload.html", form=fields.filled())


@router.post("/ui/upload", dependencies=[ADMIN])
async def upload_dataset(context: ContextDep) -> Response:
    """`replace` is the revision of the dataset that the user saw, and agreed to replace."""
    query = dict(context.query())
    name, replace = str(query.pop("name", "")), query.pop("replace", None)
    check_name(name)
    try:
        report, created = await context.service.store(name, await context.upload(dataset=True), query, replace)
    except Conflict as conflict:
        stored = await context.service.run(datasets.describe, name)
        return await page(context, "upload.html", conflict, stored=stored, revision=datasets.revision(stored))
    rows = (await context.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN)))["items"]
    values = {"dataset": report, "rows": rows, "created": created, "revision": datasets.revision(report)}
    return await page(context, "upload.html", **values)


@router.get("/ui/datasets/{name}", dependencies=[READ])
async def dataset_page(name: str, fields: QueryForm, request: Request, context: ContextDep) -> Response:
    form = fields.filled()
    if "formulas" not in form:
        return await show_dataset(context, name)
    try:
        given = fields.options() | {"formulas": fields.lines("formulas"), "dataset": name}
        evaluation = await while_connected(request, context.service.evaluate(parse_options(EvaluationRequest, given)))
    except Problem as problem:
        return await show_dataset(context, name, problem, compared=form)
    return await show_dataset(context, name, compared=form, evaluation=evaluation)


@router.post("/ui/datasets/{name}/rows", dependencies=[ADMIN])
async def append_rows(name: str, context: ContextDep) -> Response:
    upload = await context.upload(dataset=True)
    report = await context.service.append(name, upload, context.query(), context.idempotency_key(upload.content))
    flash = f"The rows were appended. {name} now has {counted(report['rows'], 'row')}."
    return redirect(context, f"/ui/datasets/{name}", flash)


@router.post("/ui/datasets/{name}/delete", dependencies=[ADMIN])
async def delete_dataset(name: str, fields: PostedForm, context: ContextDep) -> Response:
    await context.service.run(deletion.delete, name, parse_options(DeleteOptions, fields.filled()).force)
    return redirect(context, "/ui/datasets", f"The dataset {name} was deleted.")


async def show_dataset(context: RequestContext, name: str, problem: Problem | None = None, **more: object) -> Response:
    """`searched`, `written` and `compared` fill in its three forms."""
    dataset = await context.service.run(datasets.describe, name)
    rows = (await context.service.run(datasets.rows, name, PageOptions(limit=ROWS_SHOWN)))["items"]
    return await page(context, "dataset.html", problem, dataset=dataset, rows=rows, example=_example(dataset), **more)


async def dataset_names(context: RequestContext) -> list[str]:
    return [dataset["name"] for dataset in (await context.service.run(datasets.listing, PageOptions()))["items"]]


def _example(dataset: DatasetReport) -> str:
    """A formula that can be fitted: the last number that varies, by a few columns with no missing value."""
    responses = [each for each in dataset["columns"] if each["type"] == "number" and _varies(each)]
    if not responses:
        return ""
    response = responses[-1]
    inputs = [each for each in dataset["columns"] if each is not response and not each["missing"] and _varies(each)]
    terms = [quote_name(each["name"]) for each in inputs[: min(3, (dataset["rows"] - response["missing"]) // 10)]]
    return f"{quote_name(response['name'])} ~ {' + '.join(terms) or 1}"


def _varies(column: ColumnReport) -> bool:
    """It holds different numbers, or a few categories that are each common."""
    if column["type"] == "number":
        return column.get("min") != column.get("max")
    return 2 <= (column.get("distinct") or 0) <= 8 and all(each["count"] >= 5 for each in column.get("levels", ()))
