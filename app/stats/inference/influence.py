"""What each training row does to a fit: its residual, its leverage, and the fit without it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.columns import Floats, Frame
from app.stats.design.blocks import Block
from app.stats.design.prepare import Blueprint
from app.stats.models.model import Model
from app.stats.solvers.irls import probability, residuals_and_weights


@dataclass
class Influence:
    """For a logistic model, these are the figures of the last weighted least squares, with w = p(1 − p)."""

    model: Model
    block: Block

    def __post_init__(self) -> None:
        block, estimate = self.block, self.model.estimate
        assert estimate.factor is not None
        self.factor = estimate.factor
        self.eta = block.x.times(estimate.coefficients)
        self.weights: Floats | float
        if self.model.labels is None:
            self.residuals = block.y - self.eta
            self.weights = 1.0 if block.weights is None else block.weights
            self.scores = block.weighted(self.residuals)
        else:
            self.residuals, self.weights = residuals_and_weights(self.eta, block.y)
            self.scores = self.residuals

    @cached_property
    def variances(self) -> Floats:
        """v = xᵀ(XᵀWX)⁻¹x"""
        return self.factor.variances(self.block.x)

    @cached_property
    def leverage(self) -> Floats:
        """h = wv"""
        return np.minimum(self.variances * self.weights, 1)

    @cached_property
    def room(self) -> Floats:
        """1 − h, or NaN for a row that alone decides a coefficient, so that no fit without it can predict it."""
        room = 1 - self.leverage
        room[room < max(1e-10, min(1e-14 * self.factor.inflation, 1e-6))] = np.nan
        return room

    @cached_property
    def pulls(self) -> Floats:
        """Leaving a row out moves β by −(XᵀWX)⁻¹x times its pull, we / (1 − h)."""
        return self.scores / self.room

    def left_out_predictor(self) -> Floats:
        """A row's linear predictor from the fit without it: exact for linear models, one Newton step for logistic."""
        return self.eta - self.variances * self.pulls

    def displacements(self) -> Floats:
        """(β − β₋ᵢ)ᵀXᵀWX(β − β₋ᵢ), which over pσ² is Cook's distance."""
        return self.variances * self.pulls * self.pulls


@np.errstate(all="ignore")
def residuals(model: Model, first_row: int, frame: Frame) -> dict[str, Floats]:
    """The rows of one training chunk that the fit used, on the formula's scale (logistic: as probabilities)."""
    needed = [*(field.name for field in model.inputs), model.response.name]
    recipe = Blueprint(
        model.design, model.response.name, model.function, model.labels, model.weights, model.split, needed
    )
    parts = [_diagnostics(Influence(model, block)) for block in recipe.blocks(first_row, frame)]
    names = ("row", "actual", "fitted", "residual", "leverage", "cooks_distance")
    return dict(zip(names, np.hstack(parts or [np.empty((len(names), 0))]), strict=True))


def _diagnostics(rows: Influence) -> Floats:
    fitted = rows.eta if rows.model.labels is None else probability(rows.eta)
    cooks = rows.displacements() / (rows.factor.rank * rows.model.estimate.sigma**2)
    cooks[np.isinf(cooks)] = np.nan
    return np.array([rows.block.rows, rows.block.y, fitted, rows.residuals, rows.leverage, cooks])
