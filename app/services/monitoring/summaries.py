"""Sums of errors by group, kept for each partition of a ledger and rolled up on demand.

A partition is summed again after each actual: taking a corrected value out of a running sum destroys its digits.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.errors import Invalid
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, Summariser
from app.services.monitoring.groupings import ByVersion, Grouping
from app.services.monitoring.weights import weights_of
from app.settings import Settings
from app.stats.families.base import Family
from app.stats.families.binomial import Binomial
from app.stats.inference.dependence import PartialSums, merge_sums
from app.stats.monitoring import auc, metrics
from app.storage.ledger.reader import LedgerSlice


class Summary(NamedTuple):
    """For each key: the counts of predictions, waiting, scored and void, and the scored ones' sufficient statistics.

    `squares` are the partial sums of each key's squared errors, and `all_squares` those of all the rows as one group.
    """

    keys: list[Any]
    counts: Ints
    sums: Floats
    squares: PartialSums
    all_squares: PartialSums
    columns: frozenset[str]

    def size(self) -> int:
        arrays = self.counts.nbytes + self.sums.nbytes + self.squares.nbytes + self.all_squares.nbytes
        return arrays + 250 * (len(self.keys) + len(self.columns))


def roll_up(ledger: LedgerSnapshot, family: Family, selection: Selection, grouping: Grouping) -> Summary:
    """The summary of all selected rows, with its keys ascending."""
    merge = partial(merge_summaries, ledger.context.settings, family)
    return ledger.merged(_summariser(ledger, family, grouping), selection, merge)


def scored_partitions(ledger: LedgerSnapshot, family: Family, selection: Selection) -> dict[int, dict[Partition, int]]:
    """For each version that has outcomes, how many each partition holds."""
    scored: dict[int, dict[Partition, int]] = {}
    for partition, part in ledger.summaries(_summariser(ledger, family, ByVersion()), selection).items():
        for number, (_, _, count, _) in zip(part.keys, part.counts.tolist(), strict=True):
            if count:
                scored.setdefault(number, {})[partition] = count
    return scored


def served_partitions(ledger: LedgerSnapshot, family: Family, number: int) -> list[Partition]:
    """The partitions that hold predictions of this version."""
    parts = ledger.summaries(_summariser(ledger, family, ByVersion()), Selection())
    return [partition for partition, part in parts.items() if number in part.keys]


def _summariser(ledger: LedgerSnapshot, family: Family, grouping: Grouping) -> Summariser[Summary]:
    return Summariser(grouping, partial(_summarise, ledger, family, grouping), Summary.size)


def merge_summaries(settings: Settings, family: Family, summaries: Iterable[Summary]) -> Summary:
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
    of_parts = [np.array([places[key] for key in part.keys], np.int64) for part in parts]
    of_row = np.concatenate([np.empty(0, np.int64), *of_parts])
    rows = [part.sums for part in parts] or [
        metrics.sufficient_stats(family, metrics.Outcomes(np.empty(0), np.empty(0)))[:0]
    ]
    sums = metrics.merge(family, np.concatenate(rows), of_row, len(keys))
    counts = np.zeros((len(keys), 4), np.int64)
    np.add.at(counts, of_row, np.concatenate([counts[:0], *(part.counts for part in parts)]))
    squares = merge_sums([part.squares.regrouped(own) for part, own in zip(parts, of_parts, strict=True)])
    all_squares = squares if len(keys) == 1 else merge_sums([part.all_squares for part in parts])
    columns = frozenset[str]().union(*(part.columns for part in parts))
    return Summary(keys, counts, sums, squares, all_squares, columns)


def _summarise(ledger: LedgerSnapshot, family: Family, grouping: Grouping, loaded: LedgerSlice, rows: Ints) -> Summary:
    keys, of_row, columns = grouping.group_rows(loaded, rows)
    counted = ledger.counted(loaded, rows)
    kinds = (of_row, of_row[loaded.waiting[rows]], of_row[counted], of_row[loaded.voided[rows]])
    counts = np.stack([np.bincount(kind, minlength=len(keys)) for kind in kinds], axis=1)
    outcomes, groups = ledger.outcomes(loaded, rows[counted]), of_row[counted]
    sums = metrics.sufficient_stats(family, outcomes, groups, len(keys))
    squares = metrics.squared_error_sums(outcomes, groups)
    all_squares = squares if len(keys) == 1 else metrics.squared_error_sums(outcomes)
    return Summary(keys, counts, sums, squares, all_squares, columns)


def exact_aucs(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, keys: Sequence[Any], weight: str | None
) -> Floats:
    """Each group's AUC. It needs the rows themselves, so only groups whose partitions changed are read again."""
    parts = ledger.summaries(_summariser(ledger, Binomial(), grouping), selection).items()
    states: dict[Any, list[object]] = {key: [] for key in keys}
    for partition, part in parts:
        state = (partition.number, partition.stamp, selection.within(partition.earliest, partition.latest))
        for key in part.keys:
            states[key].append(state)
    cache_key = ledger.cache_key(("auc", grouping, selection.version, weight))
    before: dict[Any, tuple[list[object], float]] = ledger.context.cache.get(cache_key) or {}
    stale = {key: place for place, key in enumerate(keys) if key not in before or before[key][0] != states[key]}
    actuals, predictions, groups = [np.empty(0)], [np.empty(0)], [np.empty(0, np.int64)]
    weights = [np.empty(0)]
    for partition in (partition for partition, part in parts if not stale.keys().isdisjoint(part.keys)):
        loaded, rows = ledger.load_scored(partition, selection)
        found, of_row, _ = grouping.group_rows(loaded, rows)
        places = np.array([stale.get(key, -1) for key in found], np.int64)[of_row]
        rows = rows[places >= 0]
        actuals.append(loaded.actuals[rows])
        predictions.append(loaded.entries["prediction"][rows])
        groups.append(places[places >= 0])
        weights += [weights_of(loaded, rows, weight)] if weight else []
    actual, prediction, group = np.concatenate(actuals), np.concatenate(predictions), np.concatenate(groups)
    values = auc.exact_auc(actual, prediction, group, len(keys), np.concatenate(weights) if weight else None)
    for place, key in enumerate(keys):
        if key not in stale:
            values[place] = before[key][1]
    after = {key: (states[key], value) for key, value in zip(keys, values.tolist(), strict=True)}
    ledger.context.cache.put(cache_key, None, after, sum(300 + 8 * len(state) for state in states.values()))
    return values


def histogram_auc(ledger: LedgerSnapshot, selection: Selection, weight: str | None) -> tuple[float, float]:
    """The AUC of all selected rows and its bound, from a histogram of each partition."""

    def histogram(loaded: LedgerSlice, rows: Ints) -> Floats:
        rows = rows[ledger.counted(loaded, rows)]
        weights = weights_of(loaded, rows, weight) if weight else None
        return auc.histogram(loaded.actuals[rows], loaded.entries["prediction"][rows], weights)

    def merge(histograms: Iterable[Floats]) -> Floats:
        return sum(histograms, auc.histogram(np.empty(0), np.empty(0)))

    how = Summariser(("histogram", weight), histogram, lambda counts: counts.nbytes)
    return auc.histogram_auc(ledger.merged(how, selection, merge))
