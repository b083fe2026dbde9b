"""What each term adds to the linear predictor: how much, and over the range or the levels of its inputs."""

from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np

from app.columns import Column, Floats, Ints, number_text
from app.schemas.effects import Effect
from app.schemas.models import Importance
from app.stats.design.blocks import Block
from app.stats.design.design import Design
from app.stats.design.variables import FittedVariable, Input
from app.stats.formula.functions import MICROSECONDS_A_DAY
from app.stats.inference.interactions import (
    Axis,
    Interactions,
    argument_of,
    column_of,
    input_of,
    is_category,
    places_of,
    term_columns,
    typical_row,
    variables_at,
)
from app.stats.models.model import Model
from app.stats.models.predictor import USUAL_LEVEL, LinearPredictor, quantile
from app.stats.models.report import finite
from app.stats.smooths.tables import MISSING_KNOT, Smooths

_CURVE_POINTS = 50
_SURFACE_POINTS = 25
_MAX_SVD_COLUMNS = 32
# Keeps the cross products of aliased columns solvable.
_RIDGE = 1e-12


def importance(predictor: LinearPredictor, sample: Block) -> list[Importance]:
    """The variance of each term's contribution over a sample of the training rows, as a share of their sum.

    What the terms that it contains can express of a term counts as theirs. Otherwise `a`, `b` and `a:b` would be large
    and cancel each other wherever the inputs lie far from zero.
    """
    design, x, coefficients = predictor.design, sample.x.dense(), predictor.coefficients.copy()
    labels = design.term_labels
    variances = dict.fromkeys(labels, 0.0)
    for index, columns in reversed(_contained_columns(design)):
        contribution = coefficients[design.spans[index]] @ x[design.spans[index]]
        if columns:
            simpler = x[columns]
            slopes = _slopes(simpler, contribution)
            contribution -= slopes @ simpler
            coefficients[columns] += slopes
        variances[labels[index]] = float(contribution.var())
    variances |= {term.label: term.variance for term in (predictor.smooths.terms if predictor.smooths else ())}
    total = sum(variances.values())
    ranked = sorted(variances.items(), key=lambda item: -item[1])
    return [
        {"term": label, "share": variance / total if 0 < total < float("inf") else 0.0} for label, variance in ranked
    ]


def _contained_columns(design: Design) -> list[tuple[int, list[int]]]:
    """The terms from the simplest on, each with the columns of the simpler ones that read only its inputs."""
    nodes = [[design.variables[part.variable].node for part in term] for term in design.terms]
    inputs = [{name for node in own for name in node.columns()} for own in nodes]
    complexity = [
        (len(names), len(own), sum(node.kind != "name" for node in own))
        for names, own in zip(inputs, nodes, strict=True)
    ]
    by_first_input: dict[str, list[int]] = {}
    found = []
    for index in sorted(range(len(nodes)), key=complexity.__getitem__):
        simpler = sorted(other for name in inputs[index] for other in by_first_input.get(name, ()))
        spans = [design.spans[other] for other in simpler if inputs[other] <= inputs[index]]
        found.append((index, [column for span in spans for column in range(span.start, span.stop)]))
        by_first_input.setdefault(min(inputs[index], default=""), []).append(index)
    return found


def _slopes(columns: Floats, values: Floats) -> Floats:
    """Of least squares with an intercept. Many columns are a category's, for which cross products suffice."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centred, axis=1)
    norms[np.ptp(columns, axis=1) == 0] = np.inf
    centred /= norms[:, None]
    values = values - values.mean()
    if len(centred) <= _MAX_SVD_COLUMNS:
        return np.asarray(np.linalg.lstsq(centred.T, values)[0] / norms)
    products = centred @ centred.T + _RIDGE * np.eye(len(centred))
    return np.asarray(np.linalg.solve(products, centred @ values) / norms)


@np.errstate(all="ignore")
def effects(model: Model) -> list[Effect]:
    """The most important first, where that is known."""
    predictor, typical, interactions = model.predictor, typical_row(model), Interactions(model)
    design, smooths = predictor.design, predictor.smooths
    found = [_linear_effect(predictor, index, typical, interactions) for index in range(len(design.terms))]
    for index in range(len(smooths.terms) if smooths else 0):
        found.append(_smooth_effect(predictor, index, typical, interactions))
    for term, effect in enumerate(found):
        if effect["kind"] != "joint" and (held := interactions.held(term)):
            others = [known for known in design.inputs if known.name in held]
            effect["at"] = {own.name: column_of(own, np.array([typical[own.name]])).cells()[0] for own in others}
    shares = {each["term"]: each["share"] for each in model.describe().get("importance") or ()}
    for effect in found:
        effect["share"] = shares.get(effect["term"])
    return sorted(found, key=lambda effect: -(effect["share"] or 0))


def _smooth_effect(
    predictor: LinearPredictor, index: int, typical: dict[str, float], interactions: Interactions
) -> Effect:
    """With plain interactions it has no band, as its covariance with them is not kept.

    Those need a value of each input, so with them `s(log(x))` is drawn over `x`.
    """
    design, smooths = predictor.design, predictor.smooths
    assert smooths is not None
    term, place = smooths.terms[index], len(design.terms) + index
    variables, others = [design.variables[design.smoothed[at]] for at in term.arguments], interactions.of_term[place]
    if len(variables) > 2:
        return _joint(term.label, [argument_of(own.node).label() for own in variables]) | {"edf": term.edf}
    if others and not all(input_of(own.node) or is_category(own) for own in variables):
        axes = sources = _input_axes(design, _inputs_of(design, variables))
        arguments = design.arguments(variables_at(design, typical, axes, _crossed(axes)))
        assert arguments is not None
        shares: list[Any] = [np.ones(len(axis.values)) for axis in axes]
    else:
        slots = [_shown_slots(design, smooths, at, len(variables) == 2) for at in term.arguments]
        axes = [_slot_axis(design, smooths, at, own) for at, own in zip(term.arguments, slots, strict=True)]
        arguments = np.zeros((len(design.smoothed), prod(map(len, slots))))
        arguments[list(term.arguments)] = _crossed(axes)
        if not others:
            errors = None if term.errors is None else term.errors[slots[0]] * np.float64(smooths.unit)
            half_widths = None if errors is None else quantile(USUAL_LEVEL, np.inf) * errors
            return _effect(term.label, axes, smooths.by_term(arguments)[index], half_widths) | {"edf": term.edf}
        sources = [_for_plain_terms(design, at, axis) for at, axis in zip(term.arguments, axes, strict=True)]
        shares = [smooths.shares[at][own] for at, own in zip(term.arguments, slots, strict=True)]
    values, weights = smooths.by_term(arguments)[index], np.ravel(reduce(np.outer, shares))
    present = np.isfinite(points := _crossed(sources)).all(axis=0)
    columns = term_columns(design, typical, sources, points[:, present], others)
    if len(axes) == 2:
        columns -= _in_main_effects(design, typical, sources, points[:, present], place, others, interactions)
    added = np.full(len(values), np.nan)
    added[present] = predictor.coefficients[places_of(design, others)] @ columns
    if (known := np.isfinite(added)).any():
        values[known] += added[known] - np.average(added[known], weights=weights[known])
    return _effect(term.label, axes, values, None) | {"edf": term.edf}


def _for_plain_terms(design: Design, argument: int, axis: Axis) -> Axis:
    """A smooth's axis in the units of its input, or as the codes of a category. A missing value is NaN."""
    smoothed = design.smoothed[argument]
    node = argument_of(design.variables[smoothed].node)
    if not is_category(design.variables[smoothed]):
        known = next(known for known in design.inputs if known.name == input_of(node))
        unit = MICROSECONDS_A_DAY if known.type == "datetime" else 1
        return axis._replace(name=known.name, values=axis.values * unit)
    variable = next((at for at, own in enumerate(design.variables) if own.node == node), smoothed)
    codes = {level: code for code, level in enumerate(design.variables[variable].levels)}
    if not codes:  # A date's part that no plain term has.
        return axis._replace(values=np.zeros(len(axis.values)), variable=variable)
    levels = [number_text(cell) if isinstance(cell, int | float) else cell for cell in axis.cells]
    return axis._replace(values=np.array([codes.get(level, np.nan) for level in levels]), variable=variable)


def _shown_slots(design: Design, smooths: Smooths, argument: int, in_surface: bool) -> Ints:
    """Those that training rows lay in. A surface shows evenly spaced knots, or the commonest levels."""
    shares = smooths.shares[argument]
    slots = np.flatnonzero(shares > 0)
    if not in_surface or len(slots) <= _SURFACE_POINTS:
        return slots
    if design.variables[design.smoothed[argument]].levels:
        return np.sort(np.argsort(-shares, kind="stable")[:_SURFACE_POINTS])
    return slots[np.linspace(0, len(slots) - 1, _SURFACE_POINTS).round().astype(np.int64)]


def _slot_axis(design: Design, smooths: Smooths, argument: int, slots: Ints) -> Axis:
    variable, knots = design.variables[design.smoothed[argument]], smooths.grid.knots[argument][slots]
    node, values = variable.node.operands[0], np.where(knots == MISSING_KNOT, np.nan, knots)
    if variable.levels:
        return Axis(node.label(), True, values, [variable.levels[int(at)] if at >= 0 else None for at in values])
    types = {known.name: known.type for known in design.inputs}
    kind = types[node.text] if node.kind == "name" else "number"
    shown = np.round(values * MICROSECONDS_A_DAY, -3) if kind == "datetime" else values
    return Axis(node.label(), kind == "boolean", values, Column(kind, shown).cells())


def _linear_effect(
    predictor: LinearPredictor, index: int, typical: dict[str, float], interactions: Interactions
) -> Effect:
    """A curve is centred on its own mean, and levels are measured from the reference level."""
    design, terms = predictor.design, [index, *interactions.of_term[index]]
    label, variables = design.term_labels[index], [design.variables[part.variable] for part in design.terms[index]]
    used = _inputs_of(design, variables)
    if len(used) > 2 or not all(np.isfinite(known.high - known.low) for known in used if known.type != "text"):
        return _joint(label, [known.name for known in used])

    if len(variables) <= 2 and all(own.levels for own in variables):
        count = _CURVE_POINTS if len(used) == 1 else _SURFACE_POINTS
        levels = [own.levels[: None if len(variables) == 1 else count] for own in variables]
        axes = [
            Axis(own.node.label(), True, np.arange(len(names), dtype=np.float64), list(names), part.variable)
            for part, own, names in zip(design.terms[index], variables, levels, strict=True)
        ]
    else:
        axes = _input_axes(design, used)
    points = _crossed(axes)
    columns, places = term_columns(design, typical, axes, points, terms), places_of(design, terms)
    if len(axes) == 2 == len(used):
        columns -= _in_main_effects(design, typical, axes, points, index, terms, interactions)
    elif len(axes) == 1 and not axes[0].categorical and (defined := np.isfinite(columns).all(axis=0)).any():
        columns -= columns[:, defined].mean(axis=1, keepdims=True)
    elif len(axes) == 1 and design.terms[index][0].first:
        columns -= columns[:, :1].copy()
    half_widths = None
    if predictor.factor is not None and len(axes) == 1:
        errors = np.linalg.norm(predictor.factor.inverse[places].T @ columns, axis=0)
        half_widths = predictor.usual_quantile * predictor.sigma * errors
    return _effect(label, axes, predictor.coefficients[places] @ columns, half_widths)


def _in_main_effects(
    design: Design,
    typical: dict[str, float],
    axes: list[Axis],
    points: Floats,
    surface: int,
    terms: list[int],
    interactions: Interactions,
) -> Floats:
    """The part of the columns of `terms`, drawn in the term `surface`, that its two main effects show already."""
    names = [own.name if own.variable is None else min(design.variables[own.variable].node.columns()) for own in axes]
    taken = [[interactions.is_in_main_effect(term, name, surface) for term in terms] for name in names]
    shown = np.repeat(taken, [len(places_of(design, [term])) for term in terms], axis=1)[:, :, None]
    if not shown.any():
        return np.zeros(1)
    anchor = term_columns(design, typical, [], points[:0], terms)
    alone = [term_columns(design, typical, [axis], points[at : at + 1], terms) - anchor for at, axis in enumerate(axes)]
    return np.asarray(np.where(shown, alone, 0).sum(axis=0) + np.where(shown.any(axis=0), anchor, 0))


def _inputs_of(design: Design, variables: list[FittedVariable]) -> list[Input]:
    inputs = {known.name: known for known in design.inputs}
    return [inputs[name] for name in dict.fromkeys(name for own in variables for name in own.node.columns())]


def _input_axes(design: Design, used: list[Input]) -> list[Axis]:
    return [_input_axis(design, known, _CURVE_POINTS if len(used) == 1 else _SURFACE_POINTS) for known in used]


def _input_axis(design: Design, known: Input, count: int) -> Axis:
    if known.type == "text":
        return Axis(known.name, True, np.arange(len(known.levels[:count]), dtype=np.float64), [*known.levels[:count]])
    factors = (own for own in design.variables if own.levels and input_of(own.node) == known.name)
    levels = np.array([0.0, 1.0]) if known.type == "boolean" else next((own.values for own in factors), None)
    values = np.unique(np.linspace(known.low, known.high, count)) if levels is None else levels[:count]
    return Axis(known.name, levels is not None, values, Column(known.type, values).cells())


def _crossed(axes: list[Axis]) -> Floats:
    """A row for each axis, with the last changing fastest."""
    return np.array([*product(*(axis.values for axis in axes))]).reshape(-1, len(axes)).T


def _joint(label: str, names: list[str]) -> Effect:
    return {"term": label, "kind": "joint", "inputs": names, "share": None, "edf": None}


def _effect(label: str, axes: list[Axis], values: Floats, half_widths: Floats | None) -> Effect:
    effect = _joint(label, [axis.name for axis in axes])
    effect["x"] = axes[0].cells
    if len(axes) == 2:
        effect["kind"], effect["y"] = "surface", axes[1].cells
        effect["surface"] = [[*map(finite, row)] for row in values.reshape(len(axes[0].cells), -1)]
        return effect
    half_widths = np.full(len(values), np.nan) if half_widths is None else half_widths
    effect["kind"], effect["effect"] = "levels" if axes[0].categorical else "curve", [*map(finite, values)]
    effect["lower"], effect["upper"] = [*map(finite, values - half_widths)], [*map(finite, values + half_widths)]
    return effect
