"""Runs the whole choice on some rows and judges it on others: at random, or forwards where rows are in time order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.stats.families.base import Family
from app.stats.search.stepwise import Stepwise, useful_terms
from app.stats.smooths.basis import Observations
from app.stats.smooths.estimation import Arguments, SampleFit, margins_of
from app.stats.smooths.margins import Margin
from app.stats.smooths.tables import Grid

FOLDS = 5
# More folds are run until this many rows are judged, and while it is in doubt whether the choice beats the mean.
_MIN_JUDGED_ROWS = 300
_CLEAR_GAIN = 3.0
# The gain over the mean that a choice must show, in standard errors.
_MIN_GAIN = 0.5
# With fewer rows, a fifth of them is too many to spare, and the choice is made again from all.
_ENOUGH_ROWS = 1_500


@dataclass(frozen=True)
class Sample:
    """The rows of a search. `values[j]` is input j, which is a category if it has `levels[j]`."""

    values: Floats
    levels: list[int]
    y: Floats
    weights: Floats
    families: Sequence[Family]
    limit: int
    checkpoint: Callable[[], None]

    @property
    def inputs(self) -> list[int]:
        return list(range(len(self.levels)))

    def stepwise(self, rows: Ints) -> Stepwise:
        margins = margins_of(self.values[:, rows], self.levels, self.limit, True, {})
        return Stepwise(margins, self.observations(margins, rows), self.limit, self.checkpoint)

    def observations(self, margins: Sequence[Margin], rows: Ints) -> Observations:
        at = Grid([margin.knots for margin in margins]).locate(self.values[:, rows])
        return Observations(np.ones((1, len(rows))), at, self.y[rows], self.weights[rows], np.zeros(len(rows)))

    def eta(self, fit: SampleFit, rows: Ints) -> Floats:
        return fit.predict(self.observations(fit.basis.margins, rows))

    def losses(self, rows: Ints, predictions: Floats | float) -> Floats:
        return np.nan_to_num(self.weights[rows] * (self.y[rows] - predictions) ** 2, nan=np.inf)

    def gains(self, fit: SampleFit, rows: Ints, eta: Floats) -> Floats:
        """For each row, how much less its loss is than that of the mean of the fit's rows."""
        mean = float(np.average(fit.rows.y, weights=fit.rows.weights))
        return self.losses(rows, mean) - self.losses(rows, fit.basis.family.link.inverse(eta))


class Choice(NamedTuple):
    """No `terms` where nothing beats the mean. `predictions` are of the `rows` that the choosing did not see.

    `dropped` are the inputs that fitted earlier rows and failed on later ones.
    """

    family: Family
    terms: list[Arguments]
    rows: Ints
    predictions: Floats
    dropped: Sequence[int] = ()


def choose_at_random(sample: Sample, folds: Ints, order: Ints, independent: bool) -> Choice:
    """`folds` gives each row's, and `order` is a shuffle of the rows.

    A fold's model has fewer rows than the final one. So that this does not count against it, `independent` rows are
    then added to it, with its terms and λ as they are, and each is predicted by leaving it out again.
    """
    judged, predictions, gains = [], [], []
    for fold in np.unique(folds):
        training, held = order[folds[order] != fold], np.flatnonzero(folds == fold)
        fit = _chosen(sample, training)
        eta = sample.eta(fit, held)
        gains.append(sample.gains(fit, held, eta))
        if independent:
            eta = fit.left_out_when_added(sample.observations(fit.basis.margins, held))
        judged.append(held)
        predictions.append(fit.basis.family.link.inverse(eta))
        if sum(map(len, judged)) >= _MIN_JUDGED_ROWS and _t_statistic(gains) > _CLEAR_GAIN:
            break
    helps = _t_statistic(gains) > _MIN_GAIN
    if helps and len(order) < _ENOUGH_ROWS:
        fit = _chosen(sample, order)
    return Choice(fit.basis.family, useful_terms(fit) if helps else [], np.hstack(judged), np.hstack(predictions))


def _chosen(sample: Sample, rows: Ints) -> SampleFit:
    steps, inputs = sample.stepwise(rows), sample.inputs
    return steps.with_kernel(steps.with_surfaces(steps.additive(sample.families, inputs), inputs), inputs)


def _t_statistic(gains: list[Floats]) -> float:
    """The mean gain over its standard error."""
    each = np.hstack(gains)
    each = each / (np.abs(each).max() or 1)
    return float(each.mean() / max(each.std() / len(each) ** 0.5, 1e-12))
