"""Fits a generalised linear model: by maximum likelihood, or by Firth's method where that has no finite maximum."""

from dataclasses import replace

import numpy as np

from app.columns import Floats
from app.stats.design.blocks import Blocks
from app.stats.families.base import Family
from app.stats.solvers.firth import firth
from app.stats.solvers.irls import GlmSolution, Likelihood, no_convergence


@np.errstate(all="ignore")
def fit_glm(blocks: Blocks, family: Family, start: Floats | None = None) -> GlmSolution:
    """With no `start`, a large table starts from the fit of a sample."""
    sample = None
    if start is None and (pilot := blocks.pilot()) is not None:
        sample = Likelihood(pilot, family)
        estimate = sample.maximise(None)
        start = estimate.coefficients if estimate.separating is None else None
    likelihood = Likelihood(blocks, family, None if start is None else sample)
    solution = likelihood.maximise(start)
    if solution.separating is None:
        return solution
    if family.domain[0] != 0:
        raise no_convergence(family)
    # The mean deviance is a rough dispersion, which is enough to set the size of the penalty.
    dispersion = max(solution.deviance / blocks.count, 1e-12) if family.has_dispersion else 1.0
    point = firth(likelihood, dispersion)
    return replace(solution, coefficients=point.beta, factor=likelihood.exact_factor(point), deviance=point.deviance)
