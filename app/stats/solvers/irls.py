"""Maximum likelihood for any family, by iteratively reweighted least squares (Newton's method)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.columns import Floats
from app.errors import Invalid
from app.stats.design.blocks import Block, Blocks, is_small
from app.stats.families.base import Family
from app.stats.families.power import PowerFamily
from app.stats.numerics.factor import Factor, RFactor, cholesky
from app.stats.solvers.least_squares import LeastSquares, decompose, inflation_limit

MAX_STEPS = 200
# The root mean square change in the linear predictor that ends a fit. That last step is still taken, which squares
# the coefficients' error; the standard errors are from just before it.
_TOLERANCE_SMALL, _TOLERANCE_LARGE = 1e-10, 1e-7
_FLAT = 1e-12  # the fall in deviance that a step promises, per row
_SAFE_INFLATION = 1e3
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
    """The likelihood at β: the deviance, the score Xᵀu, and the factor of the information XᵀWX.

    `weight` is the sum of the rows' own weights. `observed` is false for the expected information.
    """

    beta: Floats
    deviance: float
    score: Floats
    factor: Factor
    weight: float
    observed: bool

    @property
    def log_determinant(self) -> float:
        """log det XᵀWX"""
        if self.factor.inflation == np.inf:
            return -np.inf
        return -2 * float(np.log(np.abs(np.diag(self.factor.inverse[self.factor.kept]))).sum())


class Visited(NamedTuple):
    """What is kept of an iterate, whose factor may be large."""

    beta: Floats
    deviance: float
    log_determinant: float


def no_convergence(family: Family) -> Invalid:
    detail = f"The {family.name} fit did not settle. Use fewer terms, or rescale extreme values."
    return Invalid("no_convergence", detail)


class Likelihood:
    """A family's likelihood on some rows, as a function of β. Each evaluation is one pass over them.

    Steps go by the `observed` information, which converges sooner. Standard errors go by the expected one.
    """

    def __init__(self, blocks: Blocks, family: Family, sample: "Likelihood | None" = None) -> None:
        """Where a `sample` of the rows has columns that are far from collinear, so have all, which saves a pass."""
        self.family = family
        self.observed = isinstance(family, PowerFamily) and family.power > 1
        self.blocks = blocks
        self.unweighted, self.decomposed_rows = _decomposition(blocks, sample)
        self.kept = self.unweighted.factor.kept
        self.width = len(blocks.offsets)
        self.by_qr = is_small(blocks) or self.unweighted.factor.inflation > 1e8
        self.path: list[Visited] = []

    def maximise(self, start: Floats | None) -> GlmSolution:
        """Takes steps of (XᵀWX)⁻¹Xᵀu, where u is each row's score.

        At a maximum the steps vanish along with the gain. Under separation the gain vanishes while each step still
        moves some row's linear predictor by 1 or more.
        """
        point = None if start is None or np.delete(start, self.kept).any() else self.at(start)
        ceiling = self.family.max_start_deviance * self.blocks.count
        if point is None or not point.deviance < ceiling or point.factor.inflation == np.inf:
            point = self.at(self.first_guess())
        flat_steps, tolerance = 0, _TOLERANCE_SMALL if is_small(self.blocks) else _TOLERANCE_LARGE
        steering = point.factor
        for _ in range(MAX_STEPS):
            self.path.append(Visited(point.beta, point.deviance, point.log_determinant))
            steering = steering if self.observed and not point.observed else point.factor
            step = steering.solve(point.score)
            moved = self.movement(step)
            size = point.deviance if self.family.has_dispersion else point.weight
            flat_steps = flat_steps + 1 if step @ point.score < _FLAT * size else 0
            row_weight = point.weight / self.blocks.count
            if moved < tolerance * point.weight**0.5 or (flat_steps >= 3 and moved < 0.5 * row_weight**0.5):
                return GlmSolution(point.beta + step, self.exact_factor(point), point.deviance, self.unweighted)
            if self.family.has_labels and point.deviance < self.family.separated_deviance:
                return GlmSolution(point.beta, point.factor, point.deviance, self.unweighted, point.beta)
            if flat_steps >= 3:
                break
            # A step this short is likely to be the last, so its pass takes the information that standard errors need.
            last = moved**2 < 10 * tolerance * point.weight
            if not (last or self.by_qr or self.observed) and moved < tolerance ** (1 / 3) * point.weight**0.5:
                step = self.with_chord_step(point, step)
            point = self.descend(point, step, lambda point: point.deviance, expected=last and point.observed)
        return GlmSolution(point.beta, point.factor, point.deviance, self.unweighted, step)

    def with_chord_step(self, point: Iterate, step: Floats) -> Floats:
        """The step and the next, by the same information: a pass for the score alone takes under half the time.

        That cubes a short step's error. Where the second is not much the shorter, the information has changed too much.
        """
        further = point.factor.solve(self.blocks.sum(partial(_score, self.family, point.beta + step)))
        return step + further if self.movement(further) < 0.1 * self.movement(step) else step

    def first_guess(self) -> Floats:
        """0, or under a log link the least squares of the logarithms of outcomes moved halfway to their mean."""
        if not isinstance(self.family, PowerFamily):
            return np.zeros(self.width)
        outcomes, exposure = self.blocks.sum(outcomes_and_exposure)
        products = self.blocks.sum(partial(_log_rates, outcomes / exposure))
        whole = self.unweighted if self.decomposed_rows == self.blocks.count else decompose(self.blocks)
        return whole.factor.solve(products)

    def at(self, beta: Floats, expected: bool = False) -> Iterate:
        observed = self.observed and not expected
        sums = self.blocks.sum(partial(irls_sums, self.family, beta, self.by_qr, observed))
        deviance, score, information, weight = sums
        factor = self.factor(information) or self.factor_by_qr(beta, observed)
        return Iterate(beta, deviance, score, factor, weight, observed)

    def descend(
        self, point: Iterate, step: Floats, objective: Callable[[Iterate], float], expected: bool = False
    ) -> Iterate:
        """Halves the step until the objective is no worse, give or take its rounding."""
        ceiling = objective(point) + 1e-9 * (abs(objective(point)) + 1) + 1e-15 * point.factor.inflation**0.5
        for halvings in range(40):
            trial = self.at(point.beta + step / 2**halvings, expected)
            if objective(trial) <= ceiling and trial.factor.inflation < np.inf:
                return trial
        return point

    def movement(self, step: Floats) -> float:
        """‖X step‖"""
        return float(np.linalg.norm(self.unweighted.triangle[:, :-1] @ step)) * math.sqrt(
            self.blocks.count / self.decomposed_rows
        )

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

    def factor_by_qr(self, beta: Floats, observed: bool = False) -> Factor:
        return self.factor_of_triangle(self.blocks.sum(partial(irls_sums, self.family, beta, True, observed))[2])

    def exact_factor(self, point: Iterate) -> Factor:
        """Standard errors need more digits than a step does."""
        if point.observed:
            point = self.at(point.beta, expected=True)
        if self.by_qr or point.factor.inflation <= inflation_limit(self.blocks):
            return point.factor
        return self.factor_by_qr(point.beta)


def _decomposition(blocks: Blocks, sample: Likelihood | None) -> tuple[LeastSquares, int]:
    """With the number of rows that it is of."""
    if sample is not None and len(sample.kept) == sample.width and sample.unweighted.factor.inflation < _SAFE_INFLATION:
        return sample.unweighted, sample.blocks.count
    return decompose(blocks), blocks.count


def information_of(block: Block, weights: Floats | None, by_qr: bool) -> Any:
    return RFactor.weighted(block.x.dense(), weights) if by_qr else block.x.cross_product(weights)


def irls_sums(
    family: Family, beta: Floats, by_qr: bool, observed: bool, block: Block
) -> tuple[float, Floats, Any, float]:
    """The deviance, the score, the information, and the sum of the rows' own weights."""
    eta = block.eta(beta)
    _, scores, weights = family.irls_terms(block.y, eta)
    deviance = float(block.weighted(family.unit_deviance(block.y, eta)).sum())
    weights = block.weighted(family.curvature(scores, weights) if observed else weights)
    information = information_of(block, block.weights if family.is_least_squares else weights, by_qr)
    weight = len(eta) if block.weights is None else float(block.weights.sum())
    return deviance, block.x.transposed_times(block.weighted(scores)), information, weight


def _score(family: Family, beta: Floats, block: Block) -> Floats:
    return block.x.transposed_times(block.weighted(family.irls_terms(block.y, block.eta(beta))[1]))


def outcomes_and_exposure(block: Block) -> tuple[float, float]:
    """Σwy and Σw exp(offset). Their ratio is the mean rate."""
    exposure = np.ones(len(block.y)) if block.offset is None else np.exp(block.offset)
    return float(block.weighted(block.y).sum()), float(block.weighted(exposure).sum())


def _log_rates(mean_rate: float, block: Block) -> Floats:
    rates = block.y if block.offset is None else block.y * np.exp(-block.offset)
    return block.x.transposed_times(block.weighted(np.log((rates + mean_rate) / 2)))
