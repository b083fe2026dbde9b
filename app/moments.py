"""The mean and variance of one column, in a form that merges across chunks (Chan's update)."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.columns import Floats


@dataclass(frozen=True)
class Moments:
    """Of one value or more. `spread` is the root mean square about the mean, which can't overflow as a variance can."""

    count: int
    low: float
    high: float
    mean: float
    spread: float

    @classmethod
    def of(cls, values: Floats) -> Self:
        low, high = float(values.min()), float(values.max())
        size = max(-low, high)
        scale = 1.0 if 1e-100 < size < 1e100 or not size else size  # Squares must stay finite.
        scaled = values if scale == 1 else values / scale
        mean = float(scaled.mean())
        deviations = scaled - mean
        spread = math.sqrt(np.einsum("i,i", deviations, deviations) / len(values)) * scale
        return cls(len(values), low, high, mean * scale, min(spread, size))

    def __add__(self, later: "Moments") -> "Moments":
        count, low, high = self.count + later.count, min(self.low, later.low), max(self.high, later.high)
        share, other = self.count / count, later.count / count
        mean = min(max(share * self.mean + other * later.mean, low), high)
        between = math.sqrt(share * other) * self.mean - math.sqrt(share * other) * later.mean
        spread = math.hypot(math.sqrt(share) * self.spread, math.sqrt(other) * later.spread, between)
        return Moments(count, low, high, mean, min(spread, max(-low, high)))

    @property
    def standard_deviation(self) -> float:
        """The sample's, with the divisor n − 1."""
        return self.spread * math.sqrt(self.count / (self.count - 1)) if self.count > 1 else math.nan
