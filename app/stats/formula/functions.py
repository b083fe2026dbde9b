"""The functions and operators that a formula may use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from app.columns import Floats

MICROSECONDS_A_DAY = 86_400e6

ELEMENTWISE: dict[str, np.ufunc] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
}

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

# The functions that a response may have, each with the way back to the column's units.
UNDO: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log10": lambda values: 10.0**values,
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
}


def _months_since_1970(microseconds: Floats) -> Any:
    times = np.nan_to_num(microseconds).astype(np.int64).astype("datetime64[us]")
    return np.where(np.isnan(microseconds), np.nan, times.astype("datetime64[M]").astype(np.int64))


# In UTC. Weekdays are ISO's, from Monday as 1; 1 January 1970 was a Thursday.
DATE_PARTS: dict[str, Callable[[Floats], Any]] = {
    "year": lambda microseconds: _months_since_1970(microseconds) // 12 + 1970,
    "month": lambda microseconds: _months_since_1970(microseconds) % 12 + 1,
    "weekday": lambda microseconds: (microseconds // MICROSECONDS_A_DAY + 3) % 7 + 1,
    "hour": lambda microseconds: microseconds // 3_600e6 % 24,
}

CATEGORIES = ("C", "factor")
BASES = ("poly", "ns")
FUNCTIONS = ("I", *ELEMENTWISE, *CATEGORIES, "scale", *BASES, *DATE_PARTS)
