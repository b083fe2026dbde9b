"""Is a challenger better than the live version? A test that may be looked at after every outcome.

It is Lai's mixture t-test, an e-process (Wang and Ramdas, 2025), on the differences of the squared errors. Its e-value
passes 1 / α at any time with a chance of at most α. That is exact for independent normal differences, and holds in
the limit for others. Dependent rows count as the fewer independent ones that they are worth.
"""

import math
from typing import Literal

import numpy as np

from app.columns import Floats
from app.stats.inference.dependence import variance_inflation
from app.stats.monitoring.autocorrelation import autocorrelation_times

Verdict = Literal["better", "worse", "undecided"]

ALPHA = 0.01
# Better means an MSPE that is lower by at least this share.
MARGIN = 0.01
MIN_ROWS = 200
# Rows that are worth fewer independent ones than this can't show how long their own runs are.
MIN_EFFECTIVE_ROWS = 25
# τ − 1 is multiplied by this, as estimates of it run low.
_SAFETY = 2.0
# The variance of the mixture over effect sizes, in standard deviations of a difference.
_PRIOR_VARIANCE = 0.1
# A lead that needs no test: on this many rows, at most this share of the live version's MSPE in each stretch of them.
_DOMINANT_ROWS, _DOMINANT_SHARE, _STRETCHES = 500, 0.25, 8


@np.errstate(all="ignore")
def verdict(live: Floats, challenger: Floats) -> Verdict:
    """From the squared errors of both on the same rows, in order of time.

    To be better it must also lead on the latest quarter of the rows: a lead from a spell that has passed is of no use.
    """
    gains = (1 - MARGIN) * live - challenger
    if len(gains) < MIN_ROWS or not np.isfinite(gains).all() or not gains.any():
        return "undecided"
    if _dominates(live, challenger):
        return "better"
    gains = gains / np.abs(gains).max()
    if log_e_value(gains) < -math.log(ALPHA):
        return "undecided"
    if gains.mean() < 0:
        return "worse"
    return "better" if gains[-len(gains) // 4 :].mean() > 0 else "undecided"


def _dominates(live: Floats, challenger: Floats) -> bool:
    """A stale model's errors swing with the seasons, so slowly that they are worth next to no independent rows."""
    stretches = np.array_split(_DOMINANT_SHARE * live - challenger, _STRETCHES)
    return len(live) >= _DOMINANT_ROWS and all(each.mean() > 0 for each in stretches)


def log_e_value(values: Floats) -> float:
    """Against a mean of 0: E = √(1 / s) × ((ν + t²) / (ν + t² / s)) ^ (n / 2), with s = 1 + g n and ν = n − 1."""
    deviation = max(float(values.std(ddof=1)), 1e-9)
    time = 1.0
    if deviation > 1e-9:
        time = max(variance_inflation(values), float(autocorrelation_times(values[None] / deviation)[0]))
    n = len(values) / (1 + _SAFETY * (time - 1))
    if n < MIN_EFFECTIVE_ROWS:
        return 0.0
    t_squared, spread = n * (float(values.mean()) / deviation) ** 2, 1 + _PRIOR_VARIANCE * n
    return (n * math.log((n - 1 + t_squared) / (n - 1 + t_squared / spread)) - math.log(spread)) / 2
