"""What a fit learns for its intervals from a sample of rows: conformal errors, and the effect of a filled input."""

from dataclasses import replace
from functools import partial

import numpy as np

from app.columns import Column, Floats, Frame, take
from app.stats.design.blocks import Block
from app.stats.design.chunks import length, total
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.design.scan import complete_rows
from app.stats.design.split import evenly_sampled
from app.stats.design.variables import MISSING
from app.stats.inference.conformal import Conformal, calibrate
from app.stats.inference.influence import Influence
from app.stats.models.model import Model
from app.stats.models.scoring import linear_predictor, score

# A wide design takes fewer rows for conformal errors, as they are held in memory.
_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 4_000, 12_000, 4_000_000
_EFFECT_ROWS = 500


def conformal_of(model: Model, training: TrainingData, held_out: bool) -> Conformal:
    """From the errors of the held-out rows, or else from leave-one-out errors."""
    blueprint, family = training.blueprint, model.outcome.family
    if "conformal" not in family.intervals:
        return Conformal()
    wanted = np.clip(_MAX_CELLS // blueprint.design.width, _MIN_ROWS, _MAX_ROWS)
    if held_out:
        sampling = partial(_held_out_blocks, model, blueprint, wanted / model.split.held)
        blocks = total(training.rows.map(sampling, blueprint.columns))
        etas = [model.predictor.of_block(block)[0] for block in blocks]
    else:
        count = length(training.sample)
        rows = np.flatnonzero(evenly_sampled(np.arange(count), wanted / count))
        blocks = list(blueprint.blocks(0, training.sample, rows))
        etas = [Influence(model, block).left_out_predictor() for block in blocks]
    return conformal_on(model, Block.joined(blocks), np.concatenate(etas)) if blocks else Conformal()


def conformal_on(model: Model, sample: Block, eta: Floats) -> Conformal:
    """From these rows' out-of-sample linear predictors."""
    return calibrate(model.outcome.family, eta, sample.y, sample.weights, model.predictor.of_block(sample)[1].dense())


@np.errstate(all="ignore")
def _held_out_blocks(model: Model, blueprint: Blueprint, share: float, first_row: int, frame: Frame) -> list[Block]:
    count = length(frame)
    chosen = model.split.held_out(first_row, count) & evenly_sampled(first_row + np.arange(count), share)
    chosen &= complete_rows(frame, blueprint.incomplete)
    rows = np.flatnonzero(chosen if model.weights is None else chosen & (frame[model.weights].values > 0))
    rows = rows[~np.isnan(score(model, take(frame, rows), len(rows)).prediction)]
    return list(blueprint.blocks(first_row, frame, rows))


@np.errstate(all="ignore")
def effect_variances(model: Model, sample: Frame) -> Floats | None:
    """For each input, the variance of what η loses when that input is filled, over training rows that have it."""
    design = model.predictor.design
    if design.filler is None:
        return None
    model = replace(model, predictor=replace(model.predictor, design=replace(design, learns_missing=True)))
    rows = np.flatnonzero(evenly_sampled(np.arange(length(sample)), _EFFECT_ROWS / length(sample)))
    frame, variances = design.recoded(take(sample, rows)), np.zeros(len(design.inputs))
    eta = linear_predictor(model, frame, len(rows))
    categorical = {name for variable in design.variables if variable.levels for name in variable.node.columns()}
    for place, known in enumerate(design.inputs):
        column = frame[known.name]
        if (design.learns_missing or known.type == "text" or known.name in categorical) and not column.missing().all():
            blank = Column(column.type, np.full(len(rows), MISSING if known.type == "text" else np.nan), column.levels)
            lost = eta - linear_predictor(model, frame | {known.name: blank}, len(rows))
            variances[place] = np.nan_to_num(np.var(lost[~column.missing()]))
    return variances
