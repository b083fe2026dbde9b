"""Predictions, their intervals, and whether they extrapolate.

One row takes microseconds, nearly all of it the fixed cost of NumPy calls, so the usual path makes few of them.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats, Frame, Ints, Mask, take
from app.errors import ERRORS_SHOWN, Invalid, RowError, TooLarge
from app.schemas.plain import Interval
from app.stats.design.blocks import dense_block_rows, slices
from app.stats.design.design import Design
from app.stats.design.filling import Filled
from app.stats.design.matrices import Dense
from app.stats.design.row_errors import RowExplainer
from app.stats.families.power import PowerFamily
from app.stats.inference.coefficients import in_data_units
from app.stats.models.intervals import confidence_bounds, with_bounds
from app.stats.models.model import Model

_MAX_CONTRIBUTIONS = 50_000_000
# Up to so many rows of a sparse design are scored as one dense block where any has a pooled level.
_MAX_MIXED_ROWS = 64
_ARRAYS = ("prediction", "lower", "upper", "extrapolated", "confidence", "leverage", "linear_predictor")


@dataclass(slots=True)
class Scores:
    """NaN stands for null. `bad` marks the rows without a prediction, and `errors` explains the first of them.

    `filled` names, by row, the inputs that had a missing value or a new level.
    """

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
    filled: dict[int, list[str]] | None = None

    def error_of(self, row: int) -> RowError:
        assert self.explain is not None
        return self.explain(row)

    def take(self, rows: slice | Ints) -> "Scores":
        """The answers of these rows, without their errors."""
        arrays = {name: values[rows] for name in _ARRAYS if (values := getattr(self, name)) is not None}
        part = Scores(**arrays)
        part.outside, part.filled = (_renumbered(names, rows) if names else {} for names in (self.outside, self.filled))
        if self.contributions is not None:
            part.contributions = {term: values[rows] for term, values in self.contributions.items()}
        return part


def _renumbered(names: dict[int, list[str]], rows: slice | Ints) -> dict[int, list[str]]:
    """The names of these rows, by their place among them."""
    if isinstance(rows, slice) and len(names) < rows.stop - rows.start:
        return {row - rows.start: own for row, own in names.items() if rows.start <= row < rows.stop}
    numbers = range(rows.start, rows.stop) if isinstance(rows, slice) else rows.tolist()
    return {place: names[row] for place, row in enumerate(numbers) if row in names}


@np.errstate(all="ignore")
def score(
    model: Model,
    frame: Frame,
    count: int,
    level: float = 0.95,
    interval: Interval | None = None,
    include: Collection[str] = (),
) -> Scores:
    """With no `interval`, the model's own kind."""
    design, interval = model.predictor.design, interval or model.interval
    if interval not in model.outcome.family.intervals:
        raise Invalid("bad_option", "A logistic model has no conformal intervals. Leave `interval` out.")
    if model.external:
        return _score_external(model, frame, level, interval, include)
    if "contributions" in include and count > (most := _MAX_CONTRIBUTIONS // model.predictor.contributions):
        raise TooLarge("too_many_rows", f"This model gives `contributions` for at most {most:,} rows a request.")
    recoded = design.recoded(frame)
    parts = _parts(design, recoded, count) if count > _MAX_MIXED_ROWS or not count else ()
    if count and len(parts) < 2:
        scores = _score_block(model, recoded, count, level, interval, include)
    else:
        rows = [np.arange(at.start, at.stop) if isinstance(at, slice) else at for at in parts]
        blocks = [
            _score_block(model, take(recoded, at), len(own), level, interval, include)
            for at, own in zip(parts, rows, strict=True)
        ]
        scores = _joined(blocks, rows)
    if scores.bad is not None:
        scores.explain = RowExplainer(design, model.weights, frame, recoded, count)
        scores.errors = [scores.explain(row) for row in np.flatnonzero(scores.bad)[:ERRORS_SHOWN].tolist()]
    return scores


def _score_external(model: Model, frame: Frame, level: float, interval: Interval, include: Collection[str]) -> Scores:
    """The prediction is the column as it was sent. Nothing is known of its confidence or leverage."""
    (known,), family = model.predictor.design.inputs, model.outcome.family
    sent = frame[known.name].values
    if family.has_labels or model.expected_mspe is None:
        bounds = np.full((3, len(sent)), np.nan)
        bounds[0] = sent
    else:
        bounds = with_bounds(model, sent, Dense(sent[None]), np.zeros(1), 1.0, None, level, interval)
    within = (max(known.low, family.domain[0]) <= sent) & (sent <= min(known.high, family.domain[1]))
    scores = Scores(bounds[0], bounds[1], bounds[2], ~within)
    if include:
        eta = _finite(family.link.apply(sent))
        scores.confidence = np.full((len(sent), 2), np.nan) if "confidence" in include else None
        scores.leverage = np.full(len(sent), np.nan) if "leverage" in include else None
        scores.linear_predictor = eta if "linear_predictor" in include else None
        scores.contributions = {known.name: eta.copy()} if "contributions" in include else None
    if np.count_nonzero(within) < len(sent) or np.count_nonzero(np.isfinite(bounds)) < bounds.size:
        bounds[1:] = _finite(bounds[1:])
        _mark_bad(scores, ~np.isfinite(sent) | (sent < family.domain[0]) | (sent > family.domain[1]))
        scores.outside = {row: [known.name] for row in np.flatnonzero(scores.extrapolated).tolist()}
    if scores.bad is not None:
        scores.explain = partial(unusable_prediction, known.name, sent)
        scores.errors = [scores.explain(row) for row in np.flatnonzero(scores.bad)[:ERRORS_SHOWN].tolist()]
    return scores


def unusable_prediction(column: str, sent: Floats, row: int) -> RowError:
    """Why a value that came from a model served elsewhere can't be recorded."""
    if np.isfinite(sent[row]):
        return {"row": row, "column": column, "detail": f"{sent[row]:g} is not a probability, which is from 0 to 1."}
    return {"row": row, "column": column, "detail": "The value is missing, and it is this model's prediction."}


def linear_interval(model: Model, frame: Frame, count: int, level: float) -> Floats:
    """Rows of the linear predictor, and of the model's own kind of bounds on that scale. NaN where there is none."""
    design, linear = model.predictor.design, np.empty((3, count))
    frame = design.recoded(frame)
    for part in _parts(design, frame, count):
        block = take(frame, part)
        (values, filled), weight = design.filled(block), _weights(model, block)
        matrix = design.matrix(values, linear[0, part].size, filled)
        eta, columns = model.predictor.eta(matrix, design.offset(values), design.arguments(values))
        variance = model.predictor.variances(matrix, eta)
        bounds = with_bounds(model, eta, columns, variance, weight, filled, level, model.interval)
        if isinstance(model.outcome.family, PowerFamily):
            bounds = np.vstack([eta, np.log(np.maximum(bounds[1:], np.finfo(np.float64).tiny))])
        linear[:, part] = np.where(design.limits.unscorable(values, eta + 0 * weight, filled), np.nan, bounds)
    return linear


def linear_predictor(model: Model, recoded: Frame, count: int) -> Floats:
    """η alone, of a few rows."""
    design = model.predictor.design
    values, filled = design.filled(recoded)
    return model.predictor.eta(design.matrix(values, count, filled), design.offset(values), design.arguments(values))[0]


def _parts(design: Design, recoded: Frame, count: int) -> list[slice | Ints]:
    """Blocks of rows. A pooled level makes its block dense, so in a sparse design such rows get blocks of their own."""
    parts: list[slice | Ints] = []
    for part in slices(count, design.block_rows):
        filled = design.filled(take(recoded, part))[1] if design.sparse and design.filler else None
        if filled is None or not filled.pooled.any():
            parts.append(part)
            continue
        pooled, others = (part.start + np.flatnonzero(rows) for rows in (filled.pooled, ~filled.pooled))
        parts += [pooled[at] for at in slices(len(pooled), dense_block_rows(design.width))]
        parts += [others] if len(others) else []
    return parts


def _score_block(
    model: Model, frame: Frame, count: int, level: float, interval: Interval, include: Collection[str]
) -> Scores:
    design, predictor, outcome = model.predictor.design, model.predictor, model.outcome
    (values, filled), weight = design.filled(frame), _weights(model, frame)
    stacked, arguments = design.limits.stack(frame, values, count), design.arguments(values)
    matrix = design.matrix(values, count, filled, stacked)
    eta, columns = predictor.eta(matrix, design.offset(values), arguments)
    variance = predictor.variances(matrix, eta)
    results = with_bounds(model, eta, columns, variance, weight, filled, level, interval)
    plain = outcome.family.is_least_squares and outcome.function is None
    if outcome.function or outcome.family.has_labels:
        results = outcome.in_response_units(results)
    scores = Scores(results[0], results[1], results[2], predictor.domain.excludes(matrix, variance))

    if "confidence" in include:
        around = confidence_bounds(model, eta, matrix, variance, filled, level)
        scores.confidence = _finite(outcome.in_response_units(around)).T
    if "leverage" in include:
        family, own = outcome.family, np.full(count, np.nan) if predictor.factor is None else variance
        scores.leverage = _finite(own * (weight * family.working_weights(family.link.inverse(eta))))
    if "linear_predictor" in include:
        scores.linear_predictor = eta.copy()
    if "contributions" in include:
        scores.contributions = _contributions(model, values, count, filled)
        if predictor.smooths:
            scores.contributions |= zip([term.label for term in predictor.smooths.terms], columns.dense(), strict=True)

    within = design.limits.within(stacked)
    usual = np.count_nonzero(within) == within.size and filled is None
    if usual and arguments is not None:  # A smooth would take a value that is not finite for a missing value.
        usual = np.count_nonzero(np.isfinite(arguments)) == arguments.size
    finite = np.count_nonzero(np.isfinite(results if plain else results + eta)) == results.size
    if not finite:
        results[1:] = _finite(results[1:])
    if not (usual and finite):
        _mark_bad(scores, design.limits.unscorable(values, eta + results[0], filled) | np.isnan(weight))
        outside = ~(within | np.isnan(stacked))[: len(design.ranged)]
        scores.outside = _names_by_row(design.ranged, outside, scores.bad)
        scores.extrapolated[list(scores.outside)] = True
        if filled is not None:
            names = [known.name for known in design.inputs]
            scores.filled = _names_by_row(names, filled.missing | filled.unseen, scores.bad)
    return scores


def _contributions(model: Model, values: list[Any], count: int, filled: Filled | None) -> dict[str, Floats]:
    design, predictor = model.predictor.design, model.predictor
    columns = design.raw_matrix(values, count, filled).dense()
    shares = _finite(columns * in_data_units(design, predictor.coefficients)[:, None])
    contributions = {design.names[column]: shares[column] + 0.0 for column in predictor.kept}
    return contributions | {
        str(design.variables[index].node): _finite(values[index]) for index in design.offset_variables
    }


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


def _names_by_row(names: list[str], marked: Mask, bad: Mask | None) -> dict[int, list[str]]:
    """`marked` has a row for each name."""
    by_row: dict[int, list[str]] = {}
    columns, rows = np.divmod(np.flatnonzero(marked if bad is None else marked & ~bad), marked.shape[1])
    for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
        by_row.setdefault(row, []).append(names[column])
    return by_row


def _joined(blocks: list[Scores], rows: list[Ints]) -> Scores:
    """`rows` are those of each block."""
    if not blocks:
        return Scores(np.empty(0), np.empty(0), np.empty(0), np.empty(0, dtype=bool))
    first, places = blocks[0], np.concatenate(rows)
    order = slice(None) if (places[1:] > places[:-1]).all() else np.argsort(places)
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(block, name) for block in blocks])[order]
        for name in _ARRAYS
        if getattr(first, name) is not None
    }
    scores, pairs = Scores(**arrays), list(zip(blocks, rows, strict=True))
    scores.outside = {int(own[row]): names for block, own in pairs for row, names in block.outside.items()}
    scores.filled = {int(own[row]): names for block, own in pairs for row, names in (block.filled or {}).items()}
    if any(block.bad is not None for block in blocks):
        scores.bad = np.isnan(scores.prediction)
    if first.contributions is not None:
        parts = [block.contributions or {} for block in blocks]
        scores.contributions = {
            term: np.concatenate([part[term] for part in parts])[order] for term in first.contributions
        }
    return scores
