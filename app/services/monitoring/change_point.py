"""Where the change behind an alarm began, which is some outcomes before the alarm rose."""

from typing import NamedTuple

import numpy as np

from app.columns import Floats
from app.schemas.monitoring import Alarm
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring.drift import unresolved_alarms
from app.services.monitoring.summaries import scored_partitions
from app.services.summaries.codec import storable

# The outcomes before an alarm that are searched, and those around it that show the new level of the errors.
_ROWS_SEARCHED = 10_000
_LEVEL_BEFORE, _LEVEL_AFTER = 20, 1_000


@storable
class ChangePoint(NamedTuple):
    """The first entry after a change in the errors of `version`. Entries are in order of time, then position."""

    version: int
    time: int
    position: int


def latest_change(ledger: LedgerSnapshot) -> ChangePoint | None:
    """Of the latest alarm that stands, or that stood until another version went live."""
    alarms = unresolved_alarms(ledger)
    return (
        change_behind(ledger, max(alarms, key=lambda alarm: np.datetime64(alarm["raised_at"][:-1]))) if alarms else None
    )


def change_behind(ledger: LedgerSnapshot, alarm: Alarm) -> ChangePoint:
    ledger, number, after = ledger.view("sampled"), alarm["version"], alarm["after"]
    model = ledger.version(number).model
    selection = Selection()
    if pruned := ledger.pruned_alarms.get(number):
        selection, after = Selection(since=pruned.until), after - pruned.seen
    if after <= 0:
        # The outcomes that led up to it have been pruned, so its rise is all that is known.
        return ChangePoint(number, int(np.datetime64(alarm["raised_at"][:-1], "us").astype(np.int64)), 0)
    counts = scored_partitions(ledger, model.outcome.family, selection)[number]
    parts, seen, skipped = [], 0, 0
    for partition in sorted(counts, key=lambda partition: (partition.earliest, partition.number)):
        if seen + counts[partition] <= after - _ROWS_SEARCHED:
            skipped += counts[partition]
        elif seen < after + _LEVEL_AFTER:
            loaded, rows = ledger.load_scored(partition, selection._replace(version=number))
            parts.append((loaded.entries["time"][rows], loaded.positions[rows], loaded.errors(rows)))
        seen += counts[partition]
    times, positions, errors = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((positions, times))
    values, usual = (errors, 0.0) if alarm["cause"] == "bias" else (errors**2, model.expected_mspe or 0.0)
    first = order[_first_changed(values[order], usual, after - skipped)]
    return ChangePoint(number, int(times[first]), int(positions[first]))


def _first_changed(values: Floats, usual: float, seen: int) -> int:
    """Page's estimate: where the cumulative sum turns, of each value less the midpoint of the old and new levels."""
    around = values[max(seen - _LEVEL_BEFORE, 0) : seen + _LEVEL_AFTER]
    level = around.mean()
    clipped = np.clip(values[:seen], min(around.min(), usual), max(around.max(), usual))
    steps = (clipped - (usual + level) / 2) * np.sign(level - usual)
    return int(np.argmin(np.cumsum(steps) - steps))
