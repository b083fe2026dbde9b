"""The totals that stand for pruned predictions in a performance report.

They are kept by version and quarter hour, so that they add up to the hours and days of any time zone.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.monitoring.aucs import histogram_of
from app.services.monitoring.groupings import (
    QUARTER_HOUR,
    ByPeriodAndSegment,
    ByVersion,
    Grouping,
    Groups,
    column_part,
    period_part,
)
from app.services.monitoring.summaries import Summary, counts_by_group, merge_summaries
from app.services.summaries.store import WHOLE_MODEL
from app.stats.families.base import Family
from app.stats.inference.dependence import MAX_STRETCHES, PartialSums
from app.stats.monitoring import auc, metrics
from app.stats.monitoring.subject_sums import SubjectSums
from app.storage.ledger import pruned
from app.storage.ledger.pruned import CELL, PERIOD, STRETCH, StoredTotals
from app.storage.ledger.reader import LedgerSlice

_CELLS = 2 * auc.BINS
_PLACE = np.dtype([("time", "<i8"), ("version", "<i4")])


class Totals(NamedTuple):
    """`entries` give each period's time and version, so that it can be selected and grouped as an entry would be."""

    entries: NDArray[np.void]
    periods: NDArray[np.void]
    sums: Floats
    stretches: NDArray[np.void]

    def size(self) -> int:
        return sum(part.nbytes for part in self)

    def grouped(self, selection: Selection, grouping: Grouping) -> tuple[list[Any], Ints]:
        """The keys, and each period's place among them: -1 where it is not selected."""
        rows, places = np.flatnonzero(selection.mask(self.entries)), np.full(len(self.entries), -1)
        groups: Groups = grouping.group_rows(cast(LedgerSlice, self), rows)
        places[rows] = groups.of_row
        return groups.keys, places


@np.errstate(over="ignore", invalid="ignore")
def totals_of(ledger: LedgerSnapshot, family: Family, loaded: LedgerSlice, rows: Ints) -> StoredTotals:
    """Of some rows of one version."""
    rows = rows[np.argsort(loaded.entries["time"][rows], kind="stable")]
    times = loaded.entries["time"][rows]
    _, firsts, of_row = np.unique(times // QUARTER_HOUR, return_index=True, return_inverse=True)
    counted, periods = ledger.counted(loaded, rows), np.zeros(len(firsts), PERIOD)
    periods["time"] = times[firsts]
    periods["counts"] = counts_by_group(loaded, rows, counted, of_row, len(periods))

    outcomes, period = ledger.outcomes(loaded, rows[counted]), of_row[counted]
    squares = (outcomes.actual - outcomes.prediction) ** 2
    _, first, subject = np.unique(loaded.links["key"][rows[counted]], return_index=True, return_inverse=True)
    n, total = np.bincount(subject), np.bincount(subject, squares)
    terms = (None, n * n, n * total, total * total)
    periods["subjects"] = np.stack([np.bincount(period[first], term, len(periods)) for term in terms], axis=1)

    steps = np.arange(len(period)) * MAX_STRETCHES // max(len(period), 1)
    _, starts, stretch = np.unique(period * MAX_STRETCHES + steps, return_index=True, return_inverse=True)
    stretches = np.zeros(len(starts), STRETCH)
    stretches["period"], stretches["time"] = period[starts], times[counted][starts]
    stretches["rows"], stretches["sum"] = np.bincount(stretch), np.bincount(stretch, squares)

    cells = np.zeros(0, CELL)
    if family.has_labels:
        keys, counts = np.unique(period * _CELLS + auc.cells(outcomes.actual, outcomes.prediction), return_counts=True)
        cells = np.zeros(len(keys), CELL)
        cells["period"], cells["cell"], cells["rows"] = keys // _CELLS, keys % _CELLS, counts
    sums = metrics.sufficient_stats(family, outcomes, period, len(periods)).astype("<f8")
    return StoredTotals(periods.tobytes(), sums.tobytes(), stretches.tobytes(), cells.tobytes())


def from_time_on(stored: StoredTotals, time: int) -> StoredTotals | None:
    """Without the periods that began before this time. None where that leaves none."""
    periods = np.frombuffer(stored.periods, PERIOD)
    gone = int(np.searchsorted(periods["time"], time))

    def rest(data: bytes, kind: np.dtype[np.void]) -> bytes:
        rows = np.frombuffer(data, kind)
        rows = rows[rows["period"] >= gone]
        rows["period"] -= gone
        return rows.tobytes()

    sums = stored.sums[len(stored.sums) // len(periods) * gone :]
    left = StoredTotals(periods[gone:].tobytes(), sums, rest(stored.stretches, STRETCH), rest(stored.cells, CELL))
    return left if gone < len(periods) else None


def kept(ledger: LedgerSnapshot) -> Totals | None:
    stamp = pruned.stamp(ledger.tx, ledger.model_row.id)
    if stamp is None:
        return None
    # They are in the database as they are, and so are kept only in memory.
    cache, key = ledger.context.cache, (ledger.model_row.id, "pruned totals")
    totals: Totals | None = cache.get(key, stamp)
    if totals is None:
        totals = _read(ledger)
        cache.put(key, stamp, totals, totals.size())
    return totals


def _read(ledger: LedgerSnapshot) -> Totals:
    parts, count = [], 0
    for version, _, stored in pruned.totals(ledger.tx, ledger.model_row.id):
        periods, stretches = np.frombuffer(stored.periods, PERIOD), np.frombuffer(stored.stretches, STRETCH).copy()
        entries = np.empty(len(periods), _PLACE)
        entries["time"], entries["version"] = periods["time"], version
        stretches["period"] += count
        parts.append(Totals(entries, periods, np.frombuffer(stored.sums, "<f8").reshape(len(periods), -1), stretches))
        count += len(periods)
    return Totals(*map(np.concatenate, zip(*parts, strict=True)))


def usable(ledger: LedgerSnapshot, grouping: Grouping, weight: str | None) -> Totals | None:
    """Totals have no inputs and no subjects, so a report that needs those covers only the rows that are left."""
    return None if column_part(grouping) or weight or ledger.per_subject != "all" else kept(ledger)


def outcomes_by_version(ledger: LedgerSnapshot) -> dict[int, int]:
    """How many pruned outcomes each version had, with a subject counted once."""
    if (totals := kept(ledger)) is None:
        return {}
    numbers, which = np.unique(totals.entries["version"], return_inverse=True)
    counts = np.bincount(which, totals.periods["subjects"][:, 0]).astype(np.int64)
    return dict(zip(numbers.tolist(), counts.tolist(), strict=True))


def added_to(
    live: Summary, totals: Totals, ledger: LedgerSnapshot, family: Family, selection: Selection, grouping: Grouping
) -> Summary:
    keys, places = totals.grouped(selection, grouping)
    if not keys:
        return live
    chosen = places >= 0
    counts, subjects = np.zeros((len(keys), 4), np.int64), np.zeros((len(keys), 4))
    np.add.at(counts, places[chosen], totals.periods["counts"][chosen])
    np.add.at(subjects, places[chosen], totals.periods["subjects"][chosen])
    # A subject counts in the period of its first row, which may lie in another group.
    subjects[:, 0] = np.maximum(subjects[:, 0], counts[:, 2] > 0)
    by_subject = ledger.has_subjects or (not live.counts[:, 2].any() and subjects[:, 0].sum() < counts[:, 2].sum())
    stretches = totals.stretches[chosen[totals.stretches["period"]]]
    squares = PartialSums(places[stretches["period"]], stretches["time"], stretches["rows"], stretches["sum"])
    if by_subject:
        none = np.empty(0, np.int64)
        open_subjects = none, none, none.astype(np.uint8), np.empty(0), np.empty(0)
        squares = squares._replace(subjects=SubjectSums(*open_subjects, np.arange(len(keys)), subjects))
    sums = metrics.merge(family, totals.sums[chosen], places[chosen], len(keys))
    past = Summary(keys, counts, sums, squares, squares.regrouped(np.zeros(len(keys), np.int64)), frozenset())
    return merge_summaries(ledger.context.settings, family, [past, live])


def aucs(
    totals: Totals, ledger: LedgerSnapshot, selection: Selection, grouping: Grouping
) -> dict[Any, tuple[float, float]]:
    """For each group that has pruned rows: the AUC of all its rows from a histogram, and the most that it is off."""

    def compute() -> dict[Any, tuple[float, float]]:
        keys, places = totals.grouped(selection, grouping)
        cells, counts = np.empty(0, np.int64), np.empty(0)
        parts: list[tuple[Ints, Floats]] = []
        for part in _histogram_cells(ledger, selection, grouping, keys, places) if keys else ():
            parts.append(part)
            if sum(len(each) for each, _ in parts) > max(len(cells), 100_000):
                (cells, counts), parts = _summed([(cells, counts), *parts]), []
        cells, counts = _summed([(cells, counts), *parts])
        bounds = np.searchsorted(cells, np.arange(len(keys) + 1) * _CELLS)
        return {
            key: auc.histogram_auc(np.bincount(cells[start:stop] % _CELLS, counts[start:stop], _CELLS).astype(float))
            for key, start, stop in zip(keys, bounds, bounds[1:], strict=False)
        }

    kind, stamp = ("pruned auc", grouping, selection.version), (selection, ledger.model_row.write_counter)
    return ledger.cached(kind, WHOLE_MODEL, stamp, compute, lambda found: 200 * len(found))


def _histogram_cells(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, keys: list[Any], places: Ints
) -> Iterator[tuple[Ints, Floats]]:
    """The cells of one histogram for each key, end to end, with counts. Pruned rows come first."""
    done = 0
    for _, _, stored in pruned.totals(ledger.tx, ledger.model_row.id):
        cells = np.frombuffer(stored.cells, CELL)
        group = places[cells["period"] + done]
        yield (group * _CELLS + cells["cell"])[group >= 0], cells["rows"][group >= 0].astype(float)
        done += len(stored.periods) // PERIOD.itemsize
    if (period := period_part(grouping)) is None:
        for place, key in enumerate(keys):
            own = selection._replace(version=key) if isinstance(grouping, ByVersion) else selection
            yield place * _CELLS + np.arange(_CELLS), histogram_of(ledger, own).ravel()
        return
    wanted = {key: place for place, key in enumerate(keys)}
    last_start = keys[-1][0] if isinstance(grouping, ByPeriodAndSegment) else keys[-1]
    for partition in ledger.partitions(selection):
        if period.first_period(partition.earliest, partition.latest) > last_start:
            continue
        loaded, rows = ledger.load_scored(partition, selection)
        found, of_row, _ = grouping.group_rows(loaded, rows)
        group = np.array([wanted.get(key, -1) for key in found], np.int64)[of_row]
        cell = group * _CELLS + auc.cells(loaded.actuals[rows], loaded.entries["prediction"][rows])
        yield cell[group >= 0], np.ones(int((group >= 0).sum()))


def _summed(parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    cells, counts = map(np.concatenate, zip(*parts, strict=True))
    distinct, which = np.unique(cells, return_inverse=True)
    return distinct, np.bincount(which, counts).astype(float)
