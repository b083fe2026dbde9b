"""Listing, promoting and deleting versions, and asking one about its training rows, effects or inverse."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from app.columns import Cells, Column, Field, Floats, Frame, Ints, match_name, normal_text, take
from app.errors import Conflict, Invalid, bad_rows, listed, quoted
from app.schemas.common import Page, PageOptions
from app.schemas.effects import Effects
from app.schemas.models import Inverse, InverseRequest, Residual, VersionReport
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.models import fit_spec
from app.services.models.leakage import LeakageFilter
from app.services.models.model_columns import used_fields, with_missing_columns
from app.services.models.registry import check_served_here, find_model, lock_model
from app.services.names import parse_ref, unknown_model, unknown_version
from app.services.pagination import Export, name_cursor, number_cursor, page_of, records
from app.services.runtime.context import Context
from app.stats.inference.effects import effects as effects_of
from app.stats.inference.influence import residuals as residuals_of
from app.stats.models.inverse import solve
from app.stats.models.report import left_side
from app.storage import models, versions
from app.storage.db.transaction import Transaction
from app.storage.ledger import reader, refusals, writer
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.locks import ledger_transaction
from app.storage.ledger.reader import LedgerSlice
from app.storage.models import ModelRow
from app.storage.versions import VersionRow
from app.tabular.request_table import read_cells

_RESIDUAL = list(Residual.__annotations__)


def describe(context: Context, ref: str) -> VersionReport:
    with context.database.read() as tx:
        return _describe(tx, *find_model(tx, ref))


def _describe(tx: Transaction, model_row: ModelRow, number: int | None) -> VersionReport:
    return fit_spec.describe(tx, model_row, _row(tx, model_row, number))


def listing(context: Context, options: PageOptions, only: str | None = None) -> Page[VersionReport]:
    """Each model's live version, or its newest where none is live yet."""
    with context.database.read() as tx:
        rows = models.page(tx, name_cursor(options), options.limit + 1, only)
        return page_of(rows, options.limit, lambda row: _describe(tx, row, None), lambda row: row.name)


def versions_of(context: Context, name: str, options: PageOptions) -> Page[VersionReport]:
    with context.database.read() as tx:
        model_row, _ = find_model(tx, name)
        rows = versions.page(tx, model_row.id, number_cursor(options), options.limit + 1)
        return page_of(rows, options.limit, lambda row: fit_spec.describe(tx, model_row, row), lambda row: row.number)


def delete(context: Context, ref: str, force: bool, author: Author = NOBODY) -> None:
    """A version's entries are erased in steps, and it goes last. A request that is cut short can be sent again."""
    erased = _erase_in_steps(context, ref) if force and parse_ref(ref)[1] is not None else None
    with _deleting(context, ref) as (tx, model_row, number):
        has_entries = reader.has_entries(tx, model_row.id, number) if erased is None else False
        if not force and (has_entries or (number is None and model_row.pending)):
            kind = "predictions" if has_entries else "actuals"
            raise Conflict("has_predictions", f"{ref} has recorded {kind}. `force=true` deletes them with it.")
        if number is None:
            models.remove(tx, model_row)
            events.record(tx, "model.deleted", f"{model_row.name} was deleted.", author, model_row.name)
        else:
            if erased:
                start = erased.next_position if erased.id == model_row.id else 0
                for positions in _entries_of(tx, model_row, number, start):
                    writer.erase_at(tx, model_row, positions)
            delete_version(tx, model_row, _row(tx, model_row, number), author)
    context.registry.invalidate()


@contextmanager
def _deleting(context: Context, ref: str) -> Iterator[tuple[Transaction, ModelRow, int | None]]:
    with ledger_transaction(context.database, parse_ref(ref)[0], write=True) as tx:
        model_row, number = lock_model(tx, ref)
        if number is not None and number == model_row.live_version:
            raise Conflict(
                "live_version", f"{ref} is live. Promote another version first, or delete {model_row.name} whole."
            )
        yield tx, model_row, number
    context.database.yield_lock()


def _erase_in_steps(context: Context, ref: str) -> ModelRow:
    """Erases what a version has recorded so far, and gives its model as it was then."""
    with _deleting(context, ref) as (_, before, number):
        assert number is not None
    with context.database.read() as tx:
        steps = list(_entries_of(tx, before, number, 0)) if reader.has_entries(tx, before.id, number) else []
    for positions in steps:
        with _deleting(context, ref) as (tx, model_row, _):
            if model_row.id != before.id:
                raise unknown_model(before.name)
            writer.erase_at(tx, model_row, positions)
    while True:
        with _deleting(context, ref) as (tx, model_row, _):
            if not refusals.prune_some(tx, model_row.id, number, None):
                return before


def _entries_of(tx: Transaction, model_row: ModelRow, number: int, start: int) -> Iterator[Ints]:
    """The positions of a version's entries from `start` on, in steps to erase."""
    for partition in range(start // PARTITION_ROWS, model_row.next_position // PARTITION_ROWS + 1):
        entries = LedgerSlice.partition(tx, model_row.id, partition).entries
        yield from writer.in_steps(tx, model_row.id, entries["position"][entries["version"] == number])


def delete_version(tx: Transaction, model_row: ModelRow, row: VersionRow, author: Author) -> None:
    """Of one that has no entries."""
    while refusals.prune_some(tx, model_row.id, row.number, None):
        pass
    versions.remove(tx, row)
    models.revise(tx, model_row)
    text = f"{model_row.name}:{row.number} was deleted."
    events.record(tx, "version.deleted", text, author, model_row.name, row.number)


def _row(tx: Transaction, model_row: ModelRow, number: int | None) -> VersionRow:
    number = number or model_row.live_version or versions.newest(tx, model_row.id)
    if number is None:
        raise unknown_model(model_row.name)
    row = versions.find(tx, model_row.id, number)
    if row is None:
        raise unknown_version(model_row.name, number)
    return row


def residuals(context: Context, ref: str, options: PageOptions) -> Page[Residual]:
    start = number_cursor(options)
    found: list[Any] = []
    for frame in _residual_frames(context, ref, start, max(2 * options.limit, 1000)):
        found += records(take(frame, slice(options.limit + 1 - len(found))))
        if len(found) > options.limit:
            break
    return page_of(found, options.limit, lambda row: row, lambda row: row["row"] + 1)


def export_residuals(context: Context, ref: str) -> Export:
    return Export([Field(name, "number") for name in _RESIDUAL], _residual_frames(context, ref, 0, 2**16))


def _residual_frames(context: Context, ref: str, start: int, step: int) -> Iterator[Frame]:
    with context.database.read() as tx:
        version = context.registry.version(tx, *find_model(tx, ref))
        rows = LeakageFilter(context, tx, version).rows()
    model = version.model
    columns = list({model.outcome.column.name, *(field.name for field in used_fields(model))})
    parts = (
        residuals_of(model, first_row + offset, take(frame, slice(offset, offset + step)))
        for first_row, count, frame in rows.frames(columns, start)
        for offset in range(max(start - first_row, 0), count, step)
    )
    return ({name: _finite(part[name]) for name in _RESIDUAL} for part in parts)


def _finite(values: Floats) -> Column:
    return Column("number", np.where(np.isfinite(values), values, np.nan))


def effects(context: Context, ref: str) -> Effects:
    version = context.registry.resolve(ref)
    check_served_here(version, "the effects of its inputs are not known here")
    scale = left_side(version.model.outcome)
    return {"model": version.name, "version": version.number, "scale": scale, "effects": effects_of(version.model)}


def inverse(context: Context, ref: str, request: InverseRequest) -> Inverse:
    version = context.registry.resolve(ref)
    check_served_here(version, "it can't be solved for an input here")
    fields = used_fields(version.model)
    names = [field.name for field in fields]
    solve_for = match_name(request.solve_for, names) or request.solve_for
    others = [field for field in fields if field.name != solve_for]
    for name in request.given:
        if match_name(name, names) in (None, solve_for):
            detail = f"`given` takes the other inputs, and not {quoted(name)}."
            raise Invalid("bad_options", f"{detail} They are: {listed([field.name for field in others]) or 'none'}.")
    cells: Cells = {normal_text(name): [value] for name, value in request.given.items()}
    given = read_cells(cells, 1, others)
    if given.errors:
        raise bad_rows(given.errors)
    solutions = solve(
        version.model, request.target, solve_for, with_missing_columns(given.frame, others, 1), request.level
    )
    return {"model": version.name, "version": version.number, "solutions": solutions}
