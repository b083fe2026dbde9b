"""The autocorrelation time of a series, estimated so that a trend or one change of level does not pass for dependence.

The autocorrelation time τ is the number of neighbouring values that are worth one independent value. It is read from
the Allan variance: half the mean squared difference between the sums of two adjacent blocks, over their length. With
independent values that is σ² at every length. With dependent ones it grows with the length, up to τσ².
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats

# Dependence over more rows than this is not told from a change.
MAX_BLOCK_ROWS = 1024
_MIN_BLOCKS = 4
# Standard errors by which the Allan variance must have grown: to show dependence, and then to show more of it.
_FIRST_GROWTH, _FURTHER_GROWTH = 2.6, 1.7
# Blocks must be this many times τ long before their Allan variance has levelled off.
_LEVEL_OFF = 8
# A lull is found in blocks of this many rows, is this many median deviations low, and spans at most 1 in so many.
_LULL_ROWS, _LULL_DEPTH, _LULL_SHARE = 64, 6.0, 8
_TINY = 1e-12


def autocorrelation_times(series: NDArray[Any]) -> Floats:
    """One for each row of `series`, whose values are of moderate size. Exactly 1 with no sign of dependence."""
    values = _without_level_shift(series.astype(np.float64, order="C"))
    count, n = values.shape
    totals = np.zeros((count, n + 1))
    np.cumsum(values, axis=1, out=totals[:, 1:])
    variance = _mean_squares(values) + _TINY
    long_run = _mean_squares(np.diff(values)) / 2 + _TINY
    dependent, length = np.zeros(count, bool), 4
    while length <= min(n // _MIN_BLOCKS, MAX_BLOCK_ROWS):
        estimate = _allan_variances(totals, length)
        growth = np.where(dependent, _FURTHER_GROWTH, _FIRST_GROWTH)
        grown = estimate > long_run * _chi_squared_ratio(1.4 * (n / length - 1), growth)
        too_short = dependent & (length < _LEVEL_OFF * long_run / variance)
        long_run = np.where(grown | too_short, np.maximum(long_run, estimate), long_run)
        dependent |= grown
        length *= 2
    return np.where(dependent, np.maximum(long_run / variance, 1), 1.0)


def without_lull(series: NDArray[Any]) -> NDArray[Any]:
    """The columns outside a lull: the one short spell, if there is just one, in which the first row is far too low."""
    count = series.shape[1] // _LULL_ROWS
    if count < _LULL_SHARE:
        return series
    means = series[0, : count * _LULL_ROWS].reshape(count, -1).mean(axis=1)
    deviations = means - np.median(means)
    low = np.flatnonzero(deviations < -_LULL_DEPTH * np.median(np.abs(deviations)))
    if not len(low) or low[-1] - low[0] >= count // _LULL_SHARE:
        return series
    return np.delete(series, np.s_[max(low[0] - 1, 0) * _LULL_ROWS : (low[-1] + 2) * _LULL_ROWS], axis=1)


def _without_level_shift(values: Floats) -> Floats:
    """Each row cut in two where its mean differs most clearly, and each part less its own mean."""
    n = values.shape[1]
    centred, before = values - values.mean(axis=1, keepdims=True), np.arange(1.0, n)
    totals = np.cumsum(centred[:, :-1], axis=1)
    cuts = np.argmax(totals * totals / (before * (n - before)), axis=1)
    for row, total, cut in zip(centred, totals, cuts.tolist(), strict=True):
        row[: cut + 1] -= total[cut] / (cut + 1)
        row[cut + 1 :] += total[cut] / (n - cut - 1)
    return np.asarray(centred)


def _allan_variances(totals: Floats, length: int) -> Floats:
    """From blocks that start every quarter of a length."""
    ends = totals[:, (totals.shape[1] - 1) % (length // 4) :: length // 4]
    sums = ends[:, 4:] - ends[:, :-4]
    return _mean_squares(sums[:, 4:] - sums[:, :-4]) / (2 * length)


def _mean_squares(rows: Floats) -> Floats:
    means: Floats = np.einsum("ij,ij->i", rows, rows) / rows.shape[1]
    return means


def _chi_squared_ratio(degrees: float, z: Floats) -> Floats:
    """The quantile of χ² / degrees that lies z standard errors out, by Wilson and Hilferty's formula."""
    v = 2 / (9 * degrees)
    ratio: Floats = (1 - v + z * math.sqrt(v)) ** 3
    return ratio
