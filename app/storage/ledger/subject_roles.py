"""The role of each of a subject's predictions: its first, its last, or the one that is drawn to stand for all."""

import numpy as np
from numpy.typing import NDArray

from app.columns import Ints, Mask

# Roles, as bits. The first and the last by prediction time; the lowest and the highest by position; and for each
# version the one that is drawn to stand for all. A prediction with no subject has every role.
FIRST, LAST, LOWEST, HIGHEST, SAMPLED = 1, 2, 4, 8, 16
ALONE = 31
# The same row may be predicted this much apart in two requests.
_ROUNDING = 1e-12


def draws(positions: Ints) -> NDArray[np.uint32]:
    """A pseudo-random number for each prediction. The one with the least stands for its subject."""
    mixed = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    # SplitMix64.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed >> np.uint64(32), np.uint32)


def roles_of(members: NDArray[np.void], owners: Ints) -> NDArray[np.uint8]:
    """The members are in order of `owners`, and then of position."""
    roles, starts = np.zeros(len(members), np.uint8), _changes(owners)
    ends = _changes(owners[::-1])[::-1]
    roles[starts] |= LOWEST
    roles[ends] |= HIGHEST
    by_time = np.lexsort((members["time"], owners))
    roles[by_time[starts]] |= FIRST
    roles[by_time[ends]] |= LAST
    by_draw = np.lexsort((draws(members["position"]), members["version"], owners))
    drawn, members = starts | _changes(members["version"][by_draw]), members[by_draw]
    # The earliest with the drawn value takes the role, so that mere copies of a prediction change nothing.
    pairs = drawn.cumsum() - 1
    value = members["prediction"][drawn][pairs]
    unlike = np.abs(members["prediction"] - value) > _ROUNDING * np.abs(value)
    roles[by_draw[np.lexsort((members["position"], members["time"], unlike, pairs))[drawn]]] |= SAMPLED
    return roles


def _changes(values: Ints) -> Mask:
    """Where each run of equal values starts."""
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts
