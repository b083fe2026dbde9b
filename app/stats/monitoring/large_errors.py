"""Whether some errors are far too large to be chance. The alarm clips each error, and so can't see a few outliers."""

import math
from typing import NamedTuple

import numpy as np

from app.columns import Floats
from app.stats.models.model import Model
from app.stats.monitoring.reference import ROUNDING

# The MSPE must be this many times the expected one; and at the second, no tail is heavy enough to excuse it.
MIN_RATIO, EXTREME_RATIO = 4, 100
# Heavy tails multiply an MSPE now and then, so the excess must outweigh one error of this many times the largest known.
TAIL_ALLOWANCE = 10
# For labels: minus the log of the chance of so large a sum.
LABEL_EVIDENCE = 16
MIN_EARLY_ERRORS = 30
# An excess that outlasts the removal of this many worst errors among a thousand is no work of a heavy tail.
TRIMMED = 10
# It must also be past what a steady world's spells of high variance reach.
MIN_UNTRIMMED_RATIO = 6


class Usual(NamedTuple):
    """A version's usual mean squared error, and the largest error that it is known to make."""

    mspe: float
    largest: float


@np.errstate(all="ignore")
def usual_from_fit(model: Model, predictions: Floats) -> Usual | None:
    """Under `log(y)` the fit's errors are ratios, so the largest is the one that they make of a high prediction."""
    outcome = model.outcome
    if outcome.family.has_labels:
        # A probability states its own expected error, so a known equation has one too.
        stated = float(np.mean(predictions * (1 - predictions)))
        return Usual(stated if model.expected_mspe is None else model.expected_mspe, 1.0)
    if model.expected_mspe is None:
        return None
    largest = 3 * math.sqrt(model.expected_mspe)
    if len(model.conformal.errors):
        high = np.quantile(predictions, [0.9])
        ends = model.conformal.extremes(outcome.family, outcome.on_formula_scale(high))
        if outcome.function:
            ends = outcome.in_response_units(outcome.on_formula_scale(high) + ends) - high
        largest = float(np.fmax.reduce([largest, *np.abs(ends)]))
    return Usual(model.expected_mspe, largest)


@np.errstate(all="ignore")
def usual_from_traffic(errors: Floats) -> Usual | None:
    """From a known equation's first errors. The worst are left out, as they may be the outliers."""
    if len(errors) < MIN_EARLY_ERRORS:
        return None
    sizes = np.sort(np.abs(errors))[: -max(5, len(errors) // 100)]
    return Usual(float(np.mean(sizes**2)), 3 * float(sizes[-1]))


def is_far_above(usual: Usual, has_labels: bool, n: int, total: float, scale: float) -> bool:
    """`total` is the sum of `n` squared errors, and `scale` the size of the predictions."""
    expected = _expected_total(usual, n, scale)
    if not total > MIN_RATIO * expected:
        return False
    if has_labels:
        # Chernoff's bound on a sum of terms between 0 and 1.
        return total * math.log(total / expected) - total + expected > LABEL_EVIDENCE
    return total > EXTREME_RATIO * expected or math.sqrt(total - expected) > TAIL_ALLOWANCE * usual.largest


def is_far_above_when_trimmed(usual: Usual, n: int, total: float, worst: Floats, scale: float) -> bool:
    """Whether the MSPE is several times the usual one even without the first of the `worst` squared errors."""
    expected = _expected_total(usual, n, scale)
    return bool(total > MIN_UNTRIMMED_RATIO * expected and total - worst[:TRIMMED].sum() > MIN_RATIO * expected)


def _expected_total(usual: Usual, n: int, scale: float) -> float:
    return n * max(usual.mspe, (ROUNDING * scale) * (ROUNDING * scale), 1e-300)
