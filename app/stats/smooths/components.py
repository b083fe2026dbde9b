"""The blocks of columns that smooths are made of: curves, surfaces of two arguments, and kernels of more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from app.columns import Floats, Ints
from app.stats.smooths.margins import Margin
from app.stats.smooths.tables import Kernel, Location, Lookup, Singles, Table

# A kernel's length scale, as a share of the typical distance between two rows.
_LENGTH_SCALE = 0.6
# An argument's weight is the variance of its terms to this power. None is below this share of the most.
_WEIGHT_POWER = 0.3
_MIN_WEIGHT = 0.1
_MAX_LEVEL_COORDINATES = 12
# The penalties at λ = 1, which set where the search for λ starts.
_SURFACE_PENALTY, _KERNEL_PENALTY = 20.0, 0.2
# Added to the kernel of a centre with itself, to keep near centres apart in single precision.
_NUGGET = 2e-4
_MEAN_ROWS = 4_000
# A row is a centre with a chance in proportion to (its misfit over the mean one + this) to a power.
_EVEN_CHANCE, _MISFIT_POWER = 0.2, 1.5


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one argument: a curve of a number, or the effects of a category's levels."""

    arguments: tuple[int]
    margin: Margin

    @property
    def penalties(self) -> Floats:
        return self.margin.penalties

    def fill(self, out: Singles, _: Location, marginal: Mapping[int, Singles]) -> None:
        out[:] = marginal[self.arguments[0]]

    def fitted(self, coefficients: Floats) -> Table:
        return Table(self.arguments, (coefficients @ self.margin.basis).astype(np.float32))


@dataclass(frozen=True, eq=False)
class Surface:
    """The interaction of two arguments. Column j is the product of their columns `left[j]` and `right[j]`."""

    arguments: tuple[int, int]
    margins: tuple[Margin, Margin]
    left: Ints
    right: Ints

    @classmethod
    def of(cls, arguments: tuple[int, int], margins: Sequence[Margin], width: int) -> Self:
        """Keeps the products of most prior variance: fine detail in one argument goes with coarse in the other."""
        first, second = (margins[index] for index in arguments)
        ranked = [np.argsort(-margin.information, kind="stable")[:width] for margin in (first, second)]
        information = np.outer(first.information[ranked[0]], second.information[ranked[1]])
        best = np.argsort(-information, axis=None, kind="stable")[: min(width, np.count_nonzero(information))]
        left, right = np.unravel_index(best, information.shape)
        return cls(arguments, (first, second), ranked[0][left], ranked[1][right])

    @cached_property
    def penalties(self) -> Floats:
        variances = self.margins[0].variances[self.left] * self.margins[1].variances[self.right]
        return _SURFACE_PENALTY / variances[:, None]

    @property
    def information(self) -> Floats:
        """What a row is expected to add to each column's XᵀWX, over its penalty at λ = 1. It never rises."""
        return self.margins[0].information[self.left] * self.margins[1].information[self.right] / _SURFACE_PENALTY

    def fill(self, out: Singles, _: Location, marginal: Mapping[int, Singles]) -> None:
        np.multiply(marginal[self.arguments[0]][self.left], marginal[self.arguments[1]][self.right], out=out)

    def fitted(self, coefficients: Floats) -> Table:
        first, second = self.margins
        (left, rows), (right, columns) = (np.unique(used, return_inverse=True) for used in (self.left, self.right))
        core = np.zeros((len(left), len(right)), np.float32)
        core[rows, columns] = coefficients
        if len(left) <= len(right):
            return Table(self.arguments, first.basis[left].T.copy(), second.basis[right].T @ core.T)
        return Table(self.arguments, first.basis[left].T @ core, second.basis[right].T.copy())


@dataclass(frozen=True, eq=False)
class Nystroem:
    """A Gaussian process of many arguments with the kernel 1 / (1 + distance²), reduced to some rows as `centres`.

    With LLᵀ the kernel among the centres, the columns L⁻¹k(z) have an ordinary ridge penalty. `whitening` is L⁻¹.
    """

    arguments: tuple[int, ...]
    coordinates: list[Table]
    centres: Singles
    whitening: Singles
    means: Singles

    @classmethod
    def of(
        cls,
        margins: Mapping[int, Margin],
        effects: Mapping[int, Singles],
        variances: Floats,
        at: Location,
        misfits: Floats,
        width: int,
    ) -> Self:
        """An argument places a row by its rank or level, and by its fitted effect. `variances` are of its terms.

        Centres are drawn mostly from the rows with large `misfits`, where there is most left to explain.
        """
        weights = np.maximum((variances / (variances.max() or 1)) ** _WEIGHT_POWER, _MIN_WEIGHT)
        parts = [
            (index, weight * rows)
            for (index, margin), weight in zip(margins.items(), weights, strict=True)
            for rows in _coordinates(margin, effects.get(index))
        ]
        spread = np.sqrt(2 * sum(rows**2 @ margins[index].shares for index, rows in parts)) * _LENGTH_SCALE
        coordinates = [Table((index,), (rows / spread).astype(np.float32)) for index, rows in parts]

        chances = (misfits / (misfits.mean() or 1) + _EVEN_CHANCE) ** _MISFIT_POWER
        rows = np.argsort(np.random.default_rng(0).exponential(size=len(chances)) / chances)[: 3 * width]
        z = Lookup(coordinates)(Location(at.slots[:, rows], at.fractions[:, rows])).astype(np.float32)
        distinct = np.sort(np.unique(z, axis=1, return_index=True)[1])
        centres = z.T[distinct[:width]]
        among = _similarities(centres.astype(np.float64), centres.T.astype(np.float64))
        whitening = _inverse_root(among + _NUGGET * np.eye(len(among)))
        some = slice(None, None, len(chances) // _MEAN_ROWS + 1)
        typical = Lookup(coordinates)(Location(at.slots[:, some], at.fractions[:, some])).astype(np.float32)
        return cls(tuple(margins), coordinates, centres, whitening, _similarities(centres, typical).mean(axis=1))

    @property
    def penalties(self) -> Floats:
        return np.full((len(self.centres), 1), _KERNEL_PENALTY)

    def fill(self, out: Singles, at: Location, _: Mapping[int, Singles]) -> None:
        from scipy.linalg.blas import strmm

        similarities = _similarities(self.centres, self._lookup(at).astype(np.float32))
        similarities -= self.means[:, None]
        out[:] = strmm(1.0, self.whitening, similarities.T, side=1, lower=1, trans_a=1, overwrite_b=1).T

    def fitted(self, coefficients: Floats) -> Kernel:
        weights = coefficients @ self.whitening
        return Kernel(self.coordinates, self.centres, weights, float(weights @ self.means))

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.coordinates)


Component = Curve | Surface | Nystroem


def _coordinates(margin: Margin, effect: Singles | None) -> list[Floats]:
    """Functions of the slot. The rank or the levels have a variance of 1 in all, and so has the effect."""
    if len(margin.basis) == 1:  # With two values, they are the same.
        return [margin.basis[0] * np.sqrt(2 / (margin.basis[0] ** 2 @ margin.shares or 1))]
    if margin.categorical:
        groups = [margin.basis[:_MAX_LEVEL_COORDINATES].astype(np.float64)]
    else:
        size = len(margin.knots) - 1
        groups = [np.append(np.arange(size) - (size - 1) / 2, 0)[None]]
    if effect is not None:
        groups.append(effect[None].astype(np.float64))
    centred = [group - (group @ margin.shares)[:, None] for group in groups]
    scaled = [group / np.sqrt(total) for group in centred if (total := (group**2 @ margin.shares).sum()) > 0]
    return [row for group in scaled for row in group]


def _similarities(centres: Any, z: Any) -> Any:
    """In the precision of the arguments."""
    values = (-2 * centres) @ z
    values += 1 + (centres**2).sum(axis=1, keepdims=True)
    values += (z**2).sum(axis=0)
    return np.reciprocal(values, out=values)


def _inverse_root(matrix: Floats) -> Singles:
    from scipy.linalg.lapack import dtrtri

    return np.asfortranarray(dtrtri(np.linalg.cholesky(matrix), lower=1)[0], np.float32)
