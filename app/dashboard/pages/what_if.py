"""The page that asks a model for one prediction, or for the input that gives an outcome. It records nothing."""

from typing import Any

from fastapi import Response

from app.api.auth import READ
from app.api.dependencies import ContextDep, RequestContext
from app.columns import Cells
from app.dashboard.formatting import cell
from app.dashboard.forms import Filled, QueryForm, read_number
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page
from app.errors import Invalid, Problem
from app.schemas.common import parse_options
from app.schemas.models import InputReport, InverseRequest
from app.services.models import models
from app.services.serving.micro_batch import BatchRequest
from app.services.serving.plain_tables import Columns
from app.services.serving.results import PredictionResult
from app.services.views.version_details import read_terms

router = new_router()


@router.get("/ui/models/{ref}/what-if", dependencies=[READ])
async def what_if_page(model: VersionDep, fields: QueryForm, context: ContextDep) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    form, terms = fields.filled(), await context.service.run(read_terms, model["name"], model["version"])
    inputs: list[InputReport] = list(model["inputs"])
    if terms.weights and all(each["name"] != terms.weights for each in inputs):
        inputs.append({"name": terms.weights, "type": "number", "optional": True})
    values: dict[str, Any] = {"model": model, "terms": terms, "inputs": inputs, "form": form}
    values["given"] = {each["name"]: form.get(f"x.{each['name']}", "" if form else _typical(each)) for each in inputs}
    if "ask" in form:
        try:
            values |= await _answer(context, f"{model['name']}:{model['version']}", inputs, form)
        except Problem as problem:
            return await page(context, "what_if.html", _without_row(problem), **values)
    return await page(context, "what_if.html", **values)


async def _answer(context: RequestContext, ref: str, inputs: list[InputReport], form: Filled) -> dict[str, Any]:
    """The prediction, or with a wanted outcome the values that give it."""
    row = {each["name"]: _value(each, form.get(f"x.{each['name']}")) for each in inputs}
    found: dict[str, Any] = {"level": read_number("Interval level", form.get("level", "0.95"))}
    if "wanted" in form:
        unknown, found["wanted"] = form.get("solve_for", ""), read_number("Wanted outcome", form["wanted"])
        given = {name: value for name, value in row.items() if name != unknown}
        request = {"target": found["wanted"], "solve_for": unknown, "given": given, "level": found["level"]}
        inverse = await context.service.run(models.inverse, ref, parse_options(InverseRequest, request))
        return found | {"solutions": inverse["solutions"]}
    cells: Cells = {name: [value] for name, value in row.items()}
    options = {"record": False, "include": "contributions,linear_predictor", "interval": form.get("interval")}
    batch = BatchRequest(ref, Columns(cells, 1), options | found, PredictionResult.preview)
    return found | {"answer": (await context.service.predict(batch))["predictions"][0]}


def _value(known: InputReport, text: str | None) -> float | str | None:
    return read_number(known["name"], text) if text and known["type"] == "number" else text


def _without_row(problem: Problem) -> Problem:
    """A form has fields, where a table has rows and columns."""
    causes = [f"“{each['column']}”: {each['detail']}" if each["column"] else each["detail"] for each in problem.errors]
    return Invalid(problem.code, " ".join(causes)) if causes else problem


def _typical(known: InputReport) -> str:
    """A value to start from: the first level, or a round number in the middle of the training range."""
    if known.get("levels") or known["type"] == "boolean":
        return cell(known.get("levels", [False])[0])
    low, high = known.get("min"), known.get("max")
    if isinstance(low, int | float) and isinstance(high, int | float):
        middle = low / 2 + high / 2
        if float(low).is_integer() and float(high).is_integer() and high - low <= 20:
            return cell(float(round(middle)))
        rounded = (float(f"{middle:.{digits}g}") for digits in range(2, 18))
        return cell(next(value for value in rounded if abs(value - middle) <= high / 20 - low / 20))
    return "" if high is None else str(high)
