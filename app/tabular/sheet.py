"""Rows to predict, and actuals: a whole table in memory, read by the fields that a model has."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from app.errors import Notice, RowError
from app.settings import Settings
from app.stats.columns import Cells, Column, Field, Floats, Frame
from app.tabular.batches import Batch, exact_numbers, no_rows
from app.tabular.dates import iso_time
from app.tabular.ids import plain_ids, read_ids
from app.tabular.json_rows import json_batch, json_grid
from app.tabular.options import Reading, ReadOptions
from app.tabular.spelling import text_of
from app.tabular.typed import IDS, TypedTable, grid_of, matches
from app.tabular.upload import Source, check_rows

_NO_OPTIONS = ReadOptions()
_NUMBERS = frozenset((float, int))
# Rows with more extra columns go the long way, where the limit on columns is checked.
_PLAIN_EXTRAS = 64


@dataclass(slots=True)
class Sheet:
    """`frame` has each field that the table has, with its bad cells missing and listed in `errors`.

    `cells` is the whole rows, for the ledger, in a form that `read_cells` reads back the same.
    `ids` is None where the table has no such column, and `reading` is None for JSON.
    """

    count: int
    frame: Frame
    errors: list[RowError]
    ids: list[str | None] | None
    cells: Cells
    warnings: list[Notice]
    reading: Reading | None


def read_sheet(
    source: Source,
    options: ReadOptions,
    settings: Settings,
    fields: Sequence[Field],
    id_column: str | None,
    keep_cells: bool = True,
) -> Sheet:
    """Any table. A missing cell, an absent column or an unseen level is for the caller to judge."""
    if source.format == "json":
        batch = json_batch(source, settings)
        check_rows(batch.count, settings)
        if not batch.count:
            raise no_rows()
        return _json_sheet(batch, options, settings, fields, id_column, keep_cells)

    table = TypedTable(grid_of(source, options, settings), options, settings, fields, True, id_column)
    frame, errors = _whole(table)
    ids = None
    if id_column and IDS in frame:
        frame.setdefault(id_column, frame[IDS])
        ids, bad_ids = read_ids(frame.pop(IDS).cells(), id_column)
        errors += bad_ids
    cells = {name: _kept(column) for name, column in frame.items()} if keep_cells else {}
    wanted = {field.name: frame[field.name] for field in fields if field.name in frame}
    errors.sort(key=itemgetter("row"))
    return Sheet(table.rows, wanted, errors, ids, cells, table.warnings, table.grid.reading)


def read_cells(cells: Cells, count: int, fields: Sequence[Field], id_column: str | None = None) -> Sheet:
    """Columns that are already apart, as the ledger and tensors have them. No cell makes it raise."""
    return _json_sheet(Batch(count, cells), _NO_OPTIONS, None, fields, id_column, True)


def _json_sheet(
    batch: Batch,
    options: ReadOptions,
    settings: Settings | None,
    fields: Sequence[Field],
    id_column: str | None,
    keep_cells: bool,
) -> Sheet:
    """Types only the fields. The other columns are kept as they were sent."""
    found = matches((field.name for field in fields), batch.columns)
    wanted = Batch(batch.count, {name: batch.columns[given] for name, given in found.items()})
    if not batch.count:
        types = {field.name: field.type for field in fields}
        frame = {name: Column(types[name], np.zeros(0, np.int32 if types[name] == "text" else float)) for name in found}
        return Sheet(0, frame, [], None, dict(batch.columns), [], None)
    table = TypedTable(json_grid(wanted), options, settings, fields, request=True)
    frame, errors = _whole(table)
    if options.totals_row:
        batch = batch.part(0, table.rows)
    ids = None
    for name, given in matches([id_column] if id_column else [], batch.columns).items():
        values = batch.columns[given]
        ids, bad_ids = read_ids(values if isinstance(values, list) else values.tolist(), name)
        errors += bad_ids
    cells: Cells = {}
    if keep_cells:
        names = {given: name for name, given in found.items()}
        for given, values in batch.columns.items():
            cells[names.get(given, given)] = _kept(frame[names[given]]) if given in names else _as_sent(values)
    errors.sort(key=itemgetter("row"))
    return Sheet(table.rows, frame, errors, ids, cells, table.warnings, None)


def _whole(table: TypedTable) -> tuple[Frame, list[RowError]]:
    chunks = list(table.chunks())
    frame = {name: Column.joined([chunk.frame.pop(name) for chunk in chunks]) for name in table.plans}
    return frame, [error for chunk in chunks for error in chunk.errors]


def _kept(column: Column) -> Floats | list[Any]:
    return column.values if column.type == "number" else column.cells()


def _as_sent(values: Floats | list[Any]) -> Floats | list[Any]:
    numbers = exact_numbers(values) if isinstance(values, list) and type(values[0]) is not str else None
    return values if numbers is None else numbers


def read_plain(rows: list[Any], fields: Sequence[Field], id_column: str | None) -> Sheet | None:
    """The short way for JSON rows that need no judgement, with the result of `read_sheet`; else None.

    All rows have the same keys, and each field under its exact name with a clean value of its own JSON type (or an
    ISO time). So no row's reading depends on another's, and rows of several requests can be read together.
    """
    if not rows or type(first := rows[0]) is not dict:
        return None
    if len(rows) > 1 and (set(map(type, rows)) != {dict} or len(set(map(len, rows))) > 1):
        return None
    frame: Frame = {}
    cells: Cells = dict.fromkeys(first)  # type: ignore[assignment]
    ids = None
    try:
        if names := [field.name for field in fields if field.type == "number"]:
            get = itemgetter(*names)
            flat = list(map(get, rows) if len(names) == 1 else chain.from_iterable(map(get, rows)))
            if not _NUMBERS.issuperset(map(type, flat)):
                return None
            numbers = np.frombuffer(array("d", flat)).reshape(-1, len(names)).T
            for name, values in zip(names, numbers.copy() if len(rows) > 1 else numbers):  # noqa: B905
                frame[name] = Column("number", values)
                cells[name] = values
        if len(names) < len(fields):
            for field in fields:
                if field.type != "number":
                    sent = [row[field.name] for row in rows]
                    if (column := _plain_column(sent, field)) is None:
                        return None
                    frame[field.name], cells[field.name] = column, column.cells() if field.type == "datetime" else sent
        if len(first) > len(frame):
            if len(first) > len(frame) + _PLAIN_EXTRAS:
                return None
            for name in first.keys() - frame.keys():
                if not (name.isprintable() and 0 < len(name) <= 100 and name == text_of(name)):
                    return None
                cells[name] = _as_sent([row[name] for row in rows])
        if id_column in first:
            if (ids := plain_ids([row[id_column] for row in rows])) is None:
                return None
        elif id_column and id_column.casefold() in map(str.casefold, first):
            return None
    except (KeyError, OverflowError):
        return None
    return Sheet(len(rows), frame, [], ids, cells, [], None)


def _plain_column(sent: list[Any], field: Field) -> Column | None:
    if set(map(type, sent)) != {bool if field.type == "boolean" else str}:
        return None
    if field.type == "text":
        column = Column.of_text(sent)
        return column if all(level and level == text_of(level) for level in column.levels) else None
    values = np.array(sent if field.type == "boolean" else list(map(iso_time, sent)), dtype=np.float64)
    return None if field.type == "datetime" and np.isnan(values).any() else Column(field.type, values)
