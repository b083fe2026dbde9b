"""The expected error of a fit whose leave-one-out errors are too optimistic, from refitting it without some rows.

A fit's left-out errors come from its own sums, and can't show what it does on a later day or in a new cluster: there a
curve in time has nothing to go by, and a level of the cluster is unknown. Nor do those sums tell what smooths or a
lasso would be without a whole group.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from app.columns import Column, Floats
from app.errors import Invalid, Notice, listed
from app.stats.design.blocks import Block
from app.stats.design.prepare import TrainingData
from app.stats.families.links import LOG
from app.stats.inference.data_warnings import dependent_errors
from app.stats.inference.dependent_rows import errors_come_in_runs
from app.stats.inference.row_order import in_sampled_stretches
from app.stats.models.model import Model
from app.stats.monitoring.input_runs import is_sorted
from app.stats.monitoring.reference import Reference, reference_of_fit
from app.stats.selection.cross_validation import validate_folds
from app.stats.selection.folds import dealt_folds
from app.stats.solvers.penalised import PenalisedSolution

_LATER_SHARE = 0.2
_FOLDS = 5
# In an even sample of a counter the longest step is under 3 times the shortest, and more where rows were dropped.
_MAX_STEP_RATIO = 10


class Fitted(NamedTuple):
    """`in_runs` says that its errors are autocorrelated."""

    model: Model
    in_runs: bool
    penalised: PenalisedSolution | None = None


class _Validation(NamedTuple):
    mspe: float | None
    reference: Reference | None


def revalidated(fitted: Fitted, training: TrainingData, seed: int, without_last: Callable[[float], Model]) -> Model:
    """The model with the expected MSPE, conformal intervals and alarm of the harder test, where one applies.

    `without_last` fits it again with that share of the last rows held out.
    """
    model, in_runs, penalised = fitted
    if model.split.held or not model.expected_mspe:
        return model
    design, cluster, report = model.predictor.design, training.blueprint.cluster, model.describe()
    trends = [name for name in design.ranged if in_runs and _is_time_index(training.sample[name])]
    by_cluster = design.pools_levels and any(known.name == cluster for known in design.inputs)
    try:
        if trends:
            trial = without_last(_LATER_SHARE)
            found = _Validation(trial.expected_mspe, trial.reference)
        elif by_cluster or ((in_runs or cluster) and (training.smoothing or report["penalty"] == "lasso")):
            found = _in_folds(training, seed, penalised)
        else:
            return model
    except Invalid:  # Part of the rows may not bear a fit, as with only one label.
        return model
    if found.mspe is None or found.mspe <= model.expected_mspe:
        return model
    report["expected_mspe"] = found.mspe
    if trends:
        report["warnings"] = [*report["warnings"], _trend_warning(trends, found.mspe / model.expected_mspe)]
    # A new level widens its own interval.
    growth = 1.0 if by_cluster and not trends else np.sqrt(found.mspe / model.expected_mspe)
    conformal = replace(model.conformal, scales=model.conformal.scales * growth)
    reference = found.reference or model.reference
    return replace(model, report=report, expected_mspe=found.mspe, conformal=conformal, reference=reference)


def with_warning_of_runs(model: Model, training: TrainingData) -> Fitted:
    """For a model with smooths: whether its errors are autocorrelated, and the warning if there is no cluster."""
    in_runs = errors_come_in_runs(model, training.sum(partial(_stretches, model, training.rows.count)))
    report = model.describe()
    if in_runs and training.blueprint.cluster is None:
        report["warnings"] = [
            *report["warnings"],
            Notice(code="dependent_errors", detail=dependent_errors(model, None)),
        ]
    return Fitted(replace(model, report=report), in_runs)


def _stretches(model: Model, count: int, block: Block) -> list[Floats]:
    family, block = model.outcome.family, block.only(np.flatnonzero(in_sampled_stretches(block.rows, count)))
    means = family.link.inverse(model.predictor.of_block(block)[0])
    errors = (block.y - means) / (np.sqrt(family.variance(means)) if family.link is LOG else 1)
    return [np.array([block.actual, errors])]


def _is_time_index(column: Column) -> bool:
    """A time in whose order the rows stand, or a counter: a number that rises from each row to the next, evenly."""
    steps = np.diff(column.values[~column.missing()])
    if column.type == "datetime":
        return is_sorted(column) and bool(steps.any())
    return len(steps) > 0 and 0 < steps.max() <= _MAX_STEP_RATIO * steps.min()


def _in_folds(training: TrainingData, seed: int, penalised: PenalisedSolution | None) -> _Validation:
    """Folds of whole clusters, or else stretches. A row that its fold's model can't score is left out."""
    cluster = training.blueprint.cluster
    folds = dealt_folds(training.rows, _FOLDS, seed, cluster)
    folds = folds if cluster else replace(folds, kind="blocks")
    actual, errors = validate_folds([""], [training], folds, [penalised]).sample
    if 2 * len(errors) < min(training.count, len(training.sample[training.blueprint.outcome.column.name])):
        return _Validation(None, None)
    reference = reference_of_fit(training.blueprint.outcome, errors, training.sample, float(np.abs(actual).max()))
    mspe = float(np.mean(errors**2))
    return _Validation(mspe if np.isfinite(mspe) else None, reference)


def _trend_warning(trends: list[str], growth: float) -> Notice:
    detail = (
        f"The formula follows {listed(trends)}, and new rows will lie past the training rows. Fitted without the last "
        f"{_LATER_SHARE:.0%} of the rows, its MSPE on those was {growth:,.1f} times that within its own rows, and "
        "`expected_mspe` is that figure. Compare it with a formula without the trend, under `split: last`."
    )
    return Notice(code="trend_in_time", detail=detail)
