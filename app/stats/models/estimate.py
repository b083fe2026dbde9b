"""A fitted equation with its uncertainty, and what follows from it for any row."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

from app.columns import Floats
from app.stats.numerics.factor import Factor

USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Estimate:
    """β for the solver's columns, with covariance σ²(XᵀWX)⁻¹. A known equation has no `factor`.

    `df` is the residual degrees of freedom; a logistic model has σ = 1 and infinitely many. `usual_quantile` is kept
    so that a process which serves only 95% intervals never has to load SciPy.
    """

    coefficients: Floats
    factor: Factor | None = None
    sigma: float = math.nan
    df: float = 0.0
    usual_quantile: float = math.nan

    @classmethod
    def linear(cls, coefficients: Floats, factor: Factor, unexplained: float, rows: int) -> "Estimate":
        """σ² = Σwe² / (n − p)"""
        df = rows - factor.rank
        sigma = math.sqrt(unexplained / df) if df > 0 else math.nan
        return cls(coefficients, factor, sigma, float(df), quantile(USUAL_LEVEL, df))

    @classmethod
    def logistic(cls, coefficients: Floats, factor: Factor) -> "Estimate":
        return cls(coefficients, factor, 1.0, math.inf, quantile(USUAL_LEVEL, math.inf))

    def quantile(self, level: float) -> float:
        return self.usual_quantile if level == USUAL_LEVEL else quantile(level, self.df)


@lru_cache(maxsize=1024)
def quantile(level: float, df: float) -> float:
    """The t that Student's distribution stays within, either way, with this probability."""
    if df <= 0:
        return math.nan
    if df == math.inf:
        return -NormalDist().inv_cdf((1 - level) / 2)
    from scipy.special import stdtrit

    return -float(stdtrit(df, (1 - level) / 2))
