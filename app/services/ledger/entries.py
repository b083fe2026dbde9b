"""Reading the ledger back, and pruning it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.columns import Column, Ints, time_texts
from app.errors import NotFound, quoted
from app.schemas.common import Page, microseconds
from app.schemas.ledger import Entry, LedgerOptions, Pruned, PruneOptions, Report
from app.services.ledger.snapshot import LedgerSnapshot, Selection, viewing
from app.services.models.registry import lock_model
from app.services.names import unknown_model
from app.services.pagination import number_cursor, page_of, zipped
from app.services.runtime.context import Context
from app.services.serving.actuals import lookup_ids
from app.storage import models
from app.storage.ledger import actuals, writer
from app.storage.ledger.reader import Recorded


def listing(context: Context, ref: str, options: LedgerOptions) -> Page[Entry]:
    found: list[tuple[int, Entry]] = []
    with viewing(context, ref) as (view, number):
        for loaded, rows in chosen(view, number, options, number_cursor(options)):
            rows = rows[: options.limit + 1 - len(found)]
            found += zip(loaded.positions[rows].tolist(), entries_of(view, loaded, rows), strict=True)
            if len(found) > options.limit:
                break
    return page_of(found, options.limit, lambda pair: pair[1], lambda pair: pair[0] + 1)


def chosen(
    view: LedgerSnapshot, number: int | None, options: LedgerOptions, start: int
) -> Iterator[tuple[Recorded, Ints]]:
    """The entries that a listing asks for, from position `start` on, by run."""
    selection = Selection(number, microseconds(options.since), microseconds(options.until))
    for run in view.runs(selection, start):
        loaded, rows = view.load(run, selection)
        rows = rows[loaded.positions[rows] >= start]
        if options.status:
            rows = rows[np.isnan(loaded.actuals[rows]) == (options.status == "waiting")]
        if len(rows):
            yield loaded, rows


def entry(context: Context, ref: str, prediction_id: str) -> Entry:
    with viewing(context, ref) as (view, number):
        positions = writer.locate(view.tx, view.head.id, lookup_ids(prediction_id))
        for loaded, rows, _ in Recorded.at(view.tx, view.head.id, positions[positions != writer.NOWHERE]):
            if number in (None, loaded.entries["version"][rows[0]]):
                return entries_of(view, loaded, rows)[0]
    raise NotFound("unknown_prediction", f"{ref} has no prediction with the id {quoted(prediction_id)}.")


def entries_of(view: LedgerSnapshot, loaded: Recorded, rows: Ints) -> list[Entry]:
    stored, values = loaded.entries[rows], loaded.actuals[rows]
    inputs: list[Any] = [None] * len(rows)
    for alike in loaded.inputs(rows):
        columns = [
            cells if isinstance(cells, list) else Column("number", cells).cells() for cells in alike.cells.values()
        ]
        records = zipped(alike.cells, columns) or [{}] * len(alike.rows)
        for place, record in zip(alike.rows.tolist(), records, strict=True):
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
        model = view.version(found["version"]).model
        if labels := model.labels:
            found["label"] = labels[found["prediction"] >= model.threshold]
            for step in (found, *found["history"]):
                step["actual"] = None if step["actual"] is None else labels[int(step["actual"])]
    return entries


def _histories(loaded: Recorded, rows: Ints) -> list[list[Report]]:
    histories: dict[int, list[Report]] = {position: [] for position in loaded.positions[rows].tolist()}
    reports = loaded.reports[np.isin(loaded.reports["position"], loaded.positions[rows])]
    for (position, actual, _), time in zip(reports.tolist(), time_texts(reports["time"]), strict=True):
        if np.isnan(actual):
            histories[position][-1]["withdrawn_at"] = time
        else:
            histories[position].append({"actual": actual, "recorded_at": time})
    return list(histories.values())


def prune(context: Context, ref: str, options: PruneOptions) -> Pruned:
    """Each run is a transaction of its own, so that predictions go on. One that is cut short is simply sent again."""
    until = microseconds(options.until) or 0
    with viewing(context, ref) as (view, number):
        selection = Selection(number, None, until)
        runs = [run.number for run in view.runs(selection)]
    pruned: Pruned = {"deleted": 0, "deleted_pending_actuals": 0}
    for run in runs:
        with context.database.write() as tx:
            head = models.lock(tx, view.head.id)
            if head is None:
                raise unknown_model(ref)
            loaded = Recorded.run(tx, head.id, run)
            doomed = selection.mask(loaded.entries) & (options.force | ~np.isnan(loaded.actuals))
            pruned["deleted"] += writer.erase(tx, head, run, loaded.entries, doomed)
        context.database.give_way()
    if options.force and number is None:
        with context.database.write() as tx:
            pruned["deleted_pending_actuals"] = actuals.prune_pending(tx, lock_model(tx, ref)[0], until)
    return pruned
