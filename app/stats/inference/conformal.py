"""Prediction intervals from a model's own out-of-sample errors, whatever their distribution.

Each error is divided by a scale that is learnt for its row, and an interval is the row's scale times two quantiles of
the results. Where the shape of their distribution changes with the prediction too, the quantiles are taken by groups
of like predictions (Mondrian conformal prediction). Nothing varies unless the errors show that it does.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from app.columns import Floats, Mask
from app.stats.design.matrices import Matrix
from app.stats.families.base import Family

_KEPT, _KEPT_PER_GROUP = 3_999, 999
_MAX_KNOTS, _MAX_GROUPS, _MAX_STEPS = 16, 10, 12
_MIN_GROUP_ROWS = 200
# A group has quantiles of its own at a level that leaves at least this many of its errors outside.
_MIN_OUTSIDE = 4
# The columns may scale an interval by a factor of up to 5, either way.
_MAX_LOG_FACTOR = math.log(5)
_FAR = 1e100
# A bound that is a whole count must not be rounded to just inside it.
OUTWARDS = 1 + 1e-12


@dataclass(frozen=True, eq=False)
class Conformal:
    """A row's scale is √(V(μ) / w) × s(η) × exp(xᵀ`slopes` − `shift`), where s is `scales` at `knots`.

    `errors` are in order, in units of the scale. `groups` has the same for the predictions around each of `centres`,
    and `floor_shares` the share of outcomes there that were the least that the family allows.
    """

    errors: Floats = field(default_factory=lambda: np.empty(0))
    knots: Floats = field(default_factory=lambda: np.zeros(1))
    scales: Floats = field(default_factory=lambda: np.ones(1))
    slopes: Floats | None = None
    shift: float = 0.0
    centres: Floats | None = None
    groups: Floats | None = None
    floor_shares: Floats | None = None

    def margins(self, family: Family, eta: Floats, mean: Floats, weight: Any, x: Matrix, level: float) -> Floats:
        """Rows of 0 and the two errors, on the formula's scale, between which each outcome's should fall."""
        places, both = self._by_level.get(level) or self._at_level(level)
        errors, margins = np.interp(eta, places, both), np.zeros((3, len(eta)))
        margins[1], margins[2] = errors.real, errors.imag
        scale = (family.variance(mean) / weight) ** 0.5
        margins[1:] *= scale if self.slopes is None else scale * _factors(x.times(self.slopes) - self.shift)
        return margins

    def extremes(self, family: Family, mean: Floats) -> Floats:
        """The least and the greatest of the errors, at the scale of a row with this prediction and a weight of 1."""
        scale = np.interp(family.link.apply(mean), self.knots, self.scales) * np.sqrt(family.variance(mean))
        return np.asarray(self.errors[[0, -1]] * scale)

    @cached_property
    def _by_level(self) -> dict[float, tuple[Floats, Any]]:
        return {}

    def _at_level(self, level: float) -> tuple[Floats, Any]:
        """Both bounds along η, as the parts of complex numbers so that one interpolation serves."""
        places = self.knots if self.centres is None else np.union1d(self.knots, self.centres)
        low, high = (np.full(len(places), bound) for bound in error_bounds(self.errors, level))
        if self.centres is not None and self.groups is not None and self.groups.shape[1] * (1 - level) >= _MIN_OUTSIDE:
            lows, highs = np.array([error_bounds(group, level) for group in self.groups]).T
            low = np.interp(places, self.centres, np.minimum(lows, 0))
            high = np.interp(places, self.centres, np.maximum(highs, 0))
        if self.floor_shares is not None:
            at_floor = np.interp(places, self.knots, self.floor_shares) > (1 - level) / 2
            low = np.where(at_floor & ~np.isnan(low), -_FAR, np.minimum(low, 0) * OUTWARDS)
            high = np.maximum(high, 0) * OUTWARDS
        if len(self._by_level) > 64:
            self._by_level.clear()
        found = self._by_level[level] = places, (low + 1j * high) * np.interp(places, self.knots, self.scales)
        return found


@np.errstate(all="ignore")
def calibrate(family: Family, eta: Floats, y: Floats, weights: Floats | None, x: Floats | None = None) -> Conformal:
    """From out-of-sample linear predictors and outcomes on the formula's scale. `x[j]` is the design's column j."""
    mean = family.link.inverse(eta)
    errors = (y - mean) * np.sqrt((1 if weights is None else weights) / family.variance(mean))
    order = np.flatnonzero(np.isfinite(errors))
    if not len(order):
        return Conformal()
    order = order[np.argsort(eta[order], kind="stable")]
    eta, errors = eta[order], errors[order]
    conformal = _scale_along_predictions(family, eta, errors, y[order] == family.domain[0])
    errors = errors / np.interp(eta, conformal.knots, conformal.scales)
    if x is not None and (slopes := _slopes(x := x.take(order, axis=1), errors)) is not None:
        conformal = replace(conformal, slopes=slopes, shift=float(slopes @ x.mean(axis=1)))
        errors = errors / _factors(slopes @ x - conformal.shift)
    return _with_groups(replace(conformal, errors=kept_errors(errors)), eta, errors)


def _bin_starts(eta: Floats, shares: Floats) -> Any:
    """Where the bins of ordered predictions start. Equal predictions stay together."""
    rounded = (eta - eta[len(eta) // 2]).astype(np.float32)
    return np.unique(rounded.searchsorted(rounded[(shares * len(eta)).astype(np.int64)]))


def _scale_along_predictions(family: Family, eta: Floats, errors: Floats, at_floor: Mask) -> Conformal:
    """The squared mean of √|e|, which a few outliers don't rule, in bins that narrow towards both ends.

    The bins' differences are shrunk by their F statistic, to nothing where chance explains them.
    """
    count = int(np.clip(math.sqrt(len(eta) / 20), 1, _MAX_KNOTS))
    starts, roots = _bin_starts(eta, (1 - np.cos(np.pi * np.arange(count) / count)) / 2), np.sqrt(np.abs(errors))
    rows, overall = np.diff(starts, append=len(eta)), roots.mean()
    knots, means, floor_shares = (np.add.reduceat(each, starts) / rows for each in (eta, roots, at_floor + 0.0))
    between = rows @ (means - overall) ** 2 / (len(starts) - 1)
    within = np.mean((roots - np.repeat(means, rows)) ** 2)
    retained = np.nan_to_num(1 - within / between) if between > (1 + 3 * np.sqrt(2 / len(starts))) * within else 0.0
    scales = np.maximum(1 + retained * np.nan_to_num(means / overall - 1), 0.01) ** 2
    return Conformal(knots=knots, scales=scales, floor_shares=floor_shares if family.domain[0] >= 0 else None)


def _slopes(x: Floats, errors: Floats) -> Floats | None:
    """Forward stagewise regression of log scale on the columns, while one's sandwich t statistic is beyond chance."""
    centred = x - x.mean(axis=1, keepdims=True)
    squares, slopes, roots = centred * centred, np.zeros(len(x)), np.sqrt(np.abs(errors))
    for _ in range(_MAX_STEPS):
        excess = roots / np.sqrt(_factors(slopes @ centred))
        excess = excess / excess.mean() - 1
        products = centred @ excess
        evidence = np.nan_to_num(products**2 / (squares @ (excess * excess)))
        best = int(evidence.argmax())
        if evidence[best] < 2 * math.log(len(x)) + 7 or not np.ptp(x[best]):
            break
        slopes[best] += 2 * products[best] / squares[best].sum()
    return slopes if slopes.any() else None


def _factors(logarithms: Floats) -> Floats:
    return np.exp(np.minimum(np.maximum(logarithms, -_MAX_LOG_FACTOR), _MAX_LOG_FACTOR))


def _with_groups(conformal: Conformal, eta: Floats, errors: Floats) -> Conformal:
    """With groups of like predictions, if the errors in either tail are spread unevenly over them (χ² test)."""
    count = min(len(eta) // _MIN_GROUP_ROWS, _MAX_GROUPS)
    if count < 2:
        return conformal
    starts = _bin_starts(eta, np.arange(count) / count)
    starts = starts[(np.diff(starts, append=len(eta)) >= _MIN_GROUP_ROWS / 2) | (starts == 0)]
    rows, (low, high) = np.diff(starts, append=len(eta)), error_bounds(conformal.errors, 0.9)
    tails = np.add.reduceat(np.array([errors < low, errors > high], np.float64), starts, axis=1)
    expected, df = tails.sum(axis=1, keepdims=True) * rows / len(eta), 2 * (len(starts) - 1)
    if not df or not np.nansum((tails - expected) ** 2 / expected) > df + 2 * math.sqrt(2 * df):
        return conformal
    kept = min(int(rows.min()), _KEPT_PER_GROUP)
    groups = np.array([kept_errors(part, kept) for part in np.split(errors, starts[1:])])
    return replace(conformal, centres=eta[starts + rows // 2], groups=groups)


def kept_errors(errors: Floats, most: int = _KEPT) -> Floats:
    """The errors in order, thinned to those at evenly spaced ranks."""
    ordered = np.sort(errors[np.isfinite(errors)])
    if len(ordered) <= most:
        return ordered
    ranks = np.arange(1, most + 1) * (len(ordered) + 1) / (most + 1)
    return ordered.take(np.round(ranks).astype(np.int64) - 1)


def error_bounds(ordered: Floats, level: float) -> tuple[float, float]:
    """Between which two errors a new one falls with at least this probability.

    A new error is as likely to fall in any of the n + 1 gaps between n earlier ones, so ⌊(n + 1)α/2⌋ gaps are cut
    from each end. With too few errors for that, their sizes give an even interval; with fewer still there is none.
    """
    outside = (len(ordered) + 1) * (1 - level) + 1e-9
    if cut := math.floor(outside / 2):
        return float(ordered[cut - 1]), float(ordered[-cut])
    largest = float(np.abs(ordered).max()) if outside >= 1 and len(ordered) else math.nan
    return -largest, largest
