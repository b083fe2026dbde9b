"""Where the other inputs are held while a term is drawn, and which interactions count towards it there.

A main effect's own coefficient holds where the inputs that it interacts with are 0, which may be far from any row. So
it is drawn with its interactions, at a typical row: the anchored decomposition of a function.
"""

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from app.columns import Column, Floats, Ints
from app.stats.design.design import Design
from app.stats.design.variables import MISSING, Input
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
    or else the first that is drawn over the inputs themselves.
    """

    def __init__(self, model: Model) -> None:
        design, smooths = model.predictor.design, model.predictor.smooths
        variables = [{part.variable for part in term} for term in design.terms]
        variables += [{design.smoothed[at] for at in term.arguments} for term in (smooths.terms if smooths else ())]
        self.inputs = [
            frozenset(name for at in own for name in design.variables[at].node.columns()) for own in variables
        ]
        by_inputs: dict[frozenset[str], list[int]] = {}
        for term, names in enumerate(self.inputs):
            by_inputs.setdefault(names, []).append(term)

        self.of_term: list[list[int]] = [[] for _ in variables]
        self._taken: set[tuple[int, frozenset[str]]] = set()
        for interaction, names in enumerate(self.inputs[: len(design.terms)]):
            for part in (frozenset(each) for size in (1, 2) if size < len(names) for each in combinations(names, size)):
                terms = by_inputs.get(part, [])
                takers = [term for term in terms if variables[term] <= variables[interaction]]
                takers += [term for term in terms if _is_drawn_over_inputs(design, variables[term])]
                if takers:
                    self.of_term[takers[0]].append(interaction)
                    self._taken.add((interaction, part))

    def is_in_main_effect(self, interaction: int, name: str) -> bool:
        return (interaction, frozenset([name])) in self._taken

    def held(self, term: int) -> set[str]:
        """The inputs on whose typical values the drawing of a term depends."""
        others = {name for interaction in self.of_term[term] for name in self.inputs[interaction]}
        return others - self.inputs[term]


def term_columns(
    design: Design, typical: dict[str, float], axes: list[Axis], points: Floats, terms: list[int]
) -> Floats:
    """These terms' columns, in the solver's scale, at points on the axes. The other inputs are typical."""
    count, inputs = points.shape[1], {known.name: known for known in design.inputs}
    given = {name: np.full(count, value) for name, value in typical.items()}
    for axis, own in zip(axes, points, strict=True):
        if axis.variable is None:
            given[axis.name] = own
        elif (variable := design.variables[axis.variable]).node.kind == "name":
            known = inputs[variable.node.text]
            values = codes_of(known, axis.cells) if variable.values is None else np.append(variable.values, np.nan)
            given[known.name] = values[own.astype(np.int64)]
    variables = design.evaluate({name: column_of(inputs[name], own) for name, own in given.items()})
    for axis, own in zip(axes, points, strict=True):
        if axis.variable is not None:
            variables[axis.variable] = own.astype(np.int64)
    places = places_of(design, terms)
    columns = design.raw_matrix(variables, count).dense()[places]
    return columns if design.scale is None else columns * design.scale[places, None]


def places_of(design: Design, terms: list[int]) -> Ints:
    return np.asarray(np.r_[tuple(design.spans[term] for term in terms)])


def column_of(known: Input, values: Floats) -> Column:
    return Column(known.type, values.astype(np.int32) if known.type == "text" else values, known.levels)


def codes_of(known: Input, levels: list[Any]) -> Floats:
    codes = {level: code for code, level in enumerate(known.levels)}
    return np.array([codes.get(level, MISSING) for level in levels], np.float64)


def _is_drawn_over_inputs(design: Design, variables: set[int]) -> bool:
    """Not so `weekday(at)` or `s(log(x))`, whose places stand for no one value of the input."""
    own = [design.variables[at] for at in variables]
    if variables & set(design.smoothed):
        return len(own) == 1 and own[0].node.operands[0].kind == "name"
    return any(not each.levels for each in own) or all(each.node.kind == "name" for each in own)
