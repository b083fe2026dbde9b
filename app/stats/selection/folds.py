"""One formula fitted k times, each time without one fold of the rows, or on the folds before it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from app.columns import Floats, Frame, Ints, Mask, take
from app.errors import Invalid
from app.stats.design.blocks import Block, is_small
from app.stats.design.chunks import Rows, total
from app.stats.design.clusters import cluster_numbers
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.design.scan import Ranges
from app.stats.design.split import shuffled
from app.stats.models.additive import fitted_model
from app.stats.models.model import Model
from app.stats.models.predictor import LinearPredictor
from app.stats.numerics.factor import semidefinite_cholesky
from app.stats.selection.glm_folds import FoldFit, fit_together, sums_at
from app.stats.smooths.fitting import fit_additive
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.irls import GlmSolution
from app.stats.solvers.least_squares import (
    LeastSquares,
    by_cross_products,
    cross_products,
    from_triangle,
    inflation_limit,
    triangle_of,
)
from app.stats.solvers.penalised import PenalisedProblem, PenalisedSolution, expansion_at

T = TypeVar("T")

FoldKind = Literal["random", "blocks", "last"]


@dataclass(frozen=True, eq=False)
class Folds:
    """Deals `rows` rows into `count` folds, whose sizes differ by one at most: shuffled, or in stretches.

    A fold is predicted from all the others, or under `last` from those before it. With `clusters`, the number of each
    row's cluster, it is the clusters that are dealt, and `rows` counts them.
    """

    rows: int
    count: int
    seed: int
    kind: FoldKind = "random"
    clusters: Ints | None = None

    def of(self, rows: Ints) -> Ints:
        dealt = rows if self.clusters is None else self.clusters[rows]
        if self.kind == "random":
            return shuffled(dealt, self.rows, self.seed) % self.count
        return dealt * self.count // self.rows

    def learnt_from(self, fold: int, rows: Ints) -> Mask:
        """Which of these rows the model of a fold is fitted on."""
        return self.trains(fold, self.of(rows))

    def trains(self, fold: int, folds: Ints) -> Mask:
        """The same, of rows in these folds."""
        chosen: Mask = folds < fold if self.kind == "last" else folds != fold
        return chosen

    def groups(self, rows: Ints) -> Iterator[tuple[int, Ints]]:
        """Each fold that these rows touch, with the positions of its own."""
        folds = self.of(rows)
        order = np.argsort(folds.astype(np.uint16), kind="stable")
        present, starts = np.unique(folds[order], return_index=True)
        return zip(present.tolist(), np.split(order, starts[1:]), strict=False)


def dealt_folds(rows: Rows, folds: int, seed: int, cluster: str | None) -> Folds:
    """With fewer clusters than folds, each is a fold."""
    if cluster is None:
        return Folds(rows.count, folds, seed)
    numbers = cluster_numbers(rows, cluster)
    clusters = int(numbers.max()) + 1
    return Folds(clusters, min(folds, clusters), seed, clusters=numbers)


class _Totals(NamedTuple):
    rows: int
    actual: float
    inverse_weights: float
    squares: Any


def fold_models(training: TrainingData, folds: Folds, penalised: PenalisedSolution | None = None) -> list[Model | None]:
    """The model for each fold, or None for one with no rows to learn from.

    All share one design, so a linear model's factors merge and one pass serves all. The mean deviance stands for
    the dispersion.
    """
    blueprint, family, fits = training.blueprint, training.blueprint.outcome.family, {}
    if training.smoothing:
        return _additive_models(training, folds)
    if penalised is not None:
        for fold, others in _without_each(training, folds, partial(expansion_at, family, penalised.coefficients)):
            problem = PenalisedProblem.of(family, penalised.penalty, blueprint.design.intercept, others.squares)
            blocks = _Without(training, folds, fold, others.rows)
            own = problem.minimise(blocks, penalised.strength, penalised.coefficients, others.squares)
            predictor = LinearPredictor(blueprint.design, own.coefficients, own.factor)
            fits[fold] = others, predictor.with_dispersion(family, own.deviance, others.rows - own.effective_df)
    elif family.is_least_squares:
        for fold, others, exact in _least_squares(training, folds):
            predictor = LinearPredictor(blueprint.design, exact.coefficients.high, exact.factor)
            fits[fold] = others, predictor.with_dispersion(family, exact.rss, others.rows - exact.factor.rank)
    else:
        for fold, others, solution in _glms(training, folds):
            predictor = LinearPredictor(blueprint.design, solution.coefficients, solution.factor)
            df = others.rows - solution.factor.rank
            fits[fold] = others, predictor.with_dispersion(family, solution.deviance, df)
    models = {
        fold: Model(
            blueprint.outcome,
            predictor,
            weights=blueprint.weights,
            default_weight=others.rows / others.inverse_weights,
            training_mean=others.actual / others.rows,
        )
        for fold, (others, predictor) in fits.items()
    }
    return [models.get(fold) for fold in range(folds.count)]


def _additive_models(training: TrainingData, folds: Folds) -> list[Model | None]:
    """Each fold finds its own knots and smoothing parameters."""
    models: list[Model | None] = [None] * folds.count
    for fold, others in _without_each(training, folds, _nothing):
        model = fitted_model(training, fit_additive(training, _Without(training, folds, fold, others.rows)))
        mean, weight = others.actual / others.rows, others.rows / others.inverse_weights
        models[fold] = replace(model, training_mean=mean, default_weight=weight)
    return models


def unseen_levels(training: TrainingData, folds: Folds) -> dict[int, Ints]:
    """By categorical variable: for each level, the fold that has it while that fold's model never saw it, or -1."""
    blueprint = training.blueprint
    if not any(variable.levels for variable in blueprint.design.variables):
        return {}
    spans = total(training.rows.map(partial(_folds_of_levels, blueprint, folds), blueprint.columns))
    return {
        index: np.where((span.low == span.high) | (folds.kind == "last"), span.low, -1).astype(np.int64)
        for index, span in spans.items()
    }


@np.errstate(all="ignore")
def _folds_of_levels(blueprint: Blueprint, folds: Folds, first_row: int, frame: Frame) -> dict[int, Ranges]:
    design, used = blueprint.design, blueprint.used(first_row, frame)
    frame, own = design.recoded(take(frame, used)), folds.of(first_row + used).astype(np.float64)
    spans = {}
    for index, variable in enumerate(design.variables):
        if variable.levels:
            codes = variable.evaluate(frame, design.transforms)
            spans[index] = Ranges(np.full(len(variable.levels), np.inf), np.full(len(variable.levels), -np.inf))
            np.minimum.at(spans[index].low, codes[codes >= 0], own[codes >= 0])
            np.maximum.at(spans[index].high, codes[codes >= 0], own[codes >= 0])
    return spans


def _least_squares(training: TrainingData, folds: Folds) -> Iterator[tuple[int, _Totals, LeastSquares]]:
    """By the cheaper way where the whole table allows it, as a single fit would."""
    cheaper = by_cross_products(training) is not None
    for fold, others in _without_each(training, folds, cross_products if cheaper else triangle_of):
        triangle = semidefinite_cholesky(others.squares) if cheaper else others.squares.square()
        yield fold, others, from_triangle(triangle, training.offsets)


def _glms(training: TrainingData, folds: Folds) -> Iterator[tuple[int, _Totals, FoldFit | GlmSolution]]:
    family = training.blueprint.outcome.family
    whole = fit_glm(training, family)
    start = whole.coefficients if whole.separating is None else None
    together = start is not None and not is_small(training) and whole.factor.inflation <= inflation_limit(training)
    totals = dict(
        _without_each(training, folds, partial(sums_at, family, whole.coefficients) if together else _nothing)
    )
    starts = {fold: others.squares for fold, others in totals.items() if together}
    fits = fit_together(training, family, folds, whole, starts)
    for fold, others in totals.items():
        yield fold, others, fits.get(fold) or fit_glm(_Without(training, folds, fold, others.rows), family, start)


def _without_each(
    training: TrainingData, folds: Folds, squares: Callable[[Block], Any]
) -> Iterator[tuple[int, _Totals]]:
    """Each fold that has rows to learn from, with their totals: those before it merged with those after it."""
    by_fold = training.sum(partial(_totals_by_fold, folds, squares))
    if len(by_fold) < 2 and folds.kind == "random":
        raise Invalid("no_rows", "All the usable rows fall in one fold, which leaves none to fit on. Add rows.")
    own = [by_fold.get(fold) for fold in range(folds.count)]
    totals = accumulate([None, *own[:-1]], _merged)
    after = [None] * folds.count if folds.kind == "last" else list(accumulate([None, *own[:0:-1]], _merged))[::-1]
    return ((fold, others) for fold, others in enumerate(map(_merged, totals, after)) if others is not None)


def _merged(left: Any, right: Any) -> Any:
    return total([left, right])


def _totals_by_fold(folds: Folds, squares: Callable[[Block], Any], block: Block) -> dict[int, _Totals]:
    totals = {}
    for fold, rows in folds.groups(block.rows):
        part = block.only(rows)
        inverse_weights = len(rows) if part.weights is None else float((1 / part.weights).sum())
        totals[fold] = _Totals(len(rows), float(part.actual.sum()), inverse_weights, squares(part))
    return totals


def _nothing(_: Block) -> None:
    return None


@dataclass(frozen=True)
class _Without:
    """The training blocks that one fold's model learns from."""

    training: TrainingData
    folds: Folds
    fold: int
    count: int

    @property
    def offsets(self) -> Floats:
        return self.training.offsets

    @property
    def sparse(self) -> bool:
        return self.training.sparse

    def sum(self, function: Callable[[Block], T]) -> T:
        return self.training.sum(partial(outside_fold, self.folds, self.fold, function))  # type: ignore[return-value]

    def pilot(self) -> None:
        return None


def outside_fold(folds: Folds, fold: int, function: Callable[[Block], T], block: Block) -> T | None:
    rows = np.flatnonzero(folds.learnt_from(fold, block.rows))
    return function(block.only(rows)) if len(rows) else None
