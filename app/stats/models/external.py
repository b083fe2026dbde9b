"""A model that is served elsewhere: its prediction is a column of each row.

A table of its out-of-sample predictions gives it what a fit's own errors give: an expected MSPE, intervals, the alarm's
reference, and the usual values of the other columns.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from app.columns import Column, Field, Floats, Frame
from app.errors import Invalid, bad_rows, quoted
from app.schemas.fits import FitOptions
from app.schemas.models import LeftOut
from app.settings import Settings
from app.stats.design.chunks import Rows
from app.stats.design.prepare import Blueprint, TrainingData, prepare
from app.stats.design.split import evenly_sampled
from app.stats.design.variables import Input
from app.stats.formula.tree import quote_name
from app.stats.inference.conformal import calibrate
from app.stats.models.from_coefficients import known_equation
from app.stats.models.model import Model
from app.stats.models.options import ResolvedFit, option_column, resolve_fit
from app.stats.models.report import input_reports, left_side
from app.stats.models.scoring import unusable_prediction
from app.stats.monitoring.input_drift import Bins, bins_of
from app.stats.monitoring.metrics import MetricsAccumulator, Outcomes
from app.stats.monitoring.reference import reference_of
from app.stats.search.candidates import Table
from app.stats.search.options import input_fields

_ERRORS_KEPT = 100_000
# Where more rows than this have a level of their own, as many new rows bring a new one (Good and Turing's estimate).
_MAX_NEW_LEVELS = 0.01
_COMMON_LEVELS = 20
# Where there is a table, it decides the family and the labels.
_NO_LABELS = {"family": None, "positive": None, "threshold": 0.5}


def check_external(options: FitOptions, fields: Sequence[Field], settings: Settings) -> ResolvedFit:
    """Raises every error that needs no pass over the rows."""
    by_name = {field.name: field for field in fields}
    target, column = (option_column(each, getattr(options, each), list(by_name)) for each in ("target", "external"))
    input_fields(options, fields)
    if by_name[column].type != "number" and by_name[column].stray is None:
        detail = f"`external` must be a column of numbers, and {quoted(column)} is {by_name[column].type}."
        raise Invalid("bad_option", f"{detail} Of a classifier, send the probability and not the label.")
    return resolve_fit(_with_formula(options, target, column), fields, settings)


def _with_formula(options: FitOptions, target: str, column: str) -> FitOptions:
    return options.model_copy(update={"formula": f"{quote_name(target)} ~ {quote_name(column)}"})


def external_model(options: FitOptions, fields: Sequence[Field], rows: Rows | None, settings: Settings) -> Model:
    """With no `rows` it has no intervals and no alarm, as a known equation has none."""
    if rows is None:
        model = _identity_model(_with_formula(options, options.target or "", options.external or ""), settings)
    else:
        request = check_external(options, fields, settings)
        training = prepare(request, rows, settings)
        model = _with_errors(_identity_model(request.options.model_copy(update=_NO_LABELS), settings), training)
        model = _with_usual_values(model, training, input_fields(options, fields), settings)
    outcome, report, (column,) = model.outcome, model.describe(), model.inputs
    left = left_side(outcome).removeprefix("logit(").removesuffix(")") if outcome.labels else left_side(outcome)
    report |= {
        "family": outcome.family.name,
        "formula": f"{quote_name(outcome.column.name)} ~ {quote_name(column.name)}",
        "equation": f"{left} = {column.name}, from a model served elsewhere",
        "coefficients": [],
        "inputs": input_reports(model.predictor.design),
        "watched": [known.name for known in model.watched],
        "positive": outcome.positive,
        "threshold": outcome.threshold if outcome.labels else None,
        "expected_mspe": model.expected_mspe,
        "interval": model.interval,
    }
    return replace(model, report=report)


def _identity_model(options: FitOptions, settings: Settings) -> Model:
    plain = options.model_copy(update={"formula": f"{options.formula} + 0"})
    return replace(known_equation(plain, None, settings), external=True)


@np.errstate(all="ignore")
def _with_errors(model: Model, training: TrainingData) -> Model:
    blueprint, outcome = training.blueprint, training.blueprint.outcome
    family, accumulator, total, samples = outcome.family, MetricsAccumulator(outcome.family), 0.0, []
    summarise = partial(_summarise, blueprint, _ERRORS_KEPT / training.count)
    for part, actuals, sample in training.rows.map(summarise, blueprint.columns):
        accumulator.merge(part)
        total += actuals
        samples.append(sample)
    (actual, prediction), test = np.hstack(samples), accumulator.metrics()
    if test["mspe"] is None:
        raise Invalid("overflow", "The squared errors would not fit in a number. Change the units of both columns.")
    report = model.describe()
    report["test"] = test
    predictor = replace(model.predictor, design=replace(model.predictor.design, inputs=blueprint.design.inputs))
    model = replace(
        model,
        outcome=outcome,
        predictor=predictor,
        report=report,
        training_mean=total / test["n"],
        expected_mspe=test["mspe"],
        reference=reference_of(family, actual - prediction, float(np.abs(actual).max())),
    )
    if family.has_labels:
        return model
    return replace(
        model,
        predictor=predictor.with_dispersion(family, test["mspe"] * test["n"], test["n"]),
        conformal=calibrate(family, prediction, actual, None),
        interval="conformal",
    )


def _summarise(
    blueprint: Blueprint, share: float, first_row: int, frame: Frame
) -> tuple[MetricsAccumulator, float, Floats]:
    """Of a chunk's complete rows: the metrics, the sum of the outcomes, and a sample of outcomes and predictions."""
    used, outcome, column = blueprint.used(first_row, frame), blueprint.outcome, blueprint.design.inputs[0].name
    actual, prediction = blueprint.actuals(frame)[used], frame[column].values[used]
    if outcome.labels and len(bad := used[(prediction < 0) | (prediction > 1)]):
        error = unusable_prediction(column, frame[column].values, int(bad[0]))
        error["row"] = first_row + int(bad[0])
        error["detail"] += " If the target is an amount, set `family` to linear."
        raise bad_rows([error])
    accumulator = MetricsAccumulator(outcome.family)
    if len(used):
        accumulator.add(Outcomes(actual, prediction, threshold=outcome.threshold))
    return accumulator, float(actual.sum()), np.array([actual, prediction])[:, evenly_sampled(first_row + used, share)]


def _with_usual_values(model: Model, training: TrainingData, fields: Sequence[Field], settings: Settings) -> Model:
    """Bins for the predictions, and for each other column that is fit to be an input."""
    (own,), target = model.inputs, model.outcome.column.name
    others = [field for field in fields if field.name != own.name]
    table = Table.of(training, [target, own.name, *(field.name for field in others)], settings)
    left_out = table.unusable(others, settings)
    names = {each["column"] for each in left_out}
    left_out += [
        LeftOut(column=field.name, reason="too_many_levels")
        for field in others
        if field.name not in names and _has_many_rare_levels(table.frame[field.name])
    ]
    names = {each["column"] for each in left_out}
    watched = [_input(field.name, table.frame[field.name]) for field in others if field.name not in names]
    bins: dict[str, Bins] = {own.name: bins_of(table.frame[own.name])}
    for known in watched:
        column = table.frame[known.name]
        bins[known.name] = bins_of(column[~column.missing()])
    report = model.describe()
    report["left_out"] = left_out
    return replace(model, report=report, watched=watched, bins=bins)


def _has_many_rare_levels(column: Column) -> bool:
    if column.type != "text" or len(column.levels) <= _COMMON_LEVELS:
        return False
    counts = np.bincount(column.values[~column.missing()])
    return bool(np.count_nonzero(counts == 1) > _MAX_NEW_LEVELS * counts.sum())


def _input(name: str, column: Column) -> Input:
    if column.type == "text":
        return Input(name, "text", tuple(column.levels))
    values = column.values[~column.missing()]
    return Input(name, column.type, (), float(values.min(initial=math.inf)), float(values.max(initial=-math.inf)))
