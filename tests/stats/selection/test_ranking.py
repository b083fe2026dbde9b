import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.metrics import Outcomes
from app.stats.selection.ranking import Comparison

pytestmark = pytest.mark.filterwarnings("error")


def compared(actual, **predictions):
    comparison = Comparison(Gaussian(), list(predictions))
    comparison.add([Outcomes(actual, prediction) for prediction in predictions.values()])
    return comparison


def test_candidates_in_merged_parts_rank_by_mspe_with_scipys_paired_test_against_the_best():
    rng = np.random.default_rng(0)
    actual = rng.normal(size=300)
    guesses = {
        name: actual + noise * rng.normal(size=300) for name, noise in {"poor": 2, "best": 1, "fair": 1.2}.items()
    }
    whole = Comparison(Gaussian(), list(guesses))
    for rows in np.split(np.arange(300), [0, 1, 120]):
        part = compared(actual[rows], **{name: guess[rows] for name, guess in guesses.items()})
        part.skipped = 2
        whole.merge(pickle.loads(pickle.dumps(part)))

    best, *others = whole.ranking()
    assert (whole.n, whole.skipped, best["candidate"], best["difference"]) == (300, 8, "best", None)
    assert [other["candidate"] for other in others] == ["fair", "poor"]
    for other in others:
        expected = stats.ttest_rel((actual - guesses[other["candidate"]]) ** 2, (actual - guesses["best"]) ** 2)
        assert other["difference"]["mspe"] == approx(other["metrics"]["mspe"] - best["metrics"]["mspe"])
        assert other["difference"]["p_value"] == approx(expected.pvalue, rel=1e-9, abs=0)
        assert other["difference"]["interval"] == approx(list(expected.confidence_interval()))


def test_the_paired_test_rejects_about_5_percent_between_equally_good_models():
    def p_value(noise, a, b):
        return compared(noise, a=a / 2, b=b / 2).ranking()[1]["difference"]["p_value"]

    p_values = np.array([p_value(*draws) for draws in np.random.default_rng(1).normal(size=(1500, 3, 100))])
    assert np.mean(p_values < 0.05) == approx(0.05, abs=0.015)


@pytest.mark.parametrize("rounding", [0, 1e-15])
def test_one_model_spelt_twice_does_not_differ(rounding):
    actual = np.random.default_rng(2).normal(size=1000)
    ranking = compared(actual, a=actual / 2, b=actual / 2 * (1 - rounding)).ranking()
    assert [entry["candidate"] for entry in ranking] == ["a", "b"]
    assert ranking[1]["difference"]["p_value"] == 1


def test_one_row_gives_a_difference_but_no_test():
    _, other = compared(np.zeros(1), a=np.ones(1), b=np.full(1, 2.0)).ranking()
    assert other["difference"] == {"mspe": 3, "interval": None, "p_value": None}


def test_a_lone_candidate_ranks_first_and_one_that_overflows_last():
    actual = np.arange(3.0)
    assert [entry["difference"] for entry in compared(actual, only=actual).ranking()] == [None]
    _, last = compared(actual, wild=actual + 1e200, sound=actual).ranking()
    assert (last["candidate"], last["difference"]) == ("wild", {"mspe": None, "interval": None, "p_value": None})
