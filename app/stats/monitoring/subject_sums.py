"""The variance of a mean whose rows come several to a subject: the CR1 estimate, from sums that merge.

It needs Σ (S − n m)² over the subjects, where a subject has n rows that sum to S, and m is the mean of all rows.
A subject whose rows have all been seen adds to four totals and is then forgotten, so the sums stay small.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints

OPENS, CLOSES = 1, 2


class Subjects(NamedTuple):
    """For each row: the number of its subject, and when that subject was first predicted.

    `ends` has the bit `OPENS` in a subject's first row and `CLOSES` in its last, in the order in which parts are
    merged. With neither, a subject's own sum is kept, and sums of different values can be added and scaled.
    """

    keys: Ints
    since: Ints
    ends: NDArray[np.uint8]

    def take(self, rows: NDArray[np.bool_] | Ints) -> "Subjects":
        return Subjects(self.keys[rows], self.since[rows], self.ends[rows])

    def kept_apart(self) -> "Subjects":
        return self._replace(ends=np.zeros_like(self.ends))


class SubjectSums(NamedTuple):
    """For each subject that may have more rows, in each group: its key, its `ends` so far, n and S.

    For the other subjects, each of `total_groups` has a row of `totals`: their number, Σ n², Σ n S and Σ S².
    """

    groups: Ints
    keys: Ints
    ends: NDArray[np.uint8]
    rows: Floats
    sums: Floats
    total_groups: Ints
    totals: Floats

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)

    def regrouped(self, places: Ints) -> "SubjectSums":
        return self._replace(groups=places[self.groups], total_groups=places[self.total_groups])


def subject_sums(values: Floats, groups: Ints, subjects: Subjects) -> SubjectSums:
    each_row = groups, subjects.keys, subjects.ends, np.ones(len(values)), values
    return _combined(SubjectSums(*each_row, groups[:0], np.empty((0, 4))))


def merge_subject_sums(parts: Sequence[SubjectSums]) -> SubjectSums:
    """The parts must be neighbours, with no rows left out between them that a later merge brings."""
    return parts[0] if len(parts) == 1 else _combined(SubjectSums(*map(np.concatenate, zip(*parts, strict=True))))


def _combined(table: SubjectSums) -> SubjectSums:
    groups, keys, ends, rows, sums = table[:5]
    whole = np.zeros(0, bool)
    if len(keys):
        order = np.lexsort((groups, keys))
        groups, keys = groups[order], keys[order]
        starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (groups[1:] != groups[:-1])))
        groups, keys, ends = groups[starts], keys[starts], np.bitwise_or.reduceat(ends[order], starts)
        rows, sums = np.add.reduceat(rows[order], starts), np.add.reduceat(sums[order], starts)
        is_first = np.append(True, keys[1:] != keys[:-1])
        whole = (np.bitwise_or.reduceat(ends, np.flatnonzero(is_first)) == OPENS | CLOSES)[is_first.cumsum() - 1]
    total_groups, places = np.unique(np.concatenate([table.total_groups, groups[whole]]), return_inverse=True)
    totals = _by_group(places, np.concatenate([table.totals, _terms(rows[whole], sums[whole])]), len(total_groups))
    left = ~whole
    return SubjectSums(groups[left], keys[left], ends[left], rows[left], sums[left], total_groups, totals)


def _terms(rows: Floats, sums: Floats) -> Floats:
    return np.column_stack([np.ones(len(rows)), rows * rows, rows * sums, sums * sums])


def _by_group(groups: Ints, terms: Floats, count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, count) for column in terms.T]).astype(np.float64)


def between_subjects(table: SubjectSums, means: Floats) -> tuple[Floats, Floats]:
    """For each group: the number of subjects, and Σ (S − n m)²."""
    count, rows, products, squares = _by_group(table.total_groups, table.totals, len(means)).T
    centred = table.sums - table.rows * means[table.groups]
    closed = np.maximum(squares - means * (2 * products - means * rows), 0)
    return (
        count + np.bincount(table.groups, minlength=len(means)),
        closed + np.bincount(table.groups, centred * centred, len(means)),
    )
