"""The basis of one argument of a smooth, with penalties that are all diagonal.

A curve is piecewise linear between knots at quantiles. Its basis is the cosines over the knots' ranks, because they
are the eigenvectors of the penalty on first differences, and the square of that penalty is one on second differences.
A straight line and a missing value each have a column of their own. A category has a column for each level.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.columns import Floats, Ints
from app.stats.smooths.tables import MISSING_KNOT, Grid, Singles

# The straight line stops at a fence, so that a few extreme rows are not predicted by its slope alone. A fence lies
# past the 5th or 95th percentile by this share of that percentile's distance from the median.
_FENCE = 0.25
# The extra knot in each tail, in steps between knots.
_TAIL = 0.3


@dataclass(frozen=True, eq=False)
class Margin:
    """`basis[j]` is column j in each slot, centred over the training rows. `shares` are those rows' in each slot.

    Column j's penalty is `penalties[j]` · λ. `variances` are the columns' prior variances as factors of a surface.
    """

    knots: Floats
    categorical: bool
    shares: Floats
    basis: Singles
    penalties: Floats
    variances: Floats

    def columns(self, slots: Ints, fractions: Floats) -> Singles:
        columns = self.basis.take(slots, axis=1)
        if not self.categorical and fractions.any():
            columns += self._slopes.take(slots, axis=1) * fractions.astype(np.float32)
        return columns

    @cached_property
    def information(self) -> Floats:
        """Each column's share of the prior variance of a function of this argument."""
        return np.asarray(self.variances * (self.basis**2 @ self.shares))

    @cached_property
    def _slopes(self) -> Singles:
        return np.diff(self.basis, append=self.basis[:, -1:])


def level_margin(codes: Floats, levels: int, max_levels: int) -> Margin:
    """Past `max_levels`, the rarest levels get no column, and are predicted as the average one."""
    knots = np.append(np.arange(-2.0, levels), MISSING_KNOT)
    shares = _shares(knots, codes)
    present = np.flatnonzero((shares > 0) | ((knots >= 0) & (knots < MISSING_KNOT)))
    kept = present[np.argsort(-shares[present], kind="stable")[:max_levels]]
    basis = np.zeros((len(kept), len(knots)))
    basis[np.arange(len(kept)), kept] = 1
    if len(present) == len(kept) == 2:
        basis = (basis[:1] - basis[1:]) * 0.5**0.5
    basis[:, kept if len(kept) == len(present) else present] -= (basis @ shares)[:, None]
    # A level that is too rare for the sample is still no new one.
    shares[present] = np.maximum(shares[present], 1e-9)
    return _margin(knots, True, shares, basis, np.ones((len(basis), 1)), np.ones(len(basis)))


def curve_margin(values: Floats, max_knots: int) -> Margin:
    known = values[np.isfinite(values)]
    inner = _knots(known, max_knots) if len(known) else np.zeros(1)
    knots, size = np.append(inner, MISSING_KNOT), len(inner)
    shares, waves = _shares(knots, values), np.arange(1, size)
    roughness = (np.sin(np.pi * waves / (2 * size)) / np.sin(np.pi / (2 * size))) ** 2

    basis, penalties = np.zeros((size + 1, size + 1)), np.zeros((size + 1, 4))
    basis[:-2, :-1] = np.cos(np.pi * np.outer(waves, np.arange(size) + 0.5) / size)
    penalties[:-2, 0], penalties[:-2, 1] = roughness, roughness**2 / 9 * (size > 3)
    penalties[-2, 2] = penalties[-1, 3] = 1
    if size > 1:
        basis[-2, :-1] = _line(inner, known, shares[:-1] / shares[:-1].sum())
        basis[:-1, :-1] -= (basis[:-1] @ shares / shares[:-1].sum())[:, None]
    basis[-1] = (knots == MISSING_KNOT) - shares[-1]

    kept = np.append(np.ones(size - 1, bool), [size > 2, 0 < shares[-1] < 1])
    penalties = penalties[kept]
    variances = np.append(1 / roughness, [0, 1])[kept]
    return _margin(knots, False, shares, basis[kept], penalties[:, penalties.any(axis=0)], variances)


def _margin(
    knots: Floats, categorical: bool, shares: Floats, basis: Floats, penalties: Floats, variances: Floats
) -> Margin:
    total = variances @ (basis**2 @ shares)
    return Margin(knots, categorical, shares, basis.astype(np.float32), penalties, variances / (total or 1))


def _knots(values: Floats, most: int) -> Floats:
    """Quantiles, with one more in each tail. A value that many rows share counts for one knot at the most."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= most:
        return distinct
    weights = np.minimum(counts, len(values) / most)
    ranks = np.cumsum(weights) - weights / 2
    tails = [_TAIL / most, 1 - _TAIL / most] if most > 5 else []
    wanted = np.append(np.linspace(0, 1, most - len(tails)), tails)
    places = ranks.searchsorted(ranks[0] + wanted * (ranks[-1] - ranks[0]))
    return np.asarray(distinct[np.unique(np.minimum(places, len(distinct) - 1))])


def _line(knots: Floats, values: Floats, shares: Floats) -> Floats:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    low, high = low - _FENCE * (median - low), high + _FENCE * (high - median)
    low, high = (low, high) if low < high else (knots[0], knots[-1])
    line = (np.clip(knots, low, high) - low) / (high - low)
    line -= line @ shares
    return np.asarray(line / np.sqrt(2 * line**2 @ shares))


def _shares(knots: Floats, values: Floats) -> Floats:
    (slots,), (fractions,) = Grid([knots]).locate(values[None])
    shares = np.bincount(slots, 1 - fractions, len(knots) + 1) + np.bincount(slots + 1, fractions, len(knots) + 1)
    return np.asarray(shares[:-1] / len(values))
