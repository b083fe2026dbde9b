"""Ranks formulas by k-fold cross-validation: each row is predicted by fits that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from app.columns import Column, Field, Floats, Frame, Ints, take
from app.errors import Invalid, listed
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import ProgressRows, Rows, cached_if_small, length
from app.stats.design.prepare import Blueprint, TrainingData, prepare
from app.stats.design.variables import UNSEEN
from app.stats.formula.evaluation import categories
from app.stats.inference.row_order import errors_depend_on_neighbours, in_sampled_stretches
from app.stats.models.model import Model
from app.stats.models.options import resolve_fit
from app.stats.models.scoring import score
from app.stats.selection.folds import FoldKind, Folds, dealt_folds, fold_models, unseen_levels
from app.stats.selection.ranking import CandidateScores, Comparison
from app.stats.selection.strength import fit_penalised
from app.stats.solvers.penalised import PenalisedSolution

# Each fold keeps a factor in memory, and with IRLS takes passes of its own.
MAX_LEAST_SQUARES_FOLDS, MAX_IRLS_FOLDS = 10_000, 1_000
MAX_ADDITIVE_FOLDS = 20
_FACTOR_CELLS = 40_000_000
# Blocks are not chosen where they cost the best formula more than this share of its rows, by hiding whole levels.
_MAX_SHARE_LOST = 0.2


@dataclass(frozen=True)
class _Candidate:
    blueprint: Blueprint
    models: list[Model | None]
    unseen_levels: dict[int, Ints]
    mean: float

    @classmethod
    def of(cls, training: TrainingData, folds: Folds, penalised: PenalisedSolution | None) -> "_Candidate":
        mean = float(training.blueprint.actuals(training.sample).mean())
        return cls(training.blueprint, fold_models(training, folds, penalised), unseen_levels(training, folds), mean)


class CrossValidation(NamedTuple):
    """`sample` holds stretches of the rows in order: the outcomes, then each candidate's errors."""

    comparison: Comparison
    split: FoldKind
    sample: Floats


@np.errstate(all="ignore")
def cross_validate(
    candidates: Sequence[FitOptions],
    fields: Sequence[Field],
    rows: Rows,
    folds: int,
    seed: int,
    settings: Settings,
    split: FoldKind | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> CrossValidation:
    """With no `split` the folds are random, unless the errors turn out to depend on their neighbours.

    Random folds then reward a formula for tracing the noise around each row, so the rows are dealt again, in blocks.
    `progress` is called after each chunk, and may raise to cancel.
    """
    requests = [resolve_fit(options, fields, settings) for options in candidates]
    responses = list(dict.fromkeys(request.formula.response.name for request in requests))
    if len(responses) != 1:
        raise Invalid("different_responses", f"The formulas must predict one column, not {listed(responses)}.")
    columns = list(dict.fromkeys(name for request in requests for name in request.columns))
    rows = ProgressRows(cached_if_small(rows, columns), progress)
    trainings = [prepare(request, rows, settings) for request in requests]
    if len({(training.blueprint.outcome.family, training.blueprint.outcome.labels) for training in trainings}) > 1:
        raise Invalid("different_responses", "The formulas must all be linear or all logistic. Set `family`.")
    for training in trainings:
        _check_folds(folds, training)

    names = [options.formula for options in candidates]
    assignment = dealt_folds(rows, folds, seed, requests[0].cluster)
    penalised = [fit_penalised(*pair) if pair[1].penalty else None for pair in zip(trainings, candidates, strict=True)]
    first = validate_folds(names, trainings, replace(assignment, kind=split or "random"), penalised)
    if not first.comparison.n:
        raise Invalid("no_rows", "No formula could score any row. Look for missing values or rare categories.")
    if split is not None:
        return first
    best = names.index(first.comparison.ranking()[0]["candidate"])
    if not errors_depend_on_neighbours(first.sample[0], first.sample[1 + best]):
        return first
    blocked = validate_folds(names, trainings, replace(assignment, kind="blocks"), penalised)
    before, after = (each.comparison.n - each.comparison.refused[best] for each in (first, blocked))
    return blocked if after >= (1 - _MAX_SHARE_LOST) * before else first


def validate_folds(
    names: list[str],
    trainings: Sequence[TrainingData],
    folds: Folds,
    penalised: Sequence[PenalisedSolution | None] = (),
) -> CrossValidation:
    """Of formulas that are prepared on the same rows. Those that `test_fraction` holds out take no part.

    `penalised` has each formula's penalised fit of all the rows, if any, whose strength its folds share.
    """
    fitted = [_Candidate.of(each, folds, whole) for each, whole in zip_longest(trainings, penalised)]
    columns = list(dict.fromkeys(name for each in trainings for name in each.blueprint.columns))
    rows, comparison, samples = trainings[0].rows, Comparison(fitted[0].blueprint.outcome.family, names), []
    for part, sample in rows.map(partial(_compare, names, fitted, folds, rows.count), columns):
        comparison.merge(part)
        samples.append(sample)
    return CrossValidation(comparison, folds.kind, np.hstack(samples))


def _check_folds(folds: int, training: TrainingData) -> None:
    rows, blueprint = training.rows.count, training.blueprint
    limit = MAX_LEAST_SQUARES_FOLDS if blueprint.outcome.family.is_least_squares else MAX_IRLS_FOLDS
    limit = MAX_ADDITIVE_FOLDS if training.smoothing else limit
    most = min(rows, limit, max(_FACTOR_CELLS // max(blueprint.design.width, 1) ** 2, 10))
    if not 2 <= folds <= most:
        why = "the number of rows" if most == rows else "for a model of this kind and width"
        raise Invalid("bad_option", f"`folds` must be from 2 to {most:,} ({why}), not {folds:,}.")


@np.errstate(all="ignore")
def _compare(
    names: list[str], candidates: list[_Candidate], folds: Folds, count: int, first_row: int, frame: Frame
) -> tuple[Comparison, Floats]:
    first = candidates[0].blueprint
    comparison = Comparison(first.outcome.family, names)
    rows = np.flatnonzero(~first.split.held_out(first_row, length(frame)))
    if folds.kind == "last":
        later = folds.of(first_row + rows) > 0
        comparison.trained_on, rows = int(np.count_nonzero(~later)), rows[later]
    frame, groups = take(frame, rows), list(folds.groups(first_row + rows))
    actual, scores = first.actuals(frame), [_out_of_fold(candidate, frame, groups) for candidate in candidates]
    scored = comparison.add_scores(actual, scores, cluster=first.clusters(frame, first_row + rows))
    sampled = scored & in_sampled_stretches(first_row + rows, count)
    return comparison, np.array([actual[sampled], *((actual - own.prediction)[sampled] for own in scores)])


def _out_of_fold(candidate: _Candidate, frame: Frame, groups: list[tuple[int, Ints]]) -> CandidateScores:
    design = candidate.blueprint.design
    frame = design.recoded({name: frame[name] for name in candidate.blueprint.columns})
    results, baseline = np.full((3, length(frame)), np.nan), np.full(length(frame), np.nan)
    for fold, rows in groups:
        if (model := candidate.models[fold]) is None:
            continue
        own = take(frame, rows)
        if design.pools_levels:
            own |= _as_new_levels(candidate, own, fold)
        scores = score(model, own, len(rows))
        results[:, rows], baseline[rows] = (scores.prediction, scores.lower, scores.upper), model.training_mean
        for index, unseen_in in candidate.unseen_levels.items():
            codes = design.variables[index].evaluate(own, design.transforms)
            results[:, rows[(codes >= 0) & (unseen_in[np.maximum(codes, 0)] == fold)]] = np.nan
    # Where none of a formula's usable rows lie outside a fold, it has no training mean there but that of them all.
    fallback = np.where(np.isnan(baseline), candidate.mean, baseline)
    return CandidateScores(
        results[0], results[1], results[2], fallback, fallback, candidate.blueprint.outcome.threshold
    )


def _as_new_levels(candidate: _Candidate, frame: Frame, fold: int) -> Frame:
    """The columns in which this fold has levels that its model never saw, with those made unknown, to be pooled."""
    design, columns = candidate.blueprint.design, {}
    for index, unseen_in in candidate.unseen_levels.items():
        variable = design.variables[index]
        codes, column = variable.evaluate(frame, design.transforms), categories(variable.node, frame, design.transforms)
        name, *_ = variable.node.columns()
        if column is frame[name] and not (column.type == "boolean" or name in design.ranged):
            new = (codes >= 0) & (unseen_in[np.maximum(codes, 0)] == fold)
            unknown = UNSEEN if column.type == "text" else np.finfo(np.float64).max
            columns[name] = Column(column.type, np.where(new, unknown, column.values), column.levels)
    return columns
