"""Ranks formulas by k-fold cross-validation: each row is predicted by fits that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.columns import Field, Floats, Frame, Ints, take
from app.errors import Invalid, listed
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import Rows, cached_if_small, length
from app.stats.design.prepare import Blueprint, TrainingData, prepare
from app.stats.design.scan import complete_rows
from app.stats.models.model import Model
from app.stats.models.options import resolve_fit
from app.stats.models.predictor import USUAL_LEVEL
from app.stats.models.scoring import score
from app.stats.monitoring.metrics import Outcomes
from app.stats.selection.folds import Folds, fold_models, single_fold_levels
from app.stats.selection.ranking import Comparison

# Each fold keeps a factor in memory, and with IRLS takes passes of its own.
MAX_LEAST_SQUARES_FOLDS, MAX_IRLS_FOLDS = 10_000, 1_000
_FACTOR_CELLS = 40_000_000


@dataclass(frozen=True)
class _Candidate:
    blueprint: Blueprint
    models: list[Model]
    single_fold_levels: dict[int, Ints]


@np.errstate(all="ignore")
def cross_validate(
    candidates: Sequence[FitOptions], fields: Sequence[Field], rows: Rows, folds: int, seed: int, settings: Settings
) -> Comparison:
    """Rows that `test_fraction` holds out take no part, so they stay a fair test of the winner."""
    requests = [resolve_fit(options, fields, settings) for options in candidates]
    responses = list(dict.fromkeys(request.formula.response.name for request in requests))
    if len(responses) != 1:
        raise Invalid("different_responses", f"The formulas must predict one column, not {listed(responses)}.")
    columns = list(dict.fromkeys(name for request in requests for name in request.columns))
    rows = cached_if_small(rows, columns)
    trainings = [prepare(request, rows, settings) for request in requests]
    if len({(training.blueprint.outcome.family, training.blueprint.outcome.labels) for training in trainings}) > 1:
        raise Invalid("different_responses", "The formulas must all be linear or all logistic. Set `family`.")
    for training in trainings:
        _check_folds(folds, training)

    assignment = Folds(rows.count, folds, seed)
    fitted = [
        _Candidate(each.blueprint, fold_models(each, assignment), single_fold_levels(each, assignment))
        for each in trainings
    ]
    names = [options.formula for options in candidates]
    comparison = Comparison(fitted[0].blueprint.outcome.family, names)
    for part in rows.map(partial(_compare, names, fitted, assignment), columns):
        comparison.merge(part)
    if not comparison.n:
        raise Invalid("no_rows", "No row could be scored by every formula. Look for missing values or rare categories.")
    return comparison


def _check_folds(folds: int, training: TrainingData) -> None:
    rows, blueprint = training.rows.count, training.blueprint
    limit = MAX_LEAST_SQUARES_FOLDS if blueprint.outcome.family.is_least_squares else MAX_IRLS_FOLDS
    most = min(rows, limit, max(_FACTOR_CELLS // blueprint.design.width**2, 10))
    if not 2 <= folds <= most:
        why = "the number of rows" if most == rows else "for a model of this kind and width"
        raise Invalid("bad_option", f"`folds` must be from 2 to {most:,} ({why}), not {folds:,}.")


@np.errstate(all="ignore")
def _compare(names: list[str], candidates: list[_Candidate], folds: Folds, first_row: int, frame: Frame) -> Comparison:
    first = candidates[0].blueprint
    taking_part = ~first.split.held_out(first_row, length(frame))
    gaps = {name for candidate in candidates for name in candidate.blueprint.gaps}
    rows = np.flatnonzero(taking_part & complete_rows(frame, gaps))
    frame, groups = take(frame, rows), list(folds.groups(first_row + rows))
    results = [_out_of_fold(candidate, frame, groups) for candidate in candidates]
    good = ~np.isnan([result[0] for result in results]).any(axis=0)

    comparison = Comparison(first.outcome.family, names)
    comparison.skipped = int(np.count_nonzero(taking_part) - np.count_nonzero(good))
    if good.any():
        actual, outcomes = first.actuals(frame)[good], []
        for candidate, result in zip(candidates, results, strict=True):
            prediction, baseline, lower, upper = result.compress(good, axis=1)
            threshold = candidate.blueprint.outcome.threshold
            outcomes.append(Outcomes(actual, prediction, baseline, lower, upper, USUAL_LEVEL, threshold))
        comparison.add(outcomes)
    return comparison


def _out_of_fold(candidate: _Candidate, frame: Frame, groups: list[tuple[int, Ints]]) -> Floats:
    """Rows of prediction, baseline, lower and upper bound."""
    design = candidate.blueprint.design
    frame = design.recoded({name: frame[name] for name in candidate.blueprint.columns})
    results = np.empty((4, length(frame)))
    for fold, rows in groups:
        model, own = candidate.models[fold], take(frame, rows)
        scores = score(model, own, len(rows))
        for index, only_fold in candidate.single_fold_levels.items():
            codes = design.variables[index].evaluate(own, design.transforms)
            scores.prediction[only_fold[np.maximum(codes, 0)] == fold] = np.nan
        results[:, rows] = scores.prediction, np.full(len(rows), model.training_mean), scores.lower, scores.upper
    return results
