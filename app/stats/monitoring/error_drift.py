"""The alarm: have a model's errors become larger, or more biased, than its own out-of-sample errors?

It is a CUSUM e-detector (Shin, Ramdas and Rinaldo) over the bets of a `Reference`. A bet's evidence is the log of its
wealth, held between 0 (a long calm does not delay an alarm) and its threshold (a long alarm does not delay the
all-clear). The alarm rises when any bet reaches its threshold, and clears when all have lost most of it again.

Where τ neighbouring scores are worth one independent score, each counts 1 / τ, and the limits stand further out. τ is
learnt from the reference and from the latest outcomes that were seen with no alarm standing, at fixed counts of those.
Evidence is counted in integers. So the result is the same wherever the stream is cut, however often one looks.

In a long stream τ is also learnt at outcomes that a hash picks, and counting starts again there. So two streams that
differ in one early outcome come to learn at the same places, and their detectors reach the same state.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats, Ints
from app.schemas.monitoring import Cause
from app.stats.monitoring.autocorrelation import autocorrelation_times, without_lull
from app.stats.monitoring.cusum import capped_cusum, cusum
from app.stats.monitoring.reference import MIN_ERRORS, Reference

# Evidence is in units where every bet's threshold is this.
THRESHOLD = 1 << 24
ALL_CLEAR = THRESHOLD * 2 // 5
_BLOCK = 4096

# τ is learnt from this many of the latest outcomes, kept as one byte for each score.
_WINDOW = 16_384
# From this many outcomes on, τ is learnt once a window, and at one outcome in 2 ** `_PICK_BITS` unless it just was.
_SETTLED, _PICK_BITS, _MIN_SPACING = 4 * _WINDOW, 15, 2_048
# An alarm that stood for this many outcomes was a change and not a spell. The outcomes that led up to it, taken to be
# half as many, would pass for dependence, and are forgotten.
_LASTING = 2_048
# The reference's τ weighs as much as this many outcomes: its rows may have been shuffled or sorted.
_REFERENCE_WEIGHT = 2_000
# τ − 1 is multiplied by this, as estimates of it run low. Rare and slow swings, which move the tails and the mean more
# than the squares, are the ones most often missed.
_SAFETY = {"squared": 1.25, "tail": 6.0, "signed": 3.4}
# They are less sure while outcomes are few, so at first the factor is larger by this many times itself.
_EARLY_SAFETY = 2.0
# A shuffled reference hides dependence that the first outcomes cannot yet show. So τ starts at no less than this, and
# that floor falls to 1 over `_WARM_UP` outcomes. A smaller reference has wider limits, and needs less or none of it.
_STARTING_TIME = {"squared": 6.0, "tail": 8.0, "signed": 16.0}
_WARM_UP = 1_500
_WARM_UP_REFERENCE_ROWS = (100, 2_000)
# A limit's margin grows as the root of this share of τ: the safety factor is not needed twice.
_MARGIN_SHARE = 0.45
# Dependent scores give a bet fewer fresh starts, so its threshold is lower by this times log τ, up to τ = 100.
_FEWER_STARTS = 0.6
# An alarm is put down to bias when the latest errors' mean is this many standard errors past its limit, or when no bet
# on their size has this much evidence.
_BIAS_EVIDENCE = 3.5
_LIKELY_SIZE = THRESHOLD * 3 // 5


class Transition(NamedTuple):
    """At the error with this index the alarm rose, for `cause`, or cleared, with no cause."""

    place: int
    cause: Cause | None


@dataclass(frozen=True, slots=True)
class Detector:
    """The alarm after `seen` outcomes. It never changes, so any one of them is a checkpoint to rewind to.

    `quiet` outcomes came with no alarm standing, and `window` holds the latest of their scores, but for the tail ones.
    `times` are the autocorrelation times found there when `quiet` was `learnt_at`.
    """

    reference: Reference
    evidence: tuple[int, ...]
    times: tuple[float, ...]
    seen: int = 0
    alarmed: bool = False
    raised_after: int = 0
    quiet: int = 0
    learnt_at: int = 0
    window: bytes = b""

    @classmethod
    def start(cls, reference: Reference) -> Self:
        functions = reference.score_functions
        return cls(reference, tuple(0 for each in functions for _ in each.bets), (1.0,) * len(_windowed(reference)))

    def state(self) -> tuple[object, ...]:
        """With `window_state`, all that decides how a reference's detector goes on."""
        standing = min(self.seen - self.raised_after, _LASTING) if self.alarmed else None
        return self.evidence, self.times, min(self.learnt_at, _SETTLED), standing

    def window_state(self) -> tuple[bytes, int]:
        """What is neither read nor changed while an alarm stands."""
        return self.window, self.quiet - self.learnt_at

    def advance(self, errors: Floats, moments: Ints | None = None) -> tuple["Detector", list[Transition]]:
        """The detector after these errors, and where among them the alarm rose or cleared, in turn.

        `moments` are the times of the predictions, which tell equal errors apart.
        """
        detector, transitions, picked = self, [], _picked(errors, moments)
        while (first := detector.seen - self.seen) < len(errors):
            due = detector._until_estimate(picked - first)
            count = _BLOCK if detector.alarmed else min(_BLOCK, due)
            before, detector = detector, detector._until_transition(errors[first : first + count])
            if detector.alarmed != before.alarmed:
                cause = detector._cause() if detector.alarmed else None
                transitions.append(Transition(detector.seen - self.seen - 1, cause))
            if detector.quiet - before.quiet == due:
                # One spell of small errors, such as a holiday's, says nothing of how long large ones last.
                times = tuple(autocorrelation_times(without_lull(detector._recent_scores())).tolist())
                detector = replace(detector, times=times, learnt_at=detector.quiet)
        return detector, transitions

    def _until_estimate(self, picked: Ints) -> int:
        """How many more quiet outcomes come before τ is learnt again. `picked` are places from the next one on."""
        since = self.quiet - self.learnt_at
        due = min(max(self.learnt_at // 4, 24), _WINDOW) - since
        if self.learnt_at < _SETTLED:
            return due
        return int((picked[picked >= max(_MIN_SPACING - since, 0)] + 1).min(initial=due))

    def _recent_scores(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.window, np.uint8).reshape(-1, len(self.times)).T

    def _until_transition(self, errors: Floats) -> "Detector":
        """The detector after all these errors, or after the first at which the alarm rises or clears."""
        scores = np.array([each.scores(errors) for each in self.reference.score_functions], np.float32)
        start, steps = np.array(self.evidence, np.int64)[:, None], self._steps(scores)
        path = capped_cusum(start, steps, THRESHOLD) if self.alarmed else cusum(start, steps)
        decisive = path.max(axis=0) <= ALL_CLEAR if self.alarmed else path.max(axis=0) >= THRESHOLD
        flipped = bool(decisive.any())
        count = int(decisive.argmax()) + 1 if flipped else len(errors)
        evidence = tuple(np.minimum(path[:, count - 1], THRESHOLD).tolist())
        after = replace(self, evidence=evidence, seen=self.seen + count, alarmed=self.alarmed != flipped)
        if self.alarmed:
            lasting = flipped and after.seen - self.raised_after >= _LASTING
            forgotten = min(_LASTING, self._recent_scores().shape[1]) // 2 * len(self.times) if lasting else 0
            return replace(after, window=self.window[: len(self.window) - forgotten])
        added = np.rint(255 * scores[_windowed(self.reference), :count]).astype(np.uint8).T.tobytes()
        window = (self.window + added)[-_WINDOW * len(self.times) :]
        return replace(after, quiet=self.quiet + count, window=window, raised_after=after.seen if flipped else 0)

    def _reference_weight(self) -> float:
        return _REFERENCE_WEIGHT / (_REFERENCE_WEIGHT + min(self.learnt_at, _WINDOW))

    def _autocorrelation_times(self) -> list[float]:
        """For each score function: the live stream's τ, drawn up towards the reference's while outcomes are few."""
        functions = self.reference.score_functions
        weight = self._reference_weight()
        found = {
            index: max(live, functions[index].autocorrelation_time ** weight * live ** (1 - weight))
            for index, live in zip(_windowed(self.reference), self.times, strict=True)
        }
        # Errors whose signs come in runs vary in size too, by less than can be seen directly.
        for_size = max((time for index, time in found.items() if functions[index].kind == "signed"), default=1.0) ** 0.5
        # Tail scores are too rare to show their own τ.
        for_tail = max(time for index, time in found.items() if functions[index].kind == "squared")
        return [
            max(found.get(index, for_tail), 1.0 if each.kind == "signed" else for_size)
            for index, each in enumerate(functions)
        ]

    def _steps(self, scores: NDArray[np.float32]) -> Ints:
        """What each bet (a row) gains on each error: log(1 + λ (x / limit − 1)) / τ, in units of evidence."""
        rows, terms = self.reference.rows, []
        warming = max(1 - self.learnt_at / _WARM_UP, 0) * float(np.interp(rows, _WARM_UP_REFERENCE_ROWS, (0, 1)))
        functions = zip(self.reference.score_functions, self._autocorrelation_times(), strict=True)
        for index, (function, found) in enumerate(functions):
            time = 1 + _SAFETY[function.kind] * (1 + _EARLY_SAFETY * self._reference_weight() ** 2) * (found - 1)
            widening = math.sqrt(min(1 + _MARGIN_SHARE * (time - 1), rows / MIN_ERRORS)) - 1
            discount = max(time, 1 + warming * (_STARTING_TIME[function.kind] - 1))
            # The safety factor guards against a false alarm, and would only keep a past one standing.
            discount = found if self.alarmed else discount
            for bet in function.bets:
                slope = bet.stake / (bet.limit + widening * bet.margin)
                unit = THRESHOLD / (bet.threshold - _FEWER_STARTS * math.log(min(time, 100))) / discount
                terms.append((index, 1 - bet.stake + slope * bet.falling, -slope if bet.falling else slope, unit))
        indices, intercepts, slopes, units = np.array(terms, np.float32).T[:, :, None]
        gains = np.log(intercepts + slopes * scores[indices[:, 0].astype(np.int64)])
        steps: Ints = np.rint(gains * units).astype(np.int64)
        return steps

    def _cause(self) -> Cause:
        """A large bias also makes errors large, and a bet on their size may be first to show it."""
        functions = self.reference.score_functions
        kinds = (each.kind for each in functions for _ in each.bets)
        if max(held for kind, held in zip(kinds, self.evidence, strict=True) if kind != "signed") < _LIKELY_SIZE:
            return "bias"
        times = self._autocorrelation_times()
        for index, scores in zip(_windowed(self.reference), self._recent_scores() / 255, strict=True):
            limits = {bet.falling: bet.limit for bet in functions[index].bets if functions[index].kind == "signed"}
            for falling, limit in limits.items():
                if _exceeds(1 - scores if falling else scores, limit, times[index]):
                    return "bias"
        return "size"


def _picked(errors: Floats, moments: Ints | None) -> Ints:
    """The places of the outcomes whose hash starts with `_PICK_BITS` ones."""
    bits = np.ascontiguousarray(errors, np.float64).view(np.uint64)
    mixed = (bits if moments is None else bits + moments.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.flatnonzero(~mixed < np.uint64(1 << 64 - _PICK_BITS))


def _windowed(reference: Reference) -> list[int]:
    return [index for index, each in enumerate(reference.score_functions) if each.kind != "tail"]


def _exceeds(scores: Floats, limit: float, time: float) -> bool:
    """Whether the mean of the last 8, 16, 32 and so on of the scores is clearly over the limit.

    Errors far past the clip raise the alarm within fewer than 8, so it is also enough that those all lie on this side.
    """
    clipped = scores[np.flatnonzero(np.append(True, (scores > 0) & (scores < 1)))[-1] :]
    if len(clipped) >= 4 and clipped.all():
        return True
    usual = float(scores.std())
    for count in (1 << power for power in range(3, 13)):
        latest = scores[-count:]
        deviation = max(float(latest.std()), usual)
        # A few scores say little of their own spread, so they must stand further out.
        if latest.mean() - limit > (_BIAS_EVIDENCE + 12 / count) * deviation * math.sqrt(time / len(latest)):
            return True
    return False
