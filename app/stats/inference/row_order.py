"""Whether a table's errors are serially dependent, or only look so because it was sorted by its response."""

import numpy as np

from app.columns import Floats, Ints, Mask
from app.stats.inference.dependence import MIN_ROWS, variance_inflation

# The order of the rows is judged on about this many of them, in stretches.
ORDER_SAMPLE_ROWS = 50_000
_STRETCH_ROWS = 4_096
_SORTED_SHARE = 0.9
_SMOOTH_STEPS, _NEARLY_PERFECT = 0.2, 0.01
# Neighbours' errors must correlate by this much, or slow swings inflate the variance of their mean by this factor.
_MIN_CORRELATION, _CRITICAL_Z, _MIN_INFLATION = 0.1, 3.1, 4
# Errors count up to this many standard deviations, so that a few outliers do not hide the rest.
_CLIP = 5


def in_sampled_stretches(rows: Ints, count: int) -> Mask:
    """Evenly spaced stretches of a table of `count` rows, so that a sampled row keeps its neighbours."""
    stretches, step = rows // _STRETCH_ROWS, -(-count // ORDER_SAMPLE_ROWS)
    chosen: Mask = stretches // step * step == stretches  # NumPy divides several times as fast as it takes a remainder.
    return chosen


def _is_nearly_monotonic(values: Floats) -> bool:
    """Whether nearly every step from one row to the next that changes the value goes the same way."""
    steps = np.diff(values)
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(max(up, down) >= _SORTED_SHARE * (up + down))


def _merely_sorted(actual: Floats, errors: Floats) -> bool:
    """Sorting by the response leaves the predictions jumbled. In a series that only grows, they move smoothly too.

    After sorting, their steps have 2R² times the variance of the errors. And it makes neighbouring errors correlate by
    only 1 − R², which explains nothing in a nearly perfect fit.
    """
    if not _is_nearly_monotonic(actual) or errors.var() < _NEARLY_PERFECT * actual.var():
        return False
    predictions = actual - errors
    return not (2 * errors.var() < actual.var() and np.diff(predictions).var() < _SMOOTH_STEPS * errors.var())


def errors_depend_on_neighbours(actual: Floats, errors: Floats) -> bool:
    """Rows in the table's order. Sorting by the response lines up the errors of any model, and does not count."""
    known = np.isfinite(errors)
    actual, errors = actual[known], errors[known]
    if len(errors) < MIN_ROWS or _merely_sorted(actual, errors):
        return False
    # Not ranks: where errors are skewed, as those of labels are, ranks follow the inputs, and so their order.
    scaled = errors / max(np.abs(errors).max(), np.finfo(np.float64).tiny)
    limit = _CLIP * scaled.std()
    values = np.clip(scaled - scaled.mean(), -limit, limit)
    values -= values.mean()
    products = values[1:] * values[:-1]
    # The products' own spread allows for errors of uneven size.
    needed = max(_MIN_CORRELATION * np.square(values).sum(), _CRITICAL_Z * np.sqrt(np.square(products).sum()))
    return bool(products.sum() > needed or variance_inflation(values) > _MIN_INFLATION)
