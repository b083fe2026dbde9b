"""Listing, promoting and deleting versions, and asking one about its training rows or its inverse."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from app.errors import Conflict, Invalid, bad_rows, listed, quoted
from app.services import recipes
from app.services.catalog import check_ready, find_head, lock_head
from app.services.context import Context
from app.services.names import unknown_model, unknown_version
from app.services.options import InverseRequest, PageOptions
from app.services.pages import Export, Page, name_cursor, number_cursor, page_of, records
from app.services.recipes import VersionReport
from app.services.repeats import completed, used_fields
from app.services.training import Training
from app.stats.columns import Cells, Column, Field, Frame, match_name, normal_text, take
from app.stats.inverse import Solution, solve
from app.stats.residuals import residuals as residuals_of
from app.storage import ledger, models, recorded, versions
from app.storage.blocks import RUN_ROWS
from app.storage.models import Head
from app.storage.recorded import Recorded
from app.storage.transaction import Transaction
from app.storage.versions import VersionRow
from app.tabular.sheet import read_cells


class Residual(TypedDict):
    """One training row, on the formula's scale. `row` counts the dataset's rows from 0."""

    row: int
    actual: float
    fitted: float
    residual: float
    leverage: float | None
    cooks_distance: float | None


class Inverse(TypedDict):
    """The values of `solve_for` at which the model gives the target, ascending."""

    model: str
    version: int
    solutions: list[Solution]


def describe(context: Context, ref: str) -> VersionReport:
    with context.database.read() as tx:
        head, number = find_head(tx, ref)
        return recipes.describe(tx, head, _row(tx, head, number))


def listing(context: Context, options: PageOptions) -> Page[VersionReport]:
    """Each name's live version, or its newest where none is live yet."""
    with context.database.read() as tx:
        heads = models.page(tx, name_cursor(options), options.limit + 1)
        return page_of(
            heads, options.limit, lambda head: recipes.describe(tx, head, _row(tx, head, None)), lambda head: head.name
        )


def versions_of(context: Context, name: str, options: PageOptions) -> Page[VersionReport]:
    with context.database.read() as tx:
        head, _ = find_head(tx, name)
        rows = versions.page(tx, head.id, number_cursor(options), options.limit + 1)
        return page_of(rows, options.limit, lambda row: recipes.describe(tx, head, row), lambda row: row.number)


def promote(context: Context, name: str, number: int) -> VersionReport:
    with context.database.write() as tx:
        head, _ = lock_head(tx, name)
        row = _row(tx, head, number)
        if check_ready(tx, head, number) != head.live_version:
            models.promote(tx, head, number)
        report = recipes.describe(tx, head._replace(live_version=number), row)
    context.catalog.forget()
    return report


def delete(context: Context, ref: str, force: bool) -> None:
    with context.database.write() as tx:
        head, number = lock_head(tx, ref)
        if number is not None and number == head.live_version:
            raise Conflict(
                "live_version", f"{ref} is live. Promote another version first, or delete {head.name} whole."
            )
        has_entries = recorded.has_entries(tx, head.id, number)
        if not force and (has_entries or (number is None and head.pending)):
            kind = "predictions" if has_entries else "actuals"
            raise Conflict("has_predictions", f"{ref} has recorded {kind}. `force=true` deletes them with it.")
        if number is None:
            models.remove(tx, head)
        else:
            _delete_version(tx, head, _row(tx, head, number), has_entries)
    context.catalog.forget()


def _delete_version(tx: Transaction, head: Head, row: VersionRow, has_entries: bool) -> None:
    for run in range(head.next_position // RUN_ROWS + 1) if has_entries else ():
        entries = Recorded.run(tx, head.id, run).entries
        ledger.erase(tx, head, run, entries, entries["version"] == row.number)
    versions.remove(tx, row)
    models.revise(tx, head)


def _row(tx: Transaction, head: Head, number: int | None) -> VersionRow:
    number = number or head.live_version or versions.newest(tx, head.id)
    if number is None:
        raise unknown_model(head.name)
    row = versions.find(tx, head.id, number)
    if row is None:
        raise unknown_version(head.name, number)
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
    return Export(
        [Field(name, "number") for name in Residual.__annotations__], _residual_frames(context, ref, 0, 2**16)
    )


def _residual_frames(context: Context, ref: str, start: int, step: int) -> Iterator[Frame]:
    with context.database.read() as tx:
        version = context.catalog.version(tx, *find_head(tx, ref))
        rows = Training(context, tx, version).rows()
    model = version.model
    columns = list({model.response.name, *(field.name for field in used_fields(model))})
    parts = (
        residuals_of(model, first_row + offset, take(frame, slice(offset, offset + step)))
        for first_row, count, frame in rows.frames(columns, start)
        for offset in range(max(start - first_row, 0), count, step)
    )
    return (
        {
            name: Column("number", np.where(np.isfinite(part[name]), part[name], np.nan))
            for name in Residual.__annotations__
        }
        for part in parts
    )


def inverse(context: Context, ref: str, request: InverseRequest) -> Inverse:
    version = context.catalog.resolve(ref)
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
    solutions = solve(version.model, request.target, solve_for, completed(given.frame, others, 1), request.level)
    return {"model": version.name, "version": version.number, "solutions": solutions}
