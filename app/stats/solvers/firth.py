"""Firth's penalised logistic regression, whose estimates are finite even where the labels are separated."""

from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats
from app.stats.design.blocks import Block
from app.stats.families.binomial import Binomial
from app.stats.numerics.factor import Factor
from app.stats.solvers.irls import MAX_STEPS, Iterate, Likelihood, information_of, no_convergence


def firth(likelihood: Likelihood) -> Iterate:
    """Solves Xᵀ(y − p + h(½ − p)) = 0, where h is the leverage.

    The curvature XᵀW(1 + h)X is only roughly the penalised likelihood's, so recent steps correct it (L-BFGS).
    """
    point = likelihood.at(np.zeros(likelihood.width))
    history: list[tuple[Floats, Floats]] = []
    before: tuple[Floats, Floats] | None = None
    for _ in range(MAX_STEPS):
        score, curvature = likelihood.blocks.sum(partial(_firth_sums, point.beta, point.factor, likelihood.by_qr))
        if before is not None:
            taken, change = point.beta - before[0], before[1] - score
            if taken @ change > 0:
                history = [*history[-7:], (taken, change)]
        step = _quasi_newton_step(likelihood.factor(curvature) or point.factor, score, history)
        if step @ score < 1e-18 * max(1, point.factor.inflation * 1e-10):
            return point
        before = point.beta, score
        point = likelihood.descend(point, step, _penalised_deviance)
    raise no_convergence(likelihood.family)


def _penalised_deviance(point: Iterate) -> float:
    """Deviance − log det XᵀWX, which Firth's estimate minimises."""
    pivots = np.diag(point.factor.inverse[point.factor.kept])
    return point.deviance + 2 * float(np.log(np.abs(pivots)).sum()) if point.factor.inflation < np.inf else np.inf


def _firth_sums(beta: Floats, factor: Factor, by_qr: bool, block: Block) -> tuple[Floats, Any]:
    eta = block.x.times(beta)
    residuals, _, weights = Binomial().irls_terms(block.y, eta)
    leverage = weights * factor.variances(block.x)
    score = block.x.transposed_times(residuals + leverage * (0.5 - Binomial.link.inverse(eta)))
    return score, information_of(block, weights * (1 + leverage), by_qr)


def _quasi_newton_step(factor: Factor, score: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The BFGS recursion over pairs of a step taken and the change in score that it brought."""
    if not history:
        return factor.solve(score)
    taken, change = history[-1]
    share = taken @ score / (taken @ change)
    step = _quasi_newton_step(factor, score - share * change, history[:-1])
    return np.asarray(step + (share - change @ step / (taken @ change)) * taken)
