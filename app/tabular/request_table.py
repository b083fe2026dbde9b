"""Rows to predict, and actuals: a whole table in memory, read by the fields that a model has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from app.columns import Cells, Column, Field, Floats, Frame, Mask, SparseCells, match_names
from app.errors import Notice, RowError
from app.schemas.reading import Reading, ReadOptions
from app.settings import Settings
from app.tabular.formats.json import is_sparse, json_batch, json_table, ndjson_batch
from app.tabular.ids import read_ids
from app.tabular.lines import Lines
from app.tabular.types.batches import Batch, no_rows
from app.tabular.types.cells import text_of
from app.tabular.types.chunks import exact_numbers
from app.tabular.types.reader import IDS, TypedTable, open_table
from app.tabular.upload import Source, check_rows, check_size

_NO_OPTIONS = ReadOptions()


@dataclass(slots=True)
class RequestTable:
    """`frame` has each field that the table has, with its bad cells missing and listed in `errors`.

    `cells` is the whole rows, for the ledger, in a form that `read_cells` reads back the same.
    `ids` is None where the table has no such column, and `reading` and `lines` are None for JSON.
    `uneven_rows` gives the rows as they were sent, where they differ in their keys, while their source is open.
    """

    count: int
    frame: Frame
    errors: list[RowError]
    ids: list[str | None] | None
    cells: Cells
    warnings: list[Notice]
    reading: Reading | None
    lines: Lines | None = None
    uneven_rows: Callable[[], Sequence[dict[str, Any]]] = tuple


def read_request_table(
    source: Source,
    options: ReadOptions,
    settings: Settings,
    fields: Sequence[Field],
    id_column: str | None,
    keep_cells: bool = True,
) -> RequestTable:
    """Any table. A missing cell, an absent column or an unseen level is for the caller to handle."""
    if source.format == "json":
        batch = json_batch(source, settings)
        check_rows(batch.count, settings)
        if not batch.count:
            raise no_rows()
        return _from_json(batch, options, settings, fields, id_column, keep_cells)

    raw = open_table(source, options, settings)
    if source.format == "ndjson":
        raw.batches = partial(_while_dense, raw.batches)
    table = TypedTable(raw, options, settings, fields, True, id_column)
    try:
        frame, errors = _concatenated(table)
    except _MostlyEmpty:
        read = _from_json(ndjson_batch(source, settings), options, settings, fields, id_column, keep_cells)
        return replace(read, reading=raw.reading)
    if source.format in ("parquet", "xlsx"):  # These hold a text once, however many cells have it.
        texts = sum(int(column.text_lengths().sum()) for column in frame.values() if column.type == "text")
        check_size(texts, source.limit, settings)
    ids = None
    if id_column and IDS in frame:
        frame.setdefault(id_column, frame[IDS])
        ids, bad_ids = read_ids(frame.pop(IDS).cells(), id_column)
        errors += map(table.raw.lines.error, bad_ids)
    cells: Cells = {name: _ledger_cells(column) for name, column in frame.items()} if keep_cells else {}
    wanted = {field.name: frame[field.name] for field in fields if field.name in frame}
    errors.sort(key=itemgetter("row"))
    read = RequestTable(table.rows, wanted, errors, ids, cells, table.warnings, table.raw.reading, table.raw.lines)
    if source.format == "ndjson":
        read.uneven_rows = lambda: ndjson_batch(source, settings).uneven_rows
    return read


def absent_keys(table: RequestTable, names: Sequence[str]) -> dict[str, tuple[Mask, Mask]]:
    """For these fields: the uneven rows that lack the key by which the table has each, and those that spell it anew."""
    rows = table.uneven_rows()[: table.count]
    keys, found = dict.fromkeys(chain.from_iterable(rows)), {}
    for name, given in match_names(names, list(dict.fromkeys(map(text_of, keys)))).items():
        own = {key for key in keys if text_of(key) == given}
        others = {key for key in keys.keys() - own if match_names([name], [text_of(key)])}
        absent = np.array([row.keys().isdisjoint(own) for row in rows])
        found[name] = absent, absent & [not row.keys().isdisjoint(others) for row in rows]
    return found


class _MostlyEmpty(Exception):
    """The rows have so many keys between them that they must be kept sparse."""


def _while_dense(batches: Callable[[], Iterator[Batch]]) -> Iterator[Batch]:
    names: set[str] = set()
    rows = filled = 0
    for batch in batches():
        names.update(batch.columns)
        rows += batch.count
        filled += sum(len(raw.rows if isinstance(raw, SparseCells) else raw) for raw in batch.columns.values())
        if is_sparse(rows, len(names), filled):
            raise _MostlyEmpty
        yield batch


def read_cells(
    cells: Cells, count: int, fields: Sequence[Field], id_column: str | None = None, keep_cells: bool = False
) -> RequestTable:
    """Columns that are already apart, as the ledger and tensors have them. No cell makes it raise."""
    frame = {
        field.name: Column("number", values)
        for field in fields
        if field.type == "number" and isinstance(values := cells.get(field.name), np.ndarray)
    }
    if len(frame) == len(fields) and not (id_column and match_names([id_column], cells)):
        return RequestTable(count, frame, [], None, cells, [], None)
    return _from_json(Batch(count, cells), _NO_OPTIONS, None, fields, id_column, keep_cells)


def _from_json(
    batch: Batch,
    options: ReadOptions,
    settings: Settings | None,
    fields: Sequence[Field],
    id_column: str | None,
    keep_cells: bool,
) -> RequestTable:
    """Types only the fields. The other columns are kept as they were sent."""
    found = match_names((field.name for field in fields), batch.columns)
    wanted = Batch(batch.count, {name: batch.columns[given] for name, given in found.items()})
    if not batch.count:
        types = {field.name: field.type for field in fields}
        frame = {name: Column.of_missing(types[name], 0) for name in found}
        return RequestTable(0, frame, [], None, dict(batch.columns), [], None)
    table = TypedTable(json_table(wanted), options, settings, fields, request=True)
    frame, errors = _concatenated(table)
    if options.totals_row:
        batch = batch.part(0, table.rows)
    ids = None
    for name, given in match_names([id_column] if id_column else [], batch.columns).items():
        values = batch.columns[given]
        values = values.dense() if isinstance(values, SparseCells) else values
        ids, bad_ids = read_ids(values if isinstance(values, list) else values.tolist(), name)
        errors += bad_ids
    cells: Cells = {}
    if keep_cells:
        names = {given: name for name, given in found.items()}
        for given, values in batch.columns.items():
            cells[names.get(given, given)] = _ledger_cells(frame[names[given]]) if given in names else as_sent(values)
    errors.sort(key=itemgetter("row"))
    return RequestTable(
        table.rows, frame, errors, ids, cells, table.warnings, None, None, partial(tuple, batch.uneven_rows)
    )


def _concatenated(table: TypedTable) -> tuple[Frame, list[RowError]]:
    chunks = list(table.chunks())
    frame = {name: Column.joined([chunk.frame.pop(name) for chunk in chunks]) for name in table.plans}
    return frame, [error for chunk in chunks for error in chunk.errors]


def _ledger_cells(column: Column) -> Floats | list[Any]:
    return column.values if column.type == "number" else column.cells()


def as_sent(values: Floats | list[Any] | SparseCells) -> Floats | list[Any] | SparseCells:
    numbers = exact_numbers(values) if isinstance(values, list) and type(values[0]) is not str else None
    return values if numbers is None else numbers
