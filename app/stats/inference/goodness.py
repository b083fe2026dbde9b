"""How well a model fits its training rows."""

import numpy as np

from app.schemas.models import FitReport
from app.stats.design.prepare import TrainingData
from app.stats.inference.diagnostics import Sums
from app.stats.models.report import finite
from app.stats.solvers.irls import Logistic
from app.stats.solvers.least_squares import LeastSquares

# Residuals below this share of the response are its rounding.
_EXACT = 1e-15


def unexplained_variation(sums: Sums, training: TrainingData, rank: int) -> float:
    """Σwe², and exactly 0 for a fit through every row."""
    exact = training.count == rank or sums.unexplained <= _EXACT**2 * sums.response_squares
    return 0.0 if exact else sums.unexplained


def linear_fit(solution: LeastSquares, sums: Sums, training: TrainingData, dropped: int) -> FitReport:
    """Variation is about the weighted mean, or about 0 with no intercept.

    R² = explained / total, and F = (explained / terms) / (unexplained / df).
    −2 log-likelihood = n(log(2π unexplained / n) + 1) − Σlog w, and σ counts as a parameter.
    """
    from scipy.special import fdtrc

    n, rank, intercept = training.count, solution.factor.rank, training.recipe.design.intercept
    df, terms = n - rank, rank - intercept
    flat = intercept and training.constant_response
    explained = np.float64(0 if flat else np.sum(solution.effects[int(intercept) :] ** 2))
    unexplained = np.float64(0 if flat else unexplained_variation(sums, training, rank))
    total = explained + unexplained
    f_statistic = (explained / terms) / (unexplained / df)
    deviance = n * (np.log(2 * np.pi * unexplained / n) + 1) - sums.log_weights
    return {
        "rows_used": n,
        "rows_dropped": dropped,
        "r_squared": finite(explained / total),
        "adjusted_r_squared": finite(1 - (unexplained / df) / (total / (n - intercept))),
        "residual_std_error": finite(np.sqrt(unexplained / df)),
        "residual_df": df,
        "f_statistic": finite(f_statistic),
        "p_value": finite(fdtrc(terms, df, f_statistic)),
        "total_variation": finite(total),
        "explained_variation": finite(explained),
        "unexplained_variation": finite(unexplained),
        "aic": finite(deviance + 2 * (rank + 1)),
        "bic": finite(deviance + np.log(n) * (rank + 1)),
        "loo_mspe": finite(sums.left_out_squares / n) if sums.left_out_rows == n else None,
    }


def logistic_fit(solution: Logistic, sums: Sums, training: TrainingData, dropped: int) -> FitReport:
    """The null model gives every row the share of positives, or ½ with no intercept."""
    from scipy.special import chdtrc, xlogy

    n, rank, intercept = training.count, solution.factor.rank, training.recipe.design.intercept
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
