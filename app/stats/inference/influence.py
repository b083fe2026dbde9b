"""What each training row does to a fit: its residual, its leverage, and the fit without it."""

from dataclasses import dataclass

import numpy as np

from app.columns import Floats, Frame
from app.stats.design.blocks import Block
from app.stats.design.prepare import Blueprint
from app.stats.families.links import LOG
from app.stats.models.model import Model

# Under a log link, one step of IRLS is no guide to a fit that is further off than this, and its exp may be vast.
_MAX_LOG_STEP = 3.0


@dataclass
class Influence:
    """The figures of a block's rows. After IRLS they are those of its last weighted least squares."""

    model: Model
    block: Block

    def __post_init__(self) -> None:
        block, predictor = self.block, self.model.predictor
        assert predictor.factor is not None
        self.factor = predictor.factor
        self.eta = block.eta(predictor.coefficients)
        self.residuals, scores, weights = self.model.outcome.family.irls_terms(block.y, self.eta)
        self.scores, self.weights = block.weighted(scores), block.weighted(weights)
        # v = xᵀ(XᵀWX)⁻¹x, and h = wv
        self.variances = self.factor.variances(block.x)
        self.leverage = np.minimum(self.variances * self.weights, 1)
        # NaN for a row that alone decides a coefficient, so that no fit without it can predict it.
        self.one_minus_leverage = rest = 1 - self.leverage
        rest[rest < max(1e-10, min(1e-14 * self.factor.inflation, 1e-6))] = np.nan
        # we / (1 − h). Leaving a row out moves β by −(XᵀWX)⁻¹x times this.
        self.left_out_scores: Floats = self.scores / rest

    def pearson_squares(self) -> Floats:
        """w(y − μ)² / V(μ), and for labels (y − μ)²."""
        family = self.model.outcome.family
        squares = self.scores * self.residuals
        return squares * np.exp(-self.eta) if family.link is LOG else squares

    def left_out_predictor(self) -> Floats:
        """A row's linear predictor from the fit without it: exact for least squares, and else one IRLS step."""
        shift = self.variances * self.left_out_scores
        return self.eta - (
            shift.clip(-_MAX_LOG_STEP, _MAX_LOG_STEP) if self.model.outcome.family.link is LOG else shift
        )

    def displacements(self) -> Floats:
        """(β − β₋ᵢ)ᵀXᵀWX(β − β₋ᵢ), which over pσ² is Cook's distance."""
        return self.variances * self.left_out_scores * self.left_out_scores


@np.errstate(all="ignore")
def residuals(model: Model, first_row: int, frame: Frame) -> dict[str, Floats]:
    """The rows of one training chunk that the fit used, on the formula's scale (with a link: as means)."""
    needed = [*model.required, model.outcome.column.name]
    blueprint = Blueprint(model.predictor.design, model.outcome, model.weights, model.split, needed)
    parts = [_diagnostics(model, block) for block in blueprint.blocks(first_row, frame)]
    names = ("row", "actual", "fitted", "residual", "leverage", "cooks_distance")
    return dict(zip(names, np.hstack(parts or [np.empty((len(names), 0))]), strict=True))


def _diagnostics(model: Model, block: Block) -> Floats:
    if model.predictor.factor is None:  # Leverage needs the covariance, which a model with smooths does not keep.
        fitted = model.outcome.family.link.inverse(model.predictor.of_block(block)[0])
        return np.array([block.rows, block.y, fitted, block.y - fitted, *np.full((2, len(fitted)), np.nan)])
    rows = Influence(model, block)
    fitted = rows.model.outcome.family.link.inverse(rows.eta)
    cooks = rows.displacements() / (rows.factor.inverse.shape[1] * rows.model.predictor.sigma**2)
    cooks[np.isinf(cooks)] = np.nan
    return np.array([rows.block.rows, rows.block.y, fitted, rows.residuals, rows.leverage, cooks])
