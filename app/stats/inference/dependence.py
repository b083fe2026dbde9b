"""How much less precise a mean is when its rows are not independent.

Values reduce to `PartialSums`, which merge: by default one sum for each of up to 64 stretches of neighbouring rows,
or else one for each cluster. From stretches, the mean's variance is the equal-weighted cosine estimate (Lazarus,
Lewis, Stock and Watson, 2018), used only where a test finds dependence. From clusters it is the CR1 estimate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints, Mask
from app.stats.numerics.moments import Grouping, mean, moments_of, standard_error, variation

CONFIDENCE = 0.95
MAX_STRETCHES = 64
# Fewer rows than this are taken to be independent, as they cannot show otherwise.
MIN_ROWS = 30
# The variance comes from this many of the slowest cosines, which is also its degrees of freedom.
_COSINES = 12
# More cosines find weak dependence between close neighbours, and fewer find slow swings.
_TESTED_COSINES = (4, _COSINES, 32)
_TEST_LEVEL = 0.005
_BASIS = np.cos(np.pi * np.outer(np.arange(MAX_STRETCHES) + 0.5, np.arange(1, 33)) / MAX_STRETCHES)


class PartialSums(NamedTuple):
    """For each stretch or cluster: its group, its key, its number of rows and their sum. Sorted by group, then key.

    A stretch's key is the time of its middle row. A cluster's key is the number that identifies it.
    """

    groups: Ints
    keys: Ints
    rows: Floats
    sums: Floats
    clustered: bool = False

    @property
    def nbytes(self) -> int:
        return 4 * self.sums.nbytes

    def regrouped(self, places: Ints) -> "PartialSums":
        """With group g renumbered as `places[g]`, ready for `merge_sums`."""
        return self._replace(groups=places[self.groups])


class Dependence(NamedTuple):
    """For each group: the factor by which the variance of its mean exceeds s² / n, and its degrees of freedom."""

    inflation: Floats
    degrees: Floats

    def standard_error(self, moments: Floats) -> Floats:
        result: Floats = standard_error(moments) * np.sqrt(self.inflation)
        return result

    def quantile(self) -> Floats:
        """Student's t for a two-sided confidence interval."""
        from scipy.special import stdtrit

        degrees, place = np.unique(self.degrees, return_inverse=True)
        return np.asarray(stdtrit(degrees, (1 + CONFIDENCE) / 2), np.float64)[place]


def partial_sums(
    values: Floats, groups: Ints | None = None, times: Ints | None = None, clusters: Ints | None = None
) -> PartialSums:
    """Rows are in the order of `times`, and else as given. Rows with equal `clusters` belong together in any order."""
    zeros = np.zeros(len(values), np.int64)
    keys = clusters if clusters is not None else times if times is not None else zeros
    each_row = PartialSums(
        zeros if groups is None else groups, keys, np.ones(len(values)), values, clusters is not None
    )
    return _combined(each_row)


def merge_sums(parts: Sequence[PartialSums]) -> PartialSums:
    """Stretches of the same time stay in the order of `parts`."""
    parts = [part for part in parts if len(part.rows)] or [partial_sums(np.empty(0))]
    groups, keys, rows, sums = (np.concatenate([part[column] for part in parts]) for column in range(4))
    return _combined(PartialSums(groups, keys, rows, sums, parts[0].clustered))


def _combined(table: PartialSums) -> PartialSums:
    """Sorts the table, and adds up each cluster, or each of a group's stretches of about equal length."""
    if not len(table.rows):
        return table
    order = _order(table.groups, table.keys)
    groups, keys, rows, sums = table.groups[order], table.keys[order], table.rows[order], table.sums[order]
    cells = keys if table.clustered else _stretch_numbers(groups, rows)
    starts = np.flatnonzero(np.append(True, (groups[1:] != groups[:-1]) | (cells[1:] != cells[:-1])))
    middles = (starts + np.append(starts[1:], len(rows))) // 2
    return PartialSums(
        groups[starts], keys[middles], np.add.reduceat(rows, starts), np.add.reduceat(sums, starts), table.clustered
    )


def _order(groups: Ints, keys: Ints) -> Ints:
    """By group, then key, then place. Each group's keys are usually in order already, which saves the slower sort."""
    order = np.argsort(groups, kind="stable")
    groups_sorted, keys_sorted = groups[order], keys[order]
    backwards = (keys_sorted[1:] < keys_sorted[:-1]) & (groups_sorted[1:] == groups_sorted[:-1])
    return np.lexsort((keys, groups)) if backwards.any() else order


def _stretch_numbers(groups: Ints, rows: Floats) -> Ints:
    """In which of its group's equal stretches the middle of each entry lies."""
    totals = np.bincount(groups, rows)
    middles = np.cumsum(rows) - rows / 2 - (np.cumsum(totals) - totals)[groups]
    numbers: Ints = (middles * MAX_STRETCHES / totals[groups]).astype(np.int64)
    return numbers


@np.errstate(all="ignore")
def dependence(moments: Floats, table: PartialSums) -> Dependence:
    """`moments` has a row for each group, from the same values as `table`."""
    n, means, spread = moments[:, 0], mean(moments), variation(moments)
    centred = table.sums - table.rows * means[table.groups]
    # Where the values differ only by rounding, so do their sums.
    varies = np.isfinite(spread) & (spread > n * (1e-11 * means) ** 2)
    if table.clustered:
        by = Grouping(table.groups, len(n))
        clusters = by.size(len(centred))
        ratio = by.sum(centred * centred) * clusters / (clusters - 1) / spread * (n - 1) / n
        return Dependence(np.where(varies, np.where(clusters > 1, ratio, n), 1.0), clusters - 1)

    result = Dependence(np.ones(len(n)), n - 1)
    tested = varies & (n >= MIN_ROWS)
    if tested.any():
        found, ratio = _cosine_test(_cosine_squares(table, centred, tested) / spread[tested, None], n[tested])
        dependent = np.flatnonzero(tested)[found]
        result.inflation[dependent] = np.clip(ratio[found], 1, n[dependent])
        result.degrees[dependent] = _COSINES
    return result


def _cosine_squares(table: PartialSums, centred: Floats, tested: Mask) -> Floats:
    """For each tested group, its squared projections on the cosines. With independent rows each has the mean σ²."""
    kept, count = tested[table.groups], int(tested.sum())
    places, rows = (np.cumsum(tested) - 1)[table.groups[kept]], table.rows[kept]
    cells = places * MAX_STRETCHES + _stretch_numbers(places, rows)
    sums, sizes = (np.bincount(cells, each, count * MAX_STRETCHES).reshape(count, -1) for each in (centred[kept], rows))
    norms = sizes @ _BASIS**2 - (sizes @ _BASIS) ** 2 / sizes.sum(axis=1, keepdims=True)
    squares: Floats = (sums @ _BASIS) ** 2 / norms
    return squares


def _cosine_test(shares: Floats, n: Floats) -> tuple[Mask, Floats]:
    """Whether slow cosines explain more of the variation than chance would, and by what factor.

    With independent rows, the share that k cosines explain is Beta(k / 2, (n − 1 − k) / 2), as R² is.
    """
    from scipy.special import betaincc

    explained, found, ratio = np.cumsum(shares, axis=1), np.zeros(len(n), bool), np.ones(len(n))
    for k in _TESTED_COSINES:
        share, usable = np.minimum(explained[:, k - 1], 1), n >= 2.5 * k
        found |= usable & (betaincc(k / 2, (n - 1 - k) / 2, share) < _TEST_LEVEL)
        ratio = np.where(usable & (k >= _COSINES), np.maximum(ratio, share * (n - 1) / k), ratio)
    return found, ratio


def variance_inflation(values: Floats) -> float:
    """How many of these values, in their order, are worth one independent one: over 1 only if serially dependent."""
    values = values[np.isfinite(values)]
    return float(dependence(moments_of(values, Grouping()), partial_sums(values)).inflation[0])
