"""The value of a variable in each row. Where it has none, it is NaN or infinite; callers silence NumPy's warnings."""

from functools import reduce
from typing import Any

import numpy as np

from app.columns import Column, Frame
from app.stats.formula import functions
from app.stats.formula.constants import argument, bins_of, constants
from app.stats.formula.transforms import ZONE, TransformState
from app.stats.formula.tree import Node

_SKIPPING_MISSING: dict[str, np.ufunc] = {"pmin": np.fmin, "pmax": np.fmax}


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
    node = unwrapped(node)
    if node.kind == "name":
        return frame[node.text]
    if node.kind == "string":
        return Column("text", np.zeros(1, np.int32), [node.text])
    if functions.returns(node, "choice"):
        return _choice(node, frame, transforms)
    condition = node.text == "!" or functions.returns(node, "condition")
    condition = condition or any(sign in functions.CONDITIONS or sign == "%in%" for sign in node.operators)
    return Column("boolean" if condition or node.kind == "truth" else "number", evaluate(node, frame, transforms))


def unwrapped(node: Node) -> Node:
    """Without the brackets and functions around it that leave its values as they are."""
    while node.kind == "group" or functions.returns(node, "same", "factor", "smooth"):
        node = node.operands[0]
    return node


def _call(node: Node, frame: Frame, transforms: TransformState) -> Any:
    function, first = functions.FUNCTIONS[node.text], node.operands[0]
    if function.transform:
        return transforms[str(node)](evaluate(first, frame, transforms))
    if function.result == "condition":
        return _is_missing(categories(first, frame, transforms))
    if function.result == "bins":
        return bins_of(node)(evaluate(first, frame, transforms))
    if function.result == "choice":
        chosen = _choice(node, frame, transforms)
        return np.where(chosen.values < 0, np.nan, chosen.values) if chosen.type == "text" else chosen.values
    if function.variadic:
        values = [evaluate(operand, frame, transforms) for operand in node.operands if operand.kind != "keyword"]
        skips_missing = len(values) < len(node.operands) and argument(node, "na.rm") == (1.0,)
        return reduce(_SKIPPING_MISSING[node.text] if skips_missing else function.compute, values)
    if len(node.operands) == 1 or function.result == "factor":  # Binding would slow a single prediction.
        return function.compute(_argument(first, function.parameters["x"], frame, transforms))
    bound, kinds = function.bind(node) or {}, function.parameters
    return function.compute(
        *(_argument(bound[name], kinds[name], frame, transforms) for name in kinds if name in bound)
    )


def _choice(call: Node, frame: Frame, transforms: TransformState) -> Column:
    """`ifelse`, which has no value where its condition has none."""
    arguments = functions.FUNCTIONS[call.text].bind(call) or {}
    condition = evaluate(arguments["x"], frame, transforms)
    yes, no = (categories(arguments[name], frame, transforms) for name in ("yes", "no"))
    if yes.type != "text":
        days = [
            own.values / functions.MICROSECONDS_A_DAY if own.type == "datetime" else own.values for own in (yes, no)
        ]
        both_boolean = yes.type == no.type == "boolean"
        return Column("boolean" if both_boolean else "number", np.where(condition, days[0], days[1]) + 0 * condition)
    codes = {level: code for code, level in enumerate(dict.fromkeys([*yes.levels, *no.levels]))}
    recoded = np.array([*map(codes.__getitem__, no.levels), -2, -1])[no.values]
    return Column("text", np.where(np.isnan(condition), -1, np.where(condition, yes.values, recoded)), list(codes))


def _is_missing(column: Column) -> Any:
    """A level that the model has not seen is not missing."""
    return (column.values == -1 if column.type == "text" else np.isnan(column.values)) + 0.0


def _argument(node: Node, kind: functions.Parameter, frame: Frame, transforms: TransformState) -> Any:
    if kind != "datetime":
        return evaluate(node, frame, transforms)
    return transforms[ZONE](frame[node.text].values) if ZONE in transforms else frame[node.text].values


def _chain(node: Node, frame: Frame, transforms: TransformState) -> Any:
    if node.operators[0] == "%in%":
        return _is_among(node, frame, transforms)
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


def _is_among(node: Node, frame: Frame, transforms: TransformState) -> Any:
    """As in R, a missing value is among nothing. A level that the model has not seen has no answer, as with `==`."""
    values = constants(node.operands[1]) or ()
    if not isinstance(values[0], str):
        return np.isin(evaluate(node.operands[0], frame, transforms), values) + 0.0
    column = categories(node.operands[0], frame, transforms)
    return np.array([*(level in values for level in column.levels), np.nan, 0.0])[column.values]


def _condition(operator: str, left: Any, right: Any) -> Any:
    """0 or 1, and NaN where either side has no value, unless the other decides alone: false for &, true for |."""
    result = functions.CONDITIONS[operator](left, right) + (0 * left + 0 * right)
    if operator == "&":
        return np.where((left == 0) | (right == 0), 0.0, result)
    return np.where((np.abs(left) > 0) | (np.abs(right) > 0), 1.0, result) if operator == "|" else result
