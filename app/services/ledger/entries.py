"""Reading the ledger back."""

import heapq
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from app.columns import Column, Floats, Ints, SparseCells, time_text, time_texts
from app.errors import NotFound, quoted
from app.schemas.ledger import Entry, LedgerOptions, LedgerPage, Report
from app.services.ledger.filters import EntryFilter
from app.services.ledger.snapshot import LedgerSnapshot, open_snapshot
from app.services.models.registry import find_model
from app.services.monitoring.latest import reported_at
from app.services.pagination import Record, number_cursor, ranked_cursor, zipped
from app.services.runtime.context import Context
from app.storage.db.sql import now
from app.storage.ledger import actuals, locks
from app.storage.ledger.ids import NOT_FOUND, locate_reported, stored_id
from app.storage.ledger.reader import LedgerSlice

MAX_PAGE_BYTES = 8 * 2**20
# How far apart the clocks of replicas may be, in microseconds.
CLOCK_SKEW = 5_000_000


def listing(context: Context, ref: str, options: LedgerOptions) -> LedgerPage:
    """A page ends early once it holds `MAX_PAGE_BYTES` of inputs."""
    page: LedgerPage = {"items": [], "next": None}
    if options.changed_since and not options.cursor:
        page["next_changed_since"] = sync_point(context, ref)
    items, size, last = page["items"], 0, ""
    with open_snapshot(context, ref) as (ledger, number):
        chosen = EntryFilter(ledger, number, options)
        for found, cursor in _ORDERS[options.order](ledger, chosen, options):
            if len(items) == options.limit or size > MAX_PAGE_BYTES:
                page["next"] = last
                break
            items.append(found)
            size, last = size + _input_bytes(found), cursor
        if not items and not options.cursor:
            chosen.where.check_columns()
    return page


def sync_point(context: Context, ref: str) -> str:
    """A time such that a snapshot taken after this returns has every change from before it.

    A write reads the clock and commits later, so this waits for those under way.
    """
    time = now() - (0 if context.database.embedded else CLOCK_SKEW)
    with context.database.read() as tx:
        model_row, _ = find_model(tx, ref)
    locks.await_writes(context.database, model_row.id)
    return time_text(time)


def _oldest_first(ledger: LedgerSnapshot, chosen: EntryFilter, options: LedgerOptions) -> Iterator[tuple[Entry, str]]:
    """One more entry than the limit at most, each with the cursor of those after it."""
    wanted = options.limit + 1
    for loaded, rows in chosen.entries(number_cursor(options)):
        for piece in loaded.pieces(rows[:wanted]):
            cursors = map(str, (loaded.positions[piece] + 1).tolist())
            yield from zip(entries_of(ledger, loaded, piece), cursors, strict=True)
            wanted -= len(piece)


def _newest_first(ledger: LedgerSnapshot, chosen: EntryFilter, options: LedgerOptions) -> Iterator[tuple[Entry, str]]:
    wanted = options.limit + 1
    for loaded, rows in chosen.backwards(number_cursor(options) if options.cursor else ledger.model_row.next_position):
        for piece in reversed(loaded.pieces(rows[-wanted:])):
            cursors = map(str, loaded.positions[piece[::-1]].tolist())
            yield from zip(reversed(entries_of(ledger, loaded, piece)), cursors, strict=True)
            wanted -= len(piece)


def _worst_first(ledger: LedgerSnapshot, chosen: EntryFilter, options: LedgerOptions) -> Iterator[tuple[Entry, str]]:
    """As `_oldest_first`. The entries are read in the ledger's order, and the least are let go once a page is full."""
    sizes, positions = chosen.worst(options.limit + 1, ranked_cursor(options))
    found: dict[int, tuple[Entry, int]] = {}
    end, held = len(positions), 0
    for loaded, rows, places in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions):
        for piece in loaded.pieces(rows[places < end]):
            ranks = places[np.searchsorted(rows, piece)].tolist()
            for rank, each in zip(ranks, entries_of(ledger, loaded, piece), strict=True):
                if rank < end:
                    found[rank] = each, _input_bytes(each)
                    held += found[rank][1]
            while held > 2 * MAX_PAGE_BYTES and len(found) > 2:
                last, before = heapq.nlargest(2, found)
                if held - found[last][1] - found[before][1] <= MAX_PAGE_BYTES:
                    break
                end, held = last, held - found.pop(last)[1]
    for rank in range(end):
        yield found[rank][0], f"{float(sizes[rank])!r}_{positions[rank]}"


_ORDERS = {"oldest": _oldest_first, "newest": _newest_first, "worst": _worst_first}


def _input_bytes(found: Entry) -> int:
    return len(msgspec.json.encode(found["inputs"]))


def entry(context: Context, ref: str, prediction_id: str) -> Entry:
    with open_snapshot(context, ref) as (ledger, number):
        positions = locate_reported(ledger.tx, ledger.model_row.id, [stored_id(prediction_id)])
        for loaded, rows, _ in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions[positions != NOT_FOUND]):
            if number in (None, loaded.entries["version"][rows[0]]):
                return entries_of(ledger, loaded, rows)[0]
    raise unknown_prediction(ref, prediction_id)


def unknown_prediction(ref: str, prediction_id: str) -> NotFound:
    return NotFound("unknown_prediction", f"{ref} has no prediction with the id {quoted(prediction_id)}.")


def actual_times(loaded: LedgerSlice, rows: Ints) -> Column:
    """When the actual that counts was reported, for the rows that have one."""
    times: Floats = np.full(len(rows), np.nan)
    resolved = ~np.isnan(loaded.actuals[rows])
    times[resolved] = reported_at(loaded, rows[resolved])
    return Column("datetime", times)


def entries_of(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints) -> list[Entry]:
    stored, values = loaded.entries.take(rows), loaded.actuals[rows]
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
        "actual_at": actual_times(loaded, rows).cells(),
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
