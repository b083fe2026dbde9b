"""A fit from start to end: learn the design, solve, diagnose, and test on the held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from app.errors import Invalid, quoted
from app.settings import Settings
from app.stats.columns import Field, Floats
from app.stats.compensated import exactly
from app.stats.conformal import kept_errors
from app.stats.diagnostics import Sums, held_out_test, robust_errors, training_sums
from app.stats.doubts import Doubts
from app.stats.drift import reference_of
from app.stats.estimate import Estimate
from app.stats.goodness import linear_fit, logistic_fit, unexplained_variation
from app.stats.inference import coefficient_table, exact_estimates, standard_errors
from app.stats.known import known_equation
from app.stats.least_squares import LeastSquares, least_squares
from app.stats.logistic import Logistic, logistic
from app.stats.model import Model
from app.stats.options import FitOptions, Request, read_request
from app.stats.region import Region, collinearity
from app.stats.report import Coefficient, finite, model_report
from app.stats.rows import Rows, WatchedRows, kept_if_small
from app.stats.shift import bins_of
from app.stats.training import Training, prepare

__all__ = ["FitOptions", "check_fit", "fit", "known_equation"]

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

    test = held_out_test(model, training) if model.split.held else None
    tested = test.scoreboard.metrics() if test and test.scoreboard.n else None
    errors = np.hstack(sums.errors)
    if test and tested and tested["n"] >= min(_ENOUGH_ERRORS, errors.shape[1]):
        errors = test.errors
    expected = tested["mspe"] if tested else finite(np.float64(sums.left_out_unit_squares) / sums.left_out_rows)

    dropped = rows.count - training.count - (tested["n"] if tested else 0)
    table = _coefficients(model, training, solution, options.robust)
    report = model_report(request.formula, model.design, model.labels, model.threshold, table)
    separating = None
    if isinstance(solution, Logistic):
        goodness, separating = logistic_fit(solution, sums, training, dropped), solution.separating
        report["method"] = "ml" if separating is None else "firth"
    else:
        goodness = linear_fit(solution, sums, training, dropped)
    doubts = Doubts(model, goodness, sums, probe, separating, test.unscored if test else 0, options.robust)
    report.update({"fit": goodness, "test": tested, "expected_mspe": expected, "warnings": doubts.warnings()})
    return replace(
        model,
        report=dict(report),
        expected_mspe=expected,
        errors=kept_errors(errors[1]) if model.labels is None else model.errors,
        reference=reference_of(model.family, errors[0], float(np.abs(probe.actual).max())),
        bins={field.name: bins_of(training.sample[field.name]) for field in model.inputs},
    )


def _model(
    request: Request, training: Training, solution: LeastSquares | Logistic, probe: Floats
) -> tuple[Model, Sums]:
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
    model = replace(model, region=Region(relation=relation), weights=recipe.weights, split=recipe.split)

    sums = training_sums(model, training)
    if recipe.labels is None:
        estimate = Estimate.linear(estimate.coefficients, factor, unexplained_variation(sums, training, factor.rank), n)
    elif sums.actual in (0, n):
        detail = f"The rows left for training hold only one label of {quoted(recipe.response)}, and a model needs both."
        raise Invalid("bad_response", f"{detail} Hold out fewer rows, or others.")
    region = Region.around(factor, sums.variance.value, relation, sums.breach.value)
    return replace(
        model,
        estimate=estimate,
        region=region,
        training_mean=finite(sums.actual / n),
        default_weight=n / sums.inverse_weights,
    ), sums


def _coefficients(
    model: Model, training: Training, solution: LeastSquares | Logistic, robust: bool
) -> list[Coefficient]:
    working = exactly(solution.coefficients) if isinstance(solution, Logistic) else solution.coefficients
    if robust and model.estimate.sigma > 0:
        errors = robust_errors(model, training)
    else:
        errors = model.estimate.sigma * standard_errors(model.design, solution.factor.inverse)
    return coefficient_table(model.design, model.estimate, exact_estimates(model.design, working), errors)
