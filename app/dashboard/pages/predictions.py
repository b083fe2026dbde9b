"""The pages that ask a model: a what-if, and files of rows to predict and of actuals."""

from typing import Any

from fastapi import Response

from app.api.dependencies import TheCall
from app.api.routing import as_table
from app.columns import Cells
from app.dashboard.forms import asked
from app.dashboard.pages.reports import described
from app.dashboard.rendering import HEADERS, new_router, page
from app.dashboard.wording import cell
from app.errors import Problem
from app.schemas.common import parse_options
from app.schemas.ledger import LedgerOptions
from app.schemas.models import InputReport
from app.services.ledger import export
from app.services.serving.actuals import ActualsResult
from app.services.serving.micro_batch import BatchRequest, Columns
from app.services.serving.results import PredictionResult

router = new_router()


@router.get("/ui/models/{ref}/what-if")
async def what_if_page(ref: str, call: TheCall) -> Response:
    model, form = await described(call, ref), asked(call)
    if model["status"] != "ready":
        return await page(call, "unready.html", model=model, ref=ref)
    given = {
        each["name"]: form.get(f"x.{each['name']}", "") if "ask" in form else _typical(each) for each in model["inputs"]
    }
    values: dict[str, Any] = {"model": model, "ref": ref, "given": given}
    if "ask" in form:
        cells: Cells = {name: [value or None] for name, value in given.items()}
        options = {"record": False, "include": "contributions"}
        try:
            result = await call.service.predict(BatchRequest(ref, Columns(cells, 1), options, PredictionResult.preview))
        except Problem as problem:
            return await page(call, "what_if.html", problem, **values)
        values["answer"] = result["predictions"][0]
    return await page(call, "what_if.html", **values)


@router.get("/ui/models/{ref}/record")
async def record_page(ref: str, call: TheCall) -> Response:
    model = await described(call, ref)
    return await page(call, "record.html" if model["status"] == "ready" else "unready.html", model=model, ref=ref)


@router.post("/ui/models/{ref}/predictions")
async def upload_rows(ref: str, call: TheCall) -> Response:
    model = await described(call, ref)
    result = await call.service.predict(BatchRequest(ref, await call.upload(), call.query(), PredictionResult.preview))
    return await page(call, "predicted.html", model=model, ref=ref, answers=result)


@router.post("/ui/models/{name}/actuals")
async def upload_actuals(name: str, call: TheCall) -> Response:
    result = await call.service.report(BatchRequest(name, await call.upload(), call.query(), ActualsResult.document))
    return await page(call, "reported.html", name=name, report=result)


@router.get("/ui/models/{ref}/ledger.csv")
async def download_ledger(ref: str, call: TheCall) -> Response:
    table = await call.service.run(export.export, ref, parse_options(LedgerOptions, asked(call)))
    response = as_table("csv", table)
    response.headers.update(
        dict(HEADERS) | {"content-disposition": f'attachment; filename="{ref.replace(":", "-")}.csv"'}
    )
    return response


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
