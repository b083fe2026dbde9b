"""Firth's penalised likelihood, which has a finite maximum where labels are separated or a level has only zeros."""

from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats
from app.stats.design.blocks import Block, is_small
from app.stats.families.base import Family
from app.stats.numerics.factor import Factor
from app.stats.solvers.irls import MAX_STEPS, Iterate, Likelihood, Visited, information_of, no_convergence


def firth(likelihood: Likelihood, dispersion: float) -> Iterate:
    """Solves Xᵀ(u + φh(log w)′ / 2) = 0, where h is the leverage. Logistic: Xᵀ(y − p + h(½ − p)) = 0.

    The curvature XᵀWX (logistic: XᵀW(1 + h)X) is only roughly the penalised likelihood's, so recent steps
    correct it (L-BFGS). Maximum likelihood ran past this estimate on its way out, so a large table starts from the
    best point of that path.
    """
    likelihood.observed = False
    objective = partial(_penalised_deviance, dispersion)
    start = likelihood.first_guess() if is_small(likelihood.blocks) else min(likelihood.path, key=objective).beta
    point = likelihood.at(start)
    history: list[tuple[Floats, Floats]] = []
    before: tuple[Floats, Floats] | None = None
    for _ in range(MAX_STEPS):
        sums = partial(_firth_sums, likelihood.family, dispersion, point.beta, point.factor, likelihood.by_qr)
        score, curvature = likelihood.blocks.sum(sums)
        if before is not None:
            taken, change = point.beta - before[0], before[1] - score
            if taken @ change > 0:
                history = [*history[-7:], (taken, change)]
        step = _quasi_newton_step(likelihood.factor(curvature) or point.factor, score, history)
        if step @ score < 1e-18 * dispersion * max(1, point.factor.inflation * 1e-10):
            return point
        before = point.beta, score
        point = likelihood.descend(point, step, objective)
    raise no_convergence(likelihood.family)


def _penalised_deviance(dispersion: float, point: Iterate | Visited) -> float:
    """Deviance / φ − log det XᵀWX, which Firth's estimate minimises."""
    return point.deviance / dispersion - point.log_determinant


def _firth_sums(
    family: Family, dispersion: float, beta: Floats, factor: Factor, by_qr: bool, block: Block
) -> tuple[Floats, Any]:
    eta = block.eta(beta)
    _, scores, weights = family.irls_terms(block.y, eta)
    weights = block.weighted(weights)
    leverage = weights * factor.variances(block.x)
    score = block.x.transposed_times(block.weighted(scores) + dispersion * leverage * family.weight_slope(eta) / 2)
    return score, information_of(block, weights * (1 + leverage) if family.has_labels else weights, by_qr)


def _quasi_newton_step(factor: Factor, score: Floats, history: list[tuple[Floats, Floats]]) -> Floats:
    """The BFGS recursion over pairs of a step taken and the change in score that it brought."""
    if not history:
        return factor.solve(score)
    taken, change = history[-1]
    share = taken @ score / (taken @ change)
    step = _quasi_newton_step(factor, score - share * change, history[:-1])
    return np.asarray(step + (share - change @ step / (taken @ change)) * taken)
