"""Values for the variables of rows that lack an input, or have a level that no training row had.

A number takes its training mean. A category takes the level that training gave to missing values, where there is one,
and else the average of its levels. The arguments of smooths are left as they are, as each has a rule of its own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from app.columns import Frame, Mask
from app.stats.design.variables import MISSING, UNSEEN, FittedVariable, Input


class Filled(NamedTuple):
    """`missing` and `unseen` have a row for each input. `excused` marks, by variable, the rows that are filled.

    In the `pooled` rows some category still has a negative code, which stands for its average level.
    """

    missing: Mask
    unseen: Mask
    excused: dict[int, Mask]
    pooled: Mask


class Filler:
    def __init__(
        self, inputs: Sequence[Input], variables: Sequence[FittedVariable], learns_missing: bool, pools_levels: bool
    ) -> None:
        self._variables, self._learns_missing, self._pools_levels = variables, learns_missing, pools_levels
        self._names = [known.name for known in inputs]
        places = {name: place for place, name in enumerate(self._names)}
        self._inputs_of = [[places[name] for name in variable.node.columns()] for variable in variables]
        self._coded = [index for index, variable in enumerate(variables) if variable.values is not None]
        floors = [0 if known.type == "text" else -np.inf for known in inputs] + [0] * len(self._coded)
        self._floors = np.array(floors, np.float64)[:, None]

    def fill(self, frame: Frame, values: list[Any]) -> Filled | None:
        """Replaces items of `values`, the variables of this recoded frame. None where no row lacks anything."""
        checked = [frame[name].values for name in self._names] + [values[index] for index in self._coded]
        stacked = np.concatenate(checked).reshape(len(checked), -1)
        known = stacked >= self._floors
        if np.count_nonzero(known) == known.size:
            return None
        lacking = ~known[: len(self._names)]
        new = lacking & (stacked[: len(self._names)] == UNSEEN)
        missing, new = lacking & ~new & self._learns_missing, new & self._pools_levels
        filled = Filled(missing, new.copy(), {}, np.zeros(known.shape[1], bool))
        touched = set(np.flatnonzero(lacking.any(axis=1)).tolist())
        for index, (variable, inputs) in enumerate(zip(self._variables, self._inputs_of, strict=True)):
            if variable.values is None and touched.isdisjoint(inputs):
                continue
            absent = variable.lacking(values[index])
            if not absent.any():
                continue
            by_missing, by_level = absent & missing[inputs].any(axis=0), absent & new[inputs].any(axis=0)
            if variable.values is not None and self._pools_levels:
                by_level |= values[index] == UNSEEN
                filled.unseen[inputs] |= values[index] == UNSEEN
            filled.excused[index] = by_missing | by_level
            values[index] = _filled(variable, values[index], by_missing, filled.excused[index])
            if variable.levels and variable.average is not None:
                filled.pooled[filled.excused[index] & (values[index] < 0)] = True
        return filled


def _filled(variable: FittedVariable, values: Any, by_missing: Mask, excused: Mask) -> Any:
    if variable.missing_level:
        return np.where(by_missing & (values == MISSING), len(variable.levels) - 1, values)
    if variable.levels or variable.average is None:
        return values
    return np.where(excused, variable.average if values.ndim == 1 else variable.average[:, None], values)
