"""Logistic regression: outcomes of 0 and 1, with P(y = 1) = 1 / (1 + exp(−η))."""

import math
from dataclasses import dataclass

import numpy as np

from app.columns import Floats
from app.stats.families.base import Family
from app.stats.families.links import LOGIT


@dataclass(frozen=True)
class Binomial(Family):
    name = "logistic"
    link = LOGIT
    domain = (0.0, 1.0)
    has_labels = True
    has_dispersion = False
    intervals = ("model",)
    max_start_deviance = 2 * math.log(2)  # that of β = 0
    separated_deviance = math.log(2)  # no row is on the wrong side, so β itself separates them

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        """2 log(1 + exp(∓η))"""
        return np.asarray(2 * (np.maximum((1 - 2 * y) * eta, 0) + np.log1p(np.exp(-np.abs(eta)))))

    def working_weights(self, mean: Floats) -> Floats:
        """The link is canonical, so dμ/dη = V(μ)."""
        return self.variance(mean)

    def weight_slope(self, eta: Floats) -> Floats:
        return 1 - 2 * self.link.inverse(eta)

    def irls_terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """y − p and p(1 − p), with all their digits even where p is nearly 0 or 1."""
        sign = 2 * y - 1
        odds = np.exp(np.clip(sign * eta, -700, 700))
        missed = 1 / (1 + odds)
        residuals = sign * missed
        return residuals, residuals, missed * (odds * missed)
