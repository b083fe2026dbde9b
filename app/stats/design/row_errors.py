"""Says why a row can't be used or scored."""

from typing import Any

import numpy as np

from app.columns import Column, Frame, Mask, take
from app.errors import RowError, listed, quoted
from app.stats.design.design import Design
from app.stats.design.variables import FittedVariable
from app.stats.families.base import Family
from app.stats.formula.evaluation import categories, evaluate
from app.stats.formula.functions import FUNCTIONS
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node

_BLOCK_ROWS = 4096


class RowExplainer:
    """Gives the first thing wrong with a row that has no prediction.

    A million rows may have a missing value or an unknown level, so those are found for a block of rows at a time.
    """

    def __init__(self, design: Design, weights: str | None, frame: Frame, recoded: Frame, count: int) -> None:
        self._design, self._weights, self._frame, self._recoded, self._count = design, weights, frame, recoded, count
        self._block, self._faults = -1, list[tuple[str, str] | None]()

    def __call__(self, row: int) -> RowError:
        block, place = divmod(row, _BLOCK_ROWS)
        if block != self._block:
            rows = slice(block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, self._count))
            self._faults = _input_faults(
                self._design, take(self._frame, rows), take(self._recoded, rows), rows.stop - rows.start
            )
            self._block = block
        if fault := self._faults[place]:
            return {"row": row, "column": fault[0], "detail": fault[1]}
        return _other_fault(self._design, self._weights, self._frame, take(self._recoded, slice(row, row + 1)), row)


def _lacking(design: Design, recoded: Frame) -> list[tuple[FittedVariable, Any, Mask]]:
    """Each variable with its values, and the rows in which it has none and none is filled in."""
    evaluated, filled = design.filled(recoded)
    excused = filled.excused if filled else {}
    return [
        (variable, values, variable.lacking(values) & ~np.asarray(excused.get(index, False)))
        for index, (variable, values) in enumerate(zip(design.variables, evaluated, strict=True))
    ]


@np.errstate(all="ignore")
def _input_faults(design: Design, frame: Frame, recoded: Frame, count: int) -> list[tuple[str, str] | None]:
    """For each row the first input that is needed, and is missing or unknown: its name, and what to say."""
    suspects: dict[str, Mask] = {}
    for variable, _, rows in _lacking(design, recoded):
        for name in variable.node.columns() if rows.any() else ():
            suspects[name] = rows | suspects.get(name, False)
    faults: list[tuple[str, str] | None] = [None]
    chosen = np.zeros(count, np.int64)
    for known in (known for known in design.inputs if known.name in suspects):
        column, left = frame[known.name], suspects[known.name] & (chosen == 0)
        chosen[left & column.missing()] = len(faults)
        faults.append((known.name, "The value is missing, and the model needs it."))
        unseen = np.flatnonzero(left & ~column.missing() & recoded[known.name].missing())
        _, firsts, which = np.unique(column.values[unseen], return_index=True, return_inverse=True)
        chosen[unseen] = len(faults) + which
        cells = (column[row : row + 1] for row in unseen[firsts].tolist())
        faults += [(known.name, _unseen(quoted(_only_cell(cell)), known.levels)) for cell in cells]
    return [faults[place] for place in chosen.tolist()]


def _only_cell(column: Column) -> Any:
    """`cells` would list all the levels."""
    return column.levels[column.values[0]] if column.type == "text" else column.cells()[0]


@np.errstate(all="ignore")
def _other_fault(design: Design, weights: str | None, frame: Frame, recoded: Frame, row: int) -> RowError:
    """`recoded` is this row alone."""
    alone = take(frame, slice(row, row + 1))
    lacking = [(variable, values) for variable, values, rows in _lacking(design, recoded) if rows[0]]
    for variable, values in lacking:
        if not np.isfinite(evaluate(variable.node, recoded, design.transforms)).all():
            return {**undefined(variable.node, recoded, design.transforms, 0), "row": row}
        if variable.levels and values[0] < 0:
            seen = f"{variable.node} = {quoted(categories(variable.node, recoded, design.transforms).cells()[0])}"
            return {"row": row, "column": variable.node.columns()[0], "detail": _unseen(seen, variable.levels)}
    if weights is not None and weights in frame and frame[weights].values[row] < 0:
        return negative_weight(weights, frame, row)
    sizes = {known.name: abs(alone[known.name].values[0]) for known in design.inputs if known.type == "number"}
    largest = max(sizes, key=lambda name: np.nan_to_num(sizes[name]), default=None)
    return {"row": row, "column": largest, "detail": "The prediction is too large for a number. Check the row's units."}


def undefined(node: Node, frame: Frame, transforms: TransformState, row: int) -> RowError:
    """Names the innermost part of a variable that has no finite value in this row."""
    alone = take(frame, slice(row, row + 1))
    parts = (part for part in node.walk() if part.kind in ("call", "chain") and part.columns())
    innermost = next((part for part in parts if not np.isfinite(evaluate(part, alone, transforms)).all()), node)
    columns = innermost.columns() or node.columns()
    values = ", ".join(f"{name} = {quoted(alone[name].cells()[0])}" for name in columns[:5])
    domain = FUNCTIONS[innermost.text].domain if innermost.kind == "call" else ""
    detail = f"{innermost!s:.200} has no finite value at {values}." + (f" It needs {domain}." if domain else "")
    return {"row": row, "column": columns[0], "detail": detail}


def negative_weight(weights: str, frame: Frame, row: int) -> RowError:
    detail = f"The weight is {frame[weights][row : row + 1].cells()[0]}, and a weight can't be negative."
    return {"row": row, "column": weights, "detail": detail}


def outside_domain(family: Family, response: str, frame: Frame, row: int) -> RowError:
    value = frame[response][row : row + 1].cells()[0]
    rule = "must be above 0. For amounts with zeros, use tweedie" if value == 0 else "can't be negative"
    detail = f"The outcome is {value}, and that of a {family.name} model {rule}."
    return {"row": row, "column": response, "detail": detail}


def _unseen(value: str, levels: tuple[str, ...]) -> str:
    return f"{value} is a category that the model was not trained on. It knows {listed(levels)}."
