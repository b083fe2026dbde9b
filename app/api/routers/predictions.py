"""The routes of predictions and actuals."""

from collections.abc import Awaitable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from app.api.auth import ADMIN, PREDICT, READ
from app.api.dependencies import ContextDep, RequestContext, ServiceDep
from app.api.disconnect import while_connected
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY, takes_table
from app.api.replies import TABLE_TYPES, actuals_reply, predictions_reply, table_reply
from app.api.routing import Name, Ref, as_response, new_router, path_parameter, table_format
from app.schemas.ledger import Entry, Erased, ErasureOptions, LedgerOptions, LedgerPage, Pruned, PruneOptions
from app.schemas.predictions import ActualsReport, Predictions, WithdrawalOptions
from app.services.erasure import erasure
from app.services.idempotency import Reply
from app.services.ledger import entries, retention
from app.services.serving import actuals
from app.services.serving.micro_batch import BatchRequest

router = new_router("Predictions and actuals")

PREDICTIONS = "/v1/models/{ref}/predictions"
ACTUALS = "/v1/models/{name}/actuals"

Id = Annotated[str, path_parameter("order-17", "The prediction's id.")]


def submit_predictions(context: RequestContext, body: bytes | Path, ref: str) -> Awaitable[Reply]:
    file_format = table_format(context)
    render = predictions_reply if file_format is None else partial(table_reply, file_format)
    key = context.idempotency_key(body)
    return context.service.predict(BatchRequest(ref, context.as_upload(body), context.query(), render, key))


def submit_actuals(context: RequestContext, body: bytes | Path, name: str) -> Awaitable[Reply]:
    key = context.idempotency_key(body)
    return context.service.report(BatchRequest(name, context.as_upload(body), context.query(), actuals_reply, key))


@router.post(
    PREDICTIONS,
    dependencies=[PREDICT],
    response_model=Predictions,
    responses=AS_TABLES,
    openapi_extra=takes_table("PredictionTable", IDEMPOTENCY_KEY),
)
async def predict(ref: Ref, context: ContextDep) -> Response:
    """Predicts each row, in order. Every prediction is recorded with its whole row before the reply leaves.

    The header `Aftercast-Version` names the version that answered.
    """
    return as_response(await submit_predictions(context, await context.table_body(), ref))


@router.get(PREDICTIONS, dependencies=[READ], response_model=LedgerPage, responses=AS_TABLES)
async def read_ledger(
    ref: Ref, options: Annotated[LedgerOptions, Query()], request: Request, context: ContextDep
) -> Response:
    """The recorded predictions, oldest first by default. All of them as CSV or Parquet on `Accept`."""
    if file_format := table_format(context):
        headers = {}
        if options.changed_since:
            headers["aftercast-next-changed-since"] = await context.service.run(entries.sync_point, ref)
        content = await while_connected(request, context.service.export_ledger(ref, options, file_format))
        return StreamingResponse(content, headers=headers, media_type=TABLE_TYPES[file_format])
    # Validating a page again would take as long as reading it, and on the event loop.
    page = await context.service.run(lambda own: msgspec.json.encode(entries.listing(own, ref, options)))
    return as_response(Reply(page))


@router.get(PREDICTIONS + "/{id:path}", dependencies=[READ])
async def read_prediction(ref: Ref, id: Id, service: ServiceDep) -> Entry:
    """One recorded prediction, with every value that was reported for it."""
    return await service.run(entries.entry, ref, id)


@router.delete(PREDICTIONS, dependencies=[ADMIN])
async def prune_ledger(ref: Ref, options: Annotated[PruneOptions, Query()], context: ContextDep) -> Pruned | Erased:
    """With `until` alone, prunes old entries with their actuals. Those that still wait stay, unless `force` is given.

    With `where`, erases the entries that match, and every copy that the service made of them.
    """
    author = context.author(options.reason)
    if options.where:
        return await context.service.run(erasure.erase_matching, ref, options, author)
    return await context.service.run(retention.prune, ref, options, author)


@router.delete(PREDICTIONS + "/{id:path}", dependencies=[ADMIN])
async def erase_prediction(
    ref: Ref, id: Id, options: Annotated[ErasureOptions, Query()], context: ContextDep
) -> Erased:
    """Erases one entry with its actual, and every copy that the service made of them."""
    return await context.service.run(erasure.erase_one, ref, id, context.author(options.reason))


@router.post(
    ACTUALS,
    dependencies=[PREDICT],
    response_model=ActualsReport,
    openapi_extra=takes_table("ActualTable", IDEMPOTENCY_KEY),
)
async def report_actuals(name: Name, context: ContextDep) -> Response:
    """Takes outcomes, at any time after or before their predictions. Another value for an id corrects it."""
    return as_response(await submit_actuals(context, await context.table_body(), name))


@router.delete(ACTUALS + "/{id:path}", dependencies=[ADMIN], status_code=204)
async def withdraw_actual(
    name: Name, id: Id, options: Annotated[WithdrawalOptions, Query()], service: ServiceDep
) -> None:
    """Takes back an actual or a void. The prediction waits again, or with `subject` all of that subject's do."""
    await service.run(actuals.withdraw, name, id, options.subject)
