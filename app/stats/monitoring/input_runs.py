"""Inputs that come in runs, such as a temperature or a month: any stretch of them covers just part of their range."""

import math

import numpy as np

from app.columns import Column, Floats

MIN_ROWS = 20
# Shorter runs are found in each fifth of the rows, so that one step from old values to new ones is not taken for a run.
_PARTS = 5


def comes_in_runs(column: Column) -> bool:
    """Whether neighbouring rows are more alike than not."""
    scores = _scores(column)
    return len(scores) >= MIN_ROWS and float(_autocorrelations(scores, 1)[0]) > 0.5


def is_sorted(column: Column) -> bool:
    """Whether no value comes back once it has been left. A constant column is sorted too."""
    values = column.values[~column.missing()]
    steps = np.diff(values)
    if column.type == "text":
        return int(np.count_nonzero(steps)) < max(len(np.unique(values)), 1)
    return bool((steps >= 0).all() or (steps <= 0).all())


def run_length(column: Column) -> float:
    """How many rows say as much as one independent row: the larger of (1 + ρ₁) / (1 − ρ₁) and 1 + 2 Σ ρₖ."""
    scores = _scores(column)
    if len(scores) < 3:
        return 1.0
    first = _autocorrelations(scores, 1)[0]
    if first < 2 / math.sqrt(len(scores)):
        return 1.0
    # The estimate of ρ₁ falls short by about (1 + 4ρ) / n, which matters where ρ is near 1.
    first += (1 + 4 * first) / len(scores)
    if first >= 1:
        return math.inf
    parts = np.array_split(scores, _PARTS) if len(scores) >= _PARTS * MIN_ROWS else [scores]
    sums = [1 + 2 * np.cumsum(_autocorrelations(part, len(part) // 4 + 1)).max() for part in parts]
    return max((1 + first) / (1 - first), float(np.median(sums)))


def _scores(column: Column) -> Floats:
    """A row for each value that is there: a number's rank, or indicators of the commonest levels."""
    _, codes, counts = np.unique(column.values[~column.missing()], return_inverse=True, return_counts=True)
    if column.type == "text":
        return np.equal.outer(codes, np.argsort(-counts)[:8]).astype(np.float64)
    ranks: Floats = (np.cumsum(counts) - counts / 2)[codes, None]
    return ranks


def _autocorrelations(scores: Floats, lags: int) -> Floats:
    """At lags 1 to `lags`. The first alone is von Neumann's, from successive differences, which a trend takes to 1."""
    variance = float(scores.var(axis=0).sum())
    if not variance:
        return np.zeros(lags)
    flat, width = (scores - scores.mean(axis=0)).ravel(), scores.shape[1]
    if lags == 1:
        steps = flat[width:] - flat[:-width]
        return np.array([1 - steps @ steps / (2 * (len(scores) - 1) * variance)])
    power = np.abs(np.fft.rfft(flat, 2 * len(flat))) ** 2
    covariances: Floats = np.fft.irfft(power)[width : width * (lags + 1) : width]
    return covariances / (len(scores) * variance)
