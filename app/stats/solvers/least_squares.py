"""Weighted least squares, min Σwᵢ(yᵢ − xᵢᵀβ)², as a map and reduce over blocks of rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.columns import Floats
from app.errors import Invalid
from app.stats.design.blocks import Block, Blocks, is_small
from app.stats.numerics.compensated import Compensated, exactly
from app.stats.numerics.factor import (
    DENSE_INFLATION,
    NEGLIGIBLE,
    SPARSE_INFLATION,
    Factor,
    RFactor,
    drop_aliased,
    full_rank_factor,
    semidefinite_cholesky,
)

_HARMLESS_INFLATION = 100
_SEVERE_INFLATION = 1e8


@dataclass(frozen=True)
class LeastSquares:
    """A solution. `triangle` is the factor of [X y], rotated so that its first rows belong to the kept columns."""

    coefficients: Compensated
    factor: Factor
    triangle: Floats

    @property
    def effects(self) -> Floats:
        """Qᵀy: the square of each is the variation that its column explains beyond the earlier ones."""
        return self.triangle[: self.factor.rank, -1]

    @property
    def rss(self) -> float:
        return float(np.sum(self.triangle[self.factor.rank :, -1] ** 2))

    def relations(self) -> Floats:
        """A column v for each aliased column, such that Xv = 0."""
        width = len(self.factor.inverse)
        aliased = np.setdiff1d(np.arange(width), self.factor.kept)
        relations = -self.factor.inverse @ self.triangle[: self.factor.rank, aliased]
        relations[aliased, np.arange(len(aliased))] = 1
        return relations


def overflow() -> Invalid:
    return Invalid("overflow", "The formula gives numbers too large to work with. Rescale the largest columns.")


def inflation_limit(blocks: Blocks) -> float:
    return SPARSE_INFLATION if blocks.sparse else DENSE_INFLATION


@np.errstate(all="ignore")
def least_squares(blocks: Blocks) -> LeastSquares:
    """The decomposition's solution, refined where rounding may have cost it digits."""
    solution = decompose(blocks)
    if is_small(blocks) or solution.factor.inflation > _SEVERE_INFLATION:
        return _refined_exactly(blocks, solution)
    if solution.factor.inflation > _HARMLESS_INFLATION:
        beta = solution.coefficients.high
        correction = solution.factor.solve(blocks.sum(partial(_gradient, beta)))
        return replace(solution, coefficients=Compensated(beta, correction))
    return solution


def decompose(blocks: Blocks) -> LeastSquares:
    """By QR, unless cross products will do."""
    return by_cross_products(blocks) or from_triangle(blocks.sum(triangle_of).square(), blocks.offsets)


def by_cross_products(blocks: Blocks) -> LeastSquares | None:
    """The same factor by Cholesky's method, for a large table whose columns are far from collinear.

    Squares can't tell a nearly determined column from a determined one, so the rows must confirm each that is left out.
    """
    if is_small(blocks):
        return None
    squares = blocks.sum(cross_products)
    solution = from_triangle(semidefinite_cholesky(squares), blocks.offsets)
    if solution.factor.inflation > inflation_limit(blocks):
        return None
    spreads = np.sqrt(np.delete(np.diag(squares)[:-1], solution.factor.kept))
    if spreads.any():
        relation = solution.relations() @ (unrelated_weights(len(spreads)) / np.where(spreads > 0, spreads, np.inf))
        if blocks.sum(partial(_squared_length, relation)) > NEGLIGIBLE**2 * len(spreads):
            return None
    return solution


def unrelated_weights(count: int) -> Floats:
    """Numbers near 1 in no simple ratio, so that things added with these weights don't cancel."""
    weights: Floats = 1 + np.sin(np.arange(1, count + 1) ** 2) / 2
    return weights


def triangle_of(block: Block) -> RFactor:
    """The factor of √W [X y]."""
    return RFactor.weighted(np.vstack([block.x.dense(), block.target]), block.weights)


def cross_products(block: Block) -> Floats:
    """[X y]ᵀW[X y]"""
    weighted, xx = block.weighted(block.target), block.x.cross_product(block.weights)
    squares = np.empty((len(xx) + 1, len(xx) + 1))
    squares[:-1, :-1] = xx
    squares[:-1, -1] = squares[-1, :-1] = block.x.transposed_times(weighted)
    squares[-1, -1] = weighted @ block.target
    return squares


def from_triangle(triangle: Floats, offsets: Floats) -> LeastSquares:
    """Solves Rβ = Qᵀy."""
    if not np.isfinite(np.linalg.norm(triangle)):
        raise overflow()
    if (factor := full_rank_factor(triangle, offsets)) is None:
        kept, triangle = drop_aliased(triangle, offsets)
        factor = Factor.of(triangle[: len(kept), kept], kept, len(offsets))
    return LeastSquares(exactly(factor.inverse @ triangle[: factor.rank, -1]), factor, triangle)


def _squared_length(vector: Floats, block: Block) -> float:
    """‖√W Xv‖²"""
    product = block.x.times(vector)
    return float(block.weighted(product) @ product)


def _gradient(beta: Floats, block: Block) -> Floats:
    """XᵀW(y − Xβ)"""
    return block.x.transposed_times(block.weighted(block.target - block.x.times(beta)))


def _exact_gradient(beta: Floats, block: Block) -> Compensated:
    """XᵀW(y − Xβ) in twice the precision: near the solution, nearly all of its digits cancel."""
    x = block.x.dense()
    residuals = (exactly(block.target) + exactly(-beta).column().times(x).sum()).normalised()
    if block.weights is not None:
        residuals = residuals.times(block.weights)
    return residuals.column().times(x.T).sum()


def _refined_exactly(blocks: Blocks, solution: LeastSquares) -> LeastSquares:
    """β + (RᵀR)⁻¹XᵀW(y − Xβ). One step is enough, unless the columns are so collinear that it was a long one."""
    coefficients = solution.coefficients
    for _ in range(3):
        beta = coefficients.rounded()
        correction = solution.factor.solve(blocks.sum(partial(_exact_gradient, beta)).rounded())
        coefficients = Compensated(beta, correction)
        if np.all(np.abs(correction) <= 1e-9 * np.abs(beta)):
            break
    # What is left of a coefficient that is truly 0 is the rounding of a rounding.
    sizes = np.linalg.norm(solution.triangle, axis=0)
    real = np.abs(coefficients.rounded()) * sizes[:-1] > 1e-28 * sizes[-1]
    return replace(solution, coefficients=Compensated(coefficients.high * real, coefficients.low * real))
