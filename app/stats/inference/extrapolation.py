"""Where the training rows lie, and so which rows are extrapolations."""

from dataclasses import dataclass

import numpy as np

from app.columns import Floats, Mask
from app.stats.design.matrices import Matrix
from app.stats.numerics.factor import Factor
from app.stats.solvers.least_squares import LeastSquares, unrelated_weights


@dataclass(frozen=True)
class TrainingDomain:
    """The rows x with xᵀ(XᵀWX)⁻¹x ≤ `variance` and, where columns were aliased, |xᵀ`relation`| ≤ `slack`."""

    variance: float = np.inf
    relation: Floats | None = None
    slack: float = 0.0

    @classmethod
    def around(
        cls, factor: Factor, variance: float, relation: Floats | None, relation_error: float
    ) -> "TrainingDomain":
        """From the training rows' largest values, with a margin for rounding so that none of them falls outside."""
        return cls(variance * (1 + 1e-9 + 1e-14 * factor.inflation**0.5), relation, max(2 * relation_error, 1e-8))

    def excludes(self, matrix: Matrix, variances: Floats) -> Mask:
        beyond = variances > self.variance
        if self.relation is not None:
            beyond |= np.abs(matrix.times(self.relation)) > self.slack
        return beyond


def collinearity(solution: LeastSquares, subsample: Floats, offsets: Floats) -> Floats | None:
    """One vector v with Xv = 0 that any broken collinearity shows in.

    It adds up the aliased columns' relations, each in units of its own size, with weights that no two can cancel in.
    `subsample` holds some rows of X, for the sizes.
    """
    relations = solution.relations()
    if not relations.shape[1]:
        return None
    largest = np.abs(subsample).max(axis=1)
    sizes = (np.where(largest > 0, largest, 1) + 1e-5 * np.abs(offsets)) @ np.abs(relations)
    relation: Floats = relations @ (unrelated_weights(len(sizes)) / sizes)
    return relation
