"""The passes after a fit: sums over the training rows, robust errors, and the test on held-out rows."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Frame, take
from app.moments import Moments
from app.stats.design.blocks import Block
from app.stats.design.chunks import length
from app.stats.design.matrices import Sparse
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.design.scan import complete_rows
from app.stats.design.split import evenly_sampled
from app.stats.families.links import LOG
from app.stats.inference.coefficients import standard_errors
from app.stats.inference.influence import Influence
from app.stats.inference.row_order import in_sampled_stretches
from app.stats.models.model import Model
from app.stats.models.predictor import USUAL_LEVEL
from app.stats.models.scoring import score
from app.stats.monitoring.metrics import MetricsAccumulator, Outcomes
from app.stats.monitoring.reference import MIN_ERRORS
from app.stats.numerics.factor import RFactor

_ERRORS_KEPT = 100_000
_ENOUGH_ERRORS = 1_000


@dataclass(frozen=True)
class Largest:
    """The largest of some values, NaN aside, and its row."""

    value: float = 0.0
    row: int = -1

    @classmethod
    def of(cls, values: Floats, block: Block) -> "Largest":
        at = int(values.argmax())
        at = at if values[at] > 0 else int(np.fmax(values, 0).argmax())
        return cls(float(np.fmax(values[at], 0)), int(block.rows[at]))

    def __add__(self, other: "Largest") -> "Largest":
        return other if other.value > self.value else self


class TrainingSums(NamedTuple):
    """Over the training rows. `errors` samples the leave-one-out errors, in the response's units.

    `stretches` samples rows with their neighbours: the outcome, the error scaled to even variance, and the row.
    """

    actual: float
    response_squares: float
    rss: float
    inverse_weights: float
    log_weights: float
    misclassified: int
    left_out_rows: int
    left_out_squares: float
    left_out_unit_squares: float
    variance: Largest
    relation_error: Largest
    displacement: Largest
    squared_residual: Largest
    errors: list[Floats]
    actuals: Moments
    predicted: float
    stretches: list[Floats]


class HeldOutTest(NamedTuple):
    """Of the held-out rows: those that could be scored, how many could not, and a sample of the errors."""

    accumulator: MetricsAccumulator
    unscored: int
    errors: Floats

    def replaces(self, model: Model, errors: Floats) -> bool:
        """Whether its errors, and not these, set conformal intervals and the alarm.

        The last rows may differ from the others, so their errors count however few they are.
        """
        return self.accumulator.n >= (1 if model.split.kind == "last" else min(_ENOUGH_ERRORS, max(len(errors), 1)))

    def alarm_errors(self, left_out: Floats) -> Floats:
        """Its errors, made up to as many as an alarm needs with `left_out` ones that are scaled to be no smaller."""
        lacking = min(MIN_ERRORS - len(self.errors), len(left_out))
        if lacking <= 0:
            return self.errors
        typical = np.quantile(left_out, (np.arange(lacking) + 0.5) / lacking)
        growth = np.sqrt(np.mean(self.errors**2) / np.mean(left_out**2))
        return np.concatenate([typical * (growth if 1 < growth < np.inf else 1), self.errors])


def training_sums(model: Model, training: TrainingData) -> TrainingSums:
    return training.sum(partial(_training_sums, model, _ERRORS_KEPT / training.count, training.rows.count))


def _training_sums(model: Model, share: float, table_rows: int, block: Block) -> TrainingSums:
    rows, weights, relation = Influence(model, block), block.weights, model.predictor.domain.relation
    left_out = rows.left_out_predictor()
    outcome = model.outcome
    errors = block.y - left_out
    predicted = outcome.in_response_units(left_out)
    unit_errors = errors if predicted is left_out else block.actual - predicted
    if outcome.family.link is LOG:
        errors = unit_errors / np.sqrt(outcome.family.variance(predicted))
    defined, in_stretch = ~np.isnan(left_out), np.flatnonzero(in_sampled_stretches(block.rows, table_rows))
    even_errors = errors[in_stretch] * (1 if weights is None else np.sqrt(weights[in_stretch]))
    sampled_errors = unit_errors.compress(defined & evenly_sampled(block.rows, share))
    if not defined.all():
        errors, unit_errors = errors[defined], unit_errors[defined]
    squares = rows.pearson_squares()
    misclassified = 0
    if outcome.family.has_labels:
        misclassified = int(((outcome.in_response_units(rows.eta) >= outcome.threshold) != block.y).sum())
    return TrainingSums(
        actual=float(block.actual.sum()),
        response_squares=float(block.weighted(block.y) @ block.y),
        rss=float(squares.sum()),
        inverse_weights=len(block.y) if weights is None else float((1 / weights).sum()),
        log_weights=0.0 if weights is None else float(np.log(weights).sum()),
        misclassified=misclassified,
        left_out_rows=errors.size,
        left_out_squares=float(np.vdot(errors, errors)),
        left_out_unit_squares=float(np.vdot(unit_errors, unit_errors)),
        variance=Largest.of(rows.variances, block),
        relation_error=Largest() if relation is None else Largest.of(np.abs(block.x.times(relation)), block),
        displacement=Largest.of(rows.displacements(), block),
        squared_residual=Largest.of(squares, block),
        errors=[sampled_errors],
        actuals=Moments.of(block.actual),
        predicted=float(outcome.in_response_units(rows.eta).sum()) if outcome.function else 0.0,
        stretches=[np.array([block.actual[in_stretch], even_errors, block.rows[in_stretch]])],
    )


def robust_errors(model: Model, training: TrainingData) -> Floats:
    """The HC3 sandwich Σ(β − β₋ᵢ)(β − β₋ᵢ)ᵀ. NaN for a coefficient that depends on a row with leverage 1."""
    factor = model.predictor.factor
    assert factor is not None
    meat, unit_leverage = training.sum(partial(_robust_sums, model))
    if isinstance(meat, RFactor):
        whitened = meat.values @ factor.inverse
    else:
        values, vectors = np.linalg.eigh(factor.inverse.T @ meat @ factor.inverse)
        whitened = (vectors * np.sqrt(np.maximum(values, 0))).T
    errors = standard_errors(model.predictor.design, factor.inverse @ whitened.T)
    if unit_leverage:
        moved = standard_errors(model.predictor.design, factor.inverse @ (factor.inverse.T @ np.hstack(unit_leverage)))
        errors[moved > 1e-6 * standard_errors(model.predictor.design, factor.inverse)] = np.nan
    return errors


def _robust_sums(model: Model, block: Block) -> tuple[RFactor | Floats, list[Floats]]:
    rows = Influence(model, block)
    unit_leverage, squares = np.flatnonzero(np.isnan(rows.one_minus_leverage)), np.nan_to_num(rows.left_out_scores**2)
    x = block.x
    meat = x.cross_product(squares) if isinstance(x, Sparse) else RFactor.weighted(x.dense(), squares)
    return meat, [x.rows(unit_leverage).dense() / np.sqrt(rows.variances[unit_leverage])] if len(unit_leverage) else []


def held_out_test(model: Model, training: TrainingData) -> HeldOutTest:
    blueprint = training.blueprint
    accumulator, unscored, errors = MetricsAccumulator(model.outcome.family), 0, []
    parts = training.rows.map(partial(_test_chunk, model, blueprint), blueprint.columns) if model.split.held else ()
    for part in parts:
        if part is not None:
            accumulator.merge(part.accumulator)
            unscored += part.unscored
            errors.append(part.errors)
    return HeldOutTest(accumulator, unscored, np.hstack([np.empty(0), *errors]))


@np.errstate(all="ignore")
def _test_chunk(model: Model, blueprint: Blueprint, first_row: int, frame: Frame) -> HeldOutTest | None:
    rows = np.flatnonzero(model.split.held_out(first_row, length(frame)) & complete_rows(frame, blueprint.incomplete))
    if not len(rows):
        return None
    frame = take(frame, rows)
    scores = score(model, frame, len(rows))
    actual, good = blueprint.actuals(frame), ~np.isnan(scores.prediction)
    accumulator = MetricsAccumulator(model.outcome.family)
    if good.any():
        prediction, lower, upper = scores.prediction[good], scores.lower[good], scores.upper[good]
        baseline = np.nan if model.training_mean is None else model.training_mean
        clusters = blueprint.clusters(take(frame, good), first_row + rows[good])
        threshold = model.outcome.threshold
        accumulator.add(
            Outcomes(actual[good], prediction, baseline, lower, upper, USUAL_LEVEL, threshold, cluster=clusters)
        )
    sampled = good & evenly_sampled(first_row + rows, _ERRORS_KEPT / model.split.held)
    return HeldOutTest(accumulator, int(np.count_nonzero(~good)), (actual - scores.prediction)[sampled])
