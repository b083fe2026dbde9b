"""Reading the ledger back, and pruning it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.columns import Column, Ints, time_texts
from app.errors import NotFound, quoted
from app.schemas.common import Page, microseconds
from app.schemas.ledger import Entry, LedgerOptions, Pruned, PruneOptions, Report
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.models.registry import lock_model
from app.services.names import unknown_model
from app.services.pagination import number_cursor, page_of, zipped
from app.services.runtime.context import Context
from app.storage import models
from app.storage.ledger import actuals, writer
from app.storage.ledger.ids import NOT_FOUND, locate, stored_id
from app.storage.ledger.reader import LedgerSlice


def listing(context: Context, ref: str, options: LedgerOptions) -> Page[Entry]:
    found: list[tuple[int, Entry]] = []
    with open_snapshot(context, ref) as (ledger, number):
        for loaded, rows in selected_entries(ledger, number, options, number_cursor(options)):
            rows = rows[: options.limit + 1 - len(found)]
            found += zip(loaded.positions[rows].tolist(), entries_of(ledger, loaded, rows), strict=True)
            if len(found) > options.limit:
                break
    return page_of(found, options.limit, lambda pair: pair[1], lambda pair: pair[0] + 1)


def selected_entries(
    ledger: LedgerSnapshot, number: int | None, options: LedgerOptions, start: int
) -> Iterator[tuple[LedgerSlice, Ints]]:
    """The entries that a listing asks for, from position `start` on, by partition."""
    selection = Selection(number, microseconds(options.since), microseconds(options.until))
    for partition in ledger.partitions(selection, start):
        loaded, rows = ledger.load(partition, selection)
        rows = rows[loaded.positions[rows] >= start]
        if options.status:
            rows = rows[np.isnan(loaded.actuals[rows]) == (options.status == "waiting")]
        if len(rows):
            yield loaded, rows


def entry(context: Context, ref: str, prediction_id: str) -> Entry:
    with open_snapshot(context, ref) as (ledger, number):
        positions = locate(ledger.tx, ledger.model_row.id, [stored_id(prediction_id)])
        for loaded, rows, _ in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions[positions != NOT_FOUND]):
            if number in (None, loaded.entries["version"][rows[0]]):
                return entries_of(ledger, loaded, rows)[0]
    raise NotFound("unknown_prediction", f"{ref} has no prediction with the id {quoted(prediction_id)}.")


def entries_of(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints) -> list[Entry]:
    stored, values = loaded.entries[rows], loaded.actuals[rows]
    inputs: list[Any] = [None] * len(rows)
    for group in loaded.inputs(rows):
        columns = [
            cells if isinstance(cells, list) else Column("number", cells).cells() for cells in group.cells.values()
        ]
        records = zipped(group.cells, columns) or [{}] * len(group.rows)
        for place, record in zip(group.rows.tolist(), records, strict=True):
            inputs[place] = record
    with np.errstate(over="ignore"):
        residuals = values - stored["prediction"]
    columns_by_name = {
        "id": loaded.ids(rows),
        "version": stored["version"].tolist(),
        "predicted_at": time_texts(stored["time"]),
        "inputs": inputs,
        **{name: stored[name].tolist() for name in ("prediction", "lower", "upper", "level", "extrapolated")},
        "actual": np.where(np.isnan(values), None, values).tolist(),  # type: ignore[call-overload]
        "residual": residuals.tolist(),
        "history": _histories(loaded, rows),
    }
    entries: list[Any] = zipped(columns_by_name, columns_by_name.values())
    for found in entries:
        model = ledger.version(found["version"]).model
        if labels := model.outcome.labels:
            found["label"] = labels[found["prediction"] >= model.outcome.threshold]
            for step in (found, *found["history"]):
                step["actual"] = None if step["actual"] is None else labels[int(step["actual"])]
    return entries


def _histories(loaded: LedgerSlice, rows: Ints) -> list[list[Report]]:
    histories: dict[int, list[Report]] = {position: [] for position in loaded.positions[rows].tolist()}
    reports = loaded.reports[np.isin(loaded.reports["position"], loaded.positions[rows])]
    for (position, actual, _), time in zip(reports.tolist(), time_texts(reports["time"]), strict=True):
        if np.isnan(actual):
            histories[position][-1]["withdrawn_at"] = time
        else:
            histories[position].append({"actual": actual, "recorded_at": time})
    return list(histories.values())


def prune(context: Context, ref: str, options: PruneOptions) -> Pruned:
    """Commits partition by partition, so that predictions go on. A request that is cut short can be sent again."""
    until = microseconds(options.until) or 0
    with open_snapshot(context, ref) as (ledger, number):
        selection = Selection(number, None, until)
        partitions = [partition.number for partition in ledger.partitions(selection)]
    pruned: Pruned = {"deleted": 0, "deleted_pending_actuals": 0}
    for partition in partitions:
        with context.database.write() as tx:
            model_row = models.lock(tx, ledger.model_row.id)
            if model_row is None:
                raise unknown_model(ref)
            loaded = LedgerSlice.partition(tx, model_row.id, partition)
            selected = selection.mask(loaded.entries) & (options.force | ~np.isnan(loaded.actuals))
            pruned["deleted"] += writer.erase(tx, model_row, partition, loaded.entries, selected)
        context.database.yield_lock()
    if options.force and number is None:
        with context.database.write() as tx:
            pruned["deleted_pending_actuals"] = actuals.prune_pending(tx, lock_model(tx, ref)[0], until)
    return pruned
