"""What a design knows of its inputs, and of the variables that are made from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from app.columns import Column, ColumnType, Field, Floats, Frame, Ints, Mask, folded, normal_text
from app.stats.formula.evaluation import categories, evaluate
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node

# The codes of a category that has no value, and of one whose level no training row had.
MISSING, UNSEEN = -1, -2
MISSING_LEVEL = "NA"


@dataclass(frozen=True)
class Input:
    """A column that the formula uses, with its levels or its range in the training rows.

    `missing_share` is the share of those rows that lacked it.
    """

    name: str
    type: ColumnType
    levels: tuple[str, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    missing_share: float = 0.0

    def field(self) -> Field:
        return Field(self.name, self.type, self.levels)

    def recoded(self, column: Column) -> Column:
        """Text as codes into this input's levels. With no exact match, the only one that folds alike will do."""
        if column.levels is self.levels or column.levels == self.levels:
            return column
        exact, alike = self._codes
        codes = [
            exact[level] if level in exact else alike.get(folded(normal_text(level)), UNSEEN) for level in column.levels
        ]
        return Column("text", np.array([*codes, MISSING])[column.values], self.levels)

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        alike: dict[str, int] = {}
        for code, level in enumerate(self.levels):
            alike[folded(level)] = UNSEEN if folded(level) in alike else code
        return {level: code for code, level in enumerate(self.levels)}, alike


@dataclass(frozen=True)
class FittedVariable:
    """A variable as fitted: `width` columns of numbers, or a category with `levels`, and their `values` if not text.

    With `missing_level`, the last level is that of the rows that lack it. `average` stands in for a missing value:
    the mean of each column, or the share of each level.
    """

    node: Node
    width: int = 1
    levels: tuple[str, ...] = ()
    values: Floats | None = None
    missing_level: bool = False
    average: Floats | None = None

    def evaluate(self, frame: Frame, transforms: TransformState) -> Any:
        """Numbers, or a category's codes, which are negative where it has no known level."""
        if not self.levels:
            return evaluate(self.node, frame, transforms)
        column = categories(self.node, frame, transforms)
        seen = column.values
        if self.values is None:
            if column.levels == self.levels[: len(self.levels) - self.missing_level]:
                return seen
            return np.array([*(self._codes.get(level, UNSEEN) for level in column.levels), UNSEEN, MISSING])[seen]
        codes = self.values.searchsorted(seen, sorter=self._order)
        if self._order is not None:
            codes = self._order.take(codes, mode="clip")
        unknown = self.values.take(codes, mode="clip") != seen if len(self.values) else np.ones(len(seen), bool)
        if np.count_nonzero(unknown):
            codes[unknown] = np.where(np.isfinite(seen[unknown]), UNSEEN, MISSING)
        return codes

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels[: len(self.levels) - self.missing_level])}

    @cached_property
    def _order(self) -> Ints | None:
        """That of the `values`, where `relevel` has moved one."""
        return None if self.values is None or (np.diff(self.values) > 0).all() else np.argsort(self.values)

    def lacking(self, values: Any) -> Mask:
        """The rows in which the result of `evaluate` is no value."""
        absent: Mask = values < 0 if self.levels else ~np.isfinite(values)
        return absent if absent.ndim == 1 else np.asarray(absent.any(axis=0))


class Part(NamedTuple):
    """A variable in a term. A category gets a column for each level from `first` on: 1 leaves out the reference."""

    variable: int
    first: int = 0
