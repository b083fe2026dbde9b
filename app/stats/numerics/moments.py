"""Sums by group, and means and variances that merge without losing digits.

Moments are rows of (n, c, Σ(x − c), Σ(x − c)²). The pivot c lies at the mean, to rounding, so that a large offset
in x cancels before anything is squared, and Σ(x − c) keeps what that rounding left out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints


@dataclass(frozen=True, slots=True)
class Grouping:
    """Which of `count` groups each row belongs to. With no `groups`, every row is in the first.

    With `weights`, a row counts that many times in sums and sizes.
    """

    groups: Ints | None = None
    count: int = 1
    weights: Floats | None = None

    def sum(self, values: NDArray[Any]) -> Floats:
        if self.weights is not None:
            values = values * self.weights
        if self.groups is not None:
            return np.bincount(self.groups, values, self.count).astype(np.float64, copy=False)
        sums = np.zeros(self.count)
        sums[:1] = values.sum()
        return sums

    def size(self, rows: int) -> Floats:
        if self.weights is not None:
            return self.sum(np.ones(rows))
        if self.groups is None:
            return self.sum(np.array(rows))
        return np.bincount(self.groups, minlength=self.count).astype(np.float64)

    def to_rows(self, by_group: Floats) -> Floats:
        """Each row's own group's value, in a shape that broadcasts over the rows."""
        return by_group[:1] if self.groups is None else by_group[self.groups]


def moments_of(values: Floats, by: Grouping) -> Floats:
    n = by.size(len(values))
    pivot = by.sum(values) / np.where(n > 0, n, 1)
    deviation = values - by.to_rows(pivot)
    return np.column_stack([n, pivot, by.sum(deviation), by.sum(deviation * deviation)])


def merge_moments(moments: Floats, by: Grouping) -> Floats:
    """Moves each part to its group's pivot, a distance d away: Σ(x − c + d)² = Σ(x − c)² + 2d Σ(x − c) + n d²."""
    n, pivot, first, second = moments.T
    total = by.sum(n)
    common = by.sum(n * pivot) / np.where(total > 0, total, 1)
    d = pivot - by.to_rows(common)
    return np.column_stack([total, common, by.sum(first + n * d), by.sum(second + d * (2 * first + n * d))])


def mean(moments: Floats) -> Floats:
    """x̄ = c + Σ(x − c) / n."""
    n, pivot, first, _ = moments.T
    result: Floats = pivot + first / n
    return result


def variation(moments: Floats) -> Floats:
    """Σ(x − x̄)² = Σ(x − c)² − (Σ(x − c))² / n, and exactly 0 where only rounding is left of it."""
    n, _, first, second = moments.T
    remainder = second - first * (first / n)
    return np.where(remainder < 1e-9 * second, 0.0, remainder)


def standard_error(moments: Floats) -> Floats:
    """Of the mean: s / √n. NaN below two values."""
    n = moments[:, 0]
    result: Floats = np.sqrt(variation(moments) / (n * (n - 1)))
    return result


def defined(values: Floats) -> list[Any]:
    """Plain numbers for a reply, with None for what is NaN or has overflowed."""
    cells = values.astype(object)
    cells[~np.isfinite(values)] = None
    return list(cells.tolist())


def intervals(lower: Floats, upper: Floats) -> list[list[float] | None]:
    """[lower, upper] pairs for a reply, with None where either end is undefined."""
    return [None if None in ends else ends for ends in defined(np.column_stack([lower, upper]))]
