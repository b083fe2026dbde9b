"""Cumulative sums held between bounds, along each row of a matrix, with no loop over its columns."""

import numpy as np

from app.columns import Ints


def cusum(start: Ints, steps: Ints) -> Ints:
    """Every value of w ← max(w + step, 0), which is the running sum less its running minimum."""
    totals = np.cumsum(steps, axis=1)
    lowest = np.minimum.accumulate(totals, axis=1)
    totals -= np.minimum(lowest, -start, out=lowest)
    return totals


def capped_cusum(start: Ints, steps: Ints, cap: int) -> Ints:
    """Every value of w ← clip(w + step, 0, cap). Only a row that meets both bounds needs the slower scan."""
    paths = cusum(start, steps)
    rows = np.flatnonzero(paths.max(axis=1) > cap)
    paths[rows] = cap - cusum(cap - start[rows], -steps[rows])
    if len(rows := rows[paths[rows].min(axis=1) < 0]):
        paths[rows] = _scan(start[rows], steps[rows], np.zeros_like(steps[rows]), np.full_like(steps[rows], cap))
    return paths


def _scan(start: Ints, step: Ints, low: Ints, high: Ints) -> Ints:
    """Every value of w ← clip(w + step, low, high), with no loop over the columns.

    Two such maps in a row are again one. So a walk half as long, over the pairs, gives every second value, and one
    more step from each of those gives the rest.
    """
    path = np.empty_like(step)
    path[:, :1] = _clip(start + step[:, :1], low[:, :1], high[:, :1])
    if (length := step.shape[1]) > 1:
        first, second, third = np.s_[:, : length - 1 : 2], np.s_[:, 1::2], np.s_[:, 2::2]
        then, floor, ceiling = step[second].copy(), low[second].copy(), high[second].copy()
        pairs = _scan(
            start,
            step[first] + then,
            _clip(low[first] + then, floor, ceiling),
            _clip(high[first] + then, floor, ceiling),
        )
        path[second] = pairs
        path[third] = _clip(pairs[:, : (length - 1) // 2] + step[third], low[third], high[third])
    return path


def _clip(values: Ints, low: Ints, high: Ints) -> Ints:
    """In place, and several times faster than `np.clip`."""
    return np.minimum(np.maximum(values, low, out=values), high, out=values)
