"""A column of decimals that is held as small integers, and makes floats only of the rows that are asked for."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Column, ColumnType, Floats, Ints, Mask


class CodedColumn(Column):
    """Each value is (base + code) / 10^exponent. With `has_missing`, the least code of the type is a missing value."""

    def __init__(
        self, type: ColumnType, codes: NDArray[Any], base: float, exponent: int, has_missing: bool = False
    ) -> None:
        self.type, self.levels = type, ()
        self.codes, self.base, self.exponent, self.has_missing = codes, base, exponent, has_missing

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        return self.decoded(self.codes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | Ints | Mask) -> Column:
        return Column(self.type, self.values[rows] if "values" in vars(self) else self.decoded(self.codes[rows]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.type, self.values)

    def decoded(self, codes: NDArray[Any], out: Floats | None = None) -> Floats:
        """Both operands of the division are exact, so it rounds as reading the decimal does."""
        values = np.empty(codes.shape) if out is None else out
        values[...] = codes
        if self.base:
            values += self.base
        if self.exponent > 0:
            values /= 10.0**self.exponent
        elif self.exponent < 0:
            values *= 10.0**-self.exponent
        if self.has_missing:
            values[codes == np.iinfo(codes.dtype).min] = np.nan
        return values


def copy_rows(column: Column, rows: slice | Ints, out: Floats) -> None:
    if isinstance(column, CodedColumn):
        column.decoded(column.codes[rows], out)
    else:
        out[...] = column.values[rows]


def extremes(column: Column) -> tuple[float, float]:
    """The least value and the greatest, which are NaN where a number is missing."""
    if not isinstance(column, CodedColumn):
        return column.values.min(), column.values.max()
    low, high = column.decoded(np.array([column.codes.min(), column.codes.max()]))
    return low, low if np.isnan(low) else high
