"""How much of the target each input explains alone: to shorten a long list of inputs, and to find a leak."""

import numpy as np

from app.columns import Floats

_MAX_BINS = 200
_ROWS_A_BIN = 4


def explained_alone(values: Floats, categorical: bool, ranks: Floats) -> float:
    """The adjusted R² of the target's `ranks` on the input's levels or quantiles, or on its ranks if that is more."""
    groups, straight = np.unique(values, return_inverse=True)[1], 0.0
    bins = int(np.clip(len(ranks) // _ROWS_A_BIN, 2, _MAX_BINS))
    if not categorical and groups.max() > bins:
        own = mean_ranks(values)
        groups = np.unique(np.where(np.isnan(values), -1, own * bins // len(own)), return_inverse=True)[1]
        straight = float(np.corrcoef(own, ranks)[0, 1] ** 2)
    counts = np.bincount(groups)
    residuals = ranks - (np.bincount(groups, ranks) / counts)[groups]
    return max(1 - float(residuals @ residuals / max(len(ranks) - len(counts), 1) / ranks.var(ddof=1)), straight)


def mean_ranks(values: Floats) -> Floats:
    """From ½, with ties sharing their mean."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[groups])
