"""The design matrix of an additive model: its unpenalised columns, and then those of each component."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from app.columns import Floats, Ints
from app.stats.families.base import Family
from app.stats.smooths.components import Component, Nystroem
from app.stats.smooths.margins import Margin
from app.stats.smooths.smoothing import Sums, product
from app.stats.smooths.tables import Grid, Location, Singles

_FILL_ROWS = 2_048
_MAX_CURVATURE_RATIO = 2.5


@dataclass(frozen=True)
class Observations:
    """Rows as the solver sees them. `linear[j]` is unpenalised column j, and `at` locates the smooths' arguments."""

    linear: Floats
    at: Location
    y: Floats
    weights: Floats
    offset: Floats

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: Ints | slice) -> "Observations":
        at = Location(self.at.slots[:, rows], self.at.fractions[:, rows])
        return Observations(self.linear[:, rows], at, self.y[rows], self.weights[rows], self.offset[rows])


@dataclass(frozen=True, eq=False)
class Basis:
    """Weights are divided by `unit_weight`, the mean working weight, which frees λ of the response's units."""

    family: Family
    unit_weight: float
    linear_width: int
    margins: Sequence[Margin]
    components: Sequence[Component]

    @cached_property
    def grid(self) -> Grid:
        return Grid([margin.knots for margin in self.margins])

    @cached_property
    def spans(self) -> list[slice]:
        """Each component's columns."""
        return _spans([len(component.penalties) for component in self.components], self.linear_width)

    @cached_property
    def lambda_spans(self) -> list[slice]:
        return _spans([component.penalties.shape[1] for component in self.components], 0)

    @property
    def width(self) -> int:
        return self.spans[-1].stop if self.spans else self.linear_width

    @cached_property
    def penalties(self) -> Floats:
        penalties = np.zeros((self.width, self.lambda_spans[-1].stop if self.components else 0))
        for component, rows, columns in zip(self.components, self.spans, self.lambda_spans, strict=True):
            penalties[rows, columns] = component.penalties
        return penalties

    def columns(self, rows: Observations) -> Singles:
        columns = np.empty((self.width, len(rows)), np.float32)
        columns[: self.linear_width] = rows.linear
        used = {index for part in self.components if not isinstance(part, Nystroem) for index in part.arguments}
        for first in range(0, len(rows), _FILL_ROWS):
            block = slice(first, first + _FILL_ROWS)
            at = rows[block].at
            marginal = {index: self.margins[index].columns(at.slots[index], at.fractions[index]) for index in used}
            for component, span in zip(self.components, self.spans, strict=True):
                component.fill(columns[span, block], at, marginal)
        return columns

    def eta(self, rows: Observations, columns: Singles, coefficients: Floats) -> Floats:
        """The unpenalised part is in double precision, for a response that lies far from 0."""
        free = self.linear_width
        return coefficients[:free] @ rows.linear + rows.offset + product(columns[free:].T, coefficients[free:])

    def scores_and_weights(self, rows: Observations, eta: Floats) -> tuple[Floats, Floats]:
        _, scores, weights = self.family.irls_terms(rows.y, eta)
        prior = rows.weights / self.unit_weight
        return scores * prior, weights * prior

    def gram_weights(self, scores: Floats, weights: Floats) -> Floats:
        """Fisher's, but the observed curvature in a row so far above its mean that Fisher's would make steps swing."""
        observed = self.family.curvature(scores, weights)
        return np.where(observed > _MAX_CURVATURE_RATIO * weights, observed, weights)

    def sums(self, rows: Observations, columns: Singles, coefficients: Floats, with_gram: bool) -> Sums:
        eta = self.eta(rows, columns, coefficients)
        scores, weights = self.scores_and_weights(rows, eta)
        deviance = float(rows.weights @ self.family.unit_deviance(rows.y, eta)) / self.unit_weight
        gradient = product(columns, scores)
        gradient[: self.linear_width] = rows.linear @ scores
        gram: Any = None
        if with_gram:
            own = self.gram_weights(scores, weights)
            weighted = columns if (own == 1).all() else columns * np.sqrt(own).astype(np.float32)
            gram = weighted @ weighted.T
        return Sums(deviance, float(scores @ (scores / np.maximum(weights, 1e-300))), gradient, gram)


def _spans(widths: list[int], first: int) -> list[slice]:
    return [
        slice(start, start + width) for start, width in zip(accumulate(widths, initial=first), widths, strict=False)
    ]
