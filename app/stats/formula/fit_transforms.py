"""Fits `scale`, `poly` and `ns`. As in R, each uses all training rows where its own argument has a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from app.columns import Floats, Frame
from app.errors import Invalid
from app.moments import Moments
from app.stats.design.chunks import Rows, total
from app.stats.design.split import Split
from app.stats.formula.constants import argument
from app.stats.formula.evaluation import evaluate
from app.stats.formula.functions import FUNCTIONS, fitted_calls, returns
from app.stats.formula.transforms import (
    ZONE,
    LocalTime,
    Polynomial,
    Scale,
    Spline,
    Transform,
    TransformState,
    natural_spline,
)
from app.stats.formula.tree import Node
from app.stats.formula.typecheck import Formula
from app.stats.numerics.factor import RFactor

T = TypeVar("T")

_SKETCH_SIZE = 200_000
_LOST_DEGREE = 1e-11


@dataclass(frozen=True)
class _Arguments:
    """The training rows, as the transforms' arguments see them."""

    rows: Rows
    split: Split
    transforms: TransformState

    def sums(self, calls: Sequence[Node], function: Callable[[Floats], T]) -> dict[Node, T]:
        columns = list(dict.fromkeys(name for call in calls for name in call.columns()))
        return total(self.rows.map(partial(_apply, calls, self.split, self.transforms, function), columns))

    def sum(self, call: Node, function: Callable[[Floats], T]) -> T:
        return self.sums([call], function)[call]


def fit_transforms(formula: Formula, rows: Rows, split: Split, zone: str | None = None) -> TransformState:
    """Inner calls first, with one pass for the moments of all that are ready."""
    widths = {variable.node: variable.width for variable in formula.variables}
    waiting = list(dict.fromkeys(call for node in widths for call in fitted_calls(node)))
    arguments = _Arguments(rows, split, {ZONE: LocalTime(zone)} if zone else {})
    while waiting:
        ready = [
            call for call in waiting if all(str(inner) in arguments.transforms for inner in fitted_calls(call)[:-1])
        ]
        all_moments = arguments.sums(ready, Moments.of)
        for call in ready:
            moments = all_moments.get(call)
            if moments is None or moments.low == moments.high:
                raise _too_few_values(call)
            fit = _FITTERS[FUNCTIONS[call.text].transform]
            arguments.transforms[str(call)] = fit(call, widths.get(call, 1), moments, arguments)
        waiting = [call for call in waiting if str(call) not in arguments.transforms]
    return arguments.transforms


@np.errstate(all="ignore")
def _apply(
    calls: Sequence[Node],
    split: Split,
    transforms: TransformState,
    function: Callable[[Floats], T],
    first_row: int,
    frame: Frame,
) -> dict[Node, T]:
    results = {}
    for call in calls:
        x = evaluate(call.operands[0], frame, transforms)
        x = x[np.isfinite(x) & ~split.held_out(first_row, len(x))]
        if len(x):
            results[call] = function(x)
    return results


def _too_few_values(call: Node) -> Invalid:
    advice = "Ask for fewer columns, or take it out." if returns(call, "basis") else "Take it out of the formula."
    detail = f"{call.operands[0]!s:.80} has too few distinct values in the training rows for {call!s:.80}. {advice}"
    return Invalid("too_few_values", detail)


def _unit_range(moments: Moments) -> Scale:
    return Scale(moments.low / 2 + moments.high / 2, moments.high / 2 - moments.low / 2)


def _scale(call: Node, width: int, moments: Moments, arguments: _Arguments) -> Scale:
    return Scale(moments.mean, moments.standard_deviation)


def _polynomial(call: Node, degree: int, moments: Moments, arguments: _Arguments) -> Polynomial:
    """With V = QR for the Chebyshev polynomials V of the rows, the orthonormal ones are Q = V R⁻¹."""
    if degree >= moments.count:
        raise _too_few_values(call)
    to_unit_range = _unit_range(moments)
    triangle = arguments.sum(call, partial(_chebyshev_triangle, to_unit_range, degree)).square()
    pivots = np.diag(triangle)
    if np.abs(pivots).min() < _LOST_DEGREE * abs(pivots[0]):
        raise _too_few_values(call)
    return Polynomial(to_unit_range, (np.linalg.inv(triangle) * np.sign(pivots)).T[1:].copy())


def _chebyshev_triangle(to_unit_range: Scale, degree: int, x: Floats) -> RFactor:
    blocks = np.array_split(to_unit_range(x), len(x) // 4096 + 1)
    return total(RFactor.of(np.asarray(chebvander(block, degree), np.float64)) for block in blocks)


def _spline(call: Node, df: int, moments: Moments, arguments: _Arguments) -> Spline:
    """Unless given, the knots are at even quantiles. One on an end moves an eighth of the way to the next, as in R."""
    given = np.sort(np.array(argument(call, "knots"), np.float64))
    if ends := sorted(map(float, argument(call, "Boundary.knots"))):
        if not len(given):
            raise Invalid("bad_formula", f"{call!s:.80} has `Boundary.knots`, so it needs `knots` in the place of df.")
        moments = replace(moments, low=ends[0], high=ends[1])
    to_unit_range = _unit_range(moments)
    if len(given):
        if not moments.low < given[0] <= given[-1] < moments.high:
            detail = f"The knots of {call!s:.80} must lie strictly between {moments.low:.6g} and {moments.high:.6g}"
            raise Invalid("bad_formula", f"{detail}, which are its {'boundary' if ends else 'training range'}'s ends.")
        return natural_spline(to_unit_range, to_unit_range(given))
    quantiles = _quantiles(call, np.arange(1, df) / df, moments.count, arguments)
    knots = to_unit_range(quantiles)
    inside = np.concatenate([[-1.0], knots[(moments.low < quantiles) & (quantiles < moments.high)], [1.0]])
    knots[quantiles == moments.low] = -1 + (inside[1] + 1) / 8
    knots[quantiles == moments.high] = 1 - (1 - inside[-2]) / 8
    if np.any(knots[3:] == knots[:-3]):
        raise _too_few_values(call)
    return natural_spline(to_unit_range, knots)


_FITTERS: dict[object, Callable[..., Transform]] = {Scale: _scale, Polynomial: _polynomial, Spline: _spline}


def _quantiles(call: Node, shares: Floats, count: int, arguments: _Arguments) -> Floats:
    """Exact quantiles (R's type 7) in bounded memory.

    Every `step`th value of each sorted chunk brackets each quantile, and a second pass gathers the brackets.
    """
    if not len(shares):
        return shares
    step = count // _SKETCH_SIZE + 1
    sketches = arguments.sum(call, partial(_sketch, step))
    sketch = np.sort(np.concatenate(sketches))
    if step == 1:
        return np.asarray(np.quantile(sketch, shares))
    ranks, margin = shares * (count - 1), len(sketches) + 2
    padded = np.pad(sketch, 2 * margin, constant_values=(-np.inf, np.inf))
    centres = (ranks // step).astype(int) + 2 * margin
    brackets = np.column_stack([padded[centres - margin], padded[centres + margin]])
    gathered = arguments.sum(call, partial(_gather, brackets))
    quantiles = []
    for rank, (below, parts) in zip(ranks, gathered, strict=True):
        values, counts = np.concatenate(parts, axis=1)
        order = np.argsort(values)
        ends = below + np.cumsum(counts[order])
        low, high = values[order][ends.searchsorted([np.floor(rank), np.ceil(rank)], side="right")]
        quantiles.append(low + (high - low) * (rank % 1))
    return np.array(quantiles)


def _sketch(step: int, x: Floats) -> list[Floats]:
    return [np.sort(x)[::step].copy()]


def _gather(brackets: Floats, x: Floats) -> tuple[tuple[int, list[Any]], ...]:
    """For each bracket: how many values lie below it, and the distinct ones inside it with their counts."""
    x = np.sort(x)
    spans = zip(x.searchsorted(brackets[:, 0]), x.searchsorted(brackets[:, 1], side="right"), strict=True)
    return tuple((int(start), [np.array(np.unique(x[start:end], return_counts=True))]) for start, end in spans)
