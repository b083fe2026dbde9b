"""Finds the pairs of inputs whose surface would explain most of what a fit leaves, by a score test of all at once."""

import numpy as np

from app.stats.smooths.estimation import Arguments, SampleFit

_MAX_INPUTS = 40
# The columns of each margin that are tested: a curve's smoothest, and a category's commonest levels.
_CURVE_COLUMNS = 8
_LEVEL_COLUMNS = 24
# The sizes of surface that are tried, in multiples of the least that the rows could show.
_PRIOR_VARIANCES = (3, 10, 30, 100, 300, 1000)
# A pair's log Bayes factor must pass the log of the number of pairs by this.
_MIN_EVIDENCE = 3.5


def promising_pairs(fit: SampleFit, inputs: list[int]) -> list[Arguments]:
    """The pairs with clear evidence, the best first.

    A product of two columns with score s, information v and prior variance t has the log Bayes factor
    (ts² / (1 + tv) − log(1 + tv)) / 2. A pair's is the sum over its products, at the best t. The information is half
    the model's and half the residuals' own, so that a few outliers are not taken for an interaction.
    """
    rows, basis, variances = fit.rows, fit.basis, fit.argument_variances()
    inputs = sorted((index for index in inputs if len(basis.margins[index].basis)), key=lambda at: -variances[at])
    inputs = inputs[:_MAX_INPUTS]
    scores, weights = fit.scores_and_weights
    if len(inputs) < 2 or not scores.any():
        return []
    blocks = []
    for index in inputs:
        margin = basis.margins[index]
        best = np.argsort(-margin.information, kind="stable")[
            : _LEVEL_COLUMNS if margin.categorical else _CURVE_COLUMNS
        ]
        columns = margin.columns(rows.at.slots[index], rows.at.fractions[index])[best]
        blocks.append(columns * np.sqrt(margin.variances[best, None]).astype(np.float32))
    columns, starts = np.vstack(blocks), np.cumsum([0, *map(len, blocks[:-1])])
    scores = scores / np.linalg.norm(scores)
    squares = ((columns * scores.astype(np.float32)) @ columns.T) ** 2
    columns *= columns * np.sqrt((scores**2 + weights / weights.sum()) / 2).astype(np.float32)
    information = columns @ columns.T

    evidence = np.zeros((len(inputs), len(inputs)))
    for prior in _PRIOR_VARIANCES:
        each = (prior * squares / (1 + prior * information) - np.log1p(prior * information)) / 2
        evidence = np.maximum(evidence, np.add.reduceat(np.add.reduceat(each, starts, 0), starts, 1))
    first, second = np.triu_indices(len(inputs), 1)
    order = np.argsort(-evidence[first, second], kind="stable")
    clear = order[evidence[first, second][order] > np.log(len(first)) + _MIN_EVIDENCE]
    return [tuple(sorted((inputs[first[at]], inputs[second[at]]))) for at in clear]
