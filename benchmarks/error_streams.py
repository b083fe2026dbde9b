"""Made-up errors with a variance of 1 or near it, independent or not, for the alarm's and the intervals' benchmarks."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter

from app.columns import Floats

Draw = Callable[[Generator, int], Floats]


def normal(rng: Generator, n: int) -> Floats:
    return rng.normal(size=n)


def lognormal(rng: Generator, n: int) -> Floats:
    """Centred, with σ = 1, and scaled to a variance of 1."""
    return (rng.lognormal(size=n) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))


def autoregressive(correlation: float) -> Draw:
    def draw(rng: Generator, n: int) -> Floats:
        return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=n + 300))[300:]

    return draw


def _by_run(values: Callable[[int], Floats], n: int, length: int) -> Floats:
    return np.repeat(values(n // length + 1), length)[:n]


def runs(length: int, share: float) -> Draw:
    """Each run of rows has this share of the variance in common."""

    def draw(rng: Generator, n: int) -> Floats:
        return np.sqrt(share) * _by_run(rng.standard_normal, n, length) + np.sqrt(1 - share) * normal(rng, n)

    return draw


def wandering_spread(rng: Generator, n: int) -> Floats:
    """The log of the spread is AR(1) with 0.98, and has a standard deviation of a half."""
    return normal(rng, n) * np.exp(autoregressive(0.98)(rng, n) / 2 - 0.25)


def loud_spells(rng: Generator, n: int) -> Floats:
    """One run of 50 in ten has errors three times as large."""
    return normal(rng, n) * np.where(_by_run(rng.random, n, 50) < 0.1, 3, 1) / np.sqrt(1.8)


DEPENDENT = {
    "AR(1), 0.9": autoregressive(0.9),
    "Runs of 50 share half the variance": runs(50, 0.5),
    "Runs of 200 share 5% of the variance": runs(200, 0.05),
    "The spread wanders": wandering_spread,
    "Spells of threefold errors": loud_spells,
}
