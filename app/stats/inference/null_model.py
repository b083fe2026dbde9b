"""The null model of a fit: its intercept and its offsets, and nothing else."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.stats.design.blocks import Block
from app.stats.design.prepare import TrainingData
from app.stats.families.base import Family
from app.stats.families.power import PowerFamily
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.irls import outcomes_and_exposure
from app.stats.solvers.least_squares import triangle_of


class NullModel(NamedTuple):
    """With the sums over the rows that a family's AIC needs."""

    deviance: float
    saturated: float = 0.0
    weight: float = 0.0


def null_model(training: TrainingData, total_outcome: float) -> NullModel:
    design, family, n = training.blueprint.design, training.blueprint.outcome.family, training.count
    if family.has_labels and not design.offset_variables:
        from scipy.special import xlogy

        share = total_outcome / n if design.intercept else 0.5
        return NullModel(-2 * (xlogy(total_outcome, share) + xlogy(n - total_outcome, 1 - share)))
    bare = replace(design, intercept=True, terms=[], centre=None, scale=None)
    null = replace(training, blueprint=replace(training.blueprint, design=bare))
    if family.is_least_squares and design.intercept:
        return NullModel(0.0 if training.constant_response else null.sum(triangle_of).square()[1, 1] ** 2)
    if not isinstance(family, PowerFamily):
        return NullModel(fit_glm(null, family).deviance if design.intercept else null.sum(partial(_deviance, family)))

    # The best intercept has a closed form. The sums are taken at a rough one, so that the difference keeps its digits.
    outcomes, exposure = (null.pilot() or null).sum(outcomes_and_exposure)
    rough = np.log(outcomes / exposure) if design.intercept and outcomes else 0.0
    deviance, observed, expected, saturated, weight = null.sum(partial(_power_sums, family, rough))
    if design.intercept:
        shift = np.log(observed / expected)
        deviance += 2 * (expected * _integral(2 - family.power, shift) - observed * _integral(1 - family.power, shift))
    return NullModel(max(deviance, 0), saturated, weight)


def _integral(rate: float, end: float) -> float:
    """Of exp(rate × t), from 0 to the end."""
    return float(np.expm1(rate * end) / rate) if rate else end


def _deviance(family: Family, block: Block) -> float:
    """With the offset alone."""
    return float(block.weighted(family.unit_deviance(block.y, block.eta(np.zeros(1)))).sum())


def _power_sums(family: PowerFamily, intercept: float, block: Block) -> tuple[float, ...]:
    """The deviance, Σwyμ¹⁻ᵖ, Σwμ²⁻ᵖ, the saturated terms and Σw."""
    y, beta = block.y, np.array([intercept])
    eta = beta if block.offset is None else block.eta(beta)  # One η for all rows saves its exponentials.
    _, scores, weights = family.irls_terms(y, eta)
    weights = np.broadcast_to(weights, y.shape)
    rows = (family.unit_deviance(y, eta), scores + weights, weights, family.saturated_terms(y), np.ones(len(y)))
    return tuple(float(block.weighted(values).sum()) for values in rows)
