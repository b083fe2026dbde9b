"""Reading the ledger back, and pruning it."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from app.columns import Column, Ints, SparseCells, time_text, time_texts
from app.errors import NotFound, quoted
from app.schemas.common import Page, microseconds
from app.schemas.ledger import Entry, LedgerOptions, Pruned, PruneOptions, Report
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.models.registry import lock_model
from app.services.names import unknown_model
from app.services.pagination import Record, number_cursor, zipped
from app.services.runtime.context import Context
from app.storage import models
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, refusals, writer
from app.storage.ledger.ids import NOT_FOUND, locate_reported, stored_id
from app.storage.ledger.reader import LedgerSlice

MAX_PAGE_BYTES = 8 * 2**20


def listing(context: Context, ref: str, options: LedgerOptions) -> Page[Entry]:
    """A page ends early once it holds `MAX_PAGE_BYTES` of inputs."""
    items: list[Entry] = []
    size = last = 0
    with open_snapshot(context, ref) as (ledger, number):
        for loaded, rows in selected_entries(ledger, number, options, number_cursor(options)):
            for piece in loaded.pieces(rows[: options.limit + 1 - len(items)]):
                positions = loaded.positions[piece].tolist()
                for position, found in zip(positions, entries_of(ledger, loaded, piece), strict=True):
                    if len(items) == options.limit or size > MAX_PAGE_BYTES:
                        return {"items": items, "next": str(last + 1)}
                    items.append(found)
                    size, last = size + len(msgspec.json.encode(found["inputs"])), position
    return {"items": items, "next": None}


def selected_entries(
    ledger: LedgerSnapshot, number: int | None, options: LedgerOptions, start: int
) -> Iterator[tuple[LedgerSlice, Ints]]:
    """The entries that a listing asks for, from position `start` on, by partition."""
    selection = Selection(number, microseconds(options.since), microseconds(options.until))
    for partition in ledger.partitions(selection, start):
        loaded, rows = ledger.load(partition, selection)
        rows = rows[loaded.positions[rows] >= start]
        if options.status:
            having = {"waiting": loaded.waiting, "resolved": ~np.isnan(loaded.actuals), "voided": loaded.voided}
            rows = rows[having[options.status][rows]]
        if len(rows):
            yield loaded, rows


def entry(context: Context, ref: str, prediction_id: str) -> Entry:
    with open_snapshot(context, ref) as (ledger, number):
        positions = locate_reported(ledger.tx, ledger.model_row.id, [stored_id(prediction_id)])
        for loaded, rows, _ in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions[positions != NOT_FOUND]):
            if number in (None, loaded.entries["version"][rows[0]]):
                return entries_of(ledger, loaded, rows)[0]
    raise NotFound("unknown_prediction", f"{ref} has no prediction with the id {quoted(prediction_id)}.")


def entries_of(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints) -> list[Entry]:
    stored, values = loaded.entries[rows], loaded.actuals[rows]
    inputs = [record for piece in loaded.pieces(rows) for record in _records(loaded, piece)]
    with np.errstate(over="ignore"):
        residuals = values - stored["prediction"]
    columns_by_name = {
        "id": loaded.ids(rows),
        "version": stored["version"].tolist(),
        "predicted_at": time_texts(stored["time"]),
        "inputs": inputs,
        **{name: stored[name].tolist() for name in ("prediction", "lower", "upper", "level", "extrapolated")},
        "actual": np.where(np.isnan(values), None, values).tolist(),  # type: ignore[call-overload]
        "voided": loaded.voided[rows].tolist(),
        "residual": residuals.tolist(),
        "history": _histories(loaded, rows),
    }
    entries: list[Any] = zipped(columns_by_name, columns_by_name.values())
    for found, subject in zip(entries, loaded.subject_names(rows) if ledger.has_subjects else (), strict=False):
        if subject is not None:
            found["subject"] = subject
    for found in entries:
        model = ledger.version(found["version"]).model
        if labels := model.outcome.labels:
            found["label"] = labels[found["prediction"] >= model.outcome.threshold]
            for step in (found, *found["history"]):
                step["actual"] = None if step["actual"] is None else labels[int(step["actual"])]
    return entries


def _records(loaded: LedgerSlice, piece: Ints) -> list[Record]:
    inputs: list[Any] = [None] * len(piece)
    for group in loaded.sparse_inputs(piece):
        columns = {
            name: cells if isinstance(cells, list) else Column("number", cells).cells()
            for name, cells in group.cells.items()
            if not isinstance(cells, SparseCells)
        }
        records = zipped(columns, columns.values()) or [{} for _ in group.rows]
        for name, cells in group.cells.items():
            if isinstance(cells, SparseCells):
                for row, value in zip(cells.rows, cells.values, strict=True):
                    records[row][name] = value
        for place, record in zip(group.rows.tolist(), records, strict=True):
            inputs[place] = record
    return inputs


def _histories(loaded: LedgerSlice, rows: Ints) -> list[list[Report]]:
    histories: dict[int, list[Report]] = {position: [] for position in loaded.positions[rows].tolist()}
    reports = loaded.reports[np.isin(loaded.reports["position"], loaded.positions[rows])]
    for (position, actual, _), time in zip(reports.tolist(), time_texts(reports["time"]), strict=True):
        if np.isnan(actual):
            histories[position][-1]["withdrawn_at"] = time
        elif actual == actuals.VOID:
            histories[position].append({"actual": None, "void": True, "recorded_at": time})
        else:
            histories[position].append({"actual": actual, "recorded_at": time})
    return list(histories.values())


def prune(context: Context, ref: str, options: PruneOptions, author: Author = NOBODY) -> Pruned:
    """Commits partition by partition, so that predictions go on. A request that is cut short can be sent again."""
    until = microseconds(options.until) or 0
    with open_snapshot(context, ref) as (ledger, number):
        selection = Selection(number, None, until)
        partitions = [partition.number for partition in ledger.partitions(selection)]
    pruned: Pruned = {"deleted": 0, "deleted_pending_actuals": 0}
    name, recorded = ledger.model_row.name, False

    def record_once(tx: Transaction, deleted: int) -> int:
        """The event commits with the first rows that go."""
        nonlocal recorded
        if deleted and not recorded:
            text = f"The ledger of {ref} was pruned of rows from before {time_text(until)}."
            events.record(tx, "ledger.pruned", text, author, name, number, until=time_text(until))
            recorded = True
        return deleted

    for partition in partitions:
        with context.database.write() as tx:
            model_row = models.lock(tx, ledger.model_row.id)
            if model_row is None:
                raise unknown_model(ref)
            loaded = LedgerSlice.partition(tx, model_row.id, partition)
            selected = selection.mask(loaded.entries) & (options.force | ~loaded.waiting)
            pruned["deleted"] += record_once(tx, writer.erase(tx, model_row, partition, loaded.entries, selected))
        context.database.yield_lock()
    if options.force and number is None:
        with context.database.write() as tx:
            pending = actuals.prune_pending(tx, lock_model(tx, ref)[0], until)
            pruned["deleted_pending_actuals"] = record_once(tx, pending)
    if refused := _prune_refused(context, ref, number, until, record_once):
        pruned["deleted_rows_refused"] = refused
    return pruned


def _prune_refused(
    context: Context, ref: str, number: int | None, until: int, record: Callable[[Transaction, int], int]
) -> int:
    total = 0
    while True:
        with context.database.write() as tx:
            deleted = record(tx, refusals.prune_some(tx, lock_model(tx, ref)[0].id, number, until))
        if not deleted:
            return total
        total += deleted
        context.database.yield_lock()
