"""Finds the coefficients and all the smoothing parameters together, from sums over the rows.

The coefficients minimise deviance + Σⱼpⱼβⱼ², where p = Dλ. Between Newton steps, each λ moves towards its restricted
maximum likelihood estimate by the generalised Fellner-Schall update (Wood and Fasiolo, Biometrics 73, 2017).
XᵀWX is in single precision. It only sets the direction of a step, and the gradient decides where the steps end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from app.columns import Floats, Ints
from app.stats.smooths.tables import Singles

# What is worked out again from the rows after a step. With `none`, the deviance is taken to be quadratic.
Refresh = Literal["none", "gradient", "gram"]

# A column whose XᵀWX is below this share of its penalty would be shrunk to nearly nothing, and is left out.
_NEGLIGIBLE = 0.03
# The plain update is slow, so it is raised to a power. It is damped where a term has under a degree of freedom.
_OVER_RELAXATION = 1.3
_DAMPING = 0.3
_MAX_CHANGE = 30.0
_LAMBDA_RANGE = (1e-5, 1e10)
_JITTER = 1e-6
_MAX_HALVINGS = 8


class Sums(NamedTuple):
    """Over the rows: the deviance, Pearson's statistic, Xᵀ(score), and XᵀWX if it was asked for."""

    deviance: float
    pearson: float
    gradient: Floats
    gram: Singles | None


@dataclass(frozen=True)
class Posterior:
    """(XᵀWX + P)⁻¹ = `root`ᵀ`root` on the `active` columns. `edf` is each column's effective degrees of freedom."""

    active: Ints
    root: Singles
    edf: Floats

    @classmethod
    def of(cls, gram: Singles, penalties: Floats) -> Self:
        from scipy.linalg.lapack import spotrf, strtri

        diagonal, jitter = np.diag(gram).astype(np.float64), _JITTER
        active = np.flatnonzero(diagonal > _NEGLIGIBLE * penalties)
        edf = np.zeros(len(gram))
        if not len(active):
            return cls(active, np.zeros((0, 0), np.float32), edf)
        while True:
            hessian, added = gram[active].take(active, axis=1), (penalties + jitter * diagonal)[active]
            hessian.flat[:: len(active) + 1] += added
            lower, failed = spotrf(hessian.T, lower=1, overwrite_a=1)
            if not failed or jitter > 1:
                break
            jitter *= 10
        root = strtri(lower, lower=1, overwrite_c=1)[0]
        edf[active] = np.maximum(1 - added * np.einsum("ij,ij->j", root, root), 0)
        return cls(active, root, edf)

    def solve(self, vector: Floats) -> Floats:
        solution = np.zeros(len(vector))
        solution[self.active] = product(self.root.T, product(self.root, vector[self.active]))
        return solution

    def whitened(self, columns: Singles) -> Singles:
        """For each row x of X, a row whose squared length is xᵀ(XᵀWX + P)⁻¹x."""
        from scipy.linalg.blas import strmm

        if not len(self.active):
            return columns[self.active].T
        return np.asarray(strmm(1.0, self.root, columns[self.active].T, side=1, lower=1, trans_a=1, overwrite_b=1))


class Solution(NamedTuple):
    """`decrement` is the fall in the penalised deviance that one more Newton step would bring.

    The `posterior` has the working weights of the coefficients `weighed_at`.
    """

    coefficients: Floats
    lambdas: Floats
    posterior: Posterior
    dispersion: float
    deviance: float
    decrement: float
    weighed_at: Floats


@dataclass(frozen=True)
class Problem:
    """`sums(β, with_gram)` is one pass over `count` rows. `penalties` is D. A `dispersion` of None is estimated."""

    sums: Callable[[Floats, bool], Sums]
    count: int
    penalties: Floats
    dispersion: float | None
    checkpoint: Callable[[], None]

    def solve(self, coefficients: Floats, lambdas: Floats, schedule: Sequence[Refresh]) -> Solution:
        """A Newton step for each entry of the schedule, with an update of λ between each two."""
        sums = self.sums(coefficients, True)
        gram, gram_at, anchor = sums.gram, coefficients, (coefficients, sums.deviance)
        for done, refresh in enumerate(schedule, 1):
            self.checkpoint()
            assert gram is not None
            penalties = self.penalties @ lambdas
            posterior, weighed_at = Posterior.of(gram, penalties), gram_at
            dropped = -coefficients
            dropped[posterior.active] = 0
            step = dropped + posterior.solve(sums.gradient - penalties * coefficients - product(gram, dropped))
            if refresh == "none":
                curvature = product(gram, step)
                fall = float(step @ (2 * sums.gradient - curvature))
                coefficients = coefficients + step
                sums = Sums(sums.deviance - fall, sums.pearson - fall, sums.gradient - curvature, None)
            else:
                coefficients, sums = self._descend(*anchor, coefficients + step, penalties, refresh == "gram")
                anchor = coefficients, sums.deviance
                if sums.gram is not None:
                    gram, gram_at = sums.gram, coefficients
            dispersion = self.dispersion or max(sums.pearson, 0) / max(self.count - float(posterior.edf.sum()), 1)
            gradient = sums.gradient - penalties * coefficients
            decrement = float(gradient @ posterior.solve(gradient))
            solution = Solution(coefficients, lambdas, posterior, dispersion, sums.deviance, decrement, weighed_at)
            if done < len(schedule):
                lambdas = self._fellner_schall(solution, penalties)
        return solution

    def _descend(
        self, start: Floats, deviance: float, end: Floats, penalties: Floats, with_gram: bool
    ) -> tuple[Floats, Sums]:
        """Halves the step while it clearly raises the penalised deviance."""
        limit = (deviance + penalties @ start**2) * (1 + 3 / self.count)
        for _ in range(_MAX_HALVINGS):
            sums = self.sums(end, with_gram)
            if sums.deviance + penalties @ end**2 <= limit:
                return end, sums
            end = (start + end) / 2
        return start, self.sums(start, with_gram)

    def _fellner_schall(self, solution: Solution, penalties: Floats) -> Floats:
        """λ times the degrees of freedom that its penalty governs, over the size of that penalty."""
        coefficients, lambdas, posterior, dispersion, *_ = solution
        if dispersion <= 0:
            return np.maximum(lambdas / _MAX_CHANGE, _LAMBDA_RANGE[0])
        freedom = lambdas * ((posterior.edf / np.maximum(penalties, 1e-300)) @ self.penalties)
        size = lambdas * ((coefficients**2 / dispersion) @ self.penalties)
        change = ((freedom + _DAMPING) / (size + _DAMPING)) ** _OVER_RELAXATION
        return np.asarray(np.clip(lambdas * np.clip(change, 1 / _MAX_CHANGE, _MAX_CHANGE), *_LAMBDA_RANGE))


def product(matrix: Singles, vector: Floats) -> Floats:
    """In single precision, with the vector scaled into its range."""
    size = float(np.abs(vector).max(initial=0))
    if not size:
        return np.zeros(len(matrix))
    return (matrix @ (vector / size).astype(np.float32)).astype(np.float64) * size
