"""Storing, appending to, reading and deleting datasets."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from app.columns import Field, take, time_text
from app.errors import Conflict, NotFound, Notice, listed, quoted
from app.schemas.common import Page, PageOptions, RawOptions, parse_options
from app.schemas.datasets import DatasetReport
from app.schemas.reading import Reading, ReadOptions
from app.services.datasets.stored_rows import StoredRows, StoredTable
from app.services.idempotency import IdempotencyKey, stored_result, write_once
from app.services.names import NAME, check_name
from app.services.pagination import Export, Record, name_cursor, number_cursor, page_of, records
from app.services.runtime.context import Context
from app.services.runtime.preemption import preemption_point
from app.stats.monitoring.fingerprints import hashes
from app.storage import dataset_chunks, datasets, versions
from app.storage.datasets import DatasetRow
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.formats import StoredColumn, StoredDescription
from app.tabular.lines import MAX_STORED_KNOTS, Lines
from app.tabular.summary import ColumnSummary
from app.tabular.upload import Upload, opened


class Description(msgspec.Struct):
    columns: list[ColumnSummary]
    warnings: list[Notice]
    reading: Reading
    lines: Lines

    @classmethod
    def of(cls, row: DatasetRow) -> "Description":
        stored = msgspec.json.decode(row.description, type=StoredDescription)
        columns = [ColumnSummary(**asdict(column)) for column in stored.columns]
        return cls(columns, stored.warnings, stored.reading, Lines(stored.lines))

    def to_json(self) -> str:
        columns = [StoredColumn(**asdict(column)) for column in self.columns]
        return as_json(StoredDescription(columns, self.warnings, self.reading, self.lines.knots[:MAX_STORED_KNOTS]))

    def fields(self) -> list[Field]:
        return [column.field() for column in self.columns]

    def merged(self, later: "Description") -> "Description":
        columns = [earlier.merged(column) for earlier, column in zip(self.columns, later.columns, strict=True)]
        warnings = [*later.warnings, *(warning for warning in self.warnings if warning not in later.warnings)]
        return Description(columns, warnings[:100], later.reading, self.lines)


class Dataset(NamedTuple):
    """A dataset with the rows that it had when it was looked up."""

    id: int
    name: str
    table: StoredTable
    lines: Lines


class StoreResult(NamedTuple):
    """`created` is false where the same content was stored already."""

    report: DatasetReport
    created: bool


def find(tx: Transaction, name: str) -> DatasetRow:
    row = datasets.find(tx, name) if NAME.fullmatch(name) else None
    if row is None:
        raise _unknown(name)
    return row


def snapshot(tx: Transaction, row: DatasetRow) -> Dataset:
    chunks = dataset_chunks.chunks_of(tx, row.id, row.rows)
    description = Description.of(row)
    return Dataset(row.id, row.name or "", StoredTable(chunks, description.fields()), description.lines)


def store(context: Context, name: str, upload: Upload, query: RawOptions, replace: str | None = None) -> StoreResult:
    """`replace` is the `revision` of a dataset of this name, which goes in the commit that stores the new one."""
    check_name(name)
    with _staged(context, upload, query, None) as (staged, description):
        with context.database.write() as tx:
            if replace:
                _remove_unused(tx, name, replace)
            created = datasets.create(tx, name, staged.rows, description.to_json())
            if created:
                staged.publish(tx, created.id, 0)
                return StoreResult(_report(created, description), created=True)
            row = find(tx, name)
            stored = snapshot(tx, row).table
        sent = StoredTable(staged.chunks, description.fields())
        if stored.rows != sent.rows or _column_hashes(context, stored) != _column_hashes(context, sent):
            raise Conflict(
                "dataset_exists",
                f"The dataset {name} exists with other content, and is never overwritten. "
                f"Use another name, append with POST /v1/datasets/{name}/rows, or delete it first.",
            )
        return StoreResult(_report(row, Description.of(row)), created=False)


def revision(report: DatasetReport) -> str:
    """Changes when the dataset is appended to or replaced."""
    return f"{report['created_at']}/{report['rows']}"


def _remove_unused(tx: Transaction, name: str, seen: str) -> None:
    found = datasets.find(tx, name)
    row = found and datasets.lock(tx, found.id)
    if not row:
        return
    if fitted := versions.fitted_on(tx, row.id):
        detail = f"The dataset {name} is what {listed(fitted)} was fitted on, so it can't be replaced."
        raise Conflict("dataset_in_use", f"{detail} Give another `name`, or delete the dataset first.")
    if revision(_report(row, Description.of(row))) != seen:
        detail = f"The dataset {name} has changed meanwhile, and now has {row.rows:,} rows."
        raise Conflict("dataset_exists", f"{detail} Give another `name`, or replace it all the same.")
    datasets.remove(tx, row.id)


def append(context: Context, name: str, upload: Upload, query: RawOptions, key: IdempotencyKey | None) -> DatasetReport:
    replayed: DatasetReport | None = stored_result(context, key)
    if replayed:
        return replayed
    with context.database.read() as tx:
        before = find(tx, name)

    def publish() -> DatasetReport:
        row = datasets.lock(tx, before.id)
        if row is None:
            raise _unknown(name)
        whole = Description.of(row).merged(added)
        staged.publish(tx, row.id, row.rows)
        datasets.grow(tx, row.id, row.rows + staged.rows, whole.to_json())
        return _report(row._replace(rows=row.rows + staged.rows), whole)

    known = Description.of(before).columns
    with _staged(context, upload, query, known) as (staged, added), context.database.write() as tx:
        return write_once(tx, key, publish)


def describe(context: Context, name: str) -> DatasetReport:
    with context.database.read() as tx:
        row = find(tx, name)
    return _report(row, Description.of(row))


def listing(context: Context, options: PageOptions) -> Page[DatasetReport]:
    with context.database.read() as tx:
        rows = datasets.page(tx, name_cursor(options), options.limit + 1)
    return page_of(rows, options.limit, lambda row: _report(row, Description.of(row)), lambda row: row.name)


def rows(context: Context, name: str, options: PageOptions) -> Page[Record]:
    table = _table(context, name)
    start = number_cursor(options)
    stop = start + options.limit
    items = []
    for first_row, count, frame in StoredRows(context, [table]).frames([field.name for field in table.fields], start):
        items += records(take(frame, slice(max(start - first_row, 0), stop - first_row)))
        if first_row + count >= stop:
            break
    return {"items": items, "next": str(stop) if stop < table.rows else None}


def export(context: Context, name: str) -> Export:
    table = _table(context, name)
    frames = StoredRows(context, [table]).frames([field.name for field in table.fields])
    return Export(table.fields, (frame for _, _, frame in frames))


def _table(context: Context, name: str) -> StoredTable:
    with context.database.read() as tx:
        return snapshot(tx, find(tx, name)).table


@contextmanager
def _staged(
    context: Context, upload: Upload, query: RawOptions, known: Sequence[ColumnSummary] | None
) -> Iterator[tuple[dataset_chunks.StagedRows, Description]]:
    from app.tabular.dataset import read_dataset

    with opened(upload, context.settings, dataset=True) as source, dataset_chunks.staging(context.database) as staged:
        options = parse_options(ReadOptions, query, source.options)
        table = read_dataset(source, options, context.settings, known, preemption_point)
        for frame in table.chunks(staged.clear):
            preemption_point()
            staged.add(list(frame.values()))
        yield staged, Description(table.columns, table.warnings, table.reading, table.lines)


def _column_hashes(context: Context, table: StoredTable) -> dict[tuple[str, str], bytes]:
    """The same for the same content, whatever the order of its columns and however it was cut into chunks."""
    hashers = {field.name: hashlib.sha256() for field in table.fields}
    for _, _, frame in StoredRows(context, [table]).frames(list(hashers)):
        for name, column in frame.items():
            hashers[name].update(hashes(column).tobytes())
    return {(field.name, field.type): hashers[field.name].digest() for field in table.fields}


def _report(row: DatasetRow, description: Description) -> DatasetReport:
    return {
        "name": row.name or "",
        "rows": row.rows,
        "created_at": time_text(row.created_at),
        "columns": [column.describe() for column in description.columns],
        "warnings": description.warnings,
        "reading": description.reading,
    }


def _unknown(name: str) -> NotFound:
    return NotFound("unknown_dataset", f"There is no dataset {quoted(name)}. GET /v1/datasets lists them.")
