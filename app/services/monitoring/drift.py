"""Whether the world has changed: an alarm on the errors, and shifts in the inputs."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from app.columns import Ints, spelt_as, time_text
from app.schemas.common import microseconds
from app.schemas.monitoring import Alarm, Drift, DriftOptions, InputShift, Status
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, columns_for, viewing
from app.services.models.registry import Version
from app.services.monitoring.summaries import scored_runs
from app.services.runtime.context import Context
from app.stats.monitoring import input_drift
from app.stats.monitoring.error_drift import Detector
from app.storage import models
from app.storage.ledger.reader import Recorded
from app.tabular.request_table import read_cells

RECENT = 1_000


class _Checkpoint(NamedTuple):
    """The detector after some runs, and for each time that the alarm flipped, the outcomes seen and the time."""

    detector: Detector
    flips: tuple[tuple[int, int], ...] = ()


def drift(context: Context, ref: str, options: DriftOptions) -> Drift:
    with viewing(context, ref) as (view, number):
        version = view.version(number)
        scored = scored_runs(view, version.model.family, Selection())
        alarms = [alarm for each in ([number] if number else scored) for alarm in _alarms(view, each, scored)]
        share, inputs = _inputs(view, version, Selection(number, microseconds(options.since)))
    return {
        "model": version.name,
        "version": version.number,
        "status": _status(version, alarms),
        "n": sum(scored.get(version.number, {}).values()),
        "alarms": sorted(alarms, key=lambda alarm: np.datetime64(alarm["raised_at"][:-1])),
        "extrapolated_share": share,
        "inputs": inputs,
    }


def status(view: LedgerSnapshot, version: Version) -> Status:
    return _status(version, _alarms(view, version.number, scored_runs(view, version.model.family, Selection())))


def _status(version: Version, alarms: Sequence[Alarm]) -> Status:
    if version.model.reference is None:
        return "no_baseline"
    raised = any(alarm["version"] == version.number and alarm["cleared_at"] is None for alarm in alarms)
    return "alarm" if raised else "ok"


def _alarms(view: LedgerSnapshot, number: int, scored: dict[int, dict[Partition, int]]) -> list[Alarm]:
    reference = view.version(number).model.reference
    if reference is None:
        return []
    flips = _watch(view, number, _Checkpoint(Detector.start(reference)), list(scored.get(number, ()))).flips
    retired = _retired_at(view, number) if flips else None
    alarms: list[Alarm] = []
    for (after, raised), clearing in zip_longest(flips[::2], flips[1::2]):
        ends = [clearing[1]] if clearing else []
        ends += [retired] if retired is not None and retired >= raised else []
        cleared = time_text(min(ends)) if ends else None
        alarms.append({"version": number, "raised_at": time_text(raised), "after": after, "cleared_at": cleared})
    return alarms


def _retired_at(view: LedgerSnapshot, number: int) -> int | None:
    """When another version last took this one's place, unless it is live again."""
    retired, was_live = None, False
    for version, time in models.promotions_of(view.tx, view.head.id):
        if version == number:
            retired = None
        elif was_live:
            retired = time
        was_live = version == number
    return retired


def _watch(view: LedgerSnapshot, number: int, checkpoint: _Checkpoint, runs: Sequence[Partition]) -> _Checkpoint:
    """Feeds a version's errors to the detector in prediction order, from the last checkpoint that still holds."""
    state = 0
    for stretch in _stretches(runs):
        state = hash((state, *stretch))
        key = (view.head.id, "alarm", number, stretch[0].number)
        checkpoint = view.context.memo.get(
            key, state, partial(_advance, view, number, checkpoint, stretch), lambda found: 1000 + 8 * len(found.flips)
        )
    return checkpoint


def _stretches(runs: Sequence[Partition]) -> Iterator[list[Partition]]:
    """The runs in order of time, those that overlap together. Entries of one time are in the order of the ledger."""
    stretch: list[Partition] = []
    end = (0, 0)
    for run in sorted(runs, key=lambda run: (run.earliest, run.number)):
        if stretch and (run.earliest, run.number) > end:
            yield sorted(stretch)
            stretch = []
        end = max(end, (run.latest, run.number)) if stretch else (run.latest, run.number)
        stretch.append(run)
    if stretch:
        yield sorted(stretch)


def _advance(view: LedgerSnapshot, number: int, checkpoint: _Checkpoint, stretch: Sequence[Partition]) -> _Checkpoint:
    times, errors = [], []
    for run in stretch:
        loaded, rows = view.load(run, Selection(number))
        rows = rows[view.counted(loaded, rows)]
        times.append(loaded.entries["time"][rows])
        with np.errstate(over="ignore"):
            errors.append(loaded.actuals[rows] - loaded.entries["prediction"][rows])
    time = np.concatenate(times)
    order = np.argsort(time, kind="stable")
    detector, places = checkpoint.detector.advance(np.concatenate(errors)[order])
    flips = ((checkpoint.detector.seen + place + 1, int(time[order[place]])) for place in places)
    return _Checkpoint(detector, (*checkpoint.flips, *flips))


class _Inputs(NamedTuple):
    rows: int
    extrapolated: int
    counts: dict[str, Ints]

    def size(self) -> int:
        return sum(200 + counts.nbytes for counts in self.counts.values())


def _inputs(view: LedgerSnapshot, version: Version, selection: Selection) -> tuple[float | None, list[InputShift]]:
    count = partial(_count_inputs, version)
    if selection.since is None:
        parts = [count(loaded, rows) for loaded, rows in latest(view, selection, RECENT)]
    else:
        kind = ("inputs", version.number)
        parts = [view.digest(kind, run, selection, count, _Inputs.size) for run in view.runs(selection)]
    rows = sum(part.rows for part in parts)
    shifts: list[InputShift] = []
    for name, bins in version.model.bins.items():
        counts = [part.counts[name] for part in parts if name in part.counts]
        index, shifted = input_drift.shift_of(bins, np.sum(counts, axis=0)) if counts else (None, False)
        shifts.append({"column": name, "shift": index, "shifted": shifted})
    return sum(part.extrapolated for part in parts) / rows if rows else None, shifts


def _count_inputs(version: Version, loaded: Recorded, rows: Ints) -> _Inputs:
    model = version.model
    fields = [field for field in model.inputs if field.name in model.bins]
    levels = {field.name: field.levels for field in fields}
    counts: dict[str, Ints] = {}
    for alike in loaded.inputs(rows, partial(columns_for, fields)) if fields else ():
        for name, sent in read_cells(alike.cells, len(alike.rows), fields).frame.items():
            column = spelt_as(sent, levels[name]) if sent.type == "text" else sent
            counts[name] = counts.get(name, 0) + input_drift.counts_in(model.bins[name], column)
    return _Inputs(len(rows), int(loaded.entries["extrapolated"][rows].sum()), counts)


def latest(view: LedgerSnapshot, selection: Selection, count: int) -> list[tuple[Recorded, Ints]]:
    """The `count` selected entries with the latest prediction times, by run."""
    found: dict[int, Recorded] = {}
    best = np.empty((0, 3), np.int64)
    for run in sorted(view.runs(selection), key=lambda run: (run.latest, run.number), reverse=True):
        if len(best) == count and (run.latest, run.number) < tuple(best[0, :2].tolist()):
            break
        found[run.number], rows = view.load(run, selection)
        times = found[run.number].entries["time"][rows]
        best = np.concatenate([best, np.stack([times, np.full(len(rows), run.number), rows], axis=1)])
        best = best[np.lexsort(best.T[::-1])[-count:]]
        found = {number: found[number] for number in np.unique(best[:, 1]).tolist()}
    return [(loaded, np.sort(best[best[:, 1] == number, 2])) for number, loaded in found.items()]
