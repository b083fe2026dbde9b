"""Fitted smooths as look-up tables. However many there are, a block of rows takes the same few NumPy calls.

Each argument of a smooth has a row of slots: one for each knot or level, and one for a missing value. A value lies in
a slot, or part of the way to the next. A curve or surface is its values in the slots, with straight lines between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints

Singles = NDArray[np.float32]

# The last knot of every argument. A missing number is moved onto it.
MISSING_KNOT = float(np.finfo(np.float64).max)
# Rows are looked up in blocks of about this many values, which stay in the processor's cache.
_BLOCK_CELLS = 100_000


class Location(NamedTuple):
    """For each argument and row: the slot, and the fraction of the way to the next."""

    slots: Ints
    fractions: Floats


@dataclass(frozen=True)
class Grid:
    """Each argument's knots, ending in `MISSING_KNOT`.

    A category's are its codes, from −2 for a new level and −1 for a missing value.
    A number outside the knots counts as the nearest one, so every smooth is flat beyond its training range.
    """

    knots: list[Floats]

    def locate(self, values: Floats) -> Location:
        """One search finds every argument's slot: complex keys are ordered by the argument, and then by the value."""
        keys, knots, inverse_widths, lowest, arguments, starts = self._stacked
        values = np.fmin(np.maximum(values, lowest), MISSING_KNOT)
        wanted = np.empty(values.shape, np.complex128)
        wanted.real, wanted.imag = arguments, values
        places = keys.searchsorted(wanted, side="right")
        return Location(places - starts, (values - knots.take(places)) * inverse_widths.take(places))

    @cached_property
    def _stacked(self) -> tuple[Any, ...]:
        """A search gives the place after a knot, so the knots and their widths are stored one place on."""
        sizes = [len(knots) for knots in self.knots]
        knots = np.concatenate(self.knots)
        keys = np.repeat(np.arange(len(sizes)), sizes) + 1j * knots
        inverse_widths = np.concatenate([[0], *(np.append(1 / np.diff(own[:-1]), [0, 0]) for own in self.knots)])
        starts = np.cumsum([0, *sizes[:-1]])[:, None]
        return keys, np.append(0, knots), inverse_widths, knots[starts], np.arange(len(sizes))[:, None], starts + 1


@dataclass(frozen=True)
class Table:
    """A function of one argument, `left[slot]`, or of two, the matrix product `left` `right`ᵀ."""

    arguments: tuple[int, ...]
    left: Singles
    right: Singles | None = None

    def values(self) -> Floats:
        left = self.left.astype(np.float64)
        return left if self.right is None else left @ self.right.T


class Lookup:
    """Many tables end to end, read by bilinear interpolation. A curve is a surface that is one slot wide."""

    def __init__(self, tables: Sequence[Table]) -> None:
        values = [table.values() for table in tables]
        self.first, self.second = (np.array([table.arguments[at] for table in tables], np.int64) for at in (0, -1))
        self.strides = np.array([[own.size // len(own)] for own in values])
        self.steps = np.array([[own.ndim - 1] for own in values])
        starts = np.cumsum([0, *(own.size for own in values[:-1])])[:, None]
        self.corners = starts + np.array([0, 1])[:, None, None, None] * self.steps
        self.corners = self.corners + np.array([0, 1])[:, None, None] * self.strides
        self.values = np.concatenate([own.ravel() for own in values])

    def __call__(self, at: Location) -> Floats:
        """A row for each table. A last slot has the fraction 0, so what is read past it does not count."""
        places = at.slots.take(self.first, 0) * self.strides + at.slots.take(self.second, 0) * self.steps
        near, far = self.values.take(places + self.corners, mode="clip")
        near, far = near + (far - near) * at.fractions.take(self.second, 0)
        values: Floats = near + (far - near) * at.fractions.take(self.first, 0)
        return values


@dataclass(frozen=True)
class Kernel:
    """A function of many arguments: Σ weightsⱼ / (1 + ‖z − centresⱼ‖²) − `mean`, where z is the `coordinates`."""

    coordinates: list[Table]
    centres: Singles
    weights: Floats
    mean: float

    def __call__(self, z: Floats) -> Floats:
        doubled, constants = self._expanded
        similarities = doubled.dot(z)
        similarities += constants
        similarities += np.einsum("ij,ij->j", z, z)
        values: Floats = self.weights.dot(np.reciprocal(similarities, out=similarities)) - self.mean
        return values

    @cached_property
    def _expanded(self) -> tuple[Floats, Floats]:
        centres = self.centres.astype(np.float64)
        return -2 * centres, 1 + (centres**2).sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Term:
    """One `s(...)` of the formula. It is the sum of its `parts`, which count through the tables and then the kernels.

    `errors` are a curve's standard errors in each slot, and `variance` is the term's over the training rows.
    """

    label: str
    arguments: tuple[int, ...]
    parts: tuple[int, ...]
    edf: float
    variance: float
    errors: Singles | None = None


@dataclass(frozen=True)
class Smooths:
    """A model's smooth terms. Their arguments are the design's `smoothed` variables.

    Values are in multiples of `unit`, which keeps them within single precision. `shares` are the training rows' in
    each slot of each argument. The covariance of thousands of coefficients is too large to keep or to predict with,
    so `variances` stands in for it: the mean of xᵀ(XᵀWX + P)⁻¹x over the training rows around each of `etas`.
    """

    grid: Grid
    tables: list[Table]
    kernels: list[Kernel]
    terms: list[Term]
    unit: float
    shares: list[Singles]
    etas: Floats
    variances: Floats

    def by_term(self, arguments: Floats) -> Floats:
        """What each term adds to each row's linear predictor."""
        count, size = arguments.shape[1], self._block_rows
        if count > size:
            return np.hstack([self.by_term(arguments[:, at : at + size]) for at in range(0, count, size)])
        values, end = self._lookup(self.grid.locate(arguments)), len(self.tables)
        start = end
        for kernel in self.kernels:  # Each one's value takes the place of a coordinate that has been used.
            stop = start + len(kernel.coordinates)
            values[end] = kernel(values[start:stop])
            start, end = stop, end + 1
        sums: Floats = self._membership.dot(values[:end])
        return sums

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup([*self.tables, *(table for kernel in self.kernels for table in kernel.coordinates)])

    @cached_property
    def _block_rows(self) -> int:
        return max(_BLOCK_CELLS // max([4 * len(self._lookup.first), *(len(k.weights) for k in self.kernels)]), 16)

    @cached_property
    def _membership(self) -> Floats:
        membership = np.zeros((len(self.terms), len(self.tables) + len(self.kernels)))
        for row, term in zip(membership, self.terms, strict=True):
            row[list(term.parts)] = self.unit
        return membership
