"""Candidates ranked by their MSPE on the same rows, each with a paired test against the best."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints, Mask
from app.schemas.evaluations import Difference, Ranked
from app.stats.families.base import Family
from app.stats.inference.dependence import PartialSums, dependence
from app.stats.models.predictor import USUAL_LEVEL
from app.stats.monitoring.metrics import MetricsAccumulator, Outcomes
from app.stats.monitoring.subject_sums import Subjects
from app.stats.numerics.moments import Grouping, defined, intervals, mean, merge_moments, moments_of

# Two spellings of one model predict the same but for rounding, which can be one-sided and so look significant.
_ROUNDING = 1e-11


class CandidateScores(NamedTuple):
    """A candidate's predictions of some rows, NaN where it has none. `baseline` is its training mean.

    `fallback` stands for the prediction of a row that it can't score.
    """

    prediction: Floats
    lower: Floats
    upper: Floats
    baseline: Floats | float
    fallback: Floats | float
    threshold: float


class Comparison:
    """Gathers the outcomes of several candidates on the same rows, in parts that merge.

    The winner is known only at the end, so the moments of d = e₂² − e₁² are kept for every pair of candidates.
    """

    def __init__(self, family: Family, candidates: Sequence[str]) -> None:
        self.candidates = list(candidates)
        self.n = 0
        self.skipped = 0
        self.trained_on = 0
        self.refused = np.zeros(len(candidates), np.int64)
        self._accumulators = [MetricsAccumulator(family) for _ in candidates]
        self._pairs = list(combinations(range(len(candidates)), 2))
        self._differences = np.zeros((len(self._pairs), 4))

    def add_scores(
        self,
        actual: Floats,
        candidates: Sequence[CandidateScores],
        time: Ints | None = None,
        cluster: Ints | None = None,
        subjects: Subjects | None = None,
    ) -> Mask:
        """Adds the rows that have an outcome and that any candidate can score, and says which those are.

        Leaving out a row that one candidate refuses would let a candidate win by refusing the hard ones.
        `time`, `cluster` and `subjects` say which rows may be dependent, as in `Outcomes`.
        """
        refused = np.isnan([each.prediction for each in candidates])
        good: Mask = ~(np.isnan(actual) | refused.all(axis=0))
        self.skipped += int(np.count_nonzero(~good))
        self.refused += np.count_nonzero(refused & good, axis=1)
        kept = slice(None) if good.all() else good
        time, cluster = (None if each is None else each[kept] for each in (time, cluster))
        subjects = None if subjects is None else subjects.take(good).kept_apart()
        outcomes = []
        for own, lacking in zip(candidates, refused, strict=True):
            prediction = np.where(lacking, own.fallback, own.prediction)[kept]
            baseline = np.broadcast_to(own.baseline, good.shape)[kept]
            bounds = own.lower[kept], own.upper[kept]
            served = actual[kept], prediction, baseline, *bounds, USUAL_LEVEL, own.threshold
            outcomes.append(Outcomes(*served, time, cluster, subjects=subjects))
        if good.any():
            self.add(outcomes)
        return good

    @np.errstate(all="ignore")
    def add(self, outcomes: Sequence[Outcomes]) -> None:
        """More rows: the same ones for each candidate, in the candidates' order."""
        for accumulator, own in zip(self._accumulators, outcomes, strict=True):
            accumulator.add(own)
        self.n += len(outcomes[0].actual)
        squared = [(own.actual - own.prediction) ** 2 for own in outcomes]
        self._take([moments_of(squared[later] - squared[earlier], Grouping()) for earlier, later in self._pairs])

    def merge(self, other: "Comparison") -> None:
        for accumulator, more in zip(self._accumulators, other._accumulators, strict=True):
            accumulator.merge(more)
        self.n += other.n
        self.skipped += other.skipped
        self.trained_on += other.trained_on
        self.refused += other.refused
        self._take([other._differences])

    @np.errstate(all="ignore")
    def _take(self, differences: list[Floats]) -> None:
        by_pair = Grouping(np.tile(np.arange(len(self._pairs)), 2), len(self._pairs))
        self._differences = merge_moments(np.vstack([self._differences, *differences]), by_pair)

    def ranking(self) -> list[Ranked]:
        """Lowest MSPE first. Equal candidates keep their order."""
        reports = [accumulator.metrics() for accumulator in self._accumulators]
        mspes = [math.inf if report["mspe"] is None else report["mspe"] for report in reports]
        order = sorted(range(len(reports)), key=mspes.__getitem__)
        best = order[0]
        return [
            {
                "candidate": self.candidates[index],
                "metrics": reports[index],
                "rows_refused": int(self.refused[index]),
                "difference": None if index == best else paired_test(*self._difference(best, index), mspes[best]),
            }
            for index in order
        ]

    @np.errstate(all="ignore")
    def _difference(self, best: int, other: int) -> tuple[Floats, PartialSums]:
        """The moments and the partial sums of the other's squared errors minus the best's."""
        moments = self._differences[[self._pairs.index((min(best, other), max(best, other)))]]
        # All candidates have had the same rows in the same parts, so their stretches are the same.
        low, high = (self._accumulators[index].squared_error_sums() for index in (best, other))
        sums = high.combined(low, lambda _groups, _rows, higher, lower: higher - lower)
        return moments if best < other else moments * np.array([1.0, -1.0, -1.0, 1.0]), sums


@np.errstate(all="ignore")
def paired_test(difference: Floats, sums: PartialSums, best_mspe: float) -> Difference:
    """The two-sided test that squared errors differ by 0 on average: t = d̄ / se.

    With no sign of dependence it is Student's, with se = s / √n. Otherwise it is Diebold and Mariano's.
    """
    from scipy.special import stdtr

    found = dependence(difference, sums)
    excess, error = np.maximum(mean(difference), 0), found.standard_error(difference)
    half_width = found.quantile() * error
    same = np.maximum(excess, error) <= _ROUNDING * best_mspe
    t = np.where(same, 0.0, excess / error)
    return {
        "mspe": defined(excess)[0],
        "interval": intervals(excess - half_width, excess + half_width)[0],
        "p_value": defined(np.where(np.isfinite(error), 2 * stdtr(found.degrees, -t), np.nan))[0],
    }
