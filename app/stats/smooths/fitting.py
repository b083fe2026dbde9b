"""An additive model fitted to any number of rows: first to a sample in memory, and then by passes over them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from app.columns import Floats, Ints
from app.stats.design.blocks import Block, Blocks, slices
from app.stats.design.chunks import total
from app.stats.design.prepare import TrainingData
from app.stats.design.split import evenly_sampled
from app.stats.formula.terms import too_wide
from app.stats.smooths.basis import Basis, Observations
from app.stats.smooths.estimation import Estimate, LeftOut, SampleFit, fit_terms, margins_of, minimum_width
from app.stats.smooths.smoothing import Refresh, Sums
from app.stats.smooths.tables import Grid
from app.stats.smooths.threads import one_blas_thread
from app.stats.solvers.least_squares import least_squares

SAMPLE_ROWS = 8_000
_PASS_ROWS = 4_096
_MIN_THREADED_ROWS = 40_000
# A fit ends when one more step would gain less than this share of the deviance.
_TOLERANCE = 2e-3
_MAX_GRAM_PASSES = 5


@dataclass(frozen=True)
class Reader:
    """Turns a block into observations. `whitening` makes the unpenalised columns that are `kept` orthonormal."""

    grid: Grid
    whitening: Floats
    kept: Ints

    def __call__(self, block: Block) -> Observations:
        assert block.arguments is not None
        count = len(block.y)
        weights = np.ones(count) if block.weights is None else block.weights
        offset = np.zeros(count) if block.offset is None else block.offset
        linear = self.whitening.T @ block.x.dense()
        return Observations(linear, self.grid.locate(block.arguments), block.y, weights, offset)


@dataclass(frozen=True)
class AdditiveFit:
    """`estimate` is of all the rows. `pilot` is of the `sample` alone, and has the same columns."""

    estimate: Estimate
    pilot: SampleFit
    sample: Block
    read: Reader

    @property
    def coefficients(self) -> Floats:
        """Of the design's own columns."""
        return self.read.whitening @ self.estimate.solution.coefficients[: self.estimate.basis.linear_width]

    @cached_property
    def left_out(self) -> LeftOut:
        """Of the sample's rows."""
        return self.estimate.left_out(self.pilot.rows, self.pilot.columns)

    @property
    def edf(self) -> float:
        return float(self.estimate.solution.posterior.edf.sum())


def fit_additive(training: TrainingData, blocks: Blocks, checkpoint: Callable[[], None] = lambda: None) -> AdditiveFit:
    """Of the `blocks`, which are some or all of the training rows. `checkpoint` may raise between steps, to cancel."""
    assert training.smoothing is not None
    (terms, settings), design, family = training.smoothing, training.blueprint.design, training.blueprint.outcome.family
    parts, weight = blocks.sum(partial(_sampled, SAMPLE_ROWS / blocks.count))
    sample = Block.joined(parts)
    assert sample.arguments is not None
    limit, arguments = settings.max_design_columns - design.width, [term.arguments for term in terms]
    sizes = {term.arguments[0]: term.size for term in terms if term.size}
    levels = [len(design.variables[index].levels) for index in design.smoothed]
    margins = margins_of(sample.arguments, levels, limit, any(len(own) > 1 for own in arguments), sizes)
    if minimum_width(margins, arguments) > limit:
        raise too_wide("The formula's smooths need too many columns", settings)

    whitening, kept = np.eye(design.width), np.arange(design.width)
    if design.width > design.intercept:
        factor = least_squares(blocks).factor
        whitening, kept = factor.inverse * np.sqrt(weight), factor.kept
    read = Reader(Grid([margin.knots for margin in margins]), whitening, kept)
    rows = read(sample)
    with one_blas_thread():
        pilot = fit_terms(Estimate.null(family, margins, rows, checkpoint), arguments, rows, limit)
    with one_blas_thread(but_numpy=blocks.count >= _MIN_THREADED_ROWS):
        estimate = pilot if len(rows) == blocks.count else _on_all_rows(pilot, blocks, read)
    return AdditiveFit(estimate, pilot, sample, read)


def _on_all_rows(pilot: SampleFit, blocks: Blocks, read: Reader) -> Estimate:
    """λ is a prior, which does not depend on the number of rows, so the pilot's is a close start.

    Least squares takes one pass. A family with a link takes two more for the gradient alone, and starts over where its
    weights have moved far, as for a level that the pilot lacked.
    """

    def sums(coefficients: Floats, with_gram: bool) -> Sums:
        return blocks.sum(partial(_block_sums, pilot.basis, read, coefficients, with_gram))

    problem, solution = pilot.problem(sums, blocks.count), pilot.solution
    schedule: list[Refresh] = ["none"] * 4 if pilot.basis.family.is_least_squares else ["none", "gradient"] * 2
    for _ in range(_MAX_GRAM_PASSES):
        solution = problem.solve(solution.coefficients, solution.lambdas, schedule)
        if solution.decrement <= solution.dispersion * max(_TOLERANCE * blocks.count, 2):
            break
    return Estimate(pilot.basis, solution, pilot.checkpoint)


def _block_sums(basis: Basis, read: Reader, coefficients: Floats, with_gram: bool, block: Block) -> Sums:
    rows = read(block)
    parts = (rows[part] for part in slices(len(rows), _PASS_ROWS))
    return total(basis.sums(part, basis.columns(part), coefficients, with_gram) for part in parts)


def _sampled(share: float, block: Block) -> tuple[list[Block], float]:
    weights = block.weighted(np.ones(len(block.y)))
    return [block.only(np.flatnonzero(evenly_sampled(block.rows, share)))], weights.sum()
