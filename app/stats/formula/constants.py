"""Arguments that are written out in a formula, such as `c(0, 18, Inf)` and `6:8`, and the bins of `cut`."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from app.columns import Floats, number_text
from app.stats.formula.functions import FUNCTIONS
from app.stats.formula.tree import Node

MAX_VALUES = 10_000

Constants = tuple[float | str, ...]


@lru_cache(maxsize=1024)
def constants(node: Node) -> Constants | None:
    """The values of a literal, of `c(...)` or of a range of whole numbers. None for anything else."""
    if node.kind in ("string", "number", "truth"):
        return (node.text if node.kind == "string" else float({"TRUE": "1", "FALSE": "0"}.get(node.text, node.text)),)
    parts = [constants(operand) for operand in node.operands]
    values = tuple(value for part in parts for value in part or ())
    if not parts or None in parts or len(values) > MAX_VALUES:
        return None
    if node.kind == "group" or (node.kind, node.text) == ("call", "c"):
        return values
    numbers = [value for value in values if isinstance(value, float)]
    if len(numbers) < len(values):
        return None
    if node.kind == "prefix" and node.text in "+-":
        return tuple(-number if node.text == "-" else number for number in numbers)
    if node.operators == (":",) and len(numbers) == 2 and all(number.is_integer() for number in numbers):
        low, high = int(min(numbers)), int(max(numbers))
        return tuple(map(float, range(low, high + 1))) if high - low < MAX_VALUES else None
    return None


def argument(call: Node, name: str) -> Constants:
    """The values of a checked call's constant argument, and none where it is not given."""
    node = (FUNCTIONS[call.text].bind(call) or {}).get(name)
    return () if node is None else constants(node) or ()


def level_text(value: float | str) -> str:
    return value if isinstance(value, str) else str(value).title() if np.isinf(value) else number_text(value)


@dataclass(frozen=True)
class Bins:
    """R's `cut`: intervals that hold their `right` end or else their left, and with `closed` the outermost both."""

    breaks: Floats
    right: bool
    closed: bool
    labels: Constants

    def __call__(self, x: Floats) -> Floats:
        """The number of each value's interval, or NaN."""
        places = self.breaks.searchsorted(x, side="left" if self.right else "right") - 1
        if self.closed:
            places[x == self.breaks[0 if self.right else -1]] = 0 if self.right else len(self.breaks) - 2
        return np.where((places >= 0) & (places < len(self.breaks) - 1), places, np.nan)

    def label(self, place: int) -> str:
        if self.labels:
            return level_text(self.labels[place])
        opening = "(" if self.right and not (self.closed and place == 0) else "["
        closing = "]" if self.right or (self.closed and place == len(self.breaks) - 2) else ")"
        return opening + ",".join(map(level_text, self.breaks[place : place + 2].tolist())) + closing


@lru_cache(maxsize=1024)
def bins_of(call: Node) -> Bins:
    right, closed = argument(call, "right") != (0.0,), argument(call, "include.lowest") == (1.0,)
    return Bins(np.sort(np.array(argument(call, "breaks"), np.float64)), right, closed, argument(call, "labels"))
