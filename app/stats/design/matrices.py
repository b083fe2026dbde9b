"""A block of the design matrix X, dense or sparse, with the few products that regression needs of it."""

from dataclasses import dataclass, replace

import numpy as np

from app.columns import Floats, Ints

# OpenBLAS shares a product of more multiplications than this among threads. They wait for each other by spinning, which
# on a busy machine takes ten times as long as a narrow model's whole product.
_UNTHREADED = 2**18
NARROW = 64


def is_narrow(columns: Floats) -> bool:
    """Whether a product with these columns is best taken `in_pieces`."""
    return len(columns) <= NARROW and len(columns) * columns.size > _UNTHREADED


def in_pieces(columns: Floats) -> tuple[Floats, Floats]:
    """Views of the rows: a stack of pieces that BLAS multiplies in one thread each, and the rows that are left."""
    width, count = columns.shape
    size = _UNTHREADED // width**2 // 8 * 8
    whole = count - count % size
    return columns[:, :whole].reshape(width, -1, size).swapaxes(0, 1), columns[:, whole:]


@dataclass(slots=True)
class Dense:
    """`values[j]` is column j, so that each column is contiguous."""

    values: Floats

    def dense(self) -> Floats:
        return self.values

    def rows(self, rows: Ints) -> "Dense":
        return Dense(self.values.take(rows, axis=1))

    def squared(self) -> "Dense":
        return Dense(self.values * self.values)

    def standardise(self, centre: Floats | None, scale: Floats | None) -> None:
        """(x − centre) × scale, in place."""
        if centre is not None:
            self.values -= centre[:, None]
        if scale is not None:
            self.values *= scale[:, None]

    def times(self, coefficients: Floats) -> Floats:
        """Xβ"""
        product: Floats = coefficients.dot(self.values)
        return product

    def transposed_times(self, vector: Floats) -> Floats:
        """Xᵀv"""
        return self.values @ vector

    def cross_product(self, weights: Floats | None) -> Floats:
        """XᵀWX"""
        weighted = self.values if weights is None else self.values * np.sqrt(weights)
        if not is_narrow(weighted):
            return weighted @ weighted.T
        pieces, rest = in_pieces(weighted)
        product: Floats = (pieces @ pieces.mT).sum(axis=0) + rest @ rest.T
        return product


@dataclass(slots=True)
class Sparse:
    """A category of any size costs one entry a row: row i holds `values[k, i]` in column `columns[k, i]`.

    The terms without a category are dense: they are `numbers`, and stand in the columns `numeric`.
    """

    numbers: Dense
    numeric: Ints
    values: Floats
    columns: Ints
    width: int

    def dense(self) -> Floats:
        count = self.values.shape[1]
        matrix = np.zeros((self.width, count))
        matrix[self.numeric] = self.numbers.values
        matrix[self.columns, np.arange(count)] = self.values
        return matrix

    def rows(self, rows: Ints) -> "Sparse":
        return Sparse(self.numbers.rows(rows), self.numeric, self.values[:, rows], self.columns[:, rows], self.width)

    def squared(self) -> "Sparse":
        return replace(self, numbers=self.numbers.squared(), values=self.values * self.values)

    def standardise(self, centre: Floats | None, scale: Floats | None) -> None:
        """Only numeric columns are ever centred."""
        self.numbers.standardise(*(None if part is None else part[self.numeric] for part in (centre, scale)))
        if scale is not None:
            self.values *= scale[self.columns]

    def times(self, coefficients: Floats) -> Floats:
        product: Floats = (coefficients[self.columns] * self.values).sum(axis=0)
        return product + self.numbers.times(coefficients[self.numeric])

    def transposed_times(self, vector: Floats) -> Floats:
        product = _sums(self.columns, self.values * vector, self.width)
        product[self.numeric] = self.numbers.transposed_times(vector)
        return product

    def cross_product(self, weights: Floats | None) -> Floats:
        weighted = self.values if weights is None else self.values * weights
        product = _sums(self._pairs(), weighted[:, None] * self.values, self.width**2).reshape(self.width, -1)
        for column, numbers in zip(self.numeric, self.numbers.values, strict=True):
            product[column] = product[:, column] = _sums(self.columns, weighted * numbers, self.width)
        product[np.ix_(self.numeric, self.numeric)] = self.numbers.cross_product(weights)
        return product

    def quadratic_form(self, matrix: Floats) -> Floats:
        """xᵀAx for each row x, where A is symmetric."""
        numbers, beside = self.numbers.values, matrix[self.numeric]
        across = np.einsum("jki,ki->ji", beside.take(self.columns, axis=1), self.values)
        forms: Floats = np.einsum("ji,ji->i", numbers, beside[:, self.numeric] @ numbers + 2 * across)
        forms += np.einsum("abi,ai,bi->i", matrix.take(self._pairs()), self.values, self.values)
        return forms

    def _pairs(self) -> Ints:
        return self.columns[:, None] * self.width + self.columns


def _sums(places: Ints, values: Floats, count: int) -> Floats:
    return np.asarray(np.bincount(places.ravel(), values.ravel(), count), np.float64)


Matrix = Dense | Sparse
