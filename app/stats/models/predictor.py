"""The linear predictor η = xᵀβ plus any offset and smooths, with its uncertainty."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from statistics import NormalDist
from typing import Self

import numpy as np

from app.columns import Floats
from app.stats.design.blocks import Block
from app.stats.design.design import Design
from app.stats.design.matrices import Dense, Matrix
from app.stats.families.base import Family
from app.stats.inference.extrapolation import TrainingDomain
from app.stats.numerics.factor import Factor
from app.stats.smooths.tables import Smooths

USUAL_LEVEL = 0.95


@dataclass(frozen=True)
class Sandwich:
    """β's covariance where rows come in clusters, as `factor.covariance`, and Student's t for it."""

    factor: Factor
    df: float
    usual_quantile: float


@dataclass(frozen=True)
class LinearPredictor:
    """β for the solver's columns, with covariance σ²(XᵀWX)⁻¹. With no `factor` there is no covariance.

    `df` is the residual degrees of freedom; a known dispersion has σ = 1 and infinitely many. `usual_quantile` is kept
    so that a process which serves only 95% intervals never has to load SciPy.
    """

    design: Design
    coefficients: Floats
    factor: Factor | None = None
    sigma: float = math.nan
    df: float = 0.0
    usual_quantile: float = math.nan
    domain: TrainingDomain = field(default_factory=TrainingDomain)
    smooths: Smooths | None = None
    sandwich: Sandwich | None = None

    def eta(self, x: Matrix, offset: Floats | None, arguments: Floats | None) -> tuple[Floats, Matrix]:
        """With the columns that conformal intervals may vary by: the design's, or else the smooths' contributions."""
        eta = x.times(self.coefficients) if offset is None else x.times(self.coefficients) + offset
        if self.smooths is None or arguments is None:
            return eta, x
        terms = self.smooths.by_term(arguments)
        return eta + np.add.reduce(terms), Dense(terms)

    def of_block(self, block: Block) -> tuple[Floats, Matrix]:
        return self.eta(block.x, block.offset, block.arguments)

    def variances(self, x: Matrix, eta: Floats) -> Floats:
        """xᵀ(XᵀWX)⁻¹x. With smooths it is only what is typical of rows with such an η."""
        if self.factor is not None:
            return self.factor.variances(x)
        if self.smooths is None:
            return np.full(len(eta), np.nan)
        return np.interp(eta, self.smooths.etas, self.smooths.variances)

    def margins(self, x: Matrix, variances: Floats, level: float) -> Floats:
        """Half the width of η's confidence interval.

        A sandwich can't judge a term that lies within one cluster, so it never narrows the interval.
        """
        usual: Floats = self.sigma * self.quantile(level) * np.sqrt(variances)
        if (own := self.sandwich) is None:
            return usual
        t = own.usual_quantile if level == USUAL_LEVEL else quantile(level, own.df)
        return np.maximum(usual, t * np.sqrt(own.factor.variances(x)))

    def with_dispersion(self, family: Family, rss: float, df: float) -> Self:
        """σ² is Pearson's χ² over its degrees of freedom, which for least squares is Σwe² / (n − p), or else 1."""
        if not family.has_dispersion:
            return replace(self, sigma=1.0, df=math.inf, usual_quantile=quantile(USUAL_LEVEL, math.inf))
        sigma = math.sqrt(rss / df) if df > 0 else math.nan
        return replace(self, sigma=sigma, df=float(df), usual_quantile=quantile(USUAL_LEVEL, df))

    @property
    def kept(self) -> list[int]:
        """The columns that are not aliased."""
        return list(range(self.design.width) if self.factor is None else self.factor.kept.tolist())

    @property
    def contributions(self) -> int:
        """How many a row has, offsets aside."""
        return self.design.width + (len(self.smooths.terms) if self.smooths else 0)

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
