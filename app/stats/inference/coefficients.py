"""From the solver's estimate to the coefficient table."""

import math

import numpy as np

from app.columns import Floats
from app.schemas.models import Coefficient
from app.stats.design.design import Design
from app.stats.models.predictor import LinearPredictor
from app.stats.models.report import finite
from app.stats.numerics.compensated import Compensated


def in_data_units(design: Design, working: Floats) -> Floats:
    """Undoes centring and scaling: βⱼ = sⱼbⱼ, and the intercept is b₀ − Σcⱼβⱼ. `working` may have several columns."""
    values = working.copy()
    if design.centre is not None:
        values[0] -= design.offsets @ working
    return values if design.scale is None else (values.T * design.scale).T


def exact_estimates(design: Design, working: Compensated) -> Floats:
    """The same for the coefficients themselves, with no digits lost to the intercept's cancellation."""
    estimates = in_data_units(design, working.rounded())
    if design.centre is not None:
        estimates[0] = (working[0] + working.times(-design.offsets).sum()).rounded()
    return estimates


def standard_errors(design: Design, root: Floats) -> Floats:
    """The lengths of the rows of a covariance matrix's root, taken so that no square overflows."""
    root = in_data_units(design, root)
    largest = np.abs(root).max(axis=1, initial=0, keepdims=True)
    errors: Floats = largest[:, 0] * np.linalg.norm(root / np.where(largest > 0, largest, 1), axis=1)
    return errors


def coefficient_table(predictor: LinearPredictor, estimates: Floats, errors: Floats) -> list[Coefficient]:
    """The statistic is estimate / standard error, and the interval is estimate ± t × standard error."""
    statistics = np.where(errors > 0, estimates / errors, np.nan)
    p_values = _two_sided(statistics, predictor.df)
    half_width = predictor.usual_quantile * errors
    return [
        {
            "term": predictor.design.names[j],
            "estimate": finite(estimates[j] + 0.0),
            "std_error": finite(errors[j]),
            "statistic": finite(statistics[j]),
            "p_value": finite(p_values[j]),
            "lower": finite(estimates[j] - half_width[j]),
            "upper": finite(estimates[j] + half_width[j]),
        }
        for j in predictor.kept
    ]


def _two_sided(statistics: Floats, df: float) -> Floats:
    if df <= 0:
        return np.full(len(statistics), np.nan)
    from scipy.special import ndtr, stdtr

    tails = ndtr(-np.abs(statistics)) if df == math.inf else stdtr(df, -np.abs(statistics))
    return 2 * np.asarray(tails, np.float64)
