"""What the latest rows, in their order, say of each input: how long its runs are, and whether it only tracks time."""

import math
from collections import Counter
from itertools import chain

import numpy as np

from app.columns import Column, Frame
from app.stats.design.variables import Input
from app.stats.models.model import Model
from app.stats.models.scoring import score
from app.stats.monitoring.input_runs import comes_in_runs, is_sorted, run_length

# An input that has always come in runs is likely to have slower swings too, which 1,000 rows are too few to show.
SEASONS = 4


def run_length_of(model: Model, name: str, column: Column) -> float:
    """How many of these values of an input count as one in the test of its shift."""
    known = next(each for each in model.monitored if each.name == name)
    return _run_length(known, model.bins[name].in_runs, column)


def _run_length(known: Input, in_runs: bool, column: Column) -> float:
    if known.type == "datetime" or _is_advancing_time(known, in_runs, column):
        return math.inf
    if known.type == "number" and np.mean((column.values < known.low) | (column.values > known.high)) > 0.5:
        return 1.0
    if is_sorted(column):
        # One run, or a sorted file, or a feed that is stuck. Only the training rows tell which.
        return math.inf if in_runs else 1.0
    return run_length(column) * (SEASONS if in_runs and comes_in_runs(column) else 1)


def _is_advancing_time(known: Input, in_runs: bool, column: Column) -> bool:
    """A time or a counter that has moved on from the training rows, by no more than the span that they cover."""
    if known.type == "text" or not len(values := column.values[~column.missing()]):
        return False
    counts_up = known.type == "datetime" or (in_runs and bool((np.diff(values) >= 0).all()))
    return counts_up and known.low <= float(np.median(values)) <= 2 * known.high - known.low


def extrapolation(model: Model, frame: Frame, count: int) -> tuple[float, list[str]]:
    """The share of rows outside the training data, and the inputs most often out of range.

    Every new row is later than the training rows, so where a time has moved on, only the other inputs' ranges count.
    """
    advancing = {
        known.name
        for known in model.predictor.design.inputs
        if known.name in model.bins and _is_advancing_time(known, model.bins[known.name].in_runs, frame[known.name])
    }
    scores = score(model, frame, count)
    others = [[name for name in names if name not in advancing] for names in scores.outside.values()]
    moved_on = any(advancing.intersection(names) for names in scores.outside.values())
    rows = sum(map(bool, others)) if moved_on else int(scores.extrapolated.sum())
    return rows / count, [name for name, times in Counter(chain(*others)).most_common() if times > count / 10]
