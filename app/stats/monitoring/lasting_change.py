"""Whether the change behind an alarm is as large, and has lasted as long, as a policy asks."""

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints

BLOCK_ROWS = 32
# The errors are judged in windows of this many blocks, each of which must show the change beyond chance.
_WINDOWS = (1, 2, 4, 8, 16, 32, 64, 128)
_STANDARD_ERRORS = 3.0
# In expected RMSEs. It keeps sums of fourth powers exact enough to subtract.
_CLIP = 100.0

BLOCK = np.dtype([("first", "i8"), ("last", "i8"), ("sums", "f8", 4)])
Blocks = NDArray[np.void]


@np.errstate(all="ignore")
def blocks_of(times: Ints, errors: Floats, expected_mspe: float) -> Blocks:
    """For each run of outcomes in order of time: its first and last time, and the sums of 1, z, z² and z⁴."""
    order, starts = np.argsort(times, kind="stable"), np.arange(0, len(times), BLOCK_ROWS)
    z = np.clip(np.nan_to_num(errors[order] / np.sqrt(expected_mspe)), -_CLIP, _CLIP)
    blocks = np.empty(len(starts), BLOCK)
    if len(starts):
        blocks["first"], blocks["last"] = times[order][starts], np.maximum.reduceat(times[order], starts)
        blocks["sums"] = np.add.reduceat(z[:, None] ** np.array([0, 1, 2, 4]), starts)
    return blocks


def is_confirmed(blocks: Blocks, raised: int, cleared: int | None, tolerance: float, duration: int) -> bool:
    """Whether some window of errors, while the alarm stood, had an RMSE over 1 + `tolerance` times the expected one.

    With no tolerance a bias counts too. The window must end `duration` after the alarm rose, and start in the later
    half of that time: an alarm outlives a short storm, whose errors must not be what confirms it.
    """
    during = blocks["last"] >= raised + duration // 2
    if duration:
        during &= blocks["first"] >= raised + duration // 2
    if cleared is not None:
        during &= blocks["first"] <= cleared
    blocks = blocks[during][np.argsort(blocks["last"][during], kind="stable")]
    totals = np.cumsum(np.vstack([np.zeros(4), blocks["sums"]]), axis=0)
    for length in (each for each in _WINDOWS if each <= len(blocks)):
        sums = (totals[length:] - totals[:-length])[blocks["last"][length - 1 :] >= raised + duration]
        sums = sums[sums[:, 0] >= BLOCK_ROWS]
        n, (mean, square, fourth) = sums[:, 0], (sums[:, 1:] / sums[:, :1]).T
        if (square - _margin(fourth - square**2, n) > (1 + tolerance) ** 2).any():
            return True
        if not tolerance and (np.abs(mean) > _margin(np.maximum(square - mean**2, 1), n)).any():
            return True
    return False


def _margin(variance: Floats, n: Floats) -> Floats:
    margin: Floats = _STANDARD_ERRORS * np.sqrt(np.maximum(variance, 0) / n)
    return margin
