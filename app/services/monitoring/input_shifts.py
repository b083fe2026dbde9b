"""The inputs of a model's latest traffic, refused rows included, against the training rows."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from app.columns import Column, Floats, Frame, Ints, match_levels, take
from app.schemas.monitoring import InputShift
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.model_columns import columns_for, with_missing_columns
from app.services.models.registry import Version
from app.services.monitoring.groupings import ByVersion
from app.services.monitoring.latest import RECENT, Rows, field_of, latest
from app.services.monitoring.summaries import roll_up, served_partitions
from app.services.summaries.codec import storable
from app.services.summaries.partitions import Summariser, summaries
from app.stats.models.model import Model
from app.stats.monitoring import input_drift
from app.stats.monitoring.input_runs import is_sorted
from app.stats.monitoring.traffic_shift import run_length_of
from app.storage.ledger import refusals
from app.storage.ledger.reader import LedgerSlice
from app.storage.ledger.refusals import Refusal
from app.tabular.request_table import read_cells

# From `since` on, this many refused rows stand for all.
MAX_REFUSALS_READ = 10_000


@dataclass
class Traffic:
    """The latest 1,000 rows, served or refused. `cut` says that they start in the middle of a request."""

    model: Model
    served: list[Rows]
    refused: list[Refusal]
    cut: bool

    @cached_property
    def times(self) -> Ints:
        return field_of(self.served, "time")

    @cached_property
    def rows_per_subject(self) -> float:
        keys = np.concatenate([loaded.links["key"][rows] for loaded, rows in self.served])
        return len(keys) / len(np.unique(keys))

    @cached_property
    def frame(self) -> Frame:
        """The inputs of the served rows, in order of time."""
        frame = _joined([_inputs_of(self.model, *part) for part in self.served])
        return take(frame, np.argsort(self.times, kind="stable"))


def latest_traffic(ledger: LedgerSnapshot, version: Version, number: int | None) -> Traffic:
    """Of the rows served by version `number`, or by any, and those that `version` refused."""
    selection, family, model_id = Selection(number), version.model.outcome.family, ledger.model_row.id
    served = latest(ledger, selection, RECENT + 1, served_partitions(ledger, number) if number else None)
    times = np.sort(field_of(served, "time"))[::-1]
    since = int(times[RECENT - 1]) if len(times) >= RECENT else None
    refused = refusals.latest(ledger.tx, model_id, version.number, RECENT, since)
    wanted = min(len(times), RECENT)
    if len(times) + len(refused) > RECENT and refused:
        # The rows of one request share a time. Of the oldest request, served and refused rows are taken in proportion.
        start = sorted([*times.tolist(), *(row.time for row in refused)])[-RECENT]
        later = int((times > start).sum()), sum(row.time > start for row in refused)
        tied_refused = refusals.count(ledger.tx, model_id, version.number, start, start + 1)
        tied = int(roll_up(ledger, family, Selection(number, start, start + 1), ByVersion()).counts[:, 0].sum())
        wanted = later[0] + round((RECENT - sum(later)) * tied / (tied + tied_refused))
        refused = refused[: RECENT - wanted]
    cut = 0 < wanted < len(times) and times[wanted - 1] == times[wanted]
    return Traffic(version.model, _last(served, wanted), refused, bool(cut))


def _last(parts: list[Rows], count: int) -> list[Rows]:
    times = field_of(parts, "time")
    kept = np.zeros(len(times), bool)
    kept[np.argsort(times, kind="stable")[len(times) - count :]] = True
    masks = np.split(kept, np.cumsum([len(part.rows) for part in parts]))
    return [Rows(loaded, rows[mask]) for (loaded, rows), mask in zip(parts, masks, strict=False) if mask.any()]


@storable
class _Counts(NamedTuple):
    rows: int
    extrapolated: int
    bins: dict[str, Ints]

    def size(self) -> int:
        return sum(200 + counts.nbytes for counts in self.bins.values())


@storable
class Shifts(NamedTuple):
    extrapolated_share: float | None
    inputs: list[InputShift]


def shifts(ledger: LedgerSnapshot, version: Version, traffic: Traffic, selection: Selection) -> Shifts:
    """Of the latest traffic, or of all from the selection's `since` on."""
    tx, model_id = ledger.tx, ledger.model_row.id
    model, frame, refused, weight = version.model, traffic.frame, traffic.refused, 1.0
    if selection.since is None:
        parts = [_counts(model, frame, field_of(traffic.served, "extrapolated"))] if traffic.served else []
    else:
        parts = _counts_since(ledger, version, selection)
        refused = refusals.latest(tx, model_id, version.number, MAX_REFUSALS_READ, selection.since)
        if len(refused) == MAX_REFUSALS_READ:
            weight = refusals.count(tx, model_id, version.number, selection.since, None) / len(refused)
    numbers = np.frombuffer(b"".join(row.bins for row in refused), np.uint8).reshape(len(refused), len(model.bins))
    found: list[InputShift] = []
    for place, (name, bins) in enumerate(model.bins.items()):
        of_refused: Floats = np.bincount(numbers[:, place], np.full(len(refused), weight), len(bins.counts) + 1).astype(
            float
        )
        counts = sum((part.bins[name] for part in parts), of_refused)
        # A row may lack a column that the model does not read, so only its values are compared.
        optional = any(known.name == name for known in model.watched)
        counts[-1] *= not optional
        index, shifted = input_drift.shift_of(bins, counts)
        column = frame[name][~frame[name].missing()] if optional and frame else frame.get(name)
        if shifted and column is not None and len(column):
            alike = max(run_length_of(model, name, column), traffic.rows_per_subject)
            _, shifted = input_drift.shift_of(bins, counts, alike)
        if shifted and selection.since is None and traffic.cut and column is not None and is_sorted(column):
            # The end of a file that is sorted by this input says nothing of the whole file.
            whole = _counts_since(ledger, version, selection._replace(since=int(traffic.times.min())))
            times = sum(part.rows for part in whole) / len(traffic.times)
            counts = sum((part.bins[name] for part in whole), times * of_refused)
            counts[-1] *= not optional
            index, shifted = input_drift.shift_of(bins, counts, traffic.rows_per_subject)
        found.append({"column": name, "shift": index, "shifted": shifted})
    rows = sum(part.rows for part in parts)
    return Shifts(sum(part.extrapolated for part in parts) / rows if rows else None, found)


def faults(refused: list[Refusal]) -> list[tuple[str | None, str, int]]:
    """Each column and cause that rows were refused for, with their number, commonest first."""
    # Of many rows with an undefined value, only some were stored with their column.
    named = {row.cause: row.column for row in refused if row.column}
    counts = Counter((row.column or named.get(row.cause), row.cause) for row in refused)
    return [(*fault, count) for fault, count in counts.most_common()]


def _counts_since(ledger: LedgerSnapshot, version: Version, selection: Selection) -> list[_Counts]:
    def count(loaded: LedgerSlice, rows: Ints) -> _Counts:
        return _counts(version.model, _inputs_of(version.model, loaded, rows), loaded.entries["extrapolated"][rows])

    parts = summaries(ledger, Summariser(("inputs", version.number), count, _Counts.size), selection).values()
    return [part for part in parts if part.rows]


def _counts(model: Model, frame: Frame, extrapolated: Ints) -> _Counts:
    bins = {name: input_drift.counts_in(each, frame[name]) for name, each in model.bins.items() if name in frame}
    return _Counts(len(extrapolated), int(extrapolated.sum()), bins)


def _inputs_of(model: Model, loaded: LedgerSlice, rows: Ints) -> Frame:
    """The model's inputs in these rows. One that was not sent is missing."""
    fields = [known.field() for known in model.monitored]
    groups = list(loaded.inputs(rows, partial(columns_for, fields))) if fields else []
    if not groups:
        return {}
    frame = _joined(
        [
            with_missing_columns(read_cells(group.cells, len(group.rows), fields).frame, fields, len(group.rows))
            for group in groups
        ]
    )
    frame |= {field.name: match_levels(frame[field.name], field.levels) for field in fields if field.type == "text"}
    return take(frame, np.argsort(np.concatenate([group.rows for group in groups]))) if len(groups) > 1 else frame


def _joined(frames: list[Frame]) -> Frame:
    return {name: Column.joined([frame[name] for frame in frames]) for name in frames[0]} if frames else {}
