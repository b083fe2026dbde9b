"""Inputs that come in runs, such as a temperature or a month: any stretch of them covers just part of their range."""

import math

import numpy as np

from app.columns import Column, Floats
from app.stats.monitoring.autocorrelation import autocorrelation_times

MIN_ROWS = 20
# An estimate from so few runs is often too low.
_ALLOWANCE = 2
_PAIRS = 500


def comes_in_runs(column: Column) -> bool:
    """Whether neighbouring rows are more alike than not."""
    if _is_clearly_shuffled(column):
        return False
    scores = _scores(column)
    return len(scores) >= MIN_ROWS and _autocorrelation(scores) > 0.5


def is_sorted(column: Column) -> bool:
    """Whether no value comes back once it has been left. A constant column is sorted too."""
    values = column.values[~column.missing()]
    steps = np.diff(values)
    if column.type == "text":
        return int(np.count_nonzero(steps)) < max(len(np.unique(values)), 1)
    return bool((steps >= 0).all() or (steps <= 0).all())


def run_length(column: Column) -> float:
    """How many rows say as much as one independent row: the autocorrelation time, and at least (1 + ρ) / (1 − ρ)."""
    scores = _scores(column)
    if len(scores) < 3 or (rho := _autocorrelation(scores)) < 2 / math.sqrt(len(scores)):
        return 1.0
    # The estimate of ρ falls short by about (1 + 4ρ) / n, which matters where ρ is near 1.
    rho += (1 + 4 * rho) / len(scores)
    if rho >= 1:
        return math.inf
    measured = float(np.median(autocorrelation_times(scores.T))) if len(scores) >= MIN_ROWS else 1.0
    return max((1 + rho) / (1 - rho), _ALLOWANCE * measured - 1)


def _is_clearly_shuffled(column: Column) -> bool:
    """Whether 500 pairs of neighbours with no ties put ρ five standard errors under a half, sparing a full sort."""
    if column.type == "text" or len(column) < 10 * _PAIRS:
        return False
    # Spread by the golden ratio, so that no period in the data lines up with them.
    first = (np.arange(_PAIRS) * 0.6180339887498949 % 1 * (len(column) - 1)).astype(np.int64)
    values = column.values[np.concatenate([first, first + 1])]
    distinct, ranks = np.unique(values, return_inverse=True)
    rho = 1 - np.mean((ranks[:_PAIRS] - ranks[_PAIRS:]) ** 2) / (2 * ranks.var() or 1)
    return len(distinct) > 1.9 * _PAIRS and bool(rho < 0.25)


def _scores(column: Column) -> Floats:
    """A row for each value that is there: a number's rank, or indicators of the commonest levels."""
    _, codes, counts = np.unique(column.values[~column.missing()], return_inverse=True, return_counts=True)
    if column.type == "text":
        return np.equal.outer(codes, np.argsort(-counts)[:8]).astype(np.float64)
    ranks: Floats = (np.cumsum(counts) - counts / 2)[codes, None] / len(codes)
    return ranks


def _autocorrelation(scores: Floats) -> float:
    """Between neighbours, from their differences (von Neumann), so that a trend takes it to 1."""
    variance = float(scores.var(axis=0).sum())
    return 1 - float((np.diff(scores, axis=0) ** 2).mean(axis=0).sum()) / (2 * variance) if variance else 0.0
