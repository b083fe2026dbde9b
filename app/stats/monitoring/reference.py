"""What a model's out-of-sample errors say of a steady world: the score functions that the alarm watches, and its bets.

A score function maps each error to a score x from 0 to 1. The reference errors set a `limit` that the mean score stays
under while nothing has changed. A bet stakes a share λ of its wealth on each score, which multiplies the wealth by
1 + λ (x / limit − 1). Under the limit that loses in the long run, whatever the errors' distribution.
"""

import math
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from app.columns import Column, Floats, Frame
from app.stats.families.base import Family
from app.stats.families.outcome import Outcome
from app.stats.monitoring.autocorrelation import autocorrelation_times
from app.stats.monitoring.input_runs import is_sorted

Kind = Literal["squared", "tail", "signed"]

MIN_ERRORS = 10
# Errors below this share of the response's size are rounding.
ROUNDING = 1e-11

# A limit on the errors' size stands at least this many standard errors above the reference's mean score.
_SIZE_ERRORS = 2.2
# A bet's threshold is the log of this times its loss: bolder bets start afresh, and so get lucky, more often.
_THRESHOLD_PER_LOSS = 7e5

# A limit on their bias stands at least this many standard errors away, and at least a tolerance: in standard
# deviations, or for labels as a share of the Brier score, which is about that relative change of the odds.
_BIAS_ERRORS, _BIAS_TOLERANCE, _ODDS_TOLERANCE = 2.7, 0.07, 0.15
# A timid and a bold bet each way: the stake per standard deviation of the score, and the threshold.
_BIAS_BETS = ((0.06, 7.0), (0.2, 9.5))
_MAX_STAKE = 0.9
_MAX_TIME_IF_SORTED = 3.0


class _SizePlan(NamedTuple):
    """How to bet on a score of the errors' size.

    The limit is at least `tolerance` times the reference's mean score, so that a large reference, whose standard
    error is next to nothing, does not make the alarm jumpy. `losses` are what the bets lose per outcome, in log wealth,
    while nothing has changed. Timid bets find small changes, bold ones find large changes soon, and the least loss
    sets how long an alarm takes to clear.
    """

    kind: Kind
    tolerance: float
    losses: tuple[float, ...]


_CLIPPED = _SizePlan("squared", tolerance=1.12, losses=(0.008, 0.025, 0.08))
_BRIER = _SizePlan("squared", tolerance=1.2, losses=(0.008, 0.025, 0.08))
_TAIL = _SizePlan("tail", tolerance=2.0, losses=(0.007,))


class Bet(msgspec.Struct, frozen=True):
    """A bet that the mean score is over `limit`; if `falling`, that the mean of 1 − score is.

    `margin` is the sampling error that the limit allows for, were the reference errors independent. The alarm rises
    when the bet's log wealth reaches `threshold`.
    """

    falling: bool
    limit: float
    margin: float
    stake: float
    threshold: float


class ScoreFunction(msgspec.Struct, frozen=True):
    """`squared` is (e / high)², at most 1. `tail` is 1 for |e| past `high`. `signed` rises from `low` to `high`.

    `autocorrelation_time` is that of the reference errors' scores, in their order.
    """

    kind: Kind
    low: float
    high: float
    autocorrelation_time: float = 1.0
    bets: tuple[Bet, ...] = ()

    def scores(self, errors: Floats) -> Floats:
        if self.kind == "signed":
            return (np.fmax(np.fmin(errors, self.high), self.low) - self.low) / (self.high - self.low)
        sizes = np.abs(errors)
        if self.kind == "tail":
            return (sizes > self.high).astype(np.float64)
        return (np.fmin(sizes, self.high) / self.high) ** 2


class Reference(msgspec.Struct, frozen=True):
    """`rows` is the number of errors that it was made from."""

    rows: int
    score_functions: tuple[ScoreFunction, ...]


def reference_of(family: Family, errors: Floats, scale: float = 1.0, predicts_mean: bool = True) -> Reference | None:
    """The reference from out-of-sample errors in the order of their rows, or None where they are too few.

    `scale` is the size of the response's values. It tells an exact fit's rounding, which may grow, from real errors.
    A model that `predicts_mean` should have no bias, so losing the bias that these errors have is no change for the
    worse. One of `log(y)` predicts the median, and its bias is its normal state.
    """
    errors = errors[np.isfinite(errors)]
    if len(errors) < MIN_ERRORS:
        return None
    sizes, rounding = np.sort(np.abs(errors)), max(ROUNDING * scale, np.finfo(float).tiny.item())

    def exceeded_by(share: float) -> float:
        return max(float(sizes[-math.ceil(share * len(sizes))]), rounding)

    # Clipping tames heavy tails. A logistic error is bounded already, and a clip would hide a rare label's errors.
    plans = [(1.0, _BRIER)] if family.has_labels else [(exceeded_by(share), _CLIPPED) for share in (0.3, 0.05)]
    # The tail scores see what a clip hides. Their edges stand clear of the errors, which may take only a few values.
    plans += [(1.01 * exceeded_by(share), _TAIL) for share in (0.01, 0.001)]
    functions = [_size_function(errors, edge, plan) for edge, plan in dict.fromkeys(plans)]

    unbiased = errors - errors.mean() if predicts_mean else errors
    if family.has_labels:
        tolerance = _ODDS_TOLERANCE * float(np.mean(errors * errors)) / 2
        functions.append(_bias_function(errors, unbiased, -1.0, 1.0, tolerance))
    elif exceeded_by(0.01) > rounding:
        low, high = np.quantile(errors, [0.01, 0.99]).tolist()
        # The error itself, clipped; and its sign, which says more where errors are skewed or differ widely in size.
        for edges in ((min(low, -rounding), max(high, rounding)), (-rounding, rounding)):
            functions.append(_bias_function(errors, unbiased, *edges))
    return Reference(len(errors), tuple(functions))


def reference_of_fit(outcome: Outcome, errors: Floats, sample: Frame, scale: float) -> Reference | None:
    """`sample` holds some of the training rows, in their order.

    Sorting a table by a column lines up its errors, which looks like dependence and would make the alarm slow. The
    order of such a table counts for little, and dependence is learnt from live traffic.
    """
    reference = reference_of(outcome.family, errors, scale, predicts_mean=outcome.function is None)
    if reference is None or not any(map(_is_sort_key, sample.values())):
        return reference
    functions = (
        replace(each, autocorrelation_time=min(each.autocorrelation_time, _MAX_TIME_IF_SORTED))
        for each in reference.score_functions
    )
    return Reference(reference.rows, tuple(functions))


def _is_sort_key(column: Column) -> bool:
    """Rows in order of a time are in the order in which traffic comes."""
    return column.type != "datetime" and is_sorted(column) and len(np.unique(column.values[~column.missing()])) > 1


def _size_function(errors: Floats, edge: float, plan: _SizePlan) -> ScoreFunction:
    """One worst score joins the reference's, for the errors that it missed.

    To choose stakes and allow for skew, scores are likened to a coin with their first two moments: `jump` = E x² / E x
    with chance E x / jump, and else 0.
    """
    own = ScoreFunction(plan.kind, 0.0, edge).scores(errors)
    scores = np.append(own, 1.0)
    mean = float(scores.mean())
    jump = float(np.mean(scores * scores)) / mean
    margin = _margin(_SIZE_ERRORS, float(scores.std(ddof=1)), jump, len(scores))
    limit = max(mean + margin, plan.tolerance * mean)

    stakes, chance = np.geomspace(1e-3, _MAX_STAKE, 200), mean / jump
    loss = -(chance * np.log1p(stakes * (jump / limit - 1)) + (1 - chance) * np.log1p(-stakes))
    bets = tuple(
        Bet(False, limit, margin, float(np.interp(each, loss, stakes)), math.log(_THRESHOLD_PER_LOSS * each))
        for each in plan.losses
    )
    return ScoreFunction(plan.kind, 0.0, edge, float(autocorrelation_times(own[None])[0]), bets)


def _bias_function(
    errors: Floats, unbiased: Floats, low: float, high: float, tolerance: float | None = None
) -> ScoreFunction:
    """Any mean score between those of `errors` and of `unbiased` is steady. Both extreme scores join the spread."""
    function = ScoreFunction("signed", low, high)
    scores = function.scores(errors)
    means = float(scores.mean()), float(function.scores(unbiased).mean())
    deviation = float(np.append(scores, [0, 1]).std(ddof=1))
    bets: list[Bet] = []
    for falling, mean in ((False, max(means)), (True, 1 - min(means))):
        margin = _margin(_BIAS_ERRORS, deviation, 1 - mean, len(scores))
        limit = mean + max(margin, _BIAS_TOLERANCE * deviation if tolerance is None else tolerance)
        bets += (
            Bet(falling, limit, margin, min(stake * limit / deviation, _MAX_STAKE), threshold)
            for stake, threshold in _BIAS_BETS
        )
    return ScoreFunction("signed", low, high, float(autocorrelation_times(scores[None])[0]), tuple(bets))


def _margin(z: float, deviation: float, jump: float, n: int) -> float:
    """z standard errors of a mean, and Cornish and Fisher's term for the skew of rare jumps of this height."""
    return z * deviation / math.sqrt(n) + (z * z - 1) / 3 * jump / n
