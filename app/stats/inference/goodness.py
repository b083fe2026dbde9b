"""How well a model fits its training rows."""

import numpy as np

from app.schemas.models import FitReport
from app.stats.design.prepare import TrainingData
from app.stats.inference.diagnostics import TrainingSums
from app.stats.models.report import finite
from app.stats.solvers.irls import GlmSolution
from app.stats.solvers.least_squares import LeastSquares

# Residuals below this share of the response are its rounding.
_EXACT = 1e-15


def residual_sum_of_squares(sums: TrainingSums, rows: int, rank: int) -> float:
    """Σwe², and exactly 0 for a fit through every row."""
    exact = rows == rank or sums.rss <= _EXACT**2 * sums.response_squares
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
    rss = np.float64(0 if flat else residual_sum_of_squares(sums, n, rank))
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


def logistic_fit(solution: GlmSolution, sums: TrainingSums, training: TrainingData, dropped: int) -> FitReport:
    """The null model gives every row the share of positives, or ½ with no intercept."""
    from scipy.special import chdtrc, xlogy

    n, rank, intercept = training.count, solution.factor.rank, training.blueprint.design.intercept
    share = sums.actual / n if intercept else 0.5
    null_deviance = -2 * (xlogy(sums.actual, share) + xlogy(n - sums.actual, 1 - share))
    gain = max(null_deviance - solution.deviance, 0)
    return {
        "rows_used": n,
        "rows_dropped": dropped,
        "deviance": finite(solution.deviance),
        "null_deviance": finite(null_deviance),
        "residual_df": n - rank,
        "p_value": finite(float(chdtrc(rank - intercept, gain))) if rank > intercept else None,
        "aic": finite(solution.deviance + 2 * rank),
        "misclassification_rate": sums.misclassified / n,
    }
