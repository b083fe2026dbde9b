"""Sums of errors by group, kept for each partition of a ledger and rolled up on demand.

A partition is summed again after each actual: taking a corrected value out of a running sum destroys its digits.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats, Ints, Mask
from app.errors import Invalid
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import UTC_HOURS, ByPeriod, ByVersion, Grouping, Ungrouped
from app.services.summaries.codec import storable
from app.services.summaries.partitions import Summariser, merged, served_in, summary
from app.settings import Settings
from app.stats.families.base import Family
from app.stats.inference.dependence import PartialSums, merge_sums
from app.stats.monitoring import metrics
from app.storage.ledger.reader import LedgerSlice


@storable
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
    return merged(ledger, _summariser(ledger, family, grouping), selection, merge)


def scored_partitions(ledger: LedgerSnapshot, family: Family, selection: Selection) -> dict[int, dict[Partition, int]]:
    """For each version that has outcomes, how many each partition holds."""
    scored: dict[int, dict[Partition, int]] = {}
    for partition in (each for each in ledger.partitions(selection) if each.may_have_actuals):
        cut = selection.within(partition.earliest, partition.latest)
        if cut.since is None and cut.until is None:
            counts = {number: each.scored for number, each in served_in(ledger, partition).items()}
        else:
            part = summary(ledger, _summariser(ledger, family, ByVersion()), partition, selection)
            counts = dict(zip(part.keys, part.counts[:, 2].tolist(), strict=True))
        for number, count in counts.items():
            if count and selection.version in (None, number):
                scored.setdefault(number, {})[partition] = count
    return scored


def served_partitions(ledger: LedgerSnapshot, number: int) -> list[Partition]:
    """The partitions that hold predictions of this version."""
    return [partition for partition in ledger.partitions(Selection()) if number in served_in(ledger, partition)]


def _summariser(ledger: LedgerSnapshot, family: Family, grouping: Grouping) -> Summariser[Summary]:
    make, derive = partial(_summarise, ledger, family, grouping), partial(_derive, ledger, family, grouping)
    return Summariser((grouping, family.has_labels), make, Summary.size, derive)


def _derive(
    ledger: LedgerSnapshot, family: Family, grouping: Grouping, partition: Partition, cut: Selection
) -> Summary | None:
    """From the summary of another grouping that divides these rows alike. So few reports must read every row."""

    def by(other: Grouping) -> Summary:
        return summary(ledger, _summariser(ledger, family, other), partition, cut)

    if cut.version is not None and cut.version not in served_in(ledger, partition):
        return merge_summaries(ledger.context.settings, family, [])
    if grouping == Ungrouped():
        return part._replace(keys=[0]) if len((part := by(ByVersion())).keys) == 1 else None
    if isinstance(grouping, ByPeriod):
        if (start := grouping.only_period(partition.earliest, partition.latest)) is not None:
            part = by(Ungrouped())
            return part._replace(keys=[start] * len(part.keys))
        if grouping != UTC_HOURS and grouping.has_utc_hours(partition.earliest, partition.latest):
            return by(UTC_HOURS)
    return None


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


def counts_by_group(loaded: LedgerSlice, rows: Ints, counted: Mask, of_row: Ints, groups: int) -> Ints:
    """A row of `Summary.counts` for each group."""
    kinds = (of_row, of_row[loaded.waiting[rows]], of_row[counted], of_row[loaded.voided[rows]])
    return np.stack([np.bincount(kind, minlength=groups) for kind in kinds], axis=1)


def _summarise(ledger: LedgerSnapshot, family: Family, grouping: Grouping, loaded: LedgerSlice, rows: Ints) -> Summary:
    keys, of_row, columns = grouping.group_rows(loaded, rows)
    counted = ledger.counted(loaded, rows)
    counts = counts_by_group(loaded, rows, counted, of_row, len(keys))
    outcomes, groups = ledger.outcomes(loaded, rows[counted]), of_row[counted]
    sums = metrics.sufficient_stats(family, outcomes, groups, len(keys))
    squares = metrics.squared_error_sums(outcomes, groups)
    all_squares = squares if len(keys) == 1 else metrics.squared_error_sums(outcomes)
    return Summary(keys, counts, sums, squares, all_squares, columns)
