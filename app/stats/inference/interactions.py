"""Where the other inputs are held while a term is drawn, and which interactions count towards it there.

A main effect's own coefficient holds where the inputs that it interacts with are 0, which may be far from any row. So
it is drawn with its interactions, at a typical row: the anchored decomposition of a function.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from app.columns import Column, Floats, Ints
from app.stats.design.design import Design
from app.stats.design.variables import MISSING, FittedVariable, Input
from app.stats.formula.functions import returns
from app.stats.formula.tree import Node
from app.stats.models.model import Model
from app.stats.monitoring.input_drift import Bins


class Axis(NamedTuple):
    """The places at which a term is shown: their `values`, and how a reply spells them.

    They are those of the input `name`, or the codes of a category's `variable`.
    """

    name: str
    categorical: bool
    values: Floats
    cells: list[Any]
    variable: int | None = None


def typical_row(model: Model) -> dict[str, float]:
    """Each input's training median, or the code of its first level."""
    return {known.name: _typical(known, model.bins.get(known.name)) for known in model.predictor.design.inputs}


def _typical(known: Input, bins: Bins | None) -> float:
    """With no training rows it is the middle of the range, or 0."""
    if bins:
        return bins.median()
    return (
        (known.low + known.high) / 2
        if known.type in ("number", "datetime") and np.isfinite(known.high - known.low)
        else 0.0
    )


class Interactions:
    """The plain terms of more inputs that each term is drawn with. Terms are counted through the plain, then smooths.

    Of several terms of the same inputs, as `x` and `I(x^2)`, one takes an interaction: that which is a factor of it,
    or else the first that is drawn over the inputs themselves. A smooth surface holds the curve of an input that has no
    term of its own, and so takes that input's interactions.
    """

    def __init__(self, model: Model) -> None:
        design, smooths = model.predictor.design, model.predictor.smooths
        variables = [[part.variable for part in term] for term in design.terms]
        variables += [[design.smoothed[at] for at in term.arguments] for term in (smooths.terms if smooths else ())]
        factors = [{argument_of(design.variables[at].node) for at in own} for own in variables]
        self.inputs = [frozenset(name for node in own for name in node.columns()) for own in factors]
        by_inputs: dict[frozenset[str], list[int]] = {}
        for term, names in enumerate(self.inputs):
            by_inputs.setdefault(names, []).append(term)
        surfaces = [term for term in range(len(design.terms), len(variables)) if len(self.inputs[term]) == 2]

        self.of_term: list[list[int]] = [[] for _ in variables]
        self._takers: dict[tuple[int, frozenset[str]], int] = {}
        for interaction, names in enumerate(self.inputs[: len(design.terms)]):
            for part in (frozenset(each) for size in (1, 2) if size < len(names) for each in combinations(names, size)):
                terms = by_inputs.get(part, [])
                takers = [term for term in terms if factors[term] <= factors[interaction]]
                terms = terms + [term for term in surfaces if self.inputs[term] & names == part]
                takers += [term for term in terms if _is_drawn_over(design, variables[term], part)]
                if takers:
                    self.of_term[takers[0]].append(interaction)
                    self._takers[interaction, part] = takers[0]

    def is_in_main_effect(self, interaction: int, name: str, other_than: int) -> bool:
        """Whether some term `other_than` this one draws the interaction over that input."""
        return self._takers.get((interaction, frozenset([name])), other_than) != other_than

    def held(self, term: int) -> set[str]:
        """The inputs on whose typical values the drawing of a term depends."""
        others = {name for interaction in self.of_term[term] for name in self.inputs[interaction]}
        return others - self.inputs[term]


def term_columns(
    design: Design, typical: dict[str, float], axes: list[Axis], points: Floats, terms: list[int]
) -> Floats:
    """These terms' columns, in the solver's scale, at points on the axes."""
    places = places_of(design, terms)
    columns = design.raw_matrix(variables_at(design, typical, axes, points), points.shape[1]).dense()[places]
    return columns if design.scale is None else columns * design.scale[places, None]


def variables_at(design: Design, typical: dict[str, float], axes: list[Axis], points: Floats) -> list[Any]:
    """The design's variables at points on the axes. The other inputs are typical."""
    count, inputs = points.shape[1], {known.name: known for known in design.inputs}
    given = {name: np.full(count, value) for name, value in typical.items()}
    for axis, own in zip(axes, points, strict=True):
        if axis.variable is None:
            given[axis.name] = own
        elif name := input_of((variable := design.variables[axis.variable]).node):
            numbers = variable.values
            values = _codes_of(inputs[name], variable.levels) if numbers is None else np.append(numbers, np.nan)
            given[name] = values[own.astype(np.int64)]
    variables, _ = design.filled({name: column_of(inputs[name], own) for name, own in given.items()})
    for axis, own in zip(axes, points, strict=True):
        if axis.variable is not None:
            variables[axis.variable] = own.astype(np.int64)
    return variables


def places_of(design: Design, terms: list[int]) -> Ints:
    return np.asarray(np.r_[tuple(design.spans[term] for term in terms)])


def column_of(known: Input, values: Floats) -> Column:
    return Column(known.type, values.astype(np.int32) if known.type == "text" else values, known.levels)


def argument_of(node: Node) -> Node:
    """What a smooth is a function of. Any other variable is its own."""
    return node.operands[0] if returns(node, "smooth") else node


def input_of(node: Node) -> str | None:
    """The input whose own values a variable has, as `x`, `C(x)` and `s(x)` do."""
    while returns(node, "smooth", "factor"):
        node = node.operands[0]
    return node.text if node.kind == "name" else None


def is_category(variable: FittedVariable) -> bool:
    """A date's part is one, even where a smooth takes it as a number."""
    return bool(variable.levels) or returns(argument_of(variable.node), "calendar")


def _codes_of(known: Input, levels: tuple[str, ...]) -> Floats:
    codes = {level: code for code, level in enumerate(known.levels)}
    return np.array([codes.get(level, MISSING) for level in levels], np.float64)


def _is_drawn_over(design: Design, variables: list[int], inputs: frozenset[str]) -> bool:
    """Not so `weekday(at)` or `s(hour(at))`, whose places stand for no one value of the input."""
    own = [design.variables[at] for at in variables]
    if variables[0] in design.smoothed:
        reading = [each for each in own if inputs.intersection(each.node.columns())]
        return len(own) <= 2 and all(input_of(each.node) or not is_category(each) for each in reading)
    return any(not each.levels for each in own) or all(input_of(each.node) for each in own)
