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

# An argument is a number, a datetime column (in microseconds), anything, a whole number that counts the columns,
# or a constant: numbers in ascending order, TRUE or FALSE, texts, or a level.
Parameter = Literal["number", "datetime", "any", "width", "ascending", "flag", "texts", "level"]
# `same` is the argument's type, `factor` its values as categories, and `basis` several columns.
# `calendar` is a category as a term, and a number inside another function. `bins` are categories, known by number.
# `smooth` marks its argument as one of a smooth term's, which gives the design no column.
# An `offset` is added to the linear predictor with no coefficient. A `condition` is true or false.
# A `choice` has the type of its alternatives, and a `list` of constants is only ever an argument.
Result = Literal[
    "number", "same", "factor", "calendar", "bins", "basis", "smooth", "offset", "condition", "choice", "list"
]


@dataclass(frozen=True)
class Function:
    """A row of `FUNCTIONS`. A fitted `transform` takes the place of `compute`. The first parameter is `x`.

    `domain` tells the user what the argument must be. A function with an `inverse` may stand around the response.
    A `variadic` one takes any number of arguments in the place of `x`.
    """

    compute: Callable[..., Any] = lambda x: x
    parameters: dict[str, Parameter] = field(default_factory=lambda: {"x": "number"})
    result: Result = "number"
    transform: type[Transform] | None = None
    domain: str = ""
    inverse: Callable[[Floats], Floats] | None = None
    optional: tuple[str, ...] = ()
    variadic: bool = False

    def bind(self, call: Node) -> dict[str, Node] | None:
        """A call's arguments by parameter, or None if they don't match. Any but the first may be given by keyword."""
        keywords = [operand for operand in call.operands if operand.kind == "keyword"]
        bound = {keyword.text: keyword.operands[0] for keyword in keywords}
        if call.operands[0].kind == "keyword" or len(bound) < len(keywords) or set(bound) - {*[*self.parameters][1:]}:
            return None
        positional = [operand for operand in call.operands if operand.kind != "keyword"]
        positional = positional[:1] if self.variadic else positional
        free = [name for name in self.parameters if name not in bound]
        bound |= zip(free, positional, strict=False)
        lacking = set(self.parameters) - set(bound) - set(self.optional)
        return None if lacking or len(positional) > len(free) else bound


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
    "ns": Function(
        parameters={"x": "number", "df": "width", "knots": "ascending", "Boundary.knots": "ascending"},
        optional=("df", "knots", "Boundary.knots"),
        result="basis",
        transform=Spline,
    ),
    "cut": Function(
        parameters={"x": "number", "breaks": "ascending", "labels": "texts", "include.lowest": "flag", "right": "flag"},
        optional=("labels", "include.lowest", "right"),
        result="bins",
        domain="a number within its breaks",
    ),
    "relevel": Function(parameters={"x": "any", "ref": "level"}, result="factor"),
    "ifelse": Function(parameters={"x": "number", "yes": "any", "no": "any"}, result="choice"),
    "pmin": Function(np.minimum, {"x": "number", "na.rm": "flag"}, optional=("na.rm",), variadic=True),
    "pmax": Function(np.maximum, {"x": "number", "na.rm": "flag"}, optional=("na.rm",), variadic=True),
    "c": Function(result="list"),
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


def tolerates_missing(node: Node) -> bool:
    """Whether it may have a value in a row that lacks one of its columns."""
    return any(
        (inner.kind in ("call", "keyword") and inner.text in ("is.na", "ifelse", "na.rm"))
        or not {"&", "|", "%in%"}.isdisjoint(inner.operators)
        for inner in node.walk()
    )
