"""Ridge and lasso for any family: min deviance / 2Σw + λ(‖β‖² / 2 or ‖β‖₁), on columns scaled to unit variance.

One pass gives the deviance's quadratic approximation, whose penalised minimum is found with no rows (proximal Newton).
For least squares the approximation is exact, and that one pass is the whole fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from app.columns import Floats
from app.schemas.plain import Penalty
from app.stats.design.blocks import Block, Blocks
from app.stats.families.base import Family
from app.stats.numerics.factor import Factor
from app.stats.solvers.irls import MAX_STEPS, irls_sums, no_convergence, outcomes_and_exposure
from app.stats.solvers.least_squares import overflow
from app.stats.solvers.quadratic import path

# The root mean square change in the linear predictor that ends a fit. That last step is still taken.
_TOLERANCE = 1e-6


class Expansion(NamedTuple):
    """Some rows' deviance around a β: its value, the score, the information, Σw, and Σwx and Σwx² for each column."""

    deviance: float
    score: Floats
    information: Floats
    weight: float
    sums: Floats
    squares: Floats


@dataclass(frozen=True)
class PenalisedSolution:
    """`factor` is that of the penalised information, or for the lasso that of the columns in use.

    `effective_df` is the trace of the hat matrix.
    """

    coefficients: Floats
    factor: Factor
    effective_df: float
    penalty: Penalty
    strength: float
    deviance: float


def expansion_at(family: Family, beta: Floats, block: Block) -> Expansion:
    deviance, score, information, weight = irls_sums(family, beta, False, True, block)
    ones = block.weighted(np.ones(len(block.y)))
    squares = information.diagonal() if family.is_least_squares else block.x.squared().transposed_times(ones)
    return Expansion(deviance, score, information, weight, block.x.transposed_times(ones), squares)


def null_coefficients(blocks: Blocks, family: Family, intercept: bool) -> Floats:
    """A start that is near the fit of the intercept alone."""
    beta, sample = np.zeros(len(blocks.offsets)), blocks.pilot() or blocks
    if intercept:
        total, size = sample.sum(outcomes_and_exposure if family.link.name == "log" else _outcomes_and_weight)
        beta[0] = np.nan_to_num(family.link.apply(total / size), nan=0.0, posinf=0.0, neginf=0.0)
    return beta


def _outcomes_and_weight(block: Block) -> tuple[float, float]:
    return float(block.weighted(block.target).sum()), float(block.weighted(np.ones(len(block.y))).sum())


@dataclass(frozen=True)
class PenalisedProblem:
    """`spreads` are the standard deviations of the columns besides the intercept, and infinite for one that is idle."""

    family: Family
    penalty: Penalty
    intercept: bool
    spreads: Floats

    @classmethod
    def of(cls, family: Family, penalty: Penalty, intercept: bool, rows: Expansion) -> Self:
        """With no intercept a constant column has work to do, and its size stands for its spread."""
        if not np.isfinite(rows.information).all():
            raise overflow()
        squares = rows.squares / rows.weight
        variances = squares - (rows.sums / rows.weight) ** 2
        variances = np.where(variances > 1e-13 * squares, variances, 0 if intercept else squares)
        return cls(family, penalty, intercept, np.sqrt(np.where(variances > 0, variances, np.inf))[int(intercept) :])

    def quadratic(self, rows: Expansion, beta: Floats) -> tuple[Floats, Floats]:
        """G and c for the scaled columns, with the intercept at its best for any value of the others."""
        first = int(self.intercept)
        gram, score = rows.information[first:, first:], rows.score[first:]
        if self.intercept:
            means = rows.information[0, 1:] / rows.information[0, 0]
            gram, score = gram - np.outer(means, rows.information[0, 1:]), score - means * rows.score[0]
        scales = 1 / self.spreads
        return gram * np.outer(scales, scales / rows.weight), (score + gram @ beta[first:]) * scales / rows.weight

    def minima(self, rows: Expansion, beta: Floats, strengths: Floats) -> Iterator[Floats]:
        """For each strength, the coefficients that are best under the expansion of these rows around β."""
        first = int(self.intercept)
        start = self.scaled(beta) if len(strengths) == 1 else np.zeros(len(self.spreads))
        for scaled in path(self.penalty, *self.quadratic(rows, beta), strengths, start):
            best = np.concatenate([beta[:first], scaled / self.spreads])
            if self.intercept:
                best[0] += (rows.score[0] - rows.information[0] @ (best - beta)) / rows.information[0, 0]
            yield best

    def scaled(self, beta: Floats) -> Floats:
        return beta[int(self.intercept) :] * np.where(np.isinf(self.spreads), 0, self.spreads)

    def objective(self, rows: Expansion, beta: Floats, strength: float) -> float:
        scaled = self.scaled(beta)
        size = np.abs(scaled).sum() if self.penalty == "lasso" else scaled @ scaled / 2
        return rows.deviance / (2 * rows.weight) + strength * float(size)

    def minimise(
        self, blocks: Blocks, strength: float, beta: Floats, rows: Expansion, tolerance: float = _TOLERANCE
    ) -> PenalisedSolution:
        """From β, around which the blocks' deviance has the expansion `rows`."""
        for _ in range(MAX_STEPS):
            (best,) = self.minima(rows, beta, np.array([strength]))
            step = best - beta
            curvature = float(step @ rows.information @ step)
            working_weight = rows.weight * np.nanmax(rows.information.diagonal() / rows.squares, initial=0)
            if self.family.is_least_squares or curvature <= tolerance**2 * working_weight:
                deviance = max(rows.deviance - 2 * float(step @ rows.score) + curvature, 0)
                return self._solution(rows, best, strength, deviance)
            ceiling = self.objective(rows, beta, strength) * (1 + 1e-11)
            for halvings in range(40):
                trial = blocks.sum(partial(expansion_at, self.family, best := beta + step / 2**halvings))
                if self.objective(trial, best, strength) <= ceiling:
                    break
            else:
                return self._solution(rows, beta, strength, rows.deviance)
            beta, rows = best, trial
        raise no_convergence(self.family)

    def _solution(self, rows: Expansion, beta: Floats, strength: float, deviance: float) -> PenalisedSolution:
        first, width = int(self.intercept), len(beta)
        used = np.isfinite(self.spreads) if self.penalty == "ridge" else beta[first:] != 0
        columns = np.concatenate([np.arange(first), first + np.flatnonzero(used)])
        information = rows.information[np.ix_(columns, columns)]
        ridge = 1e-10 * information.diagonal()
        if self.penalty == "ridge":
            ridge[first:] += strength * rows.weight * self.spreads[used] ** 2
        factor = Factor.of(np.linalg.cholesky(information + np.diag(ridge), upper=True), columns, width)
        effective_df = len(columns) - float(ridge @ (factor.inverse[columns] ** 2).sum(axis=1))
        factor = replace(factor, kept=np.arange(width))
        return PenalisedSolution(beta, factor, effective_df, self.penalty, strength, deviance)
