"""Metrics in which each row counts by its weight w, such as an exposure. Counts stay counts of rows.

The weighted MSPE m = Σ w e² / Σ w is a ratio. To first order it varies as the plain mean of z = m + w (e² − m) / w̄
does, so its interval is the usual one, made from the sums of z.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints
from app.schemas.metrics import Metrics
from app.stats.families.base import Family
from app.stats.inference.dependence import PartialSums, merge_sums, partial_sums
from app.stats.monitoring import metrics
from app.stats.monitoring.metrics import Outcomes
from app.stats.numerics.moments import Grouping, mean, merge_moments, moments_of


class WeightedSums(NamedTuple):
    """For each group: the sufficient statistics under w, the moments of e² under w², and Σ w³ e²ᵏ for k from 0 to 3.

    `weights` and `squares` are the partial sums of w and of w e², over the same stretches.
    """

    stats: Floats
    moments: Floats
    cubes: Floats
    weights: PartialSums
    squares: PartialSums

    def size(self) -> int:
        return sum(part.nbytes for part in self)


@np.errstate(all="ignore")
def weighted_sums(family: Family, outcomes: Outcomes, weights: Floats, groups: Ints, count: int) -> WeightedSums:
    squares = (outcomes.actual - outcomes.prediction) ** 2
    cubed = Grouping(groups, count, weights**3)
    alike = outcomes.time, outcomes.cluster, None if outcomes.subjects is None else outcomes.subjects.kept_apart()
    return WeightedSums(
        metrics.sufficient_stats(family, replace(outcomes, weight=weights), groups, count),
        moments_of(squares, Grouping(groups, count, weights**2)),
        np.column_stack([cubed.sum(squares**power) for power in range(4)]),
        *(partial_sums(values, groups, *alike) for values in (weights, weights * squares)),
    )


@np.errstate(all="ignore")
def merge(family: Family, parts: Sequence[WeightedSums], places: Sequence[Ints], count: int) -> WeightedSums:
    """`places` gives, for each part, the numbers that its groups have in the result."""
    by = Grouping(np.concatenate(places), count)
    return WeightedSums(
        metrics.merge(family, np.concatenate([part.stats for part in parts]), by.groups, count),
        merge_moments(np.concatenate([part.moments for part in parts]), by),
        np.column_stack([by.sum(column) for column in np.concatenate([part.cubes for part in parts]).T]),
        merge_sums([part.weights.regrouped(own) for part, own in zip(parts, places, strict=True)]),
        merge_sums([part.squares.regrouped(own) for part, own in zip(parts, places, strict=True)]),
    )


@np.errstate(all="ignore")
def report(family: Family, plain: Floats, sums: WeightedSums) -> list[Metrics]:
    """`plain` are the same groups' sufficient statistics with no weights."""
    n, total, m = plain[:, 0], sums.stats[:, 0], mean(sums.stats[:, :4])
    average = total / n
    squared_weights, pivot, first, second = sums.moments.T
    spread = (second + (pivot - m) * (2 * first + squared_weights * (pivot - m))) / average**2
    skew = (sums.cubes * np.column_stack([-(m**3), 3 * m * m, -3 * m, np.ones(len(m))])).sum(axis=1) / average**3
    stretches = sums.squares.combined(
        sums.weights, lambda at, rows, squares, weights: m[at] * rows + (squares - m[at] * weights) / average[at]
    )
    precision = metrics.Precision(
        moments=np.column_stack([n, m, np.zeros(len(n)), spread]),
        cubes=skew + 3 * m * spread + n * m**3,
        stretches=stretches,
        # Kish's effective sample size.
        rows=np.nan_to_num(total * total / squared_weights),
    )
    return metrics.report_of(family, plain, sums.stats, precision)
