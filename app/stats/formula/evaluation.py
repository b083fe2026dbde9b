"""The value of a variable in each row. Where it has none, it is NaN or infinite; callers silence NumPy's warnings."""

from typing import Any

import numpy as np

from app.columns import Column, Frame
from app.stats.formula import functions
from app.stats.formula.transforms import ZONE, TransformState
from app.stats.formula.tree import Node


def evaluate(node: Node, frame: Frame, transforms: TransformState) -> Any:
    """Numbers, with 0 and 1 for a condition and days since 1970 for a datetime. A basis has a row per column."""
    match node.kind:
        case "name":
            column = frame[node.text]
            return column.values / functions.MICROSECONDS_A_DAY if column.type == "datetime" else column.values
        case "number":
            return float(node.text)
        case "truth":
            return float(node.text == "TRUE")
        case "call":
            return _call(node, frame, transforms)
        case "chain":
            return _chain(node, frame, transforms)
    inner = evaluate(node.operands[0], frame, transforms)
    if node.text == "!":
        return _condition("==", inner, 0.0)
    return -inner if node.text == "-" else inner


def categories(node: Node, frame: Frame, transforms: TransformState) -> Column:
    """A categorical variable, as a column of text or of numbers."""
    while node.kind == "group" or functions.returns(node, "same", "factor", "smooth"):
        node = node.operands[0]
    if node.kind == "name":
        return frame[node.text]
    condition = node.text == "!" or any(operator in functions.CONDITIONS for operator in node.operators)
    condition = condition or functions.returns(node, "condition")
    return Column("boolean" if condition else "number", evaluate(node, frame, transforms))


def _call(node: Node, frame: Frame, transforms: TransformState) -> Any:
    function, first = functions.FUNCTIONS[node.text], node.operands[0]
    if function.transform:
        return transforms[str(node)](evaluate(first, frame, transforms))
    if node.text == "is.na":
        return _is_missing(categories(first, frame, transforms))
    if len(node.operands) == 1:  # Matching arguments to parameters would slow a single prediction.
        return function.compute(_argument(first, function.parameters["x"], frame, transforms))
    return function.compute(*(_argument(*argument, frame, transforms) for argument in function.arguments(node)))


def _is_missing(column: Column) -> Any:
    """A level that the model has not seen is no gap."""
    return (column.values == -1 if column.type == "text" else np.isnan(column.values)) + 0.0


def _argument(node: Node, kind: functions.Parameter, frame: Frame, transforms: TransformState) -> Any:
    if kind != "datetime":
        return evaluate(node, frame, transforms)
    return transforms[ZONE](frame[node.text].values) if ZONE in transforms else frame[node.text].values


def _chain(node: Node, frame: Frame, transforms: TransformState) -> Any:
    if node.operands[0].kind == "string" or node.operands[1].kind == "string":
        name, text = sorted(node.operands, key=lambda operand: operand.kind)
        column = frame[name.text]
        same = np.array([*(level == text.text for level in column.levels), np.nan])[np.maximum(column.values, -1)]
        return same if node.operators == ("==",) else 1 - same
    value = evaluate(node.operands[0], frame, transforms)
    for operator, operand in zip(node.operators, node.operands[1:], strict=True):
        other = evaluate(operand, frame, transforms)
        if operator in functions.ARITHMETIC:
            value = functions.ARITHMETIC[operator](value, other)
        else:
            value = _condition(operator, value, other)
    return value


def _condition(operator: str, left: Any, right: Any) -> Any:
    """0 or 1, and NaN where either side has no value."""
    return functions.CONDITIONS[operator](left, right) + (0 * left + 0 * right)
