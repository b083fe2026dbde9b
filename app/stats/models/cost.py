"""Rough estimates of what a model costs to use, by which the service chooses where work runs."""

from app.stats.models.model import Model

# Of one core, for a cell of the design matrix, a product in xᵀ(XᵀWX)⁻¹x, and a term of the formula.
_CELL_SECONDS = 1e-8
_PRODUCT_SECONDS = 5e-11
_TERM_SECONDS = 2e-8
# For a smooth's table, and for a kernel.
_TABLE_SECONDS = 3e-8
_KERNEL_SECONDS = 3e-6


def coefficient_count(model: Model) -> int:
    return model.predictor.contributions


def scoring_seconds(model: Model) -> float:
    """For one row with its interval."""
    design, smooths = model.predictor.design, model.predictor.smooths
    seconds = len(smooths.tables) * _TABLE_SECONDS + len(smooths.kernels) * _KERNEL_SECONDS if smooths else 0.0
    if design.sparse:
        return seconds + len(design.terms) ** 2 * _TERM_SECONDS
    return seconds + design.width * _CELL_SECONDS + design.width**2 * _PRODUCT_SECONDS
