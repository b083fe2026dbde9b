"""The alarm: have a model's errors become worse than its own out-of-sample errors?

It is a CUSUM e-detector (Shin, Ramdas and Rinaldo). A *gauge* scores each error from 0 to 1, and the reference
errors set a `limit` that the mean score stays under while nothing has changed. A *bet* stakes a share λ of its wealth
on each score x, which multiplies the wealth by 1 + λ (x / limit − 1). Under the limit that is a losing game whatever
the errors' distribution, so wealth is evidence of a change, however often one looks.

A bet's evidence is the log of its wealth, held between 0 (a long calm does not delay an alarm) and its goal (a long
alarm does not delay the all-clear). The alarm rises when any bet reaches its goal, and clears when all have lost most
of it again. Evidence is counted in integers, so the result is the same wherever the stream is cut.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.columns import Floats
from app.stats.families.base import Family

Evidence = NDArray[np.int32]

MIN_ERRORS = 10
# A limit stands at least this many standard errors above the reference's mean score.
STANDARD_ERRORS = 2.2
# A bet's goal is to multiply its wealth by this times its loss: bolder bets start afresh, and so get lucky, more often.
THRESHOLD_PER_LOSS = 7e5
# Errors below this share of the response's size are rounding.
ROUNDING = 1e-11

GOAL = 1 << 16
ALL_CLEAR = GOAL * 2 // 5
# Small enough for the processor's cache, and for the sum of its steps, each within ±GOAL, to fit 32 bits.
_BLOCK = 1 << 14


class _Plan(NamedTuple):
    """A kind of gauge.

    Its limit is at least `tolerance` times the reference's mean score, so that a large reference, whose standard
    error is next to nothing, does not make the alarm jumpy. `losses` are what its bets lose per outcome, in log wealth,
    while nothing has changed. Timid bets find small changes, bold ones find large changes soon, and the least loss
    sets how long an alarm takes to clear.
    """

    tail: bool
    tolerance: float
    losses: tuple[float, ...]


_CLIPPED = _Plan(tail=False, tolerance=1.12, losses=(0.008, 0.025, 0.08))
_BRIER = _Plan(tail=False, tolerance=1.2, losses=(0.008, 0.025, 0.08))
_TAIL = _Plan(tail=True, tolerance=2.0, losses=(0.007,))


class Gauge(msgspec.Struct, frozen=True):
    """A way to score errors, with the bets on it: each has a stake λ, and a goal in log wealth."""

    edge: float
    tail: bool
    limit: float
    stakes: tuple[float, ...]
    goals: tuple[float, ...]


class Reference(msgspec.Struct, frozen=True):
    """What a model's out-of-sample errors say of a steady world."""

    gauges: tuple[Gauge, ...]


def reference_of(family: Family, errors: Floats, scale: float = 1.0) -> Reference | None:
    """The reference from out-of-sample errors, or None where they are too few.

    `scale` is the size of the response's values. It tells an exact fit's rounding, which may grow, from real errors.
    """
    sizes = np.sort(np.abs(errors[np.isfinite(errors)]))
    if len(sizes) < MIN_ERRORS:
        return None

    def exceeded_by(share: float) -> float:
        return max(float(sizes[-math.ceil(share * len(sizes))]), ROUNDING * scale, np.finfo(float).tiny.item())

    # Clipping tames heavy tails. A logistic error is bounded already, and a clip would hide a rare label's errors.
    plans = [(1.0, _BRIER)] if family.has_labels else [(exceeded_by(share), _CLIPPED) for share in (0.3, 0.05)]
    # The tail gauges see what a clip hides. Their edges stand clear of the errors, which may take only a few values.
    plans += [(1.01 * exceeded_by(share), _TAIL) for share in (0.01, 0.001)]
    return Reference(tuple(_gauge(sizes, edge, plan) for edge, plan in dict.fromkeys(plans)))


def _scores(sizes: Floats, edge: float, tail: bool) -> Floats:
    """A tail gauge scores 1 for an error past its edge. Any other scores the squared error, clipped at the edge."""
    return (sizes > edge).astype(np.float64) if tail else (np.fmin(sizes, edge) / edge) ** 2


def _gauge(sizes: Floats, edge: float, plan: _Plan) -> Gauge:
    """Sets the limit and the bets.

    One worst score joins the reference's, for the errors that it missed. To choose stakes and allow for skew,
    scores are likened to a coin with their first two moments: `jump` = E x² / E x with chance E x / jump, and else 0.
    """
    scores = np.append(_scores(sizes, edge, plan.tail), 1.0)
    n, mean = len(scores), float(scores.mean())
    jump = float(np.mean(scores * scores)) / mean
    skew = (STANDARD_ERRORS**2 - 1) / 3 * jump / n  # Cornish and Fisher's term, for a count of jumps
    limit = max(mean + STANDARD_ERRORS * float(scores.std(ddof=1)) / math.sqrt(n) + skew, plan.tolerance * mean)

    stakes, chance = np.geomspace(1e-3, 0.9, 200), mean / jump
    loss = -(chance * np.log1p(stakes * (jump / limit - 1)) + (1 - chance) * np.log1p(-stakes))
    chosen = np.interp(plan.losses, loss, stakes)
    return Gauge(
        edge,
        plan.tail,
        limit,
        tuple(chosen.tolist()),
        tuple(math.log(THRESHOLD_PER_LOSS * each) for each in plan.losses),
    )


@dataclass(frozen=True, slots=True)
class Detector:
    """The alarm after `seen` outcomes. It never changes, so any one of them is a checkpoint to rewind to."""

    reference: Reference
    evidence: tuple[int, ...]
    seen: int = 0
    alarmed: bool = False

    @classmethod
    def start(cls, reference: Reference) -> Self:
        return cls(reference, tuple(0 for gauge in reference.gauges for _ in gauge.stakes))

    def advance(self, errors: Floats) -> tuple["Detector", list[int]]:
        """The detector after these errors, and the indices of those at which the alarm rose or cleared, in turn."""
        evidence, alarmed = np.array(self.evidence, np.int32)[:, None], self.alarmed
        flips: list[int] = []
        for first in range(0, len(errors), _BLOCK):
            path = _bounded_walk(evidence, _steps(self.reference, errors[first : first + _BLOCK]))
            found = _flips(path.max(axis=0), alarmed)
            flips += [first + index for index in found]
            evidence, alarmed = path[:, -1:], alarmed ^ (len(found) % 2 == 1)
        return Detector(self.reference, tuple(evidence[:, 0].tolist()), self.seen + len(errors), alarmed), flips


def _steps(reference: Reference, errors: Floats) -> Evidence:
    """What each bet (a row) gains on each error: log(1 + λ (x / limit − 1)), in units where its goal is GOAL."""
    sizes, steps = np.abs(errors), []
    for gauge in reference.gauges:
        excess = (_scores(sizes, gauge.edge, gauge.tail) / gauge.limit - 1).astype(np.float32)
        stakes, goals = np.array([gauge.stakes, gauge.goals], np.float32)[:, :, None]
        steps.append(np.rint(np.log(1 + stakes * excess) * (GOAL / goals)))
    return np.concatenate(steps, dtype=np.int32, casting="unsafe")


def _bounded_walk(start: Evidence, steps: Evidence) -> Evidence:
    """Every value of w ← clip(w + step, 0, GOAL) along each row."""
    return _scan(start, steps, np.zeros_like(steps), np.full_like(steps, GOAL))


def _scan(start: Evidence, step: Evidence, low: Evidence, high: Evidence) -> Evidence:
    """Every value of w ← clip(w + step, low, high), with no loop over the columns.

    Two such maps in a row are again one. So a walk half as long, over the pairs, gives every second value, and one
    more step from each of those gives the rest.
    """
    path = np.empty_like(step)
    path[:, :1] = _clip(start + step[:, :1], low[:, :1], high[:, :1])
    if (length := step.shape[1]) > 1:
        first, second, third = np.s_[:, : length - 1 : 2], np.s_[:, 1::2], np.s_[:, 2::2]
        then, floor, ceiling = step[second].copy(), low[second].copy(), high[second].copy()
        pairs = _scan(
            start,
            step[first] + then,
            _clip(low[first] + then, floor, ceiling),
            _clip(high[first] + then, floor, ceiling),
        )
        path[second] = pairs
        path[third] = _clip(pairs[:, : (length - 1) // 2] + step[third], low[third], high[third])
    return path


def _clip(values: Evidence, low: Evidence, high: Evidence) -> Evidence:
    """In place, and several times faster than `np.clip`."""
    return np.minimum(np.maximum(values, low, out=values), high, out=values)


def _flips(evidence: Evidence, alarmed: bool) -> list[int]:
    """Where the alarm changes: on at the goal, off at the all-clear, and as it was in between."""
    decisive = np.flatnonzero((evidence >= GOAL) | (evidence <= ALL_CLEAR))
    return list(decisive[np.diff(evidence[decisive] >= GOAL, prepend=alarmed)].tolist())
