"""A fit from start to end: learn the design, solve, diagnose, and test on the held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from app.columns import Field, Floats
from app.errors import Invalid, quoted
from app.schemas.models import Coefficient, ModelReport
from app.settings import Settings
from app.stats.design.blocks import Block
from app.stats.design.chunks import Rows, WatchedRows, kept_if_small
from app.stats.design.prepare import TrainingData, prepare
from app.stats.inference.coefficients import coefficient_table, exact_estimates, standard_errors
from app.stats.inference.conformal import kept_errors
from app.stats.inference.diagnostics import Sums, Test, held_out_test, robust_errors, training_sums
from app.stats.inference.extrapolation import TrainingDomain, collinearity
from app.stats.inference.fit_warnings import FitWarnings
from app.stats.inference.goodness import linear_fit, logistic_fit, unexplained_variation
from app.stats.models.estimate import Estimate
from app.stats.models.from_coefficients import known_equation
from app.stats.models.model import Model
from app.stats.models.options import FitOptions, Request, read_request
from app.stats.models.report import finite, model_report
from app.stats.monitoring.error_drift import reference_of
from app.stats.monitoring.input_drift import bins_of
from app.stats.monitoring.metrics import MetricsAccumulator
from app.stats.numerics.compensated import exactly
from app.stats.solvers.irls import Logistic, logistic
from app.stats.solvers.least_squares import LeastSquares, least_squares

__all__ = ["FitOptions", "check_fit", "fit", "known_equation"]

Solution = LeastSquares | Logistic

# With fewer held-out errors than this, the more numerous leave-one-out errors set conformal intervals and the alarm.
_ENOUGH_ERRORS = 1_000


def check_fit(options: FitOptions, fields: Sequence[Field], settings: Settings) -> None:
    """Every refusal that needs no pass over the rows."""
    read_request(options, fields, settings)


@np.errstate(all="ignore")
def fit(
    options: FitOptions,
    fields: Sequence[Field],
    rows: Rows,
    settings: Settings,
    progress: Callable[[float], None] = lambda _: None,
) -> Model:
    """`progress` hears a share from 0 to 1 after each chunk, and may raise to cancel."""
    request = read_request(options, fields, settings)
    training = prepare(request, WatchedRows(kept_if_small(rows, request.columns), progress), settings)
    solution = least_squares(training) if training.recipe.labels is None else logistic(training)
    probe = training.probe()
    model, sums = _model(request, training, solution, probe.x.dense())

    test = (
        held_out_test(model, training)
        if model.split.held
        else Test(MetricsAccumulator(model.family), 0, np.empty((2, 0)))
    )
    report = _report(request, training, solution, model, sums, test, probe)

    errors = np.hstack(sums.errors)
    if test.scoreboard.n >= min(_ENOUGH_ERRORS, max(errors.shape[1], 1)):
        errors = test.errors
    return replace(
        model,
        report=dict(report),
        expected_mspe=report["expected_mspe"],
        errors=kept_errors(errors[1]) if model.labels is None else model.errors,
        reference=reference_of(model.family, errors[0], float(np.abs(probe.actual).max())),
        bins={field.name: bins_of(training.sample[field.name]) for field in model.inputs},
    )


def _report(
    request: Request, training: TrainingData, solution: Solution, model: Model, sums: Sums, test: Test, probe: Block
) -> ModelReport:
    table = _coefficients(model, training, solution, request.options.robust)
    report = model_report(request.formula, model.design, model.labels, model.threshold, table)
    dropped, separating = training.rows.count - training.count - test.scoreboard.n, None
    if isinstance(solution, Logistic):
        goodness, separating = logistic_fit(solution, sums, training, dropped), solution.separating
        report["method"] = "ml" if separating is None else "firth"
    else:
        goodness = linear_fit(solution, sums, training, dropped)
    report["fit"] = goodness
    if test.scoreboard.n:
        report["test"] = tested = test.scoreboard.metrics()
        report["expected_mspe"] = tested["mspe"]
    elif sums.left_out_rows:
        report["expected_mspe"] = finite(sums.left_out_unit_squares / sums.left_out_rows)
    doubts = FitWarnings(model, goodness, sums, probe, separating, test.unscored, request.options.robust)
    report["warnings"] = doubts.warnings()
    return report


def _model(request: Request, training: TrainingData, solution: Solution, probe: Floats) -> tuple[Model, Sums]:
    """All that predicting needs. σ and the training region come from one more pass, whose sums are returned too."""
    recipe, factor, n = training.recipe, solution.factor, training.count
    if isinstance(solution, Logistic):
        estimate, columns = Estimate.logistic(solution.coefficients, factor), solution.unweighted
    else:
        estimate, columns = Estimate(solution.coefficients.rounded(), factor), solution
    relation = collinearity(columns, probe, training.offsets)
    response = replace(
        request.formula.response, levels=tuple(label for label in recipe.labels or () if isinstance(label, str))
    )
    model = Model(response, recipe.function, recipe.labels, request.options.threshold, recipe.design, estimate)
    model = replace(model, region=TrainingDomain(relation=relation), weights=recipe.weights, split=recipe.split)

    sums = training_sums(model, training)
    if recipe.labels is None:
        estimate = Estimate.linear(estimate.coefficients, factor, unexplained_variation(sums, training, factor.rank), n)
    elif sums.actual in (0, n):
        detail = f"The rows left for training hold only one label of {quoted(recipe.response)}, and a model needs both."
        raise Invalid("bad_response", f"{detail} Hold out fewer rows, or others.")
    region = TrainingDomain.around(factor, sums.variance.value, relation, sums.breach.value)
    return replace(
        model,
        estimate=estimate,
        region=region,
        training_mean=finite(sums.actual / n),
        default_weight=n / sums.inverse_weights,
    ), sums


def _coefficients(model: Model, training: TrainingData, solution: Solution, robust: bool) -> list[Coefficient]:
    working = exactly(solution.coefficients) if isinstance(solution, Logistic) else solution.coefficients
    if robust and model.estimate.sigma > 0:
        errors = robust_errors(model, training)
    else:
        errors = model.estimate.sigma * standard_errors(model.design, solution.factor.inverse)
    return coefficient_table(model.design, model.estimate, exact_estimates(model.design, working), errors)
