"""The area under the ROC curve: the chance that a positive row has a higher probability than a negative one.

AUC = (pairs in the right order + ½ tied pairs) / (positives × negatives).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints

LabelledScores = NDArray[np.uint64]

BINS = 4096
# Log odds of ±40 reach past the last float64 below 1.
_HALF_RANGE = math.asinh(40 / 4)


def exact_auc(
    actual: Floats, prediction: Floats, groups: Ints | None = None, count: int = 1, weights: Floats | None = None
) -> Floats:
    """The AUC of each group, NaN where it lacks one of the labels. A pair counts by the product of its weights."""
    if not len(actual):
        return np.full(count, np.nan)
    order = np.argsort(prediction)
    if groups is None:
        group = np.zeros(len(order), np.int64)
    else:
        # NumPy sorts integers of up to 16 bits by radix, in linear time.
        order = order[np.argsort(groups.astype(np.min_scalar_type(count))[order], kind="stable")]
        group = groups[order]
    ranked = prediction[order]
    ties = np.flatnonzero(np.r_[True, (ranked[1:] != ranked[:-1]) | (group[1:] != group[:-1])])
    if weights is None:
        positive = np.add.reduceat(actual[order].astype(np.float64, copy=False), ties)
        negative = np.diff(ties, append=len(order)) - positive
    else:
        positive, negative = (np.add.reduceat((label * weights)[order], ties) for label in (actual, 1 - actual))
    group = group[ties]

    positives, negatives = np.bincount(group, positive, count), np.bincount(group, negative, count)
    in_earlier_groups = (np.cumsum(negatives) - negatives)[group]
    beaten = np.cumsum(negative) - in_earlier_groups - negative / 2
    with np.errstate(invalid="ignore"):
        auc: Floats = np.bincount(group, positive * beaten, count) / (positives * negatives)
    return auc


def labelled_scores(actual: Floats, prediction: Floats) -> LabelledScores:
    """Each probability's bits, and then its label's. They sort by probability, and where that is tied by label."""
    scores: LabelledScores = np.ascontiguousarray(prediction, np.float64).view(np.uint64) << np.uint64(1)
    scores |= actual == 1
    return scores


def auc_of_labelled(parts: Sequence[LabelledScores]) -> float:
    """The exact AUC from the positives' ranks (Mann and Whitney), which takes one sort of plain integers."""
    scores = np.concatenate(parts)
    scores.sort()
    places = np.flatnonzero((scores.astype(np.uint8) & 1).view(bool))
    positives, negatives = len(places), len(scores) - len(places)
    if not positives or not negatives:
        return math.nan
    beaten_or_tied = int(places.sum()) - positives * (positives - 1) // 2
    # The first positive of each probability that negatives have too.
    at = np.flatnonzero(scores[1:] ^ scores[:-1] == 1) + 1
    tied = (at - scores.searchsorted(scores[at - 1])) @ (scores.searchsorted(scores[at], "right") - at)
    return (2 * beaten_or_tied - int(tied)) / (2 * positives * negatives)


def cells(actual: Floats, prediction: Floats) -> Ints:
    """Each row's place in a flattened histogram. Totals of pruned rows store these numbers.

    The bins are even in asinh(log odds / 4), so that a rare label's probabilities, all near 0, still spread out.
    """
    with np.errstate(divide="ignore"):
        place = np.arcsinh(np.log(prediction / (1 - prediction)) / 4) / _HALF_RANGE
    bins = np.clip((place + 1) * (BINS / 2), 0, BINS - 1).astype(np.int64)
    places: Ints = bins + BINS * (actual == 1)
    return places


def histogram(actual: Floats, prediction: Floats, weights: Floats | None = None) -> Floats:
    """Counts of negatives (row 0) and positives (row 1) by probability. Histograms add."""
    return np.bincount(cells(actual, prediction), weights, 2 * BINS).reshape(2, BINS).astype(np.float64)


def histogram_auc(histogram: Floats) -> tuple[float, float]:
    """The AUC with the pairs that share a bin taken as tied, and the most that this can be off. NaN for one label."""
    negative, positive = histogram.reshape(2, BINS)
    pairs = positive.sum() * negative.sum()
    if not pairs:
        return math.nan, math.nan
    return float(positive @ (np.cumsum(negative) - negative / 2) / pairs), float(positive @ negative / 2 / pairs)
