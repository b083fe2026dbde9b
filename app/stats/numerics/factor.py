"""The triangular factor R with RᵀR = XᵀWX: how blocks give it, how factors merge, and which columns it tells apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from app.columns import Floats, Ints
from app.stats.design.matrices import NARROW, Matrix, Sparse, in_pieces, is_narrow

# A column is aliased when what earlier columns leave of it is below this share of its spread, or is no more than
# the rounding of the values involved, which often went through a file with 15 digits.
NEGLIGIBLE = 1e-10
_ROUNDING = 4e-15

# Working from XᵀX instead of X multiplies rounding error by the inflation. These are the most that we accept:
# the alternative is cheap for a dense matrix, and costs a factor of its width for a sparse one.
DENSE_INFLATION = 1e4
SPARSE_INFLATION = 1e8

_WIDE = 500
_FEW_ROWS = 16


@dataclass(frozen=True)
class RFactor:
    """R of a block's QR decomposition. That of two blocks is the R of their two Rs, stacked (TSQR)."""

    values: Floats

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        from scipy.linalg.lapack import dgeqrt

        size = min(matrix.shape)
        reflected, _, _ = dgeqrt(min(size, 8 if size < 64 else 32), matrix)
        return cls(np.triu(reflected[:size]))

    @classmethod
    def weighted(cls, columns: Floats, weights: Floats | None) -> Self:
        """The factor of √W X, where `columns[j]` is column j."""
        return cls.of((columns if weights is None else columns * np.sqrt(weights)).T)

    def __add__(self, other: "RFactor") -> "RFactor":
        return RFactor.of(np.concatenate([self.values, other.values]))

    def square(self) -> Floats:
        """With rows of zeros where there were fewer rows than columns."""
        count, width = self.values.shape
        return self.values if count == width else np.concatenate([self.values, np.zeros((width - count, width))])


@dataclass(frozen=True)
class Factor:
    """R⁻¹ for the `kept` columns, with a row of zeros for each other one, so that (XᵀWX)⁻¹ = `inverse` `inverse`ᵀ.

    `inflation` is the largest (XᵀWX)ⱼⱼ (XᵀWX)⁻¹ⱼⱼ: 1 for orthogonal columns, and near the squared condition number.
    """

    kept: Ints
    inverse: Floats
    inflation: float

    @classmethod
    def of(cls, triangle: Floats, kept: Ints, width: int) -> Self:
        """From the R of the kept columns."""
        inverse = np.zeros((width, len(kept)))
        if not len(kept):
            return cls(kept, inverse, 1.0)
        inverse[kept], singular = _triangular_inverse(triangle)
        inflation = float(np.max((triangle**2).sum(axis=0) * (inverse[kept] ** 2).sum(axis=1)))
        return cls(kept, inverse, np.inf if singular or np.isnan(inflation) else inflation)

    @property
    def rank(self) -> int:
        return len(self.kept)

    @cached_property
    def covariance(self) -> Floats:
        return self.inverse @ self.inverse.T

    def solve(self, vector: Floats) -> Floats:
        """(XᵀWX)⁻¹v"""
        return self.inverse @ (vector @ self.inverse)

    def variances(self, matrix: Matrix) -> Floats:
        """xᵀ(XᵀWX)⁻¹x = ‖R⁻ᵀx‖² for each row x: the variance of its fitted value in units of σ²."""
        if isinstance(matrix, Sparse) and self.rank > _WIDE and matrix.values.shape[1] <= _FEW_ROWS:
            # The covariance would take p³ steps to make and p² numbers to keep, where a few rows of R⁻¹ do.
            rows = np.einsum("ki,kij->ij", matrix.values, self.inverse[matrix.columns])
            rows += matrix.numbers.values.T @ self.inverse[matrix.numeric]
            return np.asarray(np.einsum("ij,ij->i", rows, rows))
        if isinstance(matrix, Sparse) and self.inflation <= SPARSE_INFLATION:
            return np.maximum(matrix.quadratic_form(self.covariance), 0)
        columns = matrix.dense()
        if is_narrow(columns):
            pieces, rest = in_pieces(columns)
            first, last = self.inverse.T @ pieces, self.inverse.T @ rest
            return np.concatenate([np.einsum("kji,kji->ki", first, first).ravel(), np.einsum("ji,ji->i", last, last)])
        whitened = self.inverse.T.dot(columns)
        whitened *= whitened
        squares: Floats = self._ones.dot(whitened)  # For one row, `sum` and `einsum` take twice as long.
        return squares

    @cached_property
    def _ones(self) -> Floats:
        return np.ones(self.inverse.shape[1])


def _triangular_inverse(triangle: Floats) -> tuple[Floats, bool]:
    """With whether there is none. NumPy's pivots on the diagonal, so is back substitution, and spares an import."""
    if not np.diag(triangle).all():
        return triangle, True
    if len(triangle) <= NARROW and np.isfinite(triangle).all():
        return np.asarray(np.linalg.inv(triangle), np.float64), False
    from scipy.linalg.lapack import dtrtri

    return dtrtri(triangle)[0], False


def cholesky(cross_product: Floats) -> Floats | None:
    """R from XᵀWX, or None where that is singular."""
    try:
        return np.asarray(np.linalg.cholesky(cross_product, upper=True))
    except np.linalg.LinAlgError:
        return None


def semidefinite_cholesky(cross_product: Floats) -> Floats:
    """R from XᵀWX, with a row of zeros for each column that the earlier ones determine as far as squares can show."""
    triangle = np.zeros_like(cross_product)
    for j, square in enumerate(np.diag(cross_product)):
        row = cross_product[j, j:] - triangle[:j, j] @ triangle[:j, j:]
        if not row[0] <= 1e-11 * square < np.inf:
            triangle[j, j:] = row / np.sqrt(row[0])
    return triangle


def full_rank_factor(triangle: Floats, offsets: Floats) -> Factor | None:
    """The factor of the first `len(offsets)` columns, where `drop_aliased` would clearly keep them all.

    Its γ for a column is that column of R⁻¹ times the pivot, so one product judges every column.
    """
    width = len(offsets)
    upper = triangle[:width, :width]
    spreads = np.linalg.norm(upper, axis=0)
    if not (np.abs(np.diag(upper)) > 2 * NEGLIGIBLE * spreads).all():
        return None
    factor, sizes = Factor.of(upper, np.arange(width), width), np.hypot(spreads, offsets * triangle[0, 0])
    return factor if (2 * _ROUNDING * sizes @ np.abs(factor.inverse) < 1).all() else None


def drop_aliased(triangle: Floats, offsets: Floats) -> tuple[Ints, Floats]:
    """The columns that earlier ones don't determine, and the factor rotated so that they form a triangle at its top.

    The first `len(offsets)` columns are judged. `offsets` is what centring took from each: its values were rounded
    at their full size. With x ≈ Σγᵢxᵢ on the kept columns, rounding alone leaves about ε(‖x‖ + Σ|γᵢ|‖xᵢ‖) of x.
    """
    rotated, width = triangle.copy(), len(offsets)
    spreads = np.linalg.norm(triangle[:, :width], axis=0)
    sizes = np.hypot(spreads, offsets * triangle[0, 0])
    inverse, kept = np.zeros((width, width)), np.zeros(width, dtype=np.int64)
    rank = 0
    for column in range(width):
        rest = rotated[rank : column + 1, column]
        pivot = float(np.linalg.norm(rest))
        mixture = inverse[:rank, :rank] @ rotated[:rank, column]
        rounding = _ROUNDING * (sizes[column] + np.abs(mixture) @ sizes[kept[:rank]])
        if pivot <= max(NEGLIGIBLE * spreads[column], rounding):
            rest[:] = 0
            continue
        if rest[1:].any():
            _reflect(rotated[rank : column + 1, column:], pivot)
        inverse[:rank, rank] = -mixture / rotated[rank, column]
        inverse[rank, rank] = 1 / rotated[rank, column]
        kept[rank] = column
        rank += 1
    return kept[:rank], rotated


def _reflect(rows: Floats, length: float) -> None:
    """The Householder reflection that leaves one entry in the first column, applied in place."""
    normal = rows[:, 0].copy()
    normal[0] += np.copysign(length, normal[0])
    rows -= np.outer(normal, 2 / (normal @ normal) * (normal @ rows))
    rows[1:, 0] = 0
