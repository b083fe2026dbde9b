"""The values that a design was trained on, and those that it can score at all."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.columns import Floats, Frame, Mask
from app.stats.design.filling import Filled
from app.stats.design.variables import FittedVariable, Input


class Limits:
    """`ranged` are the inputs that count as numbers, and `smoothed` the variables that are arguments of smooths."""

    def __init__(self, ranged: Sequence[Input], variables: Sequence[FittedVariable], smoothed: Sequence[int]) -> None:
        self._names = [known.name for known in ranged]
        self._categorical = [index for index, variable in enumerate(variables) if variable.levels]
        limits = [(known.low, known.high) for known in ranged] + [(0, np.inf)] * len(self._categorical)
        self._low, self._high = np.array(limits, np.float64).reshape(-1, 2).T[:, :, None].copy()
        checked = sorted({*self._categorical, *smoothed})
        self._places = {index: place for place, index in enumerate(checked)}
        floors = [0 if variables[index].levels else np.finfo(np.float64).min for index in checked]
        self._floors = np.array(floors, np.float64)[:, None]

    def stack(self, frame: Frame, values: Sequence[Any], count: int) -> Floats:
        """A row for each ranged input, and then one of each category's codes."""
        rows = [frame[name].values for name in self._names]
        rows += map(values.__getitem__, self._categorical)
        return np.concatenate(rows or [np.empty(0)]).reshape(-1, count)

    def within(self, stacked: Floats) -> Mask:
        """Whether each input of a `stack` is in its training range, and each category has a known level."""
        within: Mask = (self._low <= stacked) & (stacked <= self._high)
        return within

    def unscorable(self, values: Sequence[Any], results: Floats, filled: Filled | None = None) -> Mask:
        """The rows that lack a level or a smooth's argument that was not filled, or whose result is not finite."""
        bad = ~np.isfinite(results)
        if not self._places:
            return bad
        stacked = np.concatenate([values[index] for index in self._places]).reshape(len(self._places), -1)
        absent = ~((self._floors <= stacked) & (stacked < np.inf))
        for index, rows in filled.excused.items() if filled else ():
            if index in self._places:
                absent[self._places[index]] &= ~rows
        return np.asarray(bad | absent.any(axis=0))
