"""False alarms and delays of the drift alarm on made-up errors, beside River's ADWIN: `python -m benchmarks.alarm`.

Each stream has a reference of its own, then steady errors, then worse ones, then steady ones again. This counts and
does not time, so it gives the same table on any machine.
"""

import argparse
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from benchmarks.error_streams import DEPENDENT, Draw, normal
from benchmarks.results import markdown

STEADY, WORSE, BACK = 10_000, 6_000, 4_000


@dataclass(frozen=True)
class World:
    """The reference has `rows` errors. If `shuffled`, they have lost their order."""

    family: Family
    steady: Draw
    worse: Draw
    rows: int = 1_000
    shuffled: bool = False


def grown_by_half(noise: Draw) -> World:
    return World(Gaussian(), noise, lambda rng, n: 1.5 * noise(rng, n))


def doubled_brier(intercept: float, slope: float) -> World:
    """A calibrated logistic model. Then the true log odds move, by as much as doubles its Brier score."""

    x = np.linspace(-8, 8, 1601)
    weights = np.exp(-x * x / 2)

    def brier(move: float) -> float:
        predicted, true = expit(intercept + slope * x), expit(intercept + slope * x + move)
        return float(weights @ (true * (1 - predicted) ** 2 + (1 - true) * predicted**2))

    move = brentq(lambda move: brier(move) - 2 * brier(0), 0, 20)
    return replace(higher_odds(intercept, slope, math.exp(move)), rows=1_000)


def doubled(noise: Draw) -> World:
    return World(Gaussian(), noise, lambda rng, n: 2 * noise(rng, n), rows=2_000)


def higher_odds(intercept: float, slope: float, factor: float) -> World:
    def errors(move: float) -> Draw:
        def draw(rng: Generator, n: int) -> Floats:
            log_odds = intercept + slope * rng.normal(size=n)
            return np.subtract(rng.random(n) < expit(log_odds + move), expit(log_odds))

        return draw

    return World(Binomial(), errors(0), errors(math.log(factor)), rows=2_000)


def costs_times(factor: float) -> World:
    """Four rows in ten cost nothing, and the others a lognormal amount. The model knows each row's mean cost."""

    def errors(times: float) -> Draw:
        def draw(rng: Generator, n: int) -> Floats:
            cost = (rng.random(n) < 0.6) * rng.lognormal(-0.72, 1.2, n)
            return rng.lognormal(0, 0.7, n) * (times * cost - 0.6)

        return draw

    return World(Gaussian(), errors(1), errors(factor), rows=2_000)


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
BIASED_WORLDS = {
    "Normal; a bias of a quarter of a standard deviation": World(
        Gaussian(), normal, lambda rng, n: normal(rng, n) + 0.25, rows=2_000
    ),
    "Heavy-tailed costs, 40% higher": costs_times(1.4),
    "Heavy-tailed costs, halved": costs_times(0.5),
    "Logistic, 25% positive; odds up by half": higher_odds(-1.3, 1, 1.5),
    "Logistic, 10% positive; odds up by half": higher_odds(-2.55, 1, 1.5),
    "Logistic; from 25% positive to 31%": higher_odds(-1.1, 0.1, 1.35),
}
DEPENDENT_WORLDS = {name: doubled(noise) for name, noise in DEPENDENT.items()}
SHUFFLED_WORLDS = {
    f"{name}; reference shuffled": replace(each, shuffled=True) for name, each in DEPENDENT_WORLDS.items()
}


def stream(world: World, seed: int) -> tuple[Floats, Floats]:
    """The reference errors, and the errors that follow."""
    rng = np.random.default_rng(seed)
    reference = world.steady(rng, world.rows)
    errors = np.concatenate([world.steady(rng, STEADY), world.worse(rng, WORSE), world.steady(rng, BACK)])
    return rng.permutation(reference) if world.shuffled else reference, errors


def flips_in(world: World, seed: int) -> list[int]:
    reference_errors, errors = stream(world, seed)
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
    parser.add_argument("--streams", type=int, default=200, help="for each kind of error; ADWIN gets a quarter")
    streams = parser.parse_args().streams

    def count(outcomes: float, most: int = WORSE) -> str:
        return f"{outcomes:,.0f}" if math.isfinite(outcomes) else f"over {most:,}"

    lines = []
    for name, world in (WORLDS | HARD_WORLDS | BIASED_WORLDS | DEPENDENT_WORLDS | SHUFFLED_WORLDS).items():
        flips = [flips_in(world, seed) for seed in range(streams)]
        raised, theirs = [indices[::2] for indices in flips], adwin_changes(world, max(streams // 4, 1))
        ours = [f"{false_alarm_share(raised):.1%}", count(median_delay(raised)), count(median_clearing(flips), BACK)]
        lines.append([name, *ours, f"{false_alarm_share(theirs):.0%}", count(median_delay(theirs))])
    print(markdown(["Errors", "False alarms", "Delay", "Clears after", "ADWIN: false alarms", "ADWIN: delay"], lines))


if __name__ == "__main__":
    main()
