import numpy as np
import pytest
from pytest import approx

from app.stats.monitoring.autocorrelation import autocorrelation_times
from benchmarks.error_streams import autoregressive, normal, runs


def times_of(draw, rows=16_000):
    rng = np.random.default_rng(0)
    return autocorrelation_times(np.array([draw(rng, rows) for _ in range(40)]))


@pytest.mark.parametrize(
    ("draw", "exact"),
    [(autoregressive(0.5), 1.5 / 0.5), (autoregressive(0.9), 1.9 / 0.1), (runs(50, 0.5), 1 + 49 / 2)],
)
def test_the_time_is_near_that_of_the_process(draw, exact):
    assert np.median(times_of(draw)) == approx(exact, rel=0.25)


def test_independent_values_have_a_time_of_one_also_across_a_change_of_level():
    assert np.mean(times_of(normal) == 1) >= 0.9
    assert np.mean(times_of(lambda rng, n: normal(rng, n) + 3 * (np.arange(n) > n / 3)) == 1) >= 0.9


def test_constant_values_have_a_time_of_one():
    assert autocorrelation_times(np.full((1, 500), 255, np.uint8)).tolist() == [1]
