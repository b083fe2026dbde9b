"""Predictions, their intervals, and whether they extrapolate.

One row takes microseconds, nearly all of it the fixed cost of NumPy calls, so the usual path makes few of them.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np

from app.columns import Floats, Frame, Mask, take
from app.errors import ERRORS_SHOWN, Invalid, RowError, TooLarge
from app.stats.design.blocks import slices
from app.stats.design.matrices import Matrix
from app.stats.design.row_errors import explain_row
from app.stats.inference.coefficients import in_data_units
from app.stats.inference.conformal import error_bounds
from app.stats.models.model import Model

Interval = Literal["model", "conformal"]

_MAX_CONTRIBUTIONS = 50_000_000
_ARRAYS = ("prediction", "lower", "upper", "extrapolated", "confidence", "leverage", "linear_predictor")


@dataclass(slots=True)
class Scores:
    """NaN stands for null. `bad` marks the rows without a prediction, and `errors` explains the first of them."""

    prediction: Floats
    lower: Floats
    upper: Floats
    extrapolated: Mask
    outside: dict[int, list[str]] = field(default_factory=dict)
    errors: list[RowError] = field(default_factory=list)
    bad: Mask | None = None
    confidence: Floats | None = None
    leverage: Floats | None = None
    linear_predictor: Floats | None = None
    contributions: dict[str, Floats] | None = None
    explain: Callable[[int], RowError] | None = None

    def error_of(self, row: int) -> RowError:
        assert self.explain is not None
        return self.explain(row)


@np.errstate(all="ignore")
def score(
    model: Model,
    frame: Frame,
    count: int,
    level: float = 0.95,
    interval: Interval = "model",
    include: Collection[str] = (),
) -> Scores:
    design = model.predictor.design
    if interval not in model.outcome.family.intervals:
        raise Invalid("bad_option", "Conformal intervals are for linear models. Leave `interval` out.")
    if "contributions" in include and count * design.width > _MAX_CONTRIBUTIONS:
        most = _MAX_CONTRIBUTIONS // design.width
        raise TooLarge("too_many_rows", f"This model gives `contributions` for at most {most:,} rows a request.")
    recoded = design.recoded(frame)
    if 0 < count <= design.block_rows:
        scores = _score_block(model, recoded, count, level, interval, include)
    else:
        parts = slices(count, design.block_rows)
        blocks = [_score_block(model, take(recoded, at), at.stop - at.start, level, interval, include) for at in parts]
        scores = _joined(blocks, design.block_rows)
    if scores.bad is not None:
        scores.explain = partial(explain_row, design, model.weights, frame)
        scores.errors = [scores.explain(row) for row in np.flatnonzero(scores.bad)[:ERRORS_SHOWN].tolist()]
    return scores


def linear_interval(model: Model, frame: Frame, count: int, level: float) -> Floats:
    """Rows of the linear predictor, its lower bound and its upper bound. NaN where there is none."""
    design, linear = model.predictor.design, np.empty((3, count))
    frame = design.recoded(frame)
    for part in slices(count, design.block_rows):
        block = take(frame, part)
        values, weight = design.evaluate(block), _weights(model, block)
        _, bounds = _with_bounds(model, design.matrix(values, part.stop - part.start), weight, level, "model")
        linear[:, part] = np.where(design.unscorable(values, bounds[0] + 0 * weight), np.nan, bounds)
    return linear


def _with_bounds(model: Model, matrix: Matrix, weight: Any, level: float, interval: Interval) -> tuple[Floats, Floats]:
    """v = xᵀ(XᵀWX)⁻¹x, and η with its bounds: η ± tσ√(v + 1/w) for a new outcome, η ± z√v for a probability."""
    predictor = model.predictor
    eta = matrix.times(predictor.coefficients)
    variance = np.full(len(eta), np.nan) if predictor.factor is None else predictor.factor.variances(matrix)
    if interval == "conformal":
        linear = np.array([0.0, *error_bounds(model.errors, level)])[:, None] / np.sqrt(weight) + eta
    else:
        deviation = np.sqrt(variance if model.outcome.family.has_labels else variance + 1 / weight)
        linear = _sides(predictor.sigma * predictor.quantile(level)) * deviation + eta
    linear[0] = eta
    return variance, linear


@lru_cache(maxsize=1024)
def _sides(half_width: float) -> Floats:
    return np.array([[0.0], [-half_width], [half_width]])


def _score_block(
    model: Model, frame: Frame, count: int, level: float, interval: Interval, include: Collection[str]
) -> Scores:
    design, predictor = model.predictor.design, model.predictor
    values, weight = design.evaluate(frame), _weights(model, frame)
    matrix = design.matrix(values, count)
    variance, linear = _with_bounds(model, matrix, weight, level, interval)
    results = model.outcome.in_response_units(linear)
    scores = Scores(results[0], results[1], results[2], predictor.domain.excludes(matrix, variance))

    if "confidence" in include:
        around = _sides(predictor.sigma * predictor.quantile(level))[1:] * np.sqrt(variance)
        scores.confidence = _finite(model.outcome.in_response_units(linear[0] + around)).T
    if "leverage" in include:
        family = model.outcome.family
        scores.leverage = _finite(variance * (weight * family.working_weights(family.link.inverse(linear[0]))))
    if "linear_predictor" in include:
        scores.linear_predictor = linear[0].copy()
    if "contributions" in include:
        shares = _finite(
            design.raw_matrix(values, count).dense() * in_data_units(design, predictor.coefficients)[:, None]
        )
        scores.contributions = {design.names[column]: shares[column] + 0.0 for column in predictor.kept}

    within = design.within_ranges(frame, values, count)
    usual = np.count_nonzero(within) == within.size
    if not usual or np.count_nonzero(np.isfinite(linear if results is linear else linear + results)) < linear.size:
        results[1:] = _finite(results[1:])
        _mark_bad(scores, design.unscorable(values, linear[0] + results[0]) | np.isnan(weight))
        if not usual:
            _mark_outside(scores, design.ranged, ~within[: len(design.ranged)])
    return scores


def _weights(model: Model, frame: Frame) -> Any:
    """NaN for a negative one."""
    if model.weights is None or model.weights not in frame:
        return model.default_weight
    given = frame[model.weights].values
    return np.where(np.isnan(given), model.default_weight, np.where(given < 0, np.nan, given))


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)


def _mark_bad(scores: Scores, bad: Mask) -> None:
    if not bad.any():
        return
    scores.bad = bad
    for values in (*(getattr(scores, name) for name in _ARRAYS), *(scores.contributions or {}).values()):
        if values is not None:
            values[bad] = False if values is scores.extrapolated else np.nan


def _mark_outside(scores: Scores, names: list[str], outside: Mask) -> None:
    if scores.bad is not None:
        outside &= ~scores.bad
    scores.extrapolated |= outside.any(axis=0)
    columns, rows = np.divmod(np.flatnonzero(outside), outside.shape[1])
    for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
        scores.outside.setdefault(row, []).append(names[column])


def _joined(blocks: list[Scores], size: int) -> Scores:
    if not blocks:
        return Scores(np.empty(0), np.empty(0), np.empty(0), np.empty(0, dtype=bool))
    first = blocks[0]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(block, name) for block in blocks])
        for name in _ARRAYS
        if getattr(first, name) is not None
    }
    scores = Scores(**arrays)
    scores.outside = {at * size + row: names for at, block in enumerate(blocks) for row, names in block.outside.items()}
    if any(block.bad is not None for block in blocks):
        scores.bad = np.isnan(scores.prediction)
    if first.contributions is not None:
        parts = [block.contributions or {} for block in blocks]
        scores.contributions = {term: np.concatenate([part[term] for part in parts]) for term in first.contributions}
    return scores
