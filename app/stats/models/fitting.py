"""A fit from start to end: learn the design, solve, diagnose, and test on the held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from app.columns import Field, Floats
from app.schemas.fits import FitOptions
from app.schemas.models import Coefficient, ModelReport
from app.settings import Settings
from app.stats.design.blocks import Block
from app.stats.design.chunks import ProgressRows, Rows, cached_if_small
from app.stats.design.prepare import TrainingData, prepare
from app.stats.inference.calibration import conformal_of, effect_variances
from app.stats.inference.clustered import ClusteredCovariance
from app.stats.inference.coefficients import coefficient_table, exact_estimates, standard_errors
from app.stats.inference.data_warnings import data_warnings
from app.stats.inference.dependent_rows import (
    add_adjusted,
    dependent_covariance,
    errors_come_in_runs,
    left_out_error,
    revise_by_cluster,
)
from app.stats.inference.diagnostics import HeldOutTest, TrainingSums, held_out_test, robust_errors, training_sums
from app.stats.inference.effects import importance
from app.stats.inference.extrapolation import TrainingDomain, collinearity
from app.stats.inference.fit_warnings import FitWarnings
from app.stats.inference.goodness import glm_fit, linear_fit, penalised_fit, residual_sum_of_squares
from app.stats.models.additive import additive_model
from app.stats.models.model import Model
from app.stats.models.options import ResolvedFit, resolve_fit
from app.stats.models.predictor import LinearPredictor
from app.stats.models.report import finite, model_report
from app.stats.models.revalidation import Fitted, revalidated, with_warning_of_runs
from app.stats.monitoring.input_drift import bins_of
from app.stats.monitoring.reference import reference_of_fit
from app.stats.numerics.compensated import exactly
from app.stats.search.options import input_fields, with_formula
from app.stats.selection.strength import fit_penalised
from app.stats.smooths.fitting import fit_additive
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.irls import GlmSolution
from app.stats.solvers.least_squares import LeastSquares, least_squares
from app.stats.solvers.penalised import PenalisedSolution

Solution = LeastSquares | GlmSolution | PenalisedSolution


def check_fit(options: FitOptions, fields: Sequence[Field], settings: Settings) -> None:
    """Raises every error that needs no pass over the rows."""
    if options.target is not None:
        input_fields(options, fields)
    resolve_fit(options if options.target is None else with_formula(options, fields), fields, settings)


@np.errstate(all="ignore")
def fit(
    options: FitOptions,
    fields: Sequence[Field],
    rows: Rows,
    settings: Settings,
    progress: Callable[[float], None] = lambda _: None,
) -> Model:
    """`progress` hears a share from 0 to 1 after each chunk, and may raise to cancel."""
    request = resolve_fit(options, fields, settings)
    rows = ProgressRows(cached_if_small(rows, request.columns), progress)

    def fitted(request: ResolvedFit, training: TrainingData) -> Fitted:
        if not training.smoothing:
            return _fit_without_smooths(request, training)
        model = additive_model(request.formula, training, fit_additive(training, training, rows.report))
        return with_warning_of_runs(model, training)

    def without_last(share: float) -> Model:
        changes = {"test_fraction": share, "split": "last", "strength": whole.model.describe()["strength"]}
        trial = resolve_fit(options.model_copy(update=changes), fields, settings)
        return fitted(trial, prepare(trial, rows, settings)).model

    training = prepare(request, rows, settings)
    whole = fitted(request, training)
    return revalidated(whole, training, options.seed, without_last)


def _fit_without_smooths(request: ResolvedFit, training: TrainingData) -> Fitted:
    options, family = request.options, training.blueprint.outcome.family
    solution = _solve(training, options)
    subsample = training.subsample()
    model, sums = _model(training, solution, subsample.x.dense())
    model = replace(
        model,
        conformal=conformal_of(model, training, held_out=False),
        interval="conformal" if options.penalty and not family.has_labels else family.default_interval,
        effect_variances=effect_variances(model, training.sample),
    )

    in_runs = errors_come_in_runs(model, sums.stretches)
    covariance = dependent_covariance(model, training, sums, in_runs)
    if covariance is not None and request.cluster is not None:
        model = replace(model, predictor=replace(model.predictor, sandwich=covariance.sandwich()))

    test = held_out_test(model, training)
    report = _report(request, training, solution, model, sums, test, subsample, covariance)

    errors = np.hstack(sums.errors)
    if test.replaces(model, errors):
        errors = test.alarm_errors(errors)
        model = replace(model, conformal=conformal_of(model, training, held_out=True))
    scale = float(np.abs(subsample.actual).max())
    model = replace(
        model,
        report=report,
        expected_mspe=report["expected_mspe"],
        reference=reference_of_fit(model.outcome, errors, training.sample, scale),
        bins={field.name: bins_of(training.sample[field.name]) for field in model.inputs},
    )
    return Fitted(model, in_runs, solution if isinstance(solution, PenalisedSolution) else None)


def _solve(training: TrainingData, options: FitOptions) -> Solution:
    family = training.blueprint.outcome.family
    if options.penalty:
        return fit_penalised(training, options)
    return least_squares(training) if family.is_least_squares else fit_glm(training, family)


def _report(
    request: ResolvedFit,
    training: TrainingData,
    solution: Solution,
    model: Model,
    sums: TrainingSums,
    test: HeldOutTest,
    subsample: Block,
    covariance: ClusteredCovariance | None,
) -> ModelReport:
    table = _coefficients(model, training, solution, request.options.robust and not request.cluster)
    report = model_report(request.formula, model.outcome, model.predictor.design, table)
    dropped, separating = training.rows.count - training.count - test.accumulator.n, None
    if isinstance(solution, GlmSolution):
        goodness, separating = glm_fit(solution, sums, training, dropped), solution.separating
        report["method"] = "ml" if separating is None else "firth"
    elif isinstance(solution, PenalisedSolution):
        goodness = penalised_fit(solution, sums, training, dropped)
        report["penalty"], report["strength"] = solution.penalty, solution.strength
    else:
        goodness = linear_fit(solution, sums, training, dropped)
    report["fit"], report["interval"] = goodness, model.interval
    report["importance"] = importance(model.predictor, subsample)
    widening, in_runs = None, covariance is not None and request.cluster is None
    if covariance is not None and request.cluster is not None:
        goodness["clusters"] = covariance.clusters
        if not request.options.penalty:
            revise_by_cluster(covariance, table, goodness)
    elif covariance is not None and not request.options.penalty:
        widening = add_adjusted(covariance, table)
    if test.accumulator.n:
        report["test"] = tested = test.accumulator.metrics()
        report["expected_mspe"] = tested["mspe"]
    elif sums.left_out_rows and request.options.penalty == "lasso":
        # Without a whole group it would use other columns, so its groups are judged by fitting again.
        report["expected_mspe"] = finite(sums.left_out_unit_squares / sums.left_out_rows)
    elif sums.left_out_rows:
        report["expected_mspe"] = left_out_error(model, training, sums, in_runs)
    robust = request.options.robust or request.cluster is not None
    checks = FitWarnings(model, goodness, sums, subsample, separating, test.unscored, robust)
    report["warnings"] = checks.warnings() + data_warnings(model, training, sums, report, widening, in_runs)
    return report


def _model(training: TrainingData, solution: Solution, subsample: Floats) -> tuple[Model, TrainingSums]:
    """All that predicting needs. σ and the training domain come from one more pass, whose sums are returned too."""
    blueprint, factor, n = training.blueprint, solution.factor, training.count
    df: float = n - factor.rank
    if isinstance(solution, PenalisedSolution):
        predictor, relation = LinearPredictor(blueprint.design, solution.coefficients, factor), None
        df = n - solution.effective_df
    elif isinstance(solution, GlmSolution):
        predictor = LinearPredictor(blueprint.design, solution.coefficients, factor)
        relation = collinearity(solution.unweighted, subsample, training.offsets)
    else:
        predictor = LinearPredictor(blueprint.design, solution.coefficients.rounded(), factor)
        relation = collinearity(solution, subsample, training.offsets)
    outcome, predictor = blueprint.outcome, replace(predictor, domain=TrainingDomain(relation=relation))
    model = Model(outcome, predictor, weights=blueprint.weights, split=blueprint.split)

    sums = training_sums(model, training)
    rss = residual_sum_of_squares(sums, df) if outcome.family.is_least_squares else sums.rss
    predictor = predictor.with_dispersion(outcome.family, rss, df)
    outcome.check_both_labels(sums.actual, n)
    domain = TrainingDomain.around(factor, sums.variance.value, relation, sums.relation_error.value)
    return replace(
        model,
        predictor=replace(predictor, domain=domain),
        training_mean=finite(sums.actual / n),
        default_weight=n / sums.inverse_weights,
    ), sums


def _coefficients(model: Model, training: TrainingData, solution: Solution, robust: bool) -> list[Coefficient]:
    working = solution.coefficients if isinstance(solution, LeastSquares) else exactly(solution.coefficients)
    if isinstance(solution, PenalisedSolution):
        errors = np.full(len(solution.coefficients), np.nan)
    elif robust and model.predictor.sigma > 0:
        errors = robust_errors(model, training)
    else:
        errors = model.predictor.sigma * standard_errors(model.predictor.design, solution.factor.inverse)
    return coefficient_table(model.predictor, exact_estimates(model.predictor.design, working), errors)
