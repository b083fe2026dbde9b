"""How much less precise a mean is when its rows are not independent.

Values reduce to `PartialSums`, which merge: by default one sum for each of up to 64 stretches of neighbouring rows,
or else one for each cluster. From stretches, the mean's variance is the equal-weighted cosine estimate (Lazarus,
Lewis, Stock and Watson, 2018), used only where a test finds dependence. From clusters it is the CR1 estimate.
Where rows come several to a subject it is CR1 over the subjects, and stretches then test the subjects for dependence.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints, Mask
from app.stats.monitoring.subject_sums import Subjects, SubjectSums, between_subjects, merge_subject_sums, subject_sums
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
    subjects: SubjectSums | None = None

    @property
    def nbytes(self) -> int:
        return 4 * self.sums.nbytes + (0 if self.subjects is None else self.subjects.nbytes)

    def regrouped(self, places: Ints) -> "PartialSums":
        """With group g renumbered as `places[g]`, ready for `merge_sums`."""
        subjects = None if self.subjects is None else self.subjects.regrouped(places)
        return self._replace(groups=places[self.groups], subjects=subjects)

    def combined(self, other: "PartialSums", linear: Callable[[Ints, Floats, Floats, Floats], Floats]) -> "PartialSums":
        """The sums of a value that is `linear(groups, rows, these sums, the other's sums)`, from the same rows."""
        own, theirs = self.subjects, other.subjects
        if own is not None and theirs is not None:
            assert not len(own.totals), "the subjects must have been kept apart"
            own = own._replace(sums=linear(own.groups, own.rows, own.sums, theirs.sums))
        return self._replace(sums=linear(self.groups, self.rows, self.sums, other.sums), subjects=own)


class Dependence(NamedTuple):
    """For each group: the factor by which the variance of its mean exceeds s² / n, and its degrees of freedom."""

    inflation: Floats
    degrees: Floats
    subjects: Floats | None = None

    def effective_rows(self, rows: Floats) -> Floats:
        """What these rows are worth in independent ones. A subject is worth at most one."""
        inflation = np.fmax(self.inflation, 1)
        if self.subjects is None:
            return rows / inflation
        return np.minimum((rows - 1) / inflation + 1, self.subjects) * (rows > 0)

    def standard_error(self, moments: Floats) -> Floats:
        result: Floats = standard_error(moments) * np.sqrt(self.inflation)
        return result

    def quantile(self) -> Floats:
        """Student's t for a two-sided confidence interval."""
        from scipy.special import stdtrit

        degrees, place = np.unique(self.degrees, return_inverse=True)
        return np.asarray(stdtrit(degrees, (1 + CONFIDENCE) / 2), np.float64)[place]


def partial_sums(
    values: Floats,
    groups: Ints | None = None,
    times: Ints | None = None,
    clusters: Ints | None = None,
    subjects: Subjects | None = None,
) -> PartialSums:
    """Rows are in the order of `times`, and else as given. Rows with equal `clusters` belong together in any order.

    With no `clusters`, the rows of one of the `subjects` stand together, at the time of its first.
    """
    zeros = np.zeros(len(values), np.int64)
    if subjects is not None and clusters is None:
        groups, order = zeros if groups is None else groups, np.argsort(subjects.keys, kind="stable")
        stretches = partial_sums(values[order], groups[order], subjects.since[order])
        return stretches._replace(subjects=subject_sums(values, groups, subjects))
    keys = clusters if clusters is not None else times if times is not None else zeros
    if groups is None and clusters is None and len(keys) and (keys[1:] >= keys[:-1]).all():
        starts, middles, rows = _even_stretches(len(values))
        return PartialSums(zeros[starts], keys[middles], rows.copy(), np.add.reduceat(values, starts), False)
    each_row = PartialSums(
        zeros if groups is None else groups, keys, np.ones(len(values)), values, clusters is not None
    )
    return _combined(each_row)


@lru_cache(maxsize=8)
def _even_stretches(count: int) -> tuple[Ints, Ints, Floats]:
    """The first row, the middle row and the length of each stretch of so many rows in order."""
    ones = np.ones(count)
    stretches = _combined(PartialSums(np.zeros(count, np.int64), np.arange(count), ones, ones, False))
    return (stretches.rows.cumsum() - stretches.rows).astype(np.int64), stretches.keys, stretches.rows


def merge_sums(parts: Sequence[PartialSums]) -> PartialSums:
    """Stretches of the same time stay in the order of `parts`."""
    parts = [part for part in parts if len(part.rows)] or [partial_sums(np.empty(0))]
    groups, keys, rows, sums = (np.concatenate([part[column] for part in parts]) for column in range(4))
    merged = _combined(PartialSums(groups, keys, rows, sums, parts[0].clustered))
    by_subject = [part.subjects for part in parts if part.subjects is not None]
    return merged._replace(subjects=merge_subject_sums(by_subject)) if by_subject else merged


def _combined(table: PartialSums) -> PartialSums:
    """Sorts the table, and adds up each cluster, or each of a group's stretches of about equal length."""
    if not len(table.rows):
        return table
    in_order = not table.groups.any() and (table.keys[1:] >= table.keys[:-1]).all()
    order = slice(None) if in_order else _order(table.groups, table.keys)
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
    ends = np.cumsum(rows)
    if not groups[-1]:
        return ((ends - rows / 2) * MAX_STRETCHES / ends[-1]).astype(np.int64)  # type: ignore[no-any-return]
    totals = np.bincount(groups, rows)
    middles = ends - rows / 2 - (np.cumsum(totals) - totals)[groups]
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
    if table.subjects is not None:
        count, between = between_subjects(table.subjects, means)
        ratio = np.where(count > 1, between * count / (count - 1) / spread * (n - 1) / n, n)
        repeated = count < n
        result = Dependence(np.where(repeated & varies, np.fmax(ratio, 1), 1.0), count - 1, count)
        # From here on the subjects are the rows, each with the variance that the mean's implies.
        n, spread = count, spread * result.inflation * (count - 1) / (n - 1)
    tested = varies & (n >= MIN_ROWS)
    if tested.any():
        found, ratio = _cosine_test(_cosine_squares(table, centred, tested) / spread[tested, None], n[tested])
        dependent = np.flatnonzero(tested)[found]
        result.inflation[dependent] *= np.clip(ratio[found], 1, n[dependent])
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
