"""Checks of a call's constant arguments, and how to tell the user what a function takes."""

import math

from app.stats.formula.constants import argument, constants
from app.stats.formula.functions import FUNCTIONS, Parameter
from app.stats.formula.tree import Node

_USAGES = {
    "ns": "Write ns(x, df), where df is a whole number of 1 or more, or ns(x, knots = c(10, 20)).",
    "cut": "Write cut(x, c(0, 18, 65, Inf)), with two or more different breaks. It also takes one of `labels` for each "
    "interval, and TRUE or FALSE for `right` and `include.lowest`.",
    "relevel": 'Write relevel(x, "level"), where x is text or a category such as factor(k).',
    "ifelse": "Write ifelse(condition, yes, no), where yes and no are both numbers or both text.",
    "pmin": "Write pmin(a, b, ...). It also takes na.rm = TRUE.",
    "pmax": "Write pmax(a, b, ...). It also takes na.rm = TRUE.",
    "c": "c(...) lists constants, for %in%, the breaks of cut() or the knots of ns().",
}


def usage(name: str) -> str:
    parameters = FUNCTIONS[name].parameters
    if name in _USAGES or len(parameters) == 1:
        return _USAGES.get(name, f"{name}() takes one argument.")
    widths = [f", where {each} is a whole number of 1 or more" for each, kind in parameters.items() if kind == "width"]
    return f"Write {name}({', '.join(parameters)}){''.join(widths)}."


def suits(node: Node, kind: Parameter) -> bool:
    """Whether an argument is the constant that its parameter takes. Any suits a parameter that takes no constant."""
    if kind == "width":
        return node.kind == "number" and float(node.text) >= 1 and float(node.text).is_integer()
    if kind == "flag":
        return node.kind == "truth"
    if kind not in ("ascending", "texts", "level"):
        return True
    values = constants(node)
    if values is None or len(set(values)) < len(values):
        return False
    return len(values) == 1 if kind == "level" else kind == "texts" or not any(isinstance(v, str) for v in values)


def agree(call: Node) -> bool:
    """Whether the constant arguments, each of which suits its parameter, go together."""
    if call.text == "cut":
        breaks, labels = argument(call, "breaks"), argument(call, "labels")
        return len(breaks) >= 2 and len(labels) in (0, len(breaks) - 1)
    if call.text == "ns":
        df, knots, ends = (argument(call, name) for name in ("df", "knots", "Boundary.knots"))
        return bool(df) != bool(knots) and len(ends) in (0, 2) and all(math.isfinite(float(v)) for v in knots + ends)
    return True


def width_of(call: Node) -> int:
    """How many columns a checked call gives."""
    counts = [argument(call, name) for name, kind in FUNCTIONS[call.text].parameters.items() if kind == "width"]
    return next((int(count[0]) for count in counts if count), len(argument(call, "knots")) + 1)
