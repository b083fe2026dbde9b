"""What a solver works on: blocks of rows small enough for the processor's cache, mapped and summed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from app.columns import Floats, Ints
from app.stats.design.matrices import Dense, Matrix

T = TypeVar("T")

_DENSE_CELLS = 400_000


@dataclass(slots=True)
class Block:
    """`y` is on the formula's scale, `actual` in the response column's units. `rows` are the table's row numbers.

    `arguments` are those of the formula's smooths, if it has any, and `offset` is the sum of its offsets.
    """

    x: Matrix
    y: Floats
    weights: Floats | None
    actual: Floats
    rows: Ints
    arguments: Floats | None = None
    offset: Floats | None = None

    @staticmethod
    def joined(blocks: Sequence["Block"]) -> "Block":
        """One dense block of them all."""
        x = Dense(np.hstack([block.x.dense() for block in blocks]))
        y, actual, rows = (
            np.concatenate([getattr(block, part) for block in blocks]) for part in ("y", "actual", "rows")
        )
        weights = [block.weights for block in blocks if block.weights is not None]
        joined = Block(x, y, np.concatenate(weights) if weights else None, actual, rows)
        if arguments := [block.arguments for block in blocks if block.arguments is not None]:
            joined.arguments = np.hstack(arguments)
        if offsets := [block.offset for block in blocks if block.offset is not None]:
            joined.offset = np.concatenate(offsets)
        return joined

    def eta(self, coefficients: Floats) -> Floats:
        """The linear predictor, Xβ plus the offset."""
        return self.x.times(coefficients) if self.offset is None else self.x.times(coefficients) + self.offset

    @property
    def target(self) -> Floats:
        """What least squares fits Xβ to."""
        return self.y if self.offset is None else self.y - self.offset

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    def only(self, rows: Ints) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        arguments = None if self.arguments is None else self.arguments[:, rows]
        offset = None if self.offset is None else self.offset[rows]
        return Block(self.x.rows(rows), self.y[rows], weights, self.actual[rows], self.rows[rows], arguments, offset)


class Blocks(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def offsets(self) -> Floats:
        """For each column, what was subtracted to centre it."""

    @property
    def sparse(self) -> bool: ...

    def sum(self, function: Callable[[Block], T]) -> T:
        """One pass: the `total` of the function over all blocks."""

    def pilot(self) -> "Blocks | None":
        """A sample for a first estimate, where there are enough rows for that to pay."""


def is_small(blocks: Blocks) -> bool:
    """Whether the most exact way to fit takes only milliseconds."""
    return blocks.count * len(blocks.offsets) <= 250_000


def dense_block_rows(width: int) -> int:
    """Rows that fit the cache, but enough that merging a block's factor costs less than making it.

    With a multiple of 8, every column starts at the same place in a cache line, which BLAS reads faster.
    """
    return max(_DENSE_CELLS // (width + 1) // 8 * 8, min(8 * width, 4096))


def slices(count: int, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, count)) for first in range(0, count, size))
