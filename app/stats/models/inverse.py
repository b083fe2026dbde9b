"""The model in reverse: which values of one input give a target, and which others could have.

A formula can be any curve, so the search is numerical: a grid that is fine over the training range and reaches
every order of magnitude beyond it, then bisection down to neighbouring floats.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.columns import Column, Floats, Frame, Mask, match_name, take
from app.errors import Invalid, bad_rows, listed, quoted
from app.schemas.models import Solution
from app.stats.design.variables import Input
from app.stats.formula.functions import returns
from app.stats.models.model import Model
from app.stats.models.report import finite
from app.stats.models.scoring import linear_interval, score

_FINE = np.linspace(-1, 2, 1537)
_OUTWARDS = np.concatenate(
    [10.0 ** np.arange(-300, -12, 2), 10 ** np.arange(-12, 12, 0.05), 10.0 ** np.arange(12, 100)]
)
_CUTS = np.linspace(0, 1, 65)


@dataclass(frozen=True)
class _Curve:
    """The linear predictor less its `target`, along one input."""

    model: Model
    given: Frame
    name: str
    target: float
    level: float

    def frame(self, x: Floats) -> Frame:
        return take(self.given, np.zeros(len(x), dtype=np.int64)) | {self.name: Column("number", x)}

    def excesses(self, x: Floats) -> Floats:
        """For the prediction, its lower bound and its upper bound. NaN where there is none."""
        return linear_interval(self.model, self.frame(x.ravel()), x.size, self.level).reshape(3, *x.shape) - self.target

    def excess(self, x: Floats) -> Floats:
        return np.asarray(self.excesses(x)[0])

    def holds(self, x: Floats) -> Mask:
        """Whether the interval holds the target."""
        _, lower, upper = self.excesses(x)
        return np.asarray((lower <= 0) & (upper >= 0) & np.isfinite(upper - lower))

    def rounding(self, x: Floats) -> Floats:
        """How far off the excess may be, from the size of the numbers that add up to it."""
        contributions = score(self.model, self.frame(x), len(x), include=["contributions"]).contributions or {}
        precision = 1e-11 if self.model.predictor.smooths else 4e-15  # A kernel's own terms largely cancel.
        return np.asarray(precision * (np.abs([*contributions.values()]).sum(axis=0) + abs(self.target)))


@np.errstate(all="ignore")
def solve(model: Model, target: float, solve_for: str, given: Frame, level: float = 0.95) -> list[Solution]:
    """`given` is one row of the other inputs. The solutions ascend."""
    unknown = unknown_input(model, solve_for)
    curve = _Curve(model, given, unknown.name, _target_on_link_scale(model, target), level)
    grid = _grid(unknown)
    excesses = curve.excess(grid)
    if np.isnan(excesses).all():
        typical = np.array([unknown.low if np.isfinite(unknown.low) else 1.0])
        if errors := score(model, curve.frame(typical), 1).errors:
            raise bad_rows(errors)
    if not np.isfinite(curve.target):
        return []
    grid = np.union1d(grid, _turning_points(curve, grid, excesses))
    roots = _roots(curve, grid)
    if not len(roots):
        return []
    bounds = _bounds(curve, np.union1d(grid, roots), roots)
    flags = score(model, curve.frame(roots), len(roots)).extrapolated.tolist()
    return [
        {"value": value + 0.0, "lower": lower, "upper": upper, "extrapolated": flag}
        for value, (lower, upper), flag in zip(roots.tolist(), bounds, flags, strict=True)
    ]


def unknown_input(model: Model, solve_for: str) -> Input:
    """The input that `solve_for` names, which must be a number that the formula uses as one."""
    design = model.predictor.design
    categorical = {
        name
        for variable in design.variables
        if variable.levels and any(returns(node, "factor") for node in variable.node.walk())
        for name in variable.node.columns()
    }
    numbers = {known.name: known for known in design.inputs if known.type == "number" and known.name not in categorical}
    name = match_name(solve_for, numbers)
    if name is None:
        choice = f"Choose one of {listed(list(numbers))}." if numbers else "This model has none."
        raise Invalid("bad_option", f"`solve_for` must be a numeric input, and {quoted(solve_for)} is not. {choice}")
    return numbers[name]


def _target_on_link_scale(model: Model, target: float) -> float:
    """The target on the scale of the linear predictor: not finite for one that the response can't take."""
    outcome = model.outcome
    if outcome.family.has_labels and not 0 <= target <= 1:
        raise Invalid("bad_option", f"A logistic model's `target` is a probability, from 0 to 1, not {target}.")
    return float(outcome.family.link.apply(outcome.on_formula_scale(np.array(target))))


def _grid(unknown: Input) -> Floats:
    low, high = (unknown.low, unknown.high) if np.isfinite(unknown.high - unknown.low) else (-10.0, 10.0)
    span = high - low or abs(low) or 1.0
    beyond = span * _OUTWARDS[_OUTWARDS > 1]
    grid = np.concatenate([low + span * _FINE, low - beyond, high + beyond, -_OUTWARDS, _OUTWARDS, [0.0]])
    return np.unique(grid[np.isfinite(grid)])


def _boundaries(test: Callable[[Floats], Mask], inside: Floats, outside: Floats) -> tuple[Floats, Floats]:
    """Narrows each pair, of which the first passes the test and the second fails, until they are neighbours."""
    pairs = np.arange(len(inside))
    for _ in range(12 if len(inside) else 0):
        points = inside[:, None] + (outside - inside)[:, None] * _CUTS
        points[:, -1] = outside
        passes = test(points)
        passes[:, 0], passes[:, -1] = True, False
        first_failure = passes.argmin(axis=1)
        inside, outside = points[pairs, first_failure - 1], points[pairs, first_failure]
    return inside, outside


def _changes(
    test: Callable[[Floats], Mask], grid: Floats, passes: Mask, where: Mask | bool = True
) -> tuple[Floats, Floats]:
    """The two sides of each place where the test's answer changes along the grid."""
    at = np.flatnonzero((passes[:-1] != passes[1:]) & where)
    return _boundaries(test, grid[at + passes[at + 1]], grid[at + passes[at]])


def _turning_points(curve: _Curve, grid: Floats, excesses: Floats) -> Floats:
    """Where the curve comes nearest the target, and where its domain ends: the grid could miss roots there."""
    edges, _ = _changes(lambda x: ~np.isnan(curve.excess(x)), grid, ~np.isnan(excesses))
    distinct = np.flatnonzero(
        np.abs(np.diff(excesses, prepend=np.inf)) > 1e-13 * (np.abs(excesses) + abs(curve.target))
    )
    grid, excesses = grid[distinct], excesses[distinct]
    size, sign = np.abs(excesses), np.sign(excesses)
    at = 1 + np.flatnonzero((size[1:-1] < size[:-2]) & (size[1:-1] < size[2:]) & (sign[:-2] == sign[2:]))
    low, high, turns = grid[at - 1], grid[at + 1], np.arange(len(at))
    for _ in range(10 if len(at) else 0):
        points = low[:, None] + (high - low)[:, None] * _CUTS
        nearest = (
            np.nan_to_num(curve.excess(points) * sign[at - 1, None], nan=np.inf).argmin(axis=1).clip(1, len(_CUTS) - 2)
        )
        low, high = points[turns, nearest - 1], points[turns, nearest + 1]
    return np.concatenate([edges, low / 2 + high / 2])


def _roots(curve: _Curve, grid: Floats) -> Floats:
    """Where the curve crosses or touches the target."""
    excesses = curve.excess(grid)
    above, below = _changes(lambda x: curve.excess(x) > 0, grid, excesses > 0, ~np.isnan(excesses[:-1] + excesses[1:]))
    size = np.abs(excesses)
    touches = (size <= np.fmin(np.roll(size, 1), np.roll(size, -1))) & (size <= 1e-9 * (abs(curve.target) + 1))
    found = np.unique(np.concatenate([below, above, grid[touches]]))
    if len(found):
        found = found[_are_roots(curve, found, float(np.median(np.diff(grid))))]
    if not len(found):
        return found
    # Neighbours are one root unless the curve leaves the target between them.
    misses = np.abs(curve.excess(found))
    slack = misses + curve.rounding(found)
    same_root = np.abs(curve.excess(0.382 * found[:-1] + 0.618 * found[1:])) <= slack[:-1] + slack[1:]
    groups = np.split(np.arange(len(found)), 1 + np.flatnonzero(~same_root))
    return np.array([_simplest(curve, found[group[misses[group].argmin()]]) for group in groups])


def _are_roots(curve: _Curve, x: Floats, spacing: float) -> Mask:
    """A jump or a pole across the target is no solution, nor is a stretch that lies level with it."""
    offsets = np.array([[0], [-1e-5], [1e-5], [-0.1], [0.1]]) * np.maximum(np.abs(x), spacing)
    here, left, right, far_left, far_right = np.abs(curve.excess(x + offsets))
    rounding = curve.rounding(x)
    return np.asarray((here <= rounding + 1e-9 * np.fmin(left, right)) & ~(np.fmin(far_left, far_right) <= rounding))


def _simplest(curve: _Curve, root: float) -> float:
    """The shortest decimal that is as good a root: 3 and not 3.00000005, where a parabola touches the target."""
    roundings = np.array([0.0, *(float(f"{root:.{digits}g}") for digits in range(1, 18))])
    misses, halfway = np.abs(curve.excess(np.array([roundings, 0.382 * roundings + 0.618 * root])))
    rounding = curve.rounding(roundings[-1:])
    return float(roundings[np.argmax((misses <= misses[-1] + rounding / 16) & (halfway <= misses[-1] + rounding))])


def _bounds(curve: _Curve, grid: Floats, roots: Floats) -> list[tuple[float | None, float | None]]:
    """The ends of the stretches whose interval holds the target. One without a root goes to the nearest root."""
    if not np.isfinite(curve.excesses(roots)).all():
        return [(None, None)] * len(roots)
    holds = curve.holds(grid)
    inside, outside = _changes(curve.holds, grid, holds)
    # A stretch has no end where it outruns the grid, overflows, or nears a value that the formula can't take.
    lost = ~np.isfinite(curve.excesses(outside).sum(axis=0)) if len(outside) else np.empty(0, dtype=bool)
    endless = lost & (
        (np.abs(inside) > 1e12 * np.abs(roots).max())
        | (np.isnan(curve.excess(np.zeros(1))) & (np.abs(inside) < 1e-200))
    )
    starts = inside > outside
    ends = np.where(endless, np.where(starts, -np.inf, np.inf), inside)
    stretches = np.concatenate([[-np.inf] * int(holds[0]), ends, [np.inf] * int(holds[-1])]).reshape(-1, 2)

    low, high = roots.copy(), roots.copy()
    for start, end in stretches:
        distance = np.maximum(np.maximum(start - roots, roots - end), 0)
        owners = distance == distance.min()
        low[owners], high[owners] = np.minimum(low[owners], start), np.maximum(high[owners], end)
    return [(finite(start), finite(end)) for start, end in zip(low, high, strict=True)]
