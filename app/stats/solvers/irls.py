"""Maximum likelihood for any family, by iteratively reweighted least squares (Fisher scoring)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats
from app.errors import Invalid
from app.stats.design.blocks import Block, Blocks, is_small
from app.stats.families.base import Family
from app.stats.numerics.factor import Factor, RFactor, cholesky
from app.stats.solvers.least_squares import LeastSquares, decompose, inflation_limit

MAX_STEPS = 200
# The root mean square change in the linear predictor that ends a fit. That last step is still taken, which squares
# the coefficients' error; the standard errors are from just before it.
_TOLERANCE_SMALL, _TOLERANCE_LARGE = 1e-10, 1e-7
_FLAT = 1e-12  # the fall in deviance that a step promises, per row
_STEP_INFLATION = 1e14  # a step needs only its first digits right


@dataclass(frozen=True)
class GlmSolution:
    """A solution. Under separation it is Firth's, and `separating` is the direction in which β would run away."""

    coefficients: Floats
    factor: Factor
    deviance: float
    unweighted: LeastSquares
    separating: Floats | None = None


@dataclass(frozen=True)
class Iterate:
    """The likelihood at β: the deviance, the score Xᵀu, and the factor of the information XᵀWX."""

    beta: Floats
    deviance: float
    score: Floats
    factor: Factor


def no_convergence(family: Family) -> Invalid:
    detail = f"The {family.name} fit did not settle. Use fewer terms, or rescale extreme values."
    return Invalid("no_convergence", detail)


class Likelihood:
    """A family's likelihood on some rows, as a function of β. Each evaluation is one pass over them."""

    def __init__(self, blocks: Blocks, family: Family) -> None:
        self.family = family
        self.blocks = blocks
        self.unweighted = decompose(blocks)
        self.kept = self.unweighted.factor.kept
        self.width = len(blocks.offsets)
        self.by_qr = is_small(blocks) or self.unweighted.factor.inflation > 1e8

    def maximise(self, start: Floats | None) -> GlmSolution:
        """Takes steps of (XᵀWX)⁻¹Xᵀu, where u is each row's score.

        At a maximum the steps vanish along with the gain. Under separation the gain vanishes while each step still
        moves some row's linear predictor by 1 or more.
        """
        point = None if start is None or np.delete(start, self.kept).any() else self.at(start)
        ceiling = self.family.max_start_deviance * self.blocks.count
        if point is None or not point.deviance < ceiling or point.factor.inflation == np.inf:
            point = self.at(np.zeros(self.width))
        flat_steps, tolerance = 0, _TOLERANCE_SMALL if is_small(self.blocks) else _TOLERANCE_LARGE
        for _ in range(MAX_STEPS):
            step = point.factor.solve(point.score)
            moved = self.movement(step)
            flat_steps = flat_steps + 1 if step @ point.score < _FLAT * self.blocks.count else 0
            if moved < tolerance * self.blocks.count**0.5 or (flat_steps >= 3 and moved < 0.5):
                return GlmSolution(point.beta + step, self.exact_factor(point), point.deviance, self.unweighted)
            if point.deviance < self.family.separated_deviance:
                return GlmSolution(point.beta, point.factor, point.deviance, self.unweighted, point.beta)
            if flat_steps >= 3:
                break
            point = self.descend(point, step, lambda point: point.deviance)
        return GlmSolution(point.beta, point.factor, point.deviance, self.unweighted, step)

    def at(self, beta: Floats) -> Iterate:
        deviance, score, information = self.blocks.sum(partial(_irls_sums, self.family, beta, self.by_qr))
        factor = self.factor(information)
        if factor is None:
            return Iterate(beta, deviance, score, self.factor_by_qr(beta))
        return Iterate(beta, deviance, score, factor)

    def descend(self, point: Iterate, step: Floats, objective: Callable[[Iterate], float]) -> Iterate:
        """Halves the step until the objective is no worse, give or take its rounding."""
        ceiling = objective(point) + 1e-9 * (abs(objective(point)) + 1) + 1e-15 * point.factor.inflation**0.5
        for halvings in range(40):
            trial = self.at(point.beta + step / 2**halvings)
            if objective(trial) <= ceiling and trial.factor.inflation < np.inf:
                return trial
        return point

    def movement(self, step: Floats) -> float:
        """‖X step‖"""
        return float(np.linalg.norm(self.unweighted.triangle[:, :-1] @ step))

    def factor(self, information: RFactor | Floats) -> Factor | None:
        if isinstance(information, RFactor):
            return self.factor_of_triangle(information)
        upper = cholesky(information[np.ix_(self.kept, self.kept)])
        factor = None if upper is None else Factor.of(upper, self.kept, self.width)
        return factor if factor and factor.inflation < _STEP_INFLATION else None

    def factor_of_triangle(self, triangle: RFactor) -> Factor:
        if 0 < len(self.kept) < self.width:
            triangle = RFactor.of(triangle.values[:, self.kept])
        return Factor.of(triangle.square(), self.kept, self.width)

    def factor_by_qr(self, beta: Floats) -> Factor:
        return self.factor_of_triangle(self.blocks.sum(partial(_irls_sums, self.family, beta, True))[2])

    def exact_factor(self, point: Iterate) -> Factor:
        """Standard errors need more digits than a step does."""
        if self.by_qr or point.factor.inflation <= inflation_limit(self.blocks):
            return point.factor
        return self.factor_by_qr(point.beta)


def information_of(block: Block, weights: Floats, by_qr: bool) -> Any:
    return RFactor.weighted(block.x.dense(), weights) if by_qr else block.x.cross_product(weights)


def _irls_sums(family: Family, beta: Floats, by_qr: bool, block: Block) -> tuple[float, Floats, Any]:
    """The deviance, the score and the information."""
    eta = block.x.times(beta)
    _, scores, weights = family.irls_terms(block.y, eta)
    deviance = float(block.weighted(family.unit_deviance(block.y, eta)).sum())
    information = information_of(block, block.weighted(weights), by_qr)
    return deviance, block.x.transposed_times(block.weighted(scores)), information
