"""The routes of predictions and actuals."""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import Path as PathParameter
from fastapi import Query, Response

from app.api.dependencies import RequestContext, TheCall, TheService
from app.api.middleware import FastRoute
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY, takes_table
from app.api.routing import TABLE_TYPES, Name, Ref, TableFormat, as_json, as_table, new_router, respond, table_format
from app.columns import Field, take
from app.schemas.common import Page
from app.schemas.ledger import Entry, LedgerOptions, Pruned, PruneOptions
from app.schemas.predictions import ActualsReport, Predictions
from app.services.idempotency import Reply
from app.services.ledger import entries, export
from app.services.serving import actuals
from app.services.serving.actuals import ActualsResult
from app.services.serving.micro_batch import BatchRequest
from app.services.serving.results import PredictionResult

router = new_router("Predictions and actuals")

PREDICTIONS = "/v1/models/{ref}/predictions"
ACTUALS = "/v1/models/{name}/actuals"

Id = Annotated[str, PathParameter(description="The prediction's id.", examples=["order-17"])]

_encode = msgspec.json.Encoder().encode


def _predict(call: RequestContext, body: bytes | Path, ref: str) -> Awaitable[Reply]:
    chosen = table_format(call)
    render = _json_reply if chosen is None else partial(_table_reply, chosen)
    return call.service.predict(BatchRequest(ref, call.as_upload(body), call.query(), render, call.retry(body)))


def _report(call: RequestContext, body: bytes | Path, name: str) -> Awaitable[Reply]:
    return call.service.report(BatchRequest(name, call.as_upload(body), call.query(), _json_reply, call.retry(body)))


def _json_reply(result: PredictionResult | ActualsResult, start: int, stop: int) -> Reply:
    return Reply(_encode(result.document(start, stop)))


def _table_reply(chosen: TableFormat, answers: PredictionResult, start: int, stop: int) -> Reply:
    from app.tabular.export import write_table

    frame = take(answers.frame(), slice(start, stop))
    fields = [Field(name, column.type) for name, column in frame.items()]
    return Reply(b"".join(write_table(chosen, fields, [frame])), 200, TABLE_TYPES[chosen])


FAST_ROUTES = [FastRoute(PREDICTIONS, _predict), FastRoute(ACTUALS, _report)]


@router.post(
    PREDICTIONS,
    response_model=Predictions,
    responses=AS_TABLES,
    openapi_extra=takes_table(
        "PredictionTable", [{"id": "order-17", "sqft": 2640, "region": "north"}], IDEMPOTENCY_KEY
    ),
)
async def predict(ref: Ref, call: TheCall) -> Response:
    """Answers each row, in order. Every answer is recorded with its whole row before the reply leaves."""
    return respond(call, await _predict(call, await call.table_body(), ref))


@router.get(PREDICTIONS, response_model=Page[Entry], responses=AS_TABLES)
async def read_ledger(ref: Ref, options: Annotated[LedgerOptions, Query()], call: TheCall) -> Response:
    """The recorded predictions, oldest first. All of them as CSV or Parquet on `Accept`."""
    if chosen := table_format(call):
        return as_table(chosen, await call.service.run(export.export, ref, options))
    return as_json(await call.service.run(entries.listing, ref, options))


@router.get(PREDICTIONS + "/{id:path}", response_model=Entry)
async def read_prediction(ref: Ref, id: Id, service: TheService) -> Response:
    """One recorded prediction, with every value that was reported for it."""
    return as_json(await service.run(entries.entry, ref, id))


@router.delete(PREDICTIONS, response_model=Pruned)
async def prune_ledger(ref: Ref, options: Annotated[PruneOptions, Query()], service: TheService) -> Response:
    """Erases old entries with their actuals. Those that still wait stay, unless `force` is given."""
    return as_json(await service.run(entries.prune, ref, options))


@router.post(
    ACTUALS,
    response_model=ActualsReport,
    openapi_extra=takes_table("ActualTable", [{"id": "order-17", "actual": 702000}], IDEMPOTENCY_KEY),
)
async def report_actuals(name: Name, call: TheCall) -> Response:
    """Takes outcomes, at any time after or before their predictions. Another value for an id corrects it."""
    return respond(call, await _report(call, await call.table_body(), name))


@router.delete(ACTUALS + "/{id:path}", status_code=204)
async def withdraw_actual(name: Name, id: Id, service: TheService) -> None:
    """The prediction waits again."""
    await service.run(actuals.withdraw, name, id)
