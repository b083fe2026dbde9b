"""Rough estimates of what a model costs to use, by which the service chooses where work runs."""

from app.stats.models.model import Model

# Of one core, for a cell of the design matrix, a product in xᵀ(XᵀWX)⁻¹x, and a term of the formula.
_CELL_SECONDS = 1e-8
_PRODUCT_SECONDS = 5e-11
_TERM_SECONDS = 2e-8


def coefficient_count(model: Model) -> int:
    return model.predictor.design.width


def scoring_seconds(model: Model) -> float:
    """For one row with its interval."""
    design = model.predictor.design
    if design.sparse:
        return len(design.terms) ** 2 * _TERM_SECONDS
    return design.width * _CELL_SECONDS + design.width**2 * _PRODUCT_SECONDS
