"""Prediction intervals from a model's own out-of-sample errors, whatever their distribution."""

import math

import numpy as np

from app.columns import Floats

_KEPT = 3_999


def kept_errors(errors: Floats) -> Floats:
    """The errors in order, thinned to those at evenly spaced ranks."""
    ordered = np.sort(errors[np.isfinite(errors)])
    if len(ordered) <= _KEPT:
        return ordered
    ranks = np.arange(1, _KEPT + 1) * (len(ordered) + 1) / (_KEPT + 1)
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
