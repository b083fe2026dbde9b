"""Says why a row can't be used or scored."""

import numpy as np

from app.columns import Frame, take
from app.errors import RowError, listed, quoted
from app.stats.design.design import Design
from app.stats.families.base import Family
from app.stats.formula.evaluation import categories, evaluate
from app.stats.formula.functions import FUNCTIONS
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node


@np.errstate(all="ignore")
def explain_row(design: Design, weights: str | None, frame: Frame, row: int) -> RowError:
    """The first thing wrong with a row that has no prediction."""
    alone = take(frame, slice(row, row + 1))
    recoded = design.recoded(alone)
    evaluated, filled = design.filled(recoded)
    excused = [index for index, rows in filled.excused.items() if rows[0]] if filled else []
    lacking = [
        (variable, values)
        for index, (variable, values) in enumerate(zip(design.variables, evaluated, strict=True))
        if variable.lacking(values)[0] and index not in excused
    ]
    suspects = {name for variable, _ in lacking for name in variable.node.columns()}
    for known in (known for known in design.inputs if known.name in suspects):
        if alone[known.name].missing()[0]:
            return {"row": row, "column": known.name, "detail": "The value is missing, and the model needs it."}
        if recoded[known.name].missing()[0]:
            return _unseen(row, known.name, quoted(alone[known.name].cells()[0]), known.levels)
    for variable, values in lacking:
        if not np.isfinite(evaluate(variable.node, recoded, design.transforms)).all():
            return {**undefined(variable.node, recoded, design.transforms, 0), "row": row}
        if variable.levels and values[0] < 0:
            seen = f"{variable.node} = {quoted(categories(variable.node, recoded, design.transforms).cells()[0])}"
            return _unseen(row, variable.node.columns()[0], seen, variable.levels)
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


def _unseen(row: int, column: str, value: str, levels: tuple[str, ...]) -> RowError:
    detail = f"{value} is a category that the model was not trained on. It knows {listed(levels)}."
    return {"row": row, "column": column, "detail": detail}
