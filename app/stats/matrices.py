"""A block of the design matrix X, dense or sparse, with the few products that regression needs of it."""

from dataclasses import dataclass

import numpy as np

from app.stats.columns import Floats, Ints, Mask


@dataclass(slots=True)
class Dense:
    """`values[j]` is column j, so that each column is contiguous."""

    values: Floats

    def dense(self) -> Floats:
        return self.values

    def rows(self, rows: Ints | Mask) -> "Dense":
        return Dense(self.values[:, rows])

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
        return weighted @ weighted.T


@dataclass(slots=True)
class Sparse:
    """Row i holds `values[k, i]` in column `columns[k, i]`, so a category costs one entry however many levels it has."""

    values: Floats
    columns: Ints
    width: int

    def dense(self) -> Floats:
        count = self.values.shape[1]
        matrix = np.zeros((self.width, count))
        matrix[self.columns, np.arange(count)] = self.values
        return matrix

    def rows(self, rows: Ints | Mask) -> "Sparse":
        return Sparse(self.values[:, rows], self.columns[:, rows], self.width)

    def times(self, coefficients: Floats) -> Floats:
        product: Floats = (coefficients[self.columns] * self.values).sum(axis=0)
        return product

    def transposed_times(self, vector: Floats) -> Floats:
        return np.asarray(np.bincount(self.columns.ravel(), (self.values * vector).ravel(), self.width), np.float64)

    def cross_product(self, weights: Floats | None) -> Floats:
        weighted = self.values if weights is None else self.values * weights
        sums = np.bincount(self._pairs().ravel(), (weighted[:, None] * self.values).ravel(), self.width**2)
        return np.asarray(sums, np.float64).reshape(self.width, self.width)

    def quadratic_form(self, matrix: Floats) -> Floats:
        """xᵀAx for each row x"""
        forms: Floats = np.einsum("abi,ai,bi->i", matrix.take(self._pairs()), self.values, self.values)
        return forms

    def _pairs(self) -> Ints:
        return self.columns[:, None] * self.width + self.columns


Matrix = Dense | Sparse
