"""The model and the report of a formula with smooths. Figures that a penalty leaves undefined are null."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.columns import Floats
from app.errors import Notice
from app.schemas.models import FitReport, ModelReport
from app.stats.design.blocks import Block
from app.stats.design.prepare import TrainingData
from app.stats.formula.typecheck import Formula
from app.stats.inference.calibration import conformal_of, conformal_on, effect_variances
from app.stats.inference.clustered import clusters_used
from app.stats.inference.coefficients import coefficient_table, in_data_units
from app.stats.inference.data_warnings import biased_total, rows_dropped
from app.stats.inference.diagnostics import held_out_test
from app.stats.inference.effects import importance
from app.stats.inference.fit_warnings import NO_BETTER_THAN_MEAN
from app.stats.inference.goodness import fit_without_tests
from app.stats.models.model import Model
from app.stats.models.predictor import LinearPredictor
from app.stats.models.report import finite, model_report
from app.stats.monitoring.input_drift import bins_of
from app.stats.monitoring.reference import reference_of_fit
from app.stats.smooths.export import smooths_of
from app.stats.smooths.fitting import AdditiveFit
from app.stats.smooths.threads import one_blas_thread


class OutOfSample(NamedTuple):
    """Rows in their order, with η from fits that had not seen them."""

    block: Block
    eta: Floats


class _Totals(NamedTuple):
    actual: float
    predicted: float
    inverse_weights: float
    deviance: float
    squared_errors: float
    misclassified: int


@one_blas_thread()
def fitted_model(training: TrainingData, fit: AdditiveFit, judged: OutOfSample | None = None) -> Model:
    """All that a prediction needs. Its intervals go by leave-one-out errors, unless other rows are `judged`."""
    assert training.smoothing is not None
    blueprint, family, estimate = training.blueprint, training.blueprint.outcome.family, fit.estimate
    predictor = LinearPredictor(blueprint.design, fit.coefficients, smooths=smooths_of(fit, training.smoothing.terms))
    df = max(training.count - fit.edf, 1)
    predictor = predictor.with_dispersion(family, estimate.solution.dispersion * estimate.basis.unit_weight * df, df)
    model = Model(blueprint.outcome, predictor, weights=blueprint.weights, split=blueprint.split)
    if "conformal" not in family.intervals:
        return model
    return replace(
        model, interval="conformal", conformal=conformal_on(model, *(judged or (fit.sample, fit.left_out.eta)))
    )


@one_blas_thread()
def additive_model(
    formula: Formula, training: TrainingData, fit: AdditiveFit, judged: OutOfSample | float = 1.0
) -> Model:
    """The expected MSPE, intervals and alarm go by the rows `judged`, or by leave-one-out errors times that factor."""
    apart, factor = (judged, 1.0) if isinstance(judged, OutOfSample) else (None, judged)
    model, sample, n = fitted_model(training, fit, apart), fit.sample, training.count
    outcome, totals = model.outcome, training.sum(partial(_totals, model))
    outcome.check_both_labels(totals.actual, n)
    model = replace(
        model,
        training_mean=finite(totals.actual / n),
        default_weight=n / totals.inverse_weights,
        conformal=replace(model.conformal, scales=model.conformal.scales * factor),
        effect_variances=effect_variances(model, training.sample),
    )

    block, eta = apart or (sample, fit.left_out.eta)
    errors = (block.actual - outcome.in_response_units(eta)) * factor
    expected = float(np.mean(errors**2))
    if apart is None and len(errors) < n and (in_sample := _totals(model, sample).squared_errors / len(errors)):
        expected *= totals.squared_errors / n / in_sample  # The sample gives the ratio, and all the rows the size.

    test, report = held_out_test(model, training), _report(formula, model, fit)
    dropped = training.rows.count - n - test.accumulator.n
    report["fit"], report["expected_mspe"] = _goodness(training, fit, totals, dropped), finite(expected)
    details = {
        "no_better_than_mean": None if apart else _no_better_than_mean(errors / factor, sample.actual),
        "rows_dropped": rows_dropped(training, dropped),
        "biased_total": biased_total(model, totals.predicted, totals.actual),
    }
    report["warnings"] = [Notice(code=code, detail=detail) for code, detail in details.items() if detail]
    if test.accumulator.n:
        report["test"] = tested = test.accumulator.metrics()
        report["expected_mspe"] = tested["mspe"]
    if test.replaces(model, errors):
        errors = test.alarm_errors(errors)
        model = replace(model, conformal=conformal_of(model, training, held_out=True))
    scale = float(np.abs(sample.actual).max())
    return replace(
        model,
        report=report,
        expected_mspe=report["expected_mspe"],
        reference=reference_of_fit(outcome, errors, training.sample, scale),
        bins={field.name: bins_of(training.sample[field.name]) for field in model.inputs},
    )


def _totals(model: Model, block: Block) -> _Totals:
    outcome, eta = model.outcome, model.predictor.of_block(block)[0]
    weights, predictions = block.weighted(np.ones(len(eta))), outcome.in_response_units(eta)
    return _Totals(
        float(block.actual.sum()),
        float(predictions.sum()),
        float((1 / weights).sum()),
        float(weights @ outcome.family.unit_deviance(block.y, eta)),
        float(((block.actual - predictions) ** 2).sum()),
        int(((predictions >= outcome.threshold) != block.y).sum()),
    )


def _no_better_than_mean(errors: Floats, actual: Floats) -> str | None:
    return None if np.mean(errors**2) < 0.995 * actual.var(ddof=1) else NO_BETTER_THAN_MEAN


def _report(formula: Formula, model: Model, fit: AdditiveFit) -> ModelReport:
    predictor, design = model.predictor, model.predictor.design
    table = coefficient_table(predictor, in_data_units(design, predictor.coefficients), np.full(design.width, np.nan))
    report = model_report(formula, model.outcome, design, [table[column] for column in fit.read.kept])
    report["equation"] += "".join(f" + {term.label}" for term in formula.smooths)
    report["importance"], report["interval"] = importance(predictor, fit.sample), model.interval
    return report


def _goodness(training: TrainingData, fit: AdditiveFit, totals: _Totals, dropped: int) -> FitReport:
    n, dispersion = training.count, fit.estimate.solution.dispersion * fit.estimate.basis.unit_weight
    report = fit_without_tests(
        training, dropped, fit.edf, totals.deviance, dispersion, totals.actual, totals.misclassified
    )
    if (r_squared := report.get("r_squared")) is not None:
        report["adjusted_r_squared"] = finite(1 - (1 - r_squared) * (n - 1) / np.float64(n - fit.edf))
    if (cluster := training.blueprint.cluster) is not None:
        report["clusters"] = len(clusters_used(training, cluster))
    return report
