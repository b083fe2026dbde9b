"""The value of a variable in each row. Where it has none, it is NaN or infinite; callers silence NumPy's warnings."""

from typing import Any

import numpy as np

from app.columns import Column, Frame
from app.stats.formula import functions
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node


def evaluate(node: Node, frame: Frame, learnt: TransformState) -> Any:
    """Numbers, with 0 and 1 for a condition and days since 1970 for a datetime. A basis has a row per column."""
    match node.kind:
        case "name":
            column = frame[node.text]
            return column.values / functions.MICROSECONDS_A_DAY if column.type == "datetime" else column.values
        case "number":
            return float(node.text)
        case "truth":
            return float(node.text == "TRUE")
        case "call" if node.text in functions.DATE_PARTS:
            return functions.DATE_PARTS[node.text](frame[node.operands[0].text].values)
        case "chain":
            return _chain(node, frame, learnt)
    inner = evaluate(node.operands[0], frame, learnt)
    if node.text in functions.ELEMENTWISE:
        result = functions.ELEMENTWISE[node.text](inner)
        return result + 0 * inner if node.text == "exp" else result  # exp(log(0)) must not hide its infinity
    if node.text in ("scale", *functions.BASES):
        return learnt[str(node)](inner)
    if node.text == "!":
        return _condition("==", inner, 0.0)
    return -inner if node.text == "-" else inner


def categories(node: Node, frame: Frame, learnt: TransformState) -> Column:
    """A categorical variable, as a column of text or of numbers."""
    while node.kind == "group" or (node.kind == "call" and node.text in ("I", *functions.CATEGORIES)):
        node = node.operands[0]
    if node.kind == "name":
        return frame[node.text]
    condition = node.text == "!" or any(operator in functions.CONDITIONS for operator in node.operators)
    return Column("boolean" if condition else "number", evaluate(node, frame, learnt))


def _chain(node: Node, frame: Frame, learnt: TransformState) -> Any:
    if node.operands[0].kind == "string" or node.operands[1].kind == "string":
        name, text = sorted(node.operands, key=lambda operand: operand.kind)
        column = frame[name.text]
        same = np.array([*(level == text.text for level in column.levels), np.nan])[np.maximum(column.values, -1)]
        return same if node.operators == ("==",) else 1 - same
    value = evaluate(node.operands[0], frame, learnt)
    for operator, operand in zip(node.operators, node.operands[1:], strict=True):
        other = evaluate(operand, frame, learnt)
        if operator in functions.ARITHMETIC:
            value = functions.ARITHMETIC[operator](value, other)
        else:
            value = _condition(operator, value, other)
    return value


def _condition(operator: str, left: Any, right: Any) -> Any:
    """0 or 1, and NaN where either side has no value."""
    return functions.CONDITIONS[operator](left, right) + (0 * left + 0 * right)
