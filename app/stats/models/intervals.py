"""The bounds around a prediction, of either kind and for any family."""

from functools import lru_cache
from typing import Any

import numpy as np

from app.columns import Floats
from app.schemas.plain import Interval
from app.stats.design.filling import Filled
from app.stats.design.matrices import Matrix
from app.stats.families.links import LOG
from app.stats.families.power import PowerFamily
from app.stats.inference.conformal import OUTWARDS
from app.stats.models.model import Model
from app.stats.models.predictor import quantile


def with_bounds(
    model: Model,
    eta: Floats,
    matrix: Matrix,
    variance: Floats,
    weight: Any,
    filled: Filled | None,
    level: float,
    interval: Interval,
) -> Floats:
    """Rows of the prediction and its two bounds: as log-odds for labels, and else on the formula's scale.

    With v = xᵀ(XᵀWX)⁻¹x, the textbook bounds are η ± tσ√(v + 1/w) for a new outcome and η ± z√v for a probability.
    """
    predictor, family = model.predictor, model.outcome.family
    log_link = family.link is LOG
    centre = np.exp(eta) if log_link else eta
    if interval == "conformal":
        margins = model.conformal.margins(family, eta, centre, np.asarray(weight), matrix, level)
    elif log_link and isinstance(family, PowerFamily):
        spread = predictor.sigma**2 * (family.variance(centre) / weight + centre**2 * variance)
        lower, upper = family.quantiles(sides(level / 2)[1:] + 0.5, centre, spread)
        bounds = np.array([centre, np.minimum(lower, centre), np.maximum(upper, centre)])
        if filled is None:
            return bounds
        margins = (bounds - centre) * OUTWARDS
    elif family.has_labels and predictor.sandwich is not None:
        margins = sides(1.0) * predictor.margins(matrix, variance, level)
    else:
        deviation = np.sqrt(variance if family.has_labels else variance + 1 / weight)
        margins = sides(predictor.sigma * predictor.quantile(level)) * deviation
    if filled is not None:
        shifts = sides(quantile(level, np.inf)) * np.sqrt(_unknown_effects(model, filled, interval))
        shifts = centre * np.expm1(shifts) if log_link else shifts
        margins = np.where(shifts == 0, margins, np.copysign(np.hypot(margins, shifts), shifts))
    bounds = margins + centre
    bounds[0] = centre
    return np.maximum(bounds, 0) if log_link else bounds


def confidence_bounds(
    model: Model, eta: Floats, matrix: Matrix, variance: Floats, filled: Filled | None, level: float
) -> Floats:
    """Rows of the two bounds of η. The mean of a row with a filled input also hangs on what that input really is."""
    margins = model.predictor.margins(matrix, variance, level)
    if filled is not None:
        margins = np.hypot(margins, quantile(level, np.inf) * np.sqrt(_unknown_effects(model, filled, "model")))
    return eta + sides(1.0)[1:] * margins


@lru_cache(maxsize=1024)
def sides(half_width: float) -> Floats:
    return np.array([[0.0], [-half_width], [half_width]])


def _unknown_effects(model: Model, filled: Filled, interval: Interval) -> Any:
    """The variance that filled inputs add to η.

    That of values which were missing in training too is partly in σ, and all in the conformal errors.
    """
    if model.effect_variances is None:
        return 0.0
    shares = np.array([known.missing_share for known in model.predictor.design.inputs])
    not_counted = shares == 0 if interval == "conformal" else 1 - shares
    return model.effect_variances @ filled.unseen + (model.effect_variances * not_counted) @ filled.missing
