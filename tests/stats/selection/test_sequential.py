import numpy as np
import pytest
from scipy import integrate, stats
from scipy.signal import lfilter

from app.stats.selection.sequential import log_e_value, verdict


def test_the_e_value_is_the_likelihood_ratio_of_t_mixed_over_effect_sizes():
    values = np.random.default_rng(0).normal(0.2, 1, 200)
    t, n = stats.ttest_1samp(values, 0).statistic, len(values)

    def weighted(effect):
        return stats.nct.pdf(t, n - 1, effect * n**0.5) * stats.norm.pdf(effect, scale=0.1**0.5)

    mixed = integrate.quad(weighted, -0.15, 0.5)[0]
    assert log_e_value(values) == pytest.approx(np.log(mixed / stats.t.pdf(t, n - 1)), abs=1e-3)


def first_verdict(live, challenger):
    looks = (verdict(live[:n], challenger[:n]) for n in range(200, len(live), 200))
    return next((each for each in looks if each != "undecided"), "undecided")


@pytest.mark.parametrize("correlation", [0, 0.9, 0.98])
def test_an_equal_challenger_rarely_wins_however_often_one_looks(correlation):
    """One runs as far above the truth as the other below it, so whichever way the errors wander favours one."""
    rng, wins = np.random.default_rng(1), 0
    for _ in range(60):
        errors = lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=3300))[300:]
        wins += first_verdict((errors + 0.5) ** 2, (errors - 0.5) ** 2) == "better"
    assert wins <= 1


def test_a_clear_difference_is_seen_at_the_first_look_either_way():
    errors = np.random.default_rng(2).normal(size=200)
    assert verdict((errors + 1) ** 2, errors**2) == "better"
    assert verdict(errors**2, (errors + 1) ** 2) == "worse"
    assert verdict(np.ones(200), np.zeros(200)) == "better"
    assert verdict(np.zeros(200), np.zeros(200)) == "undecided"


def test_a_lead_that_is_over_promotes_nothing():
    errors = np.random.default_rng(3).normal(size=2000) + np.repeat([2, 0], [1500, 500])
    assert verdict(errors**2, (errors - 2) ** 2) == "undecided"


def test_a_live_version_that_drifts_ever_further_off_is_beaten():
    """Such errors are one long run, in which the test itself can show nothing."""
    errors = np.random.default_rng(4).normal(size=1000)
    live = (errors + 20 + 10 * np.sin(np.arange(1000) / 100)) ** 2
    assert log_e_value(live - errors**2) == 0
    assert verdict(live, errors**2) == "better"
