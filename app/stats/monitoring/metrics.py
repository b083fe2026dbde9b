"""How well predictions met their outcomes. An error is actual minus prediction.

Rows reduce to sufficient statistics, a fixed row of sums. These merge, and give every metric but the AUC.
How sure the MSPE is also depends on the rows' order, which the partial sums of the squared errors keep.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from app.columns import Floats, Ints
from app.schemas.metrics import CalibrationBin, Confusion, Metrics
from app.stats.families.base import Family
from app.stats.inference.dependence import PartialSums, dependence, merge_sums, partial_sums
from app.stats.inference.mspe_interval import mspe_bounds
from app.stats.monitoring.auc import exact_auc, histogram, histogram_auc
from app.stats.monitoring.subject_sums import Subjects
from app.stats.numerics.moments import Grouping, defined, intervals, mean, merge_moments, moments_of, variation

CALIBRATION_BINS = 10
EXACT_AUC_ROWS = 100_000
_UNMERGED_SUMS = 1024
# A certain prediction that proves wrong costs −log of this, about 36, and not infinity.
_MIN_PROBABILITY = float(np.finfo(np.float64).eps)

# The columns of the sufficient statistics, which are stored for pruned rows and so keep their places.
# All families start alike:
_SQUARED_ERROR = slice(0, 4)  # moments
_BASELINE = 4
# Outcomes that are numbers:
_ACTUAL = slice(5, 9)  # moments
_ERROR, _ABSOLUTE_ERROR, _INTERVALS, _COVERED, _LEVEL, _SIXTH_POWER = range(9, 15)
# Outcomes that are labels:
_LOG_LOSS = 5
_CONFUSION = slice(6, 10)  # true negative, false positive, false negative, true positive
_BIN_ROWS, _BIN_PREDICTED, _BIN_POSITIVE = slice(10, 20), slice(20, 30), slice(30, 40)


@dataclass
class Outcomes:
    """Rows where a prediction met its outcome. Logistic: `actual` is 0 or 1, and `prediction` a probability.

    `baseline` is the training mean of the version that served the row, `lower` and `upper` the interval served at
    `level`; each is NaN where there was none. The label is positive from the probability `threshold` on.

    Neighbouring rows may be dependent: neighbours in `time`, or else in the order given. Where `cluster` numbers them,
    rows of one cluster may be dependent instead. A row counts once, or `weight` times in `sufficient_stats`.
    Rows of one of the `subjects` are predictions of one outcome.
    """

    actual: Floats
    prediction: Floats
    baseline: Floats | float = math.nan
    lower: Floats | None = None
    upper: Floats | None = None
    level: Floats | float = math.nan
    threshold: Floats | float = 0.5
    time: Ints | None = None
    cluster: Ints | None = None
    weight: Floats | None = None
    subjects: Subjects | None = None


@np.errstate(all="ignore")
def sufficient_stats(family: Family, outcomes: Outcomes, groups: Ints | None = None, count: int = 1) -> Floats:
    """One row of sums for each of `count` groups."""
    by = Grouping(groups, count, outcomes.weight)
    error = outcomes.actual - outcomes.prediction
    shared = [moments_of(error * error, by), by.sum((outcomes.actual - outcomes.baseline) ** 2)]
    own = _label_sums(outcomes, by) if family.has_labels else _number_sums(outcomes, error, by)
    return np.column_stack(shared + own)


@np.errstate(all="ignore")
def squared_error_sums(outcomes: Outcomes, groups: Ints | None = None) -> PartialSums:
    squares = (outcomes.actual - outcomes.prediction) ** 2
    return partial_sums(squares, groups, outcomes.time, outcomes.cluster, outcomes.subjects)


def _number_sums(outcomes: Outcomes, error: Floats, by: Grouping) -> list[Floats]:
    actual, lower, upper = outcomes.actual, outcomes.lower, outcomes.upper
    sums = [moments_of(actual, by), by.sum(error), by.sum(np.abs(error))]
    squares = error * error
    sixth_powers = by.sum(squares * squares * squares)
    if lower is None or upper is None:
        return [*sums, np.zeros((by.count, 3)), sixth_powers]
    served = lower <= upper
    covered = (lower <= actual) & (actual <= upper)
    return [*sums, by.sum(served), by.sum(covered), by.sum(np.where(served, outcomes.level, 0.0)), sixth_powers]


def _label_sums(outcomes: Outcomes, by: Grouping) -> list[Floats]:
    probability, positive = outcomes.prediction, outcomes.actual == 1

    def table(cell: Ints, cells: int, weights: Floats | None = None) -> Floats:
        index = cell if by.groups is None else by.groups.astype(np.int64, copy=False) * cells + cell
        in_cells = Grouping(index, by.count * cells, by.weights)
        return (in_cells.size(len(cell)) if weights is None else in_cells.sum(weights)).reshape(by.count, cells)

    likelihood = np.maximum(np.where(positive, probability, 1 - probability), _MIN_PROBABILITY)
    bins = np.clip(probability * CALIBRATION_BINS, 0, CALIBRATION_BINS - 1).astype(np.int64)
    return [
        by.sum(-np.log(likelihood)),
        table(2 * positive.astype(np.int64) + (probability >= outcomes.threshold), 4),
        *(table(bins, CALIBRATION_BINS, weights) for weights in (None, probability, outcomes.actual)),
    ]


@np.errstate(all="ignore")
def merge(family: Family, stats: Floats, groups: Ints | None = None, count: int = 1) -> Floats:
    """Rows of sufficient statistics merged by group, as if their outcomes had been summed together."""
    by = Grouping(groups, count)
    if not len(stats):
        return sufficient_stats(family, Outcomes(np.empty(0), np.empty(0)), count=count)
    if groups is None and count == 1:
        merged: Floats = np.ascontiguousarray(stats.T).sum(axis=1)[None]
    else:
        merged = np.column_stack([by.sum(column) for column in stats.T])
    for moments in (_SQUARED_ERROR,) if family.has_labels else (_SQUARED_ERROR, _ACTUAL):
        merged[:, moments] = merge_moments(stats[:, moments], by)
    return merged


class Precision(NamedTuple):
    """What says how sure each group's MSPE is: sums of the values that it is the mean of, and their worth in rows."""

    moments: Floats
    cubes: Floats
    stretches: PartialSums
    rows: Floats


def report(family: Family, stats: Floats, squares: PartialSums) -> list[Metrics]:
    """The metrics of each row of sums. `auc` needs the rows themselves, and is None here."""
    precision = Precision(stats[:, _SQUARED_ERROR], stats[:, _SIXTH_POWER], squares, stats[:, 0])
    return report_of(family, stats, stats, precision)


@np.errstate(all="ignore")
def report_of(family: Family, plain: Floats, stats: Floats, precision: Precision) -> list[Metrics]:
    """Counts come from `plain`, and means from `stats`, which may be weighted."""
    n, mspe = stats[:, 0], mean(stats[:, _SQUARED_ERROR])
    found = dependence(precision.moments, precision.stretches)
    # A probability's errors are bounded, and so have no heavy tail.
    lower, upper = mspe_bounds(precision.moments, found, None if family.has_labels else precision.cubes)
    low, high = family.domain
    columns: dict[str, list[Any]] = {
        "n": plain[:, 0].astype(np.int64).tolist(),
        "effective_n": np.rint(found.effective_rows(precision.rows)).astype(np.int64).tolist(),
        "mspe": defined(mspe),
        "mspe_interval": intervals(lower, np.minimum(upper, (high - low) ** 2)),
        "baseline_mspe": defined(stats[:, _BASELINE] / n),
        **(_label_metrics(plain, stats, n) if family.has_labels else _number_metrics(stats, n, mspe)),
    }
    return [cast(Metrics, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _number_metrics(stats: Floats, n: Floats, mspe: Floats) -> dict[str, list[Any]]:
    total_variation = variation(stats[:, _ACTUAL])
    return {
        "rmse": defined(np.sqrt(mspe)),
        "mae": defined(stats[:, _ABSOLUTE_ERROR] / n),
        "bias": defined(stats[:, _ERROR] / n),
        "r_squared": defined(np.where(np.isfinite(total_variation), 1 - n * mspe / total_variation, np.nan)),
        "coverage": defined(stats[:, _COVERED] / stats[:, _INTERVALS]),
        # Rounded, so that the mean of many 0.95s reads 0.95.
        "nominal_coverage": defined(np.round(stats[:, _LEVEL] / stats[:, _INTERVALS], 10)),
    }


def _label_metrics(plain: Floats, stats: Floats, n: Floats) -> dict[str, list[Any]]:
    confusion, rows = stats[:, _CONFUSION], stats[:, _BIN_ROWS]
    predicted, observed = defined(stats[:, _BIN_PREDICTED] / rows), defined(stats[:, _BIN_POSITIVE] / rows)
    return {
        "misclassification_rate": defined((confusion[:, 1] + confusion[:, 2]) / n),
        "log_loss": defined(stats[:, _LOG_LOSS] / n),
        "auc": [None] * len(n),
        "auc_error": [None] * len(n),
        "confusion": [
            Confusion(true_positive=tp, false_positive=fp, true_negative=tn, false_negative=fn)
            if tn + fp + fn + tp
            else None
            for tn, fp, fn, tp in plain[:, _CONFUSION].astype(np.int64).tolist()
        ],
        "calibration": list(map(_calibration, plain[:, _BIN_ROWS].astype(np.int64).tolist(), predicted, observed)),
    }


def _calibration(
    rows: list[int], predicted: list[float | None], observed: list[float | None]
) -> list[CalibrationBin] | None:
    if not any(rows):
        return None
    return [
        {
            "lower": index / CALIBRATION_BINS,
            "upper": (index + 1) / CALIBRATION_BINS,
            "n": rows[index],
            "predicted": predicted[index],
            "observed": observed[index],
        }
        for index in range(CALIBRATION_BINS)
    ]


def metrics(family: Family, outcomes: Outcomes) -> Metrics:
    """The metrics of rows that are all at hand, with the exact AUC."""
    (result,) = report(family, sufficient_stats(family, outcomes), squared_error_sums(outcomes))
    if family.has_labels:
        (result["auc"],) = defined(exact_auc(outcomes.actual, outcomes.prediction))
    return result


class MetricsAccumulator:
    """The metrics of rows that come in parts, in bounded memory: past 100,000 rows the AUC is a histogram's.

    Parts without times must come in the order of their rows. Clusters take memory in proportion to their number.
    """

    def __init__(self, family: Family) -> None:
        self.family = family
        self._stats = merge(family, np.empty(0))
        self._squares = [merge_sums([])]
        # For the AUC: (actual, prediction) parts while the rows are few, and after that only their histogram.
        self._parts: list[tuple[Floats, Floats]] = []
        self._histogram: Floats | None = None

    @property
    def n(self) -> int:
        return int(self._stats[0, 0])

    def add(self, outcomes: Outcomes) -> None:
        parts = [(outcomes.actual.copy(), outcomes.prediction.copy())] if self.family.has_labels else []
        self._take(sufficient_stats(self.family, outcomes), [squared_error_sums(outcomes)], parts, None)

    def merge(self, other: "MetricsAccumulator") -> None:
        self._take(other._stats, other._squares, other._parts, other._histogram)

    def squared_error_sums(self) -> PartialSums:
        return merge_sums(self._squares)

    def _take(
        self, more: Floats, squares: list[PartialSums], parts: list[tuple[Floats, Floats]], counts: Floats | None
    ) -> None:
        self._stats = merge(self.family, np.vstack([self._stats, more]))
        self._squares += squares
        # Each merge sorts all the sums and makes the stretches less even, so they are merged seldom.
        if sum(len(each.rows) for each in self._squares[1:]) > max(len(self._squares[0].rows), _UNMERGED_SUMS):
            self._squares = [self.squared_error_sums()]
        self._parts += parts
        if self.family.has_labels and self.n > EXACT_AUC_ROWS:
            histograms = [self._histogram, counts, *(histogram(*part) for part in self._parts)]
            self._histogram = np.sum([each for each in histograms if each is not None], axis=0)
            self._parts = []

    def metrics(self) -> Metrics:
        (result,) = report(self.family, self._stats, self.squared_error_sums())
        if self._histogram is not None:
            result["auc"], result["auc_error"] = defined(np.array(histogram_auc(self._histogram)))
        elif self._parts:
            actual, prediction = map(np.concatenate, zip(*self._parts, strict=True))
            (result["auc"],) = defined(exact_auc(actual, prediction))
        return result
