"""A model's recorded predictions: listing and finding them, changing an actual, pruning and erasing."""

from typing import Annotated, Any
from urllib.parse import urlencode

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.api.replies import TABLE_TYPES, actuals_reply
from app.columns import Cells
from app.dashboard.formatting import counted
from app.dashboard.forms import Filled, PageNumber, PostedForm, QueryForm
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import HEADERS, new_router, page, redirect
from app.errors import Invalid, NotFound
from app.schemas.common import parse_options
from app.schemas.ledger import ErasureOptions, LedgerOptions, PruneOptions
from app.services.erasure import erasure
from app.services.ledger import entries, retention
from app.services.ledger.pending import pending_actuals
from app.services.serving import actuals
from app.services.serving.micro_batch import BatchRequest
from app.services.serving.plain_tables import Columns

router = new_router()

LEDGER = "/ui/models/{ref}/ledger"
ROWS_SHOWN = 50

Id = Annotated[str, Query(alias="id")]


@router.get(LEDGER, dependencies=[READ])
async def ledger_page(ref: str, model: VersionDep, fields: QueryForm, context: ContextDep) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    form = {"order": "newest"} | fields.filled()
    try:
        given = _with_where(form) | {"limit": ROWS_SHOWN}
        found = await context.service.run(entries.listing, ref, parse_options(LedgerOptions, given))
    except Invalid as problem:
        return await page(context, "ledger.html", problem, model=model, form=form, columns=_columns(model, []))
    columns = _columns(model, found["items"])
    return await page(context, "ledger.html", model=model, form=form, found=found, columns=columns)


@router.get(LEDGER + ".csv", dependencies=[READ])
async def download_ledger(ref: str, fields: QueryForm, context: ContextDep) -> Response:
    content = await context.service.export_ledger(
        ref, parse_options(LedgerOptions, _with_where(fields.filled())), "csv"
    )
    headers = HEADERS | {"content-disposition": f'attachment; filename="{ref.replace(":", "-")}.csv"'}
    return StreamingResponse(content, headers=headers, media_type=TABLE_TYPES["csv"])


@router.get(LEDGER + "/pending", dependencies=[READ])
async def pending_page(ref: str, model: VersionDep, context: ContextDep, number: PageNumber = 1) -> Response:
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    found, count = await context.service.run(pending_actuals, ref, (number - 1) * ROWS_SHOWN, ROWS_SHOWN)
    pages = -(-count // ROWS_SHOWN)
    return await page(context, "pending.html", model=model, pending=found, count=count, page=number, pages=pages)


@router.get(LEDGER + "/entry", dependencies=[READ])
async def entry_page(model: VersionDep, context: ContextDep, key: Id = "") -> Response:
    """An id is looked for among all versions, and then among the actuals that wait."""
    if model["status"] != "ready":
        return await page(context, "unready.html", model=model)
    name, values = model["name"], {"model": model, "form": {"id": key}}
    try:
        entry = await context.service.run(entries.entry, name, key)
    except NotFound as problem:
        pending, _ = await context.service.run(pending_actuals, name, 0, ROWS_SHOWN, key)
        return await page(context, "pending.html", None if pending else problem, pending=pending, **values)
    return await page(context, "entry.html", entry=entry, **values)


@router.post(LEDGER + "/actual", dependencies=[ADMIN])
async def report_actual(ref: str, model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    """Gives one prediction an actual, or voids it. With `subject`, so for all of that subject's."""
    form = fields.filled()
    key, outcome = "subject" if "subject" in form else "id", "void" if "void" in form else "actual"
    cells: Cells = {name: [form.get(name)] for name in (key, outcome)}
    options = {"unmatched": "skip"} | ({"subject_column": key} if key == "subject" else {})
    request = BatchRequest(model["name"], Columns(cells, 1), options, actuals_reply, fields.idempotency_key(context))
    report = msgspec.json.decode(bytes((await context.service.report(request)).body))
    if report["skipped"]:
        raise Invalid("bad_options", "Nothing was changed: `actual` is empty, or this prediction has been deleted.")
    said = {"voided": "The prediction is void.", "corrected": "The actual is corrected."}
    said |= {"matched": "The actual is recorded.", "unchanged": "It was so already. Nothing has changed."}
    return _to_entry(context, ref, form, next(text for count, text in said.items() if report.get(count)))


@router.post(LEDGER + "/withdraw", dependencies=[ADMIN])
async def withdraw_actual(ref: str, model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    form = fields.filled()
    key = form.get("subject") or form.get("id", "")
    await context.service.run(actuals.withdraw, model["name"], key, "subject" in form)
    if "pending" in form:
        return redirect(context, LEDGER.format(ref=ref) + "/pending", "The actual is withdrawn.")
    return _to_entry(context, ref, form, "Withdrawn. The prediction waits for an actual again.")


@router.post(LEDGER + "/prune", dependencies=[ADMIN])
async def prune_ledger(ref: str, fields: PostedForm, context: ContextDep) -> Response:
    options = parse_options(PruneOptions, fields.filled())
    pruned = await context.service.run(retention.prune, ref, options, context.author(options.reason))
    return redirect(context, LEDGER.format(ref=ref), f"Pruned {counted(pruned['deleted'], 'prediction')}.")


@router.post(LEDGER + "/erase", dependencies=[ADMIN])
async def erase_entries(ref: str, model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    """One `id`, or all that have a `value` in a `column`, whichever version's page the form was on."""
    form = fields.filled()
    if (key := form.pop("id", None)) is not None:
        author = context.author(parse_options(ErasureOptions, form).reason)
        erased = await context.service.run(erasure.erase_one, model["name"], key, author)
    else:
        options = parse_options(PruneOptions, _with_where(form, required=True))
        author = context.author(options.reason)
        erased = await context.service.run(erasure.erase_matching, model["name"], options, author)
    said = f"Erased {counted(erased['deleted'], 'prediction')}."
    if learnt_by := ", ".join(f"v{number}" for number in erased.get("learnt_by", ())):
        said += f" What {learnt_by} learnt from the erased rows stays: refit, and then delete {learnt_by}."
    return redirect(context, LEDGER.format(ref=ref), said)


def _with_where(form: Filled, required: bool = False) -> dict[str, Any]:
    """A form has two fields for the API's `where`."""
    options: dict[str, Any] = dict(form)
    column, value = options.pop("column", None), options.pop("value", None)
    if (required or column or value) and not (column and value and value.strip()):
        raise Invalid("bad_options", "Give both `column` and `value`.")
    return options | ({"where": [f"{column}:{value}"]} if column else {})


def _columns(model: dict[str, Any], shown: list[Any]) -> list[str]:
    """The model's inputs, and then the other columns that these entries were sent with."""
    sent = (name for entry in shown for name in entry["inputs"])
    return [name for name in dict.fromkeys([*(each["name"] for each in model["inputs"]), *sent]) if name != "id"]


def _to_entry(context: RequestContext, ref: str, form: Filled, flash: str) -> Response:
    return redirect(context, f"{LEDGER.format(ref=ref)}/entry?{urlencode({'id': form.get('id', '')})}", flash)
