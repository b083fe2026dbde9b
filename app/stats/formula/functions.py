"""The functions and operators that a formula may use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from app.columns import Floats
from app.stats.formula.transforms import Polynomial, Scale, Spline, Transform
from app.stats.formula.tree import Node

MICROSECONDS_A_DAY = 86_400e6

ARITHMETIC: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}

CONDITIONS: dict[str, np.ufunc] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}

# An argument is a number, a datetime column (in microseconds), anything, or a whole number that counts the columns.
Parameter = Literal["number", "datetime", "any", "width"]
# `same` is the argument's type, `factor` its values as categories, and `basis` several columns.
# `calendar` is a category as a term, and a number inside another function.
# `smooth` marks its argument as one of a smooth term's, which gives the design no column.
# An `offset` is added to the linear predictor with no coefficient. A `condition` is true or false.
Result = Literal["number", "same", "factor", "calendar", "basis", "smooth", "offset", "condition"]


@dataclass(frozen=True)
class Function:
    """A row of `FUNCTIONS`. A fitted `transform` takes the place of `compute`. The first parameter is `x`.

    `domain` tells the user what the argument must be. A function with an `inverse` may stand around the response.
    """

    compute: Callable[..., Any] = lambda x: x
    parameters: dict[str, Parameter] = field(default_factory=lambda: {"x": "number"})
    result: Result = "number"
    transform: type[Transform] | None = None
    domain: str = ""
    inverse: Callable[[Floats], Floats] | None = None

    def arguments(self, call: Node) -> list[tuple[Node, Parameter]]:
        """A call's arguments in the order of the parameters. Any but the first may be given by keyword."""
        positional, named = [call.operands[0]], {}
        for operand in call.operands[1:]:
            if operand.kind == "keyword" and operand.text in [*self.parameters][1:] and operand.text not in named:
                named[operand.text] = operand.operands[0]
            else:
                positional.append(operand)
        return [(named.get(name) or positional.pop(0), kind) for name, kind in self.parameters.items()]


def _months_since_1970(microseconds: Floats) -> Any:
    times = np.nan_to_num(microseconds).astype(np.int64).astype("datetime64[us]")
    return np.where(np.isnan(microseconds), np.nan, times.astype("datetime64[M]").astype(np.int64))


FUNCTIONS: dict[str, Function] = {
    "I": Function(parameters={"x": "any"}, result="same"),
    "log": Function(np.log, domain="a number above 0", inverse=np.exp),
    "log1p": Function(np.log1p, domain="a number above -1", inverse=np.expm1),
    "log2": Function(np.log2, domain="a number above 0"),
    "log10": Function(np.log10, domain="a number above 0", inverse=lambda y: 10.0**y),
    "exp": Function(lambda x: np.exp(x) + 0 * x),  # exp(log(0)) must not hide its infinity
    "sqrt": Function(np.sqrt, domain="a number of 0 or more", inverse=lambda y: np.maximum(y, 0) ** 2),
    "abs": Function(np.abs),
    "C": Function(parameters={"x": "any"}, result="factor"),
    "factor": Function(parameters={"x": "any"}, result="factor"),
    "scale": Function(transform=Scale),
    "poly": Function(parameters={"x": "number", "degree": "width"}, result="basis", transform=Polynomial),
    "ns": Function(parameters={"x": "number", "df": "width"}, result="basis", transform=Spline),
    "s": Function(parameters={"x": "any"}, result="smooth"),
    "offset": Function(result="offset"),
    "is.na": Function(parameters={"x": "any"}, result="condition"),
    # In UTC. Weekdays are ISO's, from Monday as 1; 1 January 1970 was a Thursday.
    "year": Function(lambda time: _months_since_1970(time) // 12 + 1970, {"x": "datetime"}),
    "month": Function(lambda time: _months_since_1970(time) % 12 + 1, {"x": "datetime"}, "calendar"),
    "weekday": Function(lambda time: (time // MICROSECONDS_A_DAY + 3) % 7 + 1, {"x": "datetime"}, "calendar"),
    "hour": Function(lambda time: time // 3_600e6 % 24, {"x": "datetime"}, "calendar"),
}


def returns(node: Node, *results: Result) -> bool:
    """Whether the node calls a function with one of these results."""
    return node.kind == "call" and FUNCTIONS[node.text].result in results


def fitted_calls(node: Node) -> list[Node]:
    """The calls within a node whose function is fitted to the training rows, innermost first."""
    return [inner for inner in node.walk() if inner.kind == "call" and FUNCTIONS[inner.text].transform]


def tolerates_gaps(node: Node) -> bool:
    """Whether it may have a value in a row that lacks one of its columns."""
    return any(
        (inner.kind == "call" and inner.text in ("is.na", "ifelse"))
        or not {"&", "|", "%in%"}.isdisjoint(inner.operators)
        for inner in node.walk()
    )
