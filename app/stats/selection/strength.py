"""A ridge or lasso fit, at the strength that is given or else at the one with the lowest cross-validated deviance.

One pass expands each fold's deviance around a common β, and every fold's whole path of strengths follows from those
sums. For least squares that is exact. With a link, one more pass scores the paths on their held-out rows, and all is
repeated around the fit at the best strength until the choice stands. With few rows for each column, that
common fit would carry the held-out outcomes into the paths, so each fold is first moved to a fit of its own.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from app.columns import Floats
from app.schemas.fits import FitOptions
from app.schemas.plain import Penalty
from app.stats.design.blocks import Block
from app.stats.design.chunks import length, total
from app.stats.design.prepare import TrainingData
from app.stats.design.split import evenly_sampled
from app.stats.families.base import Family
from app.stats.inference.row_order import errors_depend_on_neighbours
from app.stats.selection.folds import Folds, dealt_folds, outside_fold
from app.stats.solvers.penalised import Expansion, PenalisedProblem, PenalisedSolution, expansion_at, null_coefficients

_STEPS_PER_DECADE = 10
_MAX_ROUNDS = 5
# A path ends once the held-out deviance has risen by this share of the least so far, over this many strengths.
_CLEAR_RISE, _PATIENCE = 0.02, 8
_SCORED_ROWS = 200_000
_FEW_ROWS_PER_COLUMN = 30


@np.errstate(all="ignore")
def fit_penalised(training: TrainingData, options: FitOptions) -> PenalisedSolution:
    assert options.penalty is not None
    penalty, strength = options.penalty, options.strength
    family, intercept = training.blueprint.outcome.family, training.blueprint.design.intercept
    beta = null_coefficients(training, family, intercept)
    if strength is not None:
        rows = training.sum(partial(expansion_at, family, beta))
        return PenalisedProblem.of(family, penalty, intercept, rows).minimise(training, strength, beta, rows)

    folds = _folds(training, options)
    solution = _cross_validated(training, penalty, folds, beta)
    if folds.kind == "random" and folds.clusters is None and _errors_come_in_runs(training, solution):
        # Random folds reward a weak penalty for tracing the noise around each row.
        return _cross_validated(training, penalty, replace(folds, kind="blocks"), beta)
    return solution


def _errors_come_in_runs(training: TrainingData, solution: PenalisedSolution) -> bool:
    """Judged on the training sample, which is all the rows wherever they are few enough for the strength to matter."""
    outcome, sample = training.blueprint.outcome, training.sample
    blocks = training.blueprint.blocks(0, sample, np.arange(length(sample)))
    y, eta = np.hstack([(block.y, block.eta(solution.coefficients)) for block in blocks])
    return errors_depend_on_neighbours(y, y - outcome.family.link.inverse(eta))


def _cross_validated(training: TrainingData, penalty: Penalty, folds: Folds, beta: Floats) -> PenalisedSolution:
    family, intercept = training.blueprint.outcome.family, training.blueprint.design.intercept
    by_fold = training.sum(partial(_expansions, family, beta, folds))
    rows = total(by_fold.values())
    problem = PenalisedProblem.of(family, penalty, intercept, rows)
    strengths, chosen = _strengths(problem, rows, beta), 0
    for repeated in range(_MAX_ROUNDS if len(by_fold) > 1 else 0):
        starts = [(total(own for other, own in by_fold.items() if other != fold), beta) for fold in by_fold]
        if repeated and training.count < _FEW_ROWS_PER_COLUMN * len(beta):
            so_far, pairs = strengths[chosen : chosen + 1], zip(by_fold, starts, strict=True)
            starts = [_own_start(problem, training, folds, fold, so_far, *start) for fold, start in pairs]
        before, chosen = chosen, _best(problem, training, folds, by_fold, beta, starts, strengths)
        if family.is_least_squares or (repeated and abs(chosen - before) <= 1):
            break
        beta = problem.minimise(training, strengths[chosen], beta, rows, tolerance=0.01).coefficients
        by_fold = training.sum(partial(_expansions, family, beta, folds))
        rows = total(by_fold.values())
    return problem.minimise(training, float(strengths[chosen]), beta, rows)


def _folds(training: TrainingData, options: FitOptions) -> Folds:
    """Ten, or five for a wide design, as each holds a matrix of its width squared. Rows in time order stay together."""
    count = 10 if training.blueprint.design.width <= 300 else 5
    folds = dealt_folds(training.rows, count, options.seed, training.blueprint.cluster)
    return replace(folds, kind="blocks") if options.split == "last" else folds


def _expansions(family: Family, beta: Floats, folds: Folds, block: Block) -> dict[int, Expansion]:
    return {fold: expansion_at(family, beta, block.only(rows)) for fold, rows in folds.groups(block.rows)}


def _own_start(
    problem: PenalisedProblem,
    training: TrainingData,
    folds: Folds,
    fold: int,
    strength: Floats,
    rows: Expansion,
    beta: Floats,
) -> tuple[Expansion, Floats]:
    """The expansion of the rows outside a fold, two Newton steps on towards their own fit, and the β that it is at."""
    for _ in range(2):
        (moved,) = problem.minima(rows, beta, strength)
        there = training.sum(partial(outside_fold, folds, fold, partial(expansion_at, problem.family, moved)))
        if there is None or not problem.objective(there, moved, strength[0]) < problem.objective(
            rows, beta, strength[0]
        ):
            break
        rows, beta = there, moved
    return rows, beta


def _strengths(problem: PenalisedProblem, rows: Expansion, beta: Floats) -> Floats:
    """Falling, from one that leaves all or nearly all to the intercept. They have three digits, to be typed again."""
    gram, targets = problem.quadratic(rows, beta)
    lasso = problem.penalty == "lasso"
    highest = 1.01 * np.abs(targets).max(initial=0) if lasso else 1e3 * gram.diagonal().max(initial=0)
    steps = np.arange((5 if lasso else 10) * _STEPS_PER_DECADE + 1) / _STEPS_PER_DECADE
    return np.array([float(f"{strength:.3g}") for strength in (highest or 1.0) * 10.0**-steps])


def _best(
    problem: PenalisedProblem,
    training: TrainingData,
    folds: Folds,
    by_fold: dict[int, Expansion],
    beta: Floats,
    starts: list[tuple[Expansion, Floats]],
    strengths: Floats,
) -> int:
    """The place of the best strength. `by_fold` is expanded around β, and each fold's path follows from its start."""
    paths, deviances = [], list[float]()
    for betas in zip(*(problem.minima(*start, strengths) for start in starts), strict=True):
        paths.append(betas)
        deviances.append(sum(map(_expanded_deviance, by_fold.values(), (own - beta for own in betas))))
        best = int(np.argmin(deviances))
        if len(deviances) - best > _PATIENCE and deviances[-1] - deviances[best] > _CLEAR_RISE * abs(deviances[best]):
            break
    if problem.family.is_least_squares:
        return best
    coefficients = dict(zip(by_fold, np.array(paths).swapaxes(0, 1), strict=True))
    scoring = partial(_held_out_deviances, problem.family, folds, coefficients, _SCORED_ROWS / training.count)
    return int(np.nan_to_num(training.sum(scoring), nan=np.inf).argmin())


def _expanded_deviance(rows: Expansion, step: Floats) -> float:
    return rows.deviance + float(step @ (rows.information @ step - 2 * rows.score))


def _held_out_deviances(
    family: Family, folds: Folds, coefficients: dict[int, Floats], share: float, block: Block
) -> Floats:
    """For each strength, of this share of the rows."""
    deviances = np.zeros(len(next(iter(coefficients.values()))))
    sampled = np.flatnonzero(evenly_sampled(block.rows, share))
    for fold, rows in folds.groups(block.rows[sampled]):
        part = block.only(sampled[rows])
        etas = np.array([part.eta(beta) for beta in coefficients[fold]])
        deviances += part.weighted(family.unit_deviance(part.y, etas)).sum(axis=1)
    return deviances
