"""How well a model fits its training rows."""

import numpy as np

from app.schemas.models import FitReport
from app.stats.design.prepare import TrainingData
from app.stats.families.power import PowerFamily
from app.stats.inference.diagnostics import TrainingSums
from app.stats.inference.null_model import null_model
from app.stats.models.report import finite
from app.stats.solvers.irls import GlmSolution
from app.stats.solvers.least_squares import LeastSquares
from app.stats.solvers.penalised import PenalisedSolution

# Residuals below this share of the response are its rounding.
_EXACT = 1e-15


def residual_sum_of_squares(sums: TrainingSums, df: float) -> float:
    """Σwe², and exactly 0 for a fit through every row."""
    exact = df <= 0 or sums.rss <= _EXACT**2 * sums.response_squares
    return 0.0 if exact else sums.rss


def linear_fit(solution: LeastSquares, sums: TrainingSums, training: TrainingData, dropped: int) -> FitReport:
    """Variation is about the weighted mean, or about 0 with no intercept.

    R² = explained / total, and F = (explained / terms) / (rss / df).
    −2 log-likelihood = n(log(2π rss / n) + 1) − Σlog w, and σ counts as a parameter.
    """
    from scipy.special import fdtrc

    n, rank, intercept = training.count, solution.factor.rank, training.blueprint.design.intercept
    df, terms = n - rank, rank - intercept
    flat = intercept and training.constant_response
    explained = np.float64(0 if flat else np.sum(solution.effects[int(intercept) :] ** 2))
    rss = np.float64(0 if flat else residual_sum_of_squares(sums, df))
    total = explained + rss
    f_statistic = (explained / terms) / (rss / df)
    deviance = n * (np.log(2 * np.pi * rss / n) + 1) - sums.log_weights
    return {
        "rows_used": n,
        "rows_dropped": dropped,
        "r_squared": finite(explained / total),
        "adjusted_r_squared": finite(1 - (rss / df) / (total / (n - intercept))),
        "residual_std_error": finite(np.sqrt(rss / df)),
        "residual_df": df,
        "f_statistic": finite(f_statistic),
        "p_value": finite(fdtrc(terms, df, f_statistic)),
        "total_variation": finite(total),
        "explained_variation": finite(explained),
        "unexplained_variation": finite(rss),
        "aic": finite(deviance + 2 * (rank + 1)),
        "bic": finite(deviance + np.log(n) * (rank + 1)),
        "loo_mspe": finite(sums.left_out_squares / n) if sums.left_out_rows == n else None,
    }


def glm_fit(solution: GlmSolution, sums: TrainingSums, training: TrainingData, dropped: int) -> FitReport:
    """The test against the null model is χ², or F where the dispersion is estimated, as Pearson's χ² / (n − p)."""
    from scipy.special import chdtrc, fdtrc

    n, rank, family = training.count, solution.factor.rank, training.blueprint.outcome.family
    null, terms = null_model(training, sums.actual), rank - training.blueprint.design.intercept
    gain, dispersion = max(null.deviance - solution.deviance, 0), np.float64(sums.rss) / (n - rank)
    p_value = fdtrc(terms, n - rank, gain / dispersion / terms) if family.has_dispersion else chdtrc(terms, gain)
    report: FitReport = {
        "rows_used": n,
        "rows_dropped": dropped,
        "deviance": finite(max(solution.deviance, 0)),
        "null_deviance": finite(null.deviance),
        "residual_df": n - rank,
        "p_value": finite(float(p_value)) if terms > 0 else None,
        "aic": finite(solution.deviance + 2 * rank),
    }
    if isinstance(family, PowerFamily):
        report["aic"] = finite(family.aic(solution.deviance, null.saturated, null.weight, rank))
        report["dispersion"] = finite(dispersion)
    else:
        report["misclassification_rate"] = sums.misclassified / n
    return report


def penalised_fit(solution: PenalisedSolution, sums: TrainingSums, training: TrainingData, dropped: int) -> FitReport:
    n, linear = training.count, training.blueprint.outcome.family.is_least_squares
    deviance, dispersion = sums.rss if linear else solution.deviance, sums.rss / np.float64(n - solution.effective_df)
    report = fit_without_tests(
        training, dropped, solution.effective_df, deviance, dispersion, sums.actual, sums.misclassified
    )
    if linear and sums.left_out_rows == n:
        report["loo_mspe"] = finite(sums.left_out_squares / n)
    return report


def fit_without_tests(
    training: TrainingData,
    dropped: int,
    effective_df: float,
    deviance: float,
    dispersion: float,
    total_outcome: float,
    misclassified: int,
) -> FitReport:
    """A penalty, on coefficients or on smooths, leaves no tests and no information criteria."""
    n, family = training.count, training.blueprint.outcome.family
    df, null = np.float64(n - effective_df), np.float64(null_model(training, total_outcome).deviance)
    report: FitReport = {
        "rows_used": n,
        "rows_dropped": dropped,
        "residual_df": round(df),
        "effective_df": round(effective_df, 4),
        "p_value": None,
        "aic": None,
    }
    if family.is_least_squares:
        return report | {
            "r_squared": finite(1 - deviance / null),
            "adjusted_r_squared": None,
            "residual_std_error": finite(np.sqrt(deviance / df)),
            "f_statistic": None,
            "total_variation": finite(null),
            "explained_variation": finite(null - deviance),
            "unexplained_variation": finite(deviance),
            "bic": None,
            "loo_mspe": None,
        }
    report["deviance"], report["null_deviance"] = finite(deviance), finite(null)
    if family.has_labels:
        return report | {"misclassification_rate": misclassified / n}
    return report | {"dispersion": finite(dispersion)}
