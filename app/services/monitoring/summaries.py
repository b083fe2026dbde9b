"""Sums of errors by group, kept for each run of a ledger and rolled up on demand.

A run that an actual has touched is summed again: taking a corrected value out of a running sum destroys its digits.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.errors import Invalid
from app.schemas.common import FamilyName
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import ByVersion, Grouping
from app.settings import Settings
from app.stats.monitoring import auc, metrics
from app.storage.ledger.reader import Recorded


class Summary(NamedTuple):
    """For each key: its predictions, those of them waiting and those scored, and the tally of the scored."""

    keys: list[Any]
    counts: Ints
    tallies: Floats
    columns: frozenset[str]

    def size(self) -> int:
        return self.counts.nbytes + self.tallies.nbytes + 250 * (len(self.keys) + len(self.columns))


def roll_up(view: LedgerSnapshot, family: FamilyName, selection: Selection, grouping: Grouping) -> Summary:
    """The summary of all selected rows, with its keys ascending."""
    summarise, merge = partial(_summarise, view, family, grouping), partial(_merge, view.context.settings, family)
    return merge(view.sections(grouping, selection, summarise, merge, Summary.size))


def scored_runs(view: LedgerSnapshot, family: FamilyName, selection: Selection) -> dict[int, dict[Partition, int]]:
    """For each version that has outcomes, how many each run holds."""
    scored: dict[int, dict[Partition, int]] = {}
    for run, part in _by_run(view, family, selection, ByVersion()):
        for number, (_, _, count) in zip(part.keys, part.counts.tolist(), strict=True):
            if count:
                scored.setdefault(number, {})[run] = count
    return scored


def _by_run(
    view: LedgerSnapshot, family: FamilyName, selection: Selection, grouping: Grouping
) -> list[tuple[Partition, Summary]]:
    summarise = partial(_summarise, view, family, grouping)
    return [(run, view.digest(grouping, run, selection, summarise, Summary.size)) for run in view.runs(selection)]


def _merge(settings: Settings, family: FamilyName, summaries: Iterable[Summary]) -> Summary:
    parts, seen = [], set[Any]()
    for part in summaries:
        parts.append(part)
        seen.update(part.keys)
        if len(seen) > settings.max_groups:
            raise Invalid(
                "too_many_groups",
                f"There are more groups than {settings.limit('max_groups')}. "
                "Group by something coarser, or narrow `since` and `until`.",
            )
    keys = sorted(seen)
    places = {key: place for place, key in enumerate(keys)}
    of_row = np.array([places[key] for part in parts for key in part.keys], np.int64)
    rows = [part.tallies for part in parts] or [
        metrics.sufficient_stats(family, metrics.Outcomes(np.empty(0), np.empty(0)))[:0]
    ]
    tallies = metrics.merge(family, np.concatenate(rows), of_row, len(keys))
    counts = np.zeros((len(keys), 3), np.int64)
    np.add.at(counts, of_row, np.concatenate([counts[:0], *(part.counts for part in parts)]))
    return Summary(keys, counts, tallies, frozenset[str]().union(*(part.columns for part in parts)))


def _summarise(view: LedgerSnapshot, family: FamilyName, grouping: Grouping, loaded: Recorded, rows: Ints) -> Summary:
    keys, of_row, columns = grouping.divide(loaded, rows)
    counted = view.counted(loaded, rows)
    kinds = (of_row, of_row[np.isnan(loaded.actuals[rows])], of_row[counted])
    counts = np.stack([np.bincount(kind, minlength=len(keys)) for kind in kinds], axis=1)
    tallies = metrics.sufficient_stats(family, view.outcomes(loaded, rows[counted]), of_row[counted], len(keys))
    return Summary(keys, counts, tallies, columns)


def exact_aucs(view: LedgerSnapshot, selection: Selection, grouping: Grouping, keys: Sequence[Any]) -> Floats:
    """Each group's AUC. It needs the rows themselves, so only the groups whose runs have changed are read again."""
    parts = _by_run(view, "logistic", selection, grouping)
    states: dict[Any, list[object]] = {key: [] for key in keys}
    for run, part in parts:
        state = (run.number, run.stamp, selection.within(run))
        for key in part.keys:
            states[key].append(state)
    memo_key = (view.head.id, "auc", grouping, selection.version)
    before: dict[Any, tuple[list[object], float]] = view.context.memo.find(memo_key) or {}
    stale = {key: place for place, key in enumerate(keys) if key not in before or before[key][0] != states[key]}
    runs = [run for run, part in parts if not stale.keys().isdisjoint(part.keys)]
    values = _read_aucs(view, selection, grouping, runs, stale, len(keys))
    for place, key in enumerate(keys):
        if key not in stale:
            values[place] = before[key][1]
    after = {key: (states[key], value) for key, value in zip(keys, values.tolist(), strict=True)}
    view.context.memo.keep(memo_key, None, after, sum(300 + 8 * len(state) for state in states.values()))
    return values


def _read_aucs(
    view: LedgerSnapshot,
    selection: Selection,
    grouping: Grouping,
    runs: Sequence[Partition],
    wanted: dict[Any, int],
    count: int,
) -> Floats:
    actuals, predictions, groups = [np.empty(0)], [np.empty(0)], [np.empty(0, np.int64)]
    for run in runs:
        loaded, rows = view.load(run, selection)
        rows = rows[view.counted(loaded, rows)]
        keys, of_row, _ = grouping.divide(loaded, rows)
        places = np.array([wanted.get(key, -1) for key in keys], np.int64)[of_row]
        rows = rows[places >= 0]
        actuals.append(loaded.actuals[rows])
        predictions.append(loaded.entries["prediction"][rows])
        groups.append(places[places >= 0])
    return auc.exact_auc(np.concatenate(actuals), np.concatenate(predictions), np.concatenate(groups), count)


def histogram_auc(view: LedgerSnapshot, selection: Selection) -> tuple[float, float]:
    """The AUC of all selected rows and its bound, from a histogram of each run."""

    def histogram(loaded: Recorded, rows: Ints) -> Ints:
        rows = rows[view.counted(loaded, rows)]
        return auc.histogram(loaded.actuals[rows], loaded.entries["prediction"][rows])

    def merge(histograms: Iterable[Ints]) -> Ints:
        return sum(histograms, auc.histogram(np.empty(0), np.empty(0)))

    return auc.histogram_auc(merge(view.sections("histogram", selection, histogram, merge, lambda each: each.nbytes)))
