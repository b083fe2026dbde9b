"""The design that a formula has on some training rows: its inputs, levels and terms."""

from dataclasses import replace
from itertools import product

import numpy as np

from app.columns import Column, Frame, match_name
from app.errors import Invalid, listed, quoted
from app.settings import Settings
from app.stats.design.contrasts import coded_terms
from app.stats.design.design import Design
from app.stats.design.scan import DataScan, too_many_levels
from app.stats.design.variables import MISSING_LEVEL, FittedVariable, Input, Part
from app.stats.formula.constants import argument, bins_of, constants, level_text
from app.stats.formula.evaluation import categories, unwrapped
from app.stats.formula.functions import returns
from app.stats.formula.terms import too_wide
from app.stats.formula.transforms import TransformState
from app.stats.formula.tree import Node
from app.stats.formula.typecheck import Formula, Variable
from app.stats.models.options import ResolvedFit


def learn_design(
    request: ResolvedFit, transforms: TransformState, scan: DataScan, sample: Frame, settings: Settings
) -> Design:
    formula, options = request.formula, request.options
    variables = [_variable(each, index, transforms, scan, sample) for index, each in enumerate(formula.variables)]
    design = Design(formula.intercept, _inputs(formula, scan), variables, coded_terms(formula, variables), transforms)
    design = replace(design, learns_missing=options.missing == "learn", pools_levels=options.unseen == "pool")
    if design.learns_missing:
        design = _with_missing_indicators(design)
    _check_design(design, settings)
    return design if design.filler is None else _with_averages(design, sample)


def _inputs(formula: Formula, scan: DataScan) -> list[Input]:
    """A column with no value at all has no range."""
    assert scan.ranges is not None and scan.levels is not None and scan.missing_counts is not None
    inputs = []
    for field, low, high in zip(formula.inputs, scan.ranges.low.tolist(), scan.ranges.high.tolist(), strict=False):
        known = Input(field.name, field.type, missing_share=scan.missing_counts.get(field.name, 0) / scan.used)
        if field.type == "text":
            known = replace(known, levels=tuple(sorted(scan.levels[field.name] - {None})))
        elif low <= high:
            known = replace(known, low=low, high=high)
        inputs.append(known)
    return inputs


def _variable(
    variable: Variable, index: int, transforms: TransformState, scan: DataScan, sample: Frame
) -> FittedVariable:
    if not variable.categorical:
        return FittedVariable(variable.node, variable.width)
    assert scan.levels is not None
    levels, value_type = sorted(scan.levels[index] - {None}), categories(variable.node, sample, transforms).type
    if variable.type == "text" and len(levels) >= 5 and len(levels) > 0.8 * scan.used:
        detail = f"{quoted(variable.node.label())} has another value in nearly every row, so it can't predict."
        raise Invalid("identifier_column", f"{detail} Take it out of the formula with `- {variable.node}`.")
    missing_level = None in scan.levels[index] and not (levels and returns(variable.node, "smooth"))
    values, names = None, levels
    if value_type != "text":
        column = Column(value_type, np.array([0.0, 1.0] if variable.type == "boolean" else levels))
        values, names = column.values, [*map(_level_name, column.cells())]
        if returns(inner := unwrapped(variable.node), "bins"):
            names = [bins_of(inner).label(int(place)) for place in levels]
    order = _level_order(variable.node, names)
    names = [*(names[place] for place in order), *[MISSING_LEVEL] * missing_level]
    return FittedVariable(variable.node, 1, tuple(names), None if values is None else values[order], missing_level)


def _level_name(cell: object) -> str:
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def _level_order(node: Node, names: list[str]) -> list[int]:
    """As they are, but that `relevel` puts its level first."""
    order = list(range(len(names)))
    for call in (call for call in node.walk() if (call.kind, call.text) == ("call", "relevel")):
        (given,) = argument(call, "ref")
        wanted = level_text(given) if names != ["false", "true"] or isinstance(given, str) else str(bool(given))
        if (name := match_name(wanted, names)) is None:
            detail = f"No training row has {quoted(wanted)} in {call.operands[0]!s:.80}, which holds {listed(names)}."
            raise Invalid("bad_formula", detail)
        order.sort(key=names.index(name).__ne__)
    return order


def _with_missing_indicators(design: Design) -> Design:
    """Adds the term `is.na(x)` for each input that had missing values and gives the design a number."""
    own = [design.variables[part.variable] for term in design.terms for part in term]
    own += [design.variables[index] for index in design.offset_variables]
    numeric = {name for variable in own if not variable.levels for name in variable.node.columns()}
    written = {design.variables[term[0].variable].node for term in design.terms if len(term) == 1}
    variables, terms = [*design.variables], [*design.terms]
    for known in design.inputs:
        node = Node("call", "is.na", (Node("name", known.name),))
        if known.missing_share and known.name in numeric and node not in written:
            terms.append((Part(len(variables), 1),))
            variables.append(FittedVariable(node, 1, ("false", "true"), np.array([0.0, 1.0])))
    return replace(design, variables=variables, terms=terms)


def _with_averages(design: Design, sample: Frame) -> Design:
    variables = [*design.variables]
    for index, values in enumerate(design.evaluate(design.recoded(sample))):
        variable = variables[index]
        if index in design.smoothed:
            continue
        present = values[..., ~variable.lacking(values)]
        if variable.levels:
            sums = np.bincount(present, minlength=len(variable.levels)).astype(np.float64)
        else:
            sums = np.atleast_2d(present).sum(axis=1)
        average = sums / max(present.shape[-1], 1)
        if variable.missing_level and not len(present):
            average[-1] = 1
        variables[index] = replace(variable, average=average)
    return replace(design, variables=variables)


def _check_design(design: Design, settings: Settings) -> None:
    if design.width > settings.max_design_columns:
        widest = max(design.variables, key=lambda variable: len(variable.levels))
        if len(widest.levels) > settings.max_design_columns / 2:
            raise too_many_levels(widest.node, len(widest.levels), settings)
        raise too_wide(f"The formula gives {design.width:,} columns", settings)
    levels = {known.name: known.levels for known in design.inputs}
    for node in (node for variable in design.variables for node in variable.node.walk() if node.kind == "chain"):
        names = [operand.text for operand in node.operands if operand.kind == "name"]
        texts = [value for operand in node.operands for value in constants(operand) or () if isinstance(value, str)]
        for column, text in product(names, texts):
            if text not in levels[column]:
                detail = (
                    f"No training row has {quoted(text)} in {quoted(column)}, which holds {listed(levels[column])}."
                )
                raise Invalid("bad_formula", detail)
