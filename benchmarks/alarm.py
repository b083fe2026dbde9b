"""False alarms and delays of the drift alarm on made-up errors, beside River's ADWIN: `python -m benchmarks.alarm`.

Each stream has a reference of its own, then steady errors, then worse ones, then steady ones again. This counts and
does not time, so it gives the same table on any machine.
"""

import argparse
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

from app.columns import Floats
from app.stats.families.base import Family
from app.stats.families.binomial import Binomial
from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.error_drift import Detector
from app.stats.monitoring.reference import reference_of
from benchmarks.environments import ask_libraries
from benchmarks.results import markdown

REFERENCE, STEADY, WORSE, BACK = 1_000, 10_000, 5_000, 3_000

Draw = Callable[[Generator, int], Floats]


@dataclass(frozen=True)
class World:
    family: Family
    steady: Draw
    worse: Draw


def grown_by_half(noise: Draw) -> World:
    return World(Gaussian(), noise, lambda rng, n: 1.5 * noise(rng, n))


def doubled_brier(intercept: float, slope: float) -> World:
    """A calibrated logistic model. Then the true log odds move, by as much as doubles its Brier score."""

    x = np.linspace(-8, 8, 1601)
    weights = np.exp(-x * x / 2)

    def brier(move: float) -> float:
        predicted, true = expit(intercept + slope * x), expit(intercept + slope * x + move)
        return float(weights @ (true * (1 - predicted) ** 2 + (1 - true) * predicted**2))

    def errors(move: float) -> Draw:
        def draw(rng: Generator, n: int) -> Floats:
            log_odds = intercept + slope * rng.normal(size=n)
            return np.subtract(rng.random(n) < expit(log_odds + move), expit(log_odds))

        return draw

    return World(Binomial(), errors(0), errors(brentq(lambda move: brier(move) - 2 * brier(0), 0, 20)))


def normal(rng: Generator, n: int) -> Floats:
    return rng.normal(size=n)


def worst_tripled(rng: Generator, n: int) -> Floats:
    errors = normal(rng, n)
    return np.where(np.abs(errors) > 1.96, 3 * errors, errors)


WORLDS = {
    "Normal": grown_by_half(normal),
    "Heavy-tailed: t, 3 degrees": grown_by_half(lambda rng, n: rng.standard_t(3, n)),
    "Skewed: lognormal": grown_by_half(lambda rng, n: rng.lognormal(size=n) - math.exp(0.5)),
    "Uneven: spread exp(x / 2)": grown_by_half(lambda rng, n: normal(rng, n) * np.exp(normal(rng, n) / 2)),
    "Normal; only the worst 5% grow, threefold": World(Gaussian(), normal, worst_tripled),
    "Logistic, even labels": doubled_brier(0, 2),
    "Logistic, 10% positive": doubled_brier(-2.55, 1),
    "Logistic, 10% positive, sharp model": doubled_brier(-3.9, 2.5),
}
# Changes that 1,000 reference errors say too little about to be found as soon.
HARD_WORLDS = {
    "Very uneven: spread exp(x)": grown_by_half(lambda rng, n: normal(rng, n) * np.exp(normal(rng, n))),
    "Normal; 2% of errors grow tenfold": World(
        Gaussian(), normal, lambda rng, n: normal(rng, n) * np.where(rng.random(n) < 0.02, 10, 1)
    ),
    "Logistic, 10% positive, very sharp model": doubled_brier(-5.5, 4),
    "Logistic, 2% positive": doubled_brier(-4.3, 1),
}


def stream(world: World, seed: int, reference_rows: int = REFERENCE) -> tuple[Floats, Floats]:
    """The reference errors, and the errors that follow."""
    rng = np.random.default_rng(seed)
    reference = world.steady(rng, reference_rows)
    return reference, np.concatenate([world.steady(rng, STEADY), world.worse(rng, WORSE), world.steady(rng, BACK)])


def flips_in(world: World, seed: int, reference_rows: int = REFERENCE) -> list[int]:
    reference_errors, errors = stream(world, seed, reference_rows)
    reference = reference_of(world.family, reference_errors)
    assert reference is not None
    return [each.place for each in Detector.start(reference).advance(errors)[1]]


def false_alarm_share(raised: Sequence[Sequence[int]]) -> float:
    return sum(any(index < STEADY for index in indices) for indices in raised) / len(raised)


def median_delay(raised: Sequence[Sequence[int]]) -> float:
    """Outcomes from the change to the first alarm after it. A change that is missed counts as never."""
    return median(
        next((index - STEADY + 1 for index in indices if STEADY <= index < STEADY + WORSE), math.inf)
        for indices in raised
    )


def median_clearing(flips: Sequence[Sequence[int]]) -> float:
    """Outcomes from the errors' return to the all-clear, over the streams where an alarm stood then."""
    back, waits = STEADY + WORSE, []
    for indices in flips:
        later = [index - back + 1 for index in indices if index >= back]
        if (len(indices) - len(later)) % 2:
            waits.append(later[0] if later else math.inf)
    return median(waits)


def adwin_changes(world: World, streams: int) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "errors.npy")
        np.save(path, [stream(world, seed)[1][: STEADY + WORSE] for seed in range(streams)])
        return list(ask_libraries("adwin", path=path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000, help="for each kind of error; ADWIN gets a tenth")
    streams = parser.parse_args().streams

    def count(outcomes: float) -> str:
        return f"{outcomes:,.0f}" if math.isfinite(outcomes) else f"over {WORSE:,}"

    lines = []
    for name, world in (WORLDS | HARD_WORLDS).items():
        flips = [flips_in(world, seed) for seed in range(streams)]
        raised, theirs = [indices[::2] for indices in flips], adwin_changes(world, max(streams // 10, 1))
        ours = [f"{false_alarm_share(raised):.2%}", count(median_delay(raised)), count(median_clearing(flips))]
        lines.append([name, *ours, f"{false_alarm_share(theirs):.1%}", count(median_delay(theirs))])
    print(markdown(["Errors", "False alarms", "Delay", "Clears after", "ADWIN: false alarms", "ADWIN: delay"], lines))


if __name__ == "__main__":
    main()
