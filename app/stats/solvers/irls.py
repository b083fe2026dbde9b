"""Logistic regression, P(y = 1) = 1 / (1 + exp(−xᵀβ)), by Newton's method: a weighted least squares at each step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats
from app.errors import Invalid
from app.stats.design.blocks import Block, Blocks, is_small
from app.stats.numerics.factor import Factor, RFactor, cholesky
from app.stats.solvers.least_squares import LeastSquares, decompose, inflation_limit

_MAX_STEPS = 200
# The root mean square change in the linear predictor that ends a fit. That last step is still taken, which squares
# the coefficients' error; the standard errors are from just before it.
_SETTLED_SMALL, _SETTLED_LARGE = 1e-10, 1e-7
_FLAT = 1e-12  # the fall in deviance that a step promises, per row
_STEP_INFLATION = 1e14  # a step needs only its first digits right


@dataclass(frozen=True)
class Logistic:
    """A solution. Under separation it is Firth's, and `separating` is the direction in which β would run away."""

    coefficients: Floats
    factor: Factor
    deviance: float
    unweighted: LeastSquares
    separating: Floats | None = None


@dataclass(frozen=True)
class _Point:
    """The likelihood at β: the deviance, the score Xᵀ(y − p), and the factor of the information XᵀWX."""

    beta: Floats
    deviance: float
    score: Floats
    factor: Factor

    def penalised(self) -> float:
        """Deviance − log det XᵀWX, which Firth's estimate minimises."""
        pivots = np.diag(self.factor.inverse[self.factor.kept])
        return self.deviance + 2 * float(np.log(np.abs(pivots)).sum()) if self.factor.inflation < np.inf else np.inf


def probability(eta: Floats) -> Floats:
    p: Floats = 1 / (1 + np.exp(-eta))
    return p


def log_odds(p: Any) -> Any:
    return np.log(p) - np.log1p(-p)


def residuals_and_weights(eta: Floats, y: Floats) -> tuple[Floats, Floats]:
    """y − p and p(1 − p), with all their digits even where p is nearly 0 or 1."""
    sign = 2 * y - 1
    odds = np.exp(np.clip(sign * eta, -700, 700))
    missed = 1 / (1 + odds)
    return sign * missed, missed * (odds * missed)


@np.errstate(all="ignore")
def logistic(blocks: Blocks, start: Floats | None = None) -> Logistic:
    """The maximum-likelihood fit, or Firth's where there is no maximum."""
    likelihood = _Likelihood(blocks)
    if start is None and (pilot := blocks.pilot()) is not None:
        estimate = _Likelihood(pilot).maximise(None)
        start = estimate.coefficients if estimate.separating is None else None
    solution = likelihood.maximise(start)
    if solution.separating is None:
        return solution
    point = likelihood.firth()
    return Logistic(
        point.beta, likelihood.exact_factor(point), point.deviance, solution.unweighted, solution.separating
    )


class _Likelihood:
    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.unweighted = decompose(blocks)
        self.kept = self.unweighted.factor.kept
        self.width = len(blocks.offsets)
        self.by_qr = is_small(blocks) or self.unweighted.factor.inflation > 1e8

    def maximise(self, start: Floats | None) -> Logistic:
        """Newton's steps β + (XᵀWX)⁻¹Xᵀ(y − p).

        At a maximum the steps vanish along with the gain. Under separation the gain vanishes while each step still
        moves some row's linear predictor by 1 or more.
        """
        point = None if start is None or np.delete(start, self.kept).any() else self.at(start)
        if point is None or not point.deviance < 2 * np.log(2) * self.blocks.count or point.factor.inflation == np.inf:
            point = self.at(np.zeros(self.width))
        flat_steps, settled = 0, _SETTLED_SMALL if is_small(self.blocks) else _SETTLED_LARGE
        for _ in range(_MAX_STEPS):
            step = point.factor.solve(point.score)
            moved = self.movement(step)
            flat_steps = flat_steps + 1 if step @ point.score < _FLAT * self.blocks.count else 0
            if moved < settled * self.blocks.count**0.5 or (flat_steps >= 3 and moved < 0.5):
                return Logistic(point.beta + step, self.exact_factor(point), point.deviance, self.unweighted)
            if point.deviance < np.log(2):  # no row is on the wrong side, so β itself separates them
                return Logistic(point.beta, point.factor, point.deviance, self.unweighted, point.beta)
            if flat_steps >= 3:
                break
            point = self.descend(point, step, lambda point: point.deviance)
        return Logistic(point.beta, point.factor, point.deviance, self.unweighted, step)

    def firth(self) -> _Point:
        """Solves Xᵀ(y − p + h(½ − p)) = 0, where h is the leverage.

        The curvature XᵀW(1 + h)X is only roughly the penalised likelihood's, so recent steps correct it (L-BFGS).
        """
        point = self.at(np.zeros(self.width))
        history: list[tuple[Floats, Floats]] = []
        before: tuple[Floats, Floats] | None = None
        for _ in range(_MAX_STEPS):
            score, curvature = self.blocks.sum(partial(_firth_sums, point.beta, point.factor, self.by_qr))
            if before is not None and (taken := point.beta - before[0]) @ (change := before[1] - score) > 0:
                history = [*history[-7:], (taken, change)]
            step = _quasi_newton_step(self.factor(curvature) or point.factor, score, history)
            if step @ score < 1e-18 * max(1, point.factor.inflation * 1e-10):
                return point
            before = point.beta, score
            point = self.descend(point, step, _Point.penalised)
        raise Invalid("no_convergence", "The logistic fit did not settle. Use fewer terms, or rescale extreme values.")

    def at(self, beta: Floats) -> _Point:
        deviance, score, information = self.blocks.sum(partial(_newton_sums, beta, self.by_qr))
        factor = self.factor(information)
        if factor is None:
            return _Point(beta, deviance, score, self.factor_by_qr(beta))
        return _Point(beta, deviance, score, factor)

    def descend(self, point: _Point, step: Floats, objective: Callable[[_Point], float]) -> _Point:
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
        return self.factor_of_triangle(self.blocks.sum(partial(_newton_sums, beta, True))[2])

    def exact_factor(self, point: _Point) -> Factor:
        """Standard errors need more digits than a step does."""
        if self.by_qr or point.factor.inflation <= inflation_limit(self.blocks):
            return point.factor
        return self.factor_by_qr(point.beta)


def _information(block: Block, weights: Floats, by_qr: bool) -> Any:
    return RFactor.weighted(block.x.dense(), weights) if by_qr else block.x.cross_product(weights)


def _newton_sums(beta: Floats, by_qr: bool, block: Block) -> tuple[float, Floats, Any]:
    """The deviance 2Σlog(1 + exp(∓η)), the score and the information."""
    eta = block.x.times(beta)
    residuals, weights = residuals_and_weights(eta, block.y)
    against = (1 - 2 * block.y) * eta
    deviance = 2 * float(np.maximum(against, 0).sum() + np.log1p(np.exp(-np.abs(eta))).sum())
    return deviance, block.x.transposed_times(residuals), _information(block, weights, by_qr)


def _firth_sums(beta: Floats, factor: Factor, by_qr: bool, block: Block) -> tuple[Floats, Any]:
    eta = block.x.times(beta)
    residuals, weights = residuals_and_weights(eta, block.y)
    leverage = weights * factor.variances(block.x)
    score = block.x.transposed_times(residuals + leverage * (0.5 - probability(eta)))
    return score, _information(block, weights * (1 + leverage), by_qr)


def _quasi_newton_step(factor: Factor, score: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The BFGS recursion over pairs of a step taken and the change in score that it brought."""
    if not history:
        return factor.solve(score)
    taken, change = history[-1]
    share = taken @ score / (taken @ change)
    step = _quasi_newton_step(factor, score - share * change, history[:-1])
    return np.asarray(step + (share - change @ step / (taken @ change)) * taken)
