"""What fitting, predicting and monitoring ask of a response's distribution."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from app.columns import Floats
from app.schemas.common import FamilyName
from app.schemas.plain import Interval
from app.stats.families.links import Link


class Family(ABC):
    """An exponential dispersion family with its link. A subclass is a frozen dataclass of its parameters, if any."""

    name: ClassVar[FamilyName]
    link: ClassVar[Link]
    # The least and the greatest outcome.
    domain: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    # Whether an outcome is one of two labels. A prediction is then a probability, and is judged as a classifier's.
    has_labels: ClassVar[bool] = False
    # Whether one least squares is the whole fit, with no need of IRLS.
    is_least_squares: ClassVar[bool] = False
    # Whether the variance is V(μ) times a dispersion that must be estimated.
    has_dispersion: ClassVar[bool] = True
    # The kinds of interval that a prediction may have, and the one that it gets unasked.
    default_interval: ClassVar[Interval] = "model"
    intervals: ClassVar[tuple[str, ...]] = ("model", "conformal")
    # IRLS discards a start whose mean deviance is this high, and takes a deviance this low as proof of separation.
    max_start_deviance: ClassVar[float] = math.inf
    separated_deviance: ClassVar[float] = 0.0

    @abstractmethod
    def variance(self, mean: Floats) -> Any:
        """The variance function V(μ)."""

    @abstractmethod
    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        """Each row's deviance. It is taken from η, which keeps digits that μ has lost."""

    def working_weights(self, mean: Floats) -> Any:
        """The weights of IRLS, (dμ/dη)² / V(μ)."""
        return self.link.slope(mean) ** 2 / self.variance(mean)

    def weight_slope(self, eta: Floats) -> Any:
        """The derivative in η of the working weight's logarithm."""
        return 0.0

    def curvature(self, scores: Floats, weights: Any) -> Any:
        """Each row's observed information, from its `irls_terms`. With a canonical link it is the working weight."""
        return weights

    def irls_terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Any]:
        """For each row: the residual y − μ, the score (y − μ)(dμ/dη) / V(μ), and the working weight."""
        mean = self.link.inverse(eta)
        residuals = y - mean
        return residuals, residuals * (self.link.slope(mean) / self.variance(mean)), self.working_weights(mean)
