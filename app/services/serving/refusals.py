"""What is recorded of a row that `on_error=skip` leaves without a prediction: when, why, and its inputs' bins."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Frame, Ints, Mask, match_levels
from app.services.models.model_columns import columns_for, with_missing_columns
from app.services.serving.row_errors import RowErrors
from app.stats.models.model import Model
from app.stats.monitoring.input_drift import bin_numbers
from app.storage.ledger.refusals import Refusals, hash_of
from app.tabular.request_table import RequestTable, read_cells

# Where only scoring a row alone names the column at fault, that is done for this many: the model's lock is held.
MAX_EXPLAINED = 100


def refusals_of(model: Model, table: RequestTable, errors: RowErrors, id_or_time: Mask, times: Ints) -> Refusals:
    """One for each bad row, shuffled, so that the last few of a large request are a fair sample of it.

    `id_or_time` marks the rows whose fault lies there, and not in their inputs.
    """
    assert errors.bad is not None
    rows = np.random.default_rng(0).permutation(np.flatnonzero(errors.bad))
    frame = _as_read(model, table)
    bins = np.zeros((len(rows), len(model.bins)), np.uint8)
    for place, name in enumerate(model.bins):
        bins[:, place] = bin_numbers(model.bins[name], frame[name][rows])
    causes, columns = _causes(model, table, frame, id_or_time)
    for row in rows[causes[rows] == "undefined"][:MAX_EXPLAINED].tolist():
        columns[row] = errors.first_of_row(row)["column"]
    causes = causes[rows]
    columns = columns[rows]
    return Refusals(times[rows], _id_hashes(table.ids, rows), causes, columns, bins)


def count_causes(model: Model, table: RequestTable, bad: Mask, id_or_time: Mask) -> dict[str, int]:
    """How many of the `bad` rows have each cause."""
    return dict(Counter(_causes(model, table, _as_read(model, table), id_or_time)[0][bad].tolist()))


def _as_read(model: Model, table: RequestTable) -> Frame:
    watched = [known.field() for known in model.watched]
    unread = {name: table.cells[name] for name in columns_for(watched, list(table.cells))}
    fields = [*model.inputs, *watched]
    sent = with_missing_columns(table.frame | read_cells(unread, table.count, watched).frame, fields, table.count)
    return {
        field.name: match_levels(sent[field.name], field.levels) if field.type == "text" else sent[field.name]
        for field in fields
    }


def _causes(model: Model, table: RequestTable, frame: Frame, id_or_time: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each row, were it refused: the cause, and the first column at fault where that shows without scoring it."""
    causes, columns = np.empty(table.count, object), np.full(table.count, None)
    causes[:] = "undefined"  # `np.full` would make a copy of the text for each row.
    for field in reversed(model.inputs):
        column = frame[field.name]
        if field.type == "text":
            unseen = ~np.isin(column.levels, field.levels)
            at = np.append(unseen, False)[column.values]
            causes[at], columns[at] = "unseen_level", field.name
        causes[column.missing()], columns[column.missing()] = "missing", field.name
    for error in reversed(table.errors):
        causes[error["row"] or 0], columns[error["row"] or 0] = "unreadable", error["column"]
    causes[id_or_time], columns[id_or_time] = "id_or_time", None
    return causes, columns


def _id_hashes(ids: list[str | None] | None, rows: Ints) -> Ints | None:
    """A row with an empty id is known again by its place among the request's other ids."""
    if ids is None or not any(ids):
        return None
    request = hash_of("\0".join(filter(None, ids))) if None in ids else 0
    return np.fromiter((hash_of(ids[row] or f"\0{request} {row}") for row in map(int, rows)), np.int64, len(rows))


def times_of_refused(times: Ints, readable: Mask, now: int) -> Ints:
    """In history, a row with no usable time takes its neighbour's. Dated now, it would pass for the latest traffic."""
    known = np.flatnonzero(readable)
    if not len(known):
        return np.full(len(times), now)
    neighbours: Ints = times[known[np.searchsorted(known, np.arange(len(times))).clip(max=len(known) - 1)]]
    return neighbours
