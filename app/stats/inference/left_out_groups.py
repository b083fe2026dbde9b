"""The out-of-sample error of dependent rows: each is predicted by the fit without its whole group.

Leaving out one row flatters a fit whose other rows share that row's error. Without group g, whose rows give the
information H and the score s, β moves by −(XᵀWX − H)⁻¹s. That is exact for least squares, and else one IRLS step.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from app.columns import Floats, Frame
from app.stats.design.blocks import Block
from app.stats.design.chunks import length, total
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.inference.clustered import KeysOf
from app.stats.inference.influence import Influence
from app.stats.models.model import Model

_MAX_GROUPS, _MIN_GROUPS = 20, 4
# Each group takes a matrix of p² cells, and about p³ steps to solve.
_MAX_WORK = 10**10
# The other groups are taken to hold at least this share of the information on any direction of β. A level or a piece of
# a curve that lies within one group would otherwise be predicted from nothing, which the fit itself never has to do.
_MIN_INFORMATION = 0.05


def group_count(model: Model) -> int:
    return max(min(_MAX_GROUPS, _MAX_WORK // len(model.predictor.coefficients) ** 3), _MIN_GROUPS)


def left_out_mspe(model: Model, training: TrainingData, groups_of: KeysOf) -> float:
    """In the response column's units."""
    factor, blueprint = model.predictor.factor, training.blueprint
    assert factor is not None
    sums = total(training.rows.map(partial(_information, model, blueprint, groups_of), blueprint.columns))
    moves = {}
    for group, (information, score) in sums.items():
        shares, directions = np.linalg.eigh(factor.inverse.T @ information @ factor.inverse)
        basis = factor.inverse @ directions
        moves[group] = basis @ (score @ basis / np.maximum(1 - shares, _MIN_INFORMATION))
    squares = partial(_squared_errors, model, moves, blueprint, groups_of)
    return sum(training.rows.map(squares, blueprint.columns)) / training.count


def _by_group(blueprint: Blueprint, groups_of: KeysOf, first_row: int, frame: Frame) -> Iterator[tuple[int, Block]]:
    used = blueprint.used(first_row, frame)
    groups = groups_of(frame, first_row + np.arange(length(frame)))[used]
    for group in np.unique(groups).tolist():
        yield from ((group, block) for block in blueprint.blocks(first_row, frame, used[groups == group]))


@np.errstate(all="ignore")
def _information(
    model: Model, blueprint: Blueprint, groups_of: KeysOf, first_row: int, frame: Frame
) -> dict[int, tuple[Floats, Floats]]:
    def sums(block: Block) -> tuple[Floats, Floats]:
        rows = Influence(model, block)
        return block.x.cross_product(rows.weights), block.x.transposed_times(rows.scores)

    return total({group: sums(block)} for group, block in _by_group(blueprint, groups_of, first_row, frame))


@np.errstate(all="ignore")
def _squared_errors(
    model: Model, moves: dict[int, Floats], blueprint: Blueprint, groups_of: KeysOf, first_row: int, frame: Frame
) -> float:
    squares = 0.0
    for group, block in _by_group(blueprint, groups_of, first_row, frame):
        eta = block.eta(model.predictor.coefficients - moves[group])
        squares += float(np.sum((block.actual - model.outcome.in_response_units(eta)) ** 2))
    return squares
