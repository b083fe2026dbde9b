"""The pages that ask a model: a what-if, and files of rows to predict and of actuals."""

from typing import Any

from fastapi import Response
from fastapi.responses import StreamingResponse

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep
from app.api.routing import TABLE_TYPES
from app.columns import Cells
from app.dashboard.formatting import cell
from app.dashboard.forms import QueryForm
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import HEADERS, new_router, page
from app.errors import Problem
from app.schemas.common import parse_options
from app.schemas.ledger import LedgerOptions
from app.schemas.models import InputReport
from app.services.serving.actuals import ActualsResult
from app.services.serving.micro_batch import BatchRequest, Columns
from app.services.serving.results import PredictionResult

router = new_router()


@router.get("/ui/models/{ref}/what-if", dependencies=[READ])
async def what_if_page(ref: str, model: VersionDep, fields: QueryForm, context: ContextDep) -> Response:
    form = fields.filled()
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    given = {
        each["name"]: form.get(f"x.{each['name']}", "") if "ask" in form else _typical(each) for each in model["inputs"]
    }
    values: dict[str, Any] = {"model": model, "given": given}
    if "ask" in form:
        cells: Cells = {name: [value or None] for name, value in given.items()}
        options = {"record": False, "include": "contributions"}
        try:
            request = BatchRequest(ref, Columns(cells, 1), options, PredictionResult.preview)
            result = await context.service.predict(request)
        except Problem as problem:
            return await page(context, "what_if.html", problem, **values)
        values["answer"] = result["predictions"][0]
    return await page(context, "what_if.html", **values)


@router.get("/ui/models/{ref}/record", dependencies=[READ])
async def record_page(model: VersionDep, context: ContextDep) -> Response:
    return await page(context, "record.html" if model["status"] == "ready" else "unready.html", model=model)


@router.post("/ui/models/{ref}/predictions", dependencies=[ADMIN])
async def upload_rows(ref: str, model: VersionDep, context: ContextDep) -> Response:
    request = BatchRequest(ref, await context.upload(), context.query(), PredictionResult.preview)
    result = await context.service.predict(request)
    return await page(context, "predicted.html", model=model, result=result)


@router.post("/ui/models/{name}/actuals", dependencies=[ADMIN])
async def upload_actuals(name: str, context: ContextDep) -> Response:
    request = BatchRequest(name, await context.upload(), context.query(), ActualsResult.document)
    result = await context.service.report(request)
    return await page(context, "reported.html", name=name, report=result)


@router.get("/ui/models/{ref}/ledger.csv", dependencies=[READ])
async def download_ledger(ref: str, fields: QueryForm, context: ContextDep) -> Response:
    content = await context.service.export_ledger(ref, parse_options(LedgerOptions, fields.filled()), "csv")
    headers = HEADERS | {"content-disposition": f'attachment; filename="{ref.replace(":", "-")}.csv"'}
    return StreamingResponse(content, headers=headers, media_type=TABLE_TYPES["csv"])


def _typical(known: InputReport) -> str:
    """A value to start from: the first level, or a round number in the middle of the training range."""
    if known.get("levels") or known["type"] == "boolean":
        return cell(known.get("levels", [False])[0])
    low, high = known.get("min"), known.get("max")
    if isinstance(low, int | float) and isinstance(high, int | float):
        middle = low / 2 + high / 2
        rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 18))
        return cell(next(value for value in rounded if abs(value - middle) <= high / 20 - low / 20))
    return "" if high is None else str(high)
