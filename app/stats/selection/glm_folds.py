"""A generalised linear model fitted for all the folds of a large table at once, in passes that they share.

Each fold's fit lies close to that of all the rows. So the information there steers all of its steps (the chord method),
and a step needs only its score.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from app.columns import Floats, Ints, Mask
from app.stats.design.blocks import Block, Blocks
from app.stats.families.base import Family
from app.stats.numerics.factor import Factor, cholesky
from app.stats.solvers.irls import GlmSolution, irls_sums
from app.stats.solvers.least_squares import inflation_limit

T = TypeVar("T")

# The deviance, the score, the information and the weight, as `irls_sums` gives them.
Sums = tuple[float, Floats, Floats, float]

_MAX_PASSES = 12
# The fall in deviance that a fit's last step promises, as a share. That step moves predictors by about 1e-7.
_SETTLED = 1e-15


class Assignment(Protocol):
    def of(self, rows: Ints) -> Ints: ...

    def trains(self, fold: int, folds: Ints) -> Mask: ...


class FoldFit(NamedTuple):
    """For labels, only the coefficients are judged, and the factor and the deviance are those at the start."""

    coefficients: Floats
    factor: Factor
    deviance: float


def sums_at(family: Family, beta: Floats, block: Block) -> Sums:
    return irls_sums(family, beta, False, False, block)


@np.errstate(all="ignore")
def fit_together(
    blocks: Blocks, family: Family, folds: Assignment, whole: GlmSolution, starts: Mapping[int, Sums]
) -> dict[int, FoldFit]:
    """From each fold's `sums_at` the whole fit's coefficients.

    A fold that does not settle quickly is left out, to be fitted alone: it may lack a level, or be separated.
    """

    def fit_at(betas: Mapping[int, Floats], sums: Mapping[int, Sums]) -> dict[int, FoldFit]:
        factors = {fold: _factor(blocks, whole.factor.kept, own[2]) for fold, own in sums.items()}
        return {fold: FoldFit(betas[fold], factor, sums[fold][0]) for fold, factor in factors.items() if factor}

    fits = fit_at(dict.fromkeys(starts, whole.coefficients), starts)
    scores, gains = {fold: starts[fold][1] for fold in fits}, dict.fromkeys(fits, np.inf)
    settled: dict[int, FoldFit] = {}
    for left in reversed(range(_MAX_PASSES)):
        moving = {}
        for fold, score in scores.items():
            step = fits[fold].factor.solve(score)
            fit = fits[fold] = fits[fold]._replace(coefficients=fits[fold].coefficients + step)
            gain = float(step @ score)
            if gain < _SETTLED * fit.deviance:
                settled[fold] = fit
            elif gain < gains[fold] / 4:
                moving[fold], gains[fold] = fit.coefficients, gain
        if not (moving and left):
            break
        scores = blocks.sum(partial(_for_each, folds, partial(_score, family), moving))
    if family.has_labels or not settled:
        return settled
    betas = {fold: fit.coefficients for fold, fit in settled.items()}
    return fit_at(betas, blocks.sum(partial(_for_each, folds, partial(sums_at, family), betas)))


def _factor(blocks: Blocks, kept: Ints, information: Floats) -> Factor | None:
    upper = cholesky(information[np.ix_(kept, kept)])
    factor = None if upper is None else Factor.of(upper, kept, len(information))
    return factor if factor and factor.inflation <= inflation_limit(blocks) else None


def _for_each(
    folds: Assignment, function: Callable[[Floats, Block], T], betas: Mapping[int, Floats], block: Block
) -> dict[int, T]:
    """Giving a fold's own rows no weight takes less time than copying all the others."""
    dealt = folds.of(block.rows)
    return {
        fold: function(beta, replace(block, weights=block.weighted(folds.trains(fold, dealt).astype(np.float64))))
        for fold, beta in betas.items()
    }


def _score(family: Family, beta: Floats, block: Block) -> Floats:
    return block.x.transposed_times(block.weighted(family.irls_terms(block.y, block.eta(beta))[1]))
