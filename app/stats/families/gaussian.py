"""Linear regression: normal errors of constant variance."""

from dataclasses import dataclass

from app.columns import Floats
from app.stats.families.base import Family
from app.stats.families.links import IDENTITY


@dataclass(frozen=True)
class Gaussian(Family):
    name = "linear"
    link = IDENTITY
    is_least_squares = True

    def variance(self, mean: Floats) -> float:
        return 1.0

    def unit_deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2
