"""Counts and amounts: a log link, and a variance that is a power of the mean, V(μ) = μᵖ."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.columns import Floats
from app.stats.families.base import Family
from app.stats.families.links import LOG

DEFAULT_POWER = 1.5


class PowerFamily(Family):
    link = LOG
    domain = (0.0, math.inf)
    default_interval = "conformal"
    power: float

    def variance(self, mean: Floats) -> Floats:
        return mean * mean ** (self.power - 1)  # NumPy has quick ways to the powers ½ and 1

    def working_weights(self, mean: Floats) -> Floats:
        return mean ** (2 - self.power)

    def weight_slope(self, eta: Floats) -> float:
        return 2 - self.power

    def irls_terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        mean = np.exp(eta)
        residuals, ratio = y - mean, np.exp((1 - self.power) * eta)
        return residuals, residuals * ratio, mean * ratio

    def curvature(self, scores: Floats, weights: Floats) -> Floats:
        """(2 − p)μ²⁻ᵖ + (p − 1)yμ¹⁻ᵖ, which is never negative."""
        return np.maximum(weights + (self.power - 1) * scores, 0)

    def quantiles(self, shares: Floats, mean: Floats, variance: Floats) -> Floats:
        """Those of the gamma distribution with this mean and variance."""
        from scipy.special import gammaincinv

        return np.asarray(gammaincinv(mean**2 / variance, shares) * (variance / mean))

    def saturated_terms(self, y: Floats) -> Floats:
        """The part of each row's log-likelihood that depends on y alone, as `aic` takes it."""
        return np.zeros(len(y))

    @abstractmethod
    def aic(self, deviance: float, saturated: float, weight: float, rank: int) -> float:
        """From the weighted sums of the deviance, the `saturated_terms` and 1."""


@dataclass(frozen=True)
class Poisson(PowerFamily):
    name = "poisson"
    power = 1.0
    has_dispersion = False

    def variance(self, mean: Floats) -> Floats:
        return mean

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        """2(y log(y / μ) − y + μ)"""
        return np.asarray(2 * (y * (np.log(y + (y == 0)) - eta - 1) + np.exp(eta)))

    def irls_terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        mean = np.exp(eta)
        residuals = y - mean
        return residuals, residuals, mean

    def curvature(self, scores: Floats, weights: Floats) -> Floats:
        return weights

    def quantiles(self, shares: Floats, mean: Floats, variance: Floats) -> Floats:
        """Those of the negative binomial distribution, which is Poisson's with an uncertain mean."""
        from scipy.stats import nbinom

        excess = np.maximum(variance - mean, 1e-9 * mean)
        return np.asarray(nbinom.ppf(shares, mean**2 / excess, mean / (mean + excess)))

    def saturated_terms(self, y: Floats) -> Floats:
        """NaN for a count that is not whole, which has no likelihood."""
        from scipy.special import gammaln

        whole, few = y == np.round(y), y.max() < len(y)
        counts = np.arange(y.max() + 1) if few else y
        terms = counts * (np.log(counts + (counts == 0)) - 1) - gammaln(counts + 1)
        return np.where(whole, terms[y.astype(np.int64)] if few else terms, np.nan)

    def aic(self, deviance: float, saturated: float, weight: float, rank: int) -> float:
        return deviance - 2 * saturated + 2 * rank


@dataclass(frozen=True)
class Gamma(PowerFamily):
    name = "gamma"
    power = 2.0
    domain = (math.ulp(0.0), math.inf)

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        """2(y / μ − 1 − log(y / μ))"""
        log_ratio = np.log(y) - eta
        return np.asarray(2 * (np.expm1(log_ratio) - log_ratio))

    def saturated_terms(self, y: Floats) -> Floats:
        return -np.log(y)

    def aic(self, deviance: float, saturated: float, weight: float, rank: int) -> float:
        """As R's: the shape is Σw / deviance, and counts as a parameter."""
        if not deviance > 0:
            return math.nan
        shape = weight / deviance
        log_likelihood = weight * (shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5) + saturated
        return 2 * (rank + 1 - log_likelihood)


@dataclass(frozen=True)
class Tweedie(PowerFamily):
    """With 1 < p < 2: the sum of a Poisson number of gamma amounts, and so often exactly 0."""

    name = "tweedie"
    power: float = DEFAULT_POWER

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        a, b = 1 - self.power, 2 - self.power
        return np.asarray(2 * (y**b / (a * b) + np.exp(a * eta) * (np.exp(eta) / b - y / a)))

    def quantiles(self, shares: Floats, mean: Floats, variance: Floats) -> Floats:
        """0 up to its probability, then those of a gamma distribution with the moments of the other outcomes.

        That has too few small outcomes, so a low quantile is at most that of a shifted gamma with the right skewness.
        """
        positive = -np.expm1(-(mean**2) / (variance * (2 - self.power)))
        own_mean = mean / positive
        own_variance = np.maximum((variance + mean**2) / positive - own_mean**2, 1e-12 * own_mean**2)
        own_shares: Any = np.maximum(1 - (1 - shares) / positive, 0)
        usual, reach = super().quantiles(own_shares, own_mean, own_variance), 2 * mean / self.power
        shifted = np.maximum(super().quantiles(shares, reach, variance) + mean - reach, 0)
        return np.where(shares < 0.5, np.minimum(usual, shifted), usual)

    def aic(self, deviance: float, saturated: float, weight: float, rank: int) -> float:
        """Its density has no closed form. As in R, there is no AIC."""
        return math.nan
