"""Sums and products in twice the precision of float64, by error-free transformations."""

from dataclasses import dataclass

import numpy as np

from app.columns import Floats


@dataclass(frozen=True)
class Compensated:
    """The numbers `high + low`, where `low` is what rounding took from `high`."""

    high: Floats
    low: Floats

    def __add__(self, other: "Compensated") -> "Compensated":
        """Knuth's two-sum."""
        high = self.high + other.high
        moved = high - self.high
        lost = (self.high - (high - moved)) + (other.high - moved)
        return Compensated(high, lost + self.low + other.low)

    def __getitem__(self, index: slice | int) -> "Compensated":
        return Compensated(self.high[index], self.low[index])

    def times(self, factor: Floats) -> "Compensated":
        """Dekker's two-product: halves of 26 bits multiply without rounding."""
        high = self.high * factor
        (a, a_rest), (b, b_rest) = _halves(self.high), _halves(factor)
        lost = a_rest * b_rest - (((high - a * b) - a_rest * b) - a * b_rest)
        return Compensated(high, lost + self.low * factor)

    def sum(self) -> "Compensated":
        """Along the first axis, in pairs."""
        terms, leftovers = self, []
        while (count := len(terms.high)) > 1:
            if count % 2:
                leftovers.append(terms[-1])
            terms = terms[: count // 2] + terms[count // 2 : count - count % 2]
        return sum(leftovers, terms[0])

    def column(self) -> "Compensated":
        return Compensated(self.high[:, None], self.low[:, None])

    def rounded(self) -> Floats:
        return self.high + self.low

    def normalised(self) -> "Compensated":
        """The same numbers, with as much as possible in `high`."""
        return exactly(self.high) + exactly(self.low)


def exactly(values: Floats) -> Compensated:
    return Compensated(values, np.zeros_like(values))


def _halves(values: Floats) -> tuple[Floats, Floats]:
    stretched = values * (2.0**27 + 1)
    high = stretched - (stretched - values)
    return high, values - high
