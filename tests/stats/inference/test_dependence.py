import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from app.stats.families.gaussian import Gaussian
from app.stats.inference.dependence import MAX_STRETCHES, merge_sums, partial_sums, variance_inflation
from app.stats.monitoring.metrics import MetricsAccumulator, Outcomes, metrics
from app.stats.selection.ranking import Comparison
from benchmarks.error_streams import autoregressive, lognormal, runs
from benchmarks.intervals import rates

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("draw", "rows"), [(autoregressive(0.9), 2000), (runs(50, 0.5), 2000), (lognormal, 200)])
def test_the_interval_covers_and_equal_models_seldom_differ(draw, rows):
    found = rates(draw, rows, 300)
    assert found.coverage >= 0.9 and found.false_wins <= 0.08


def test_the_inflation_is_one_for_independent_values_and_near_the_true_one_for_others():
    rng = np.random.default_rng(0)
    assert np.mean([variance_inflation(rng.normal(size=500)) == 1 for _ in range(300)]) >= 0.97
    found = [variance_inflation(autoregressive(0.9)(rng, 20_000)) for _ in range(40)]
    assert np.median(found) == approx(1.9 / 0.1, rel=0.2)


@pytest.mark.parametrize("values", [[], [1], range(29), [0.1] * 1000, [np.nan] * 50])
def test_too_few_or_equal_values_show_no_dependence(values):
    assert variance_inflation(np.array(values, float)) == 1


def test_rows_that_come_out_of_order_are_judged_in_order_of_time():
    rng = np.random.default_rng(1)
    errors, accumulator = runs(200, 0.7)(rng, 30_000), MetricsAccumulator(Gaussian())
    for rows in np.array_split(rng.permutation(len(errors)), 40):
        accumulator.add(Outcomes(errors[rows], np.zeros(len(rows)), time=rows))
    in_order = metrics(Gaussian(), Outcomes(errors, 0 * errors))["effective_n"]
    assert in_order < 600 and accumulator.metrics()["effective_n"] == approx(in_order, rel=0.25)


def test_merged_sums_stay_few_and_lose_nothing():
    values, groups = np.arange(100_000.0), np.arange(100_000) % 3
    merged = merge_sums([partial_sums(values[rows], groups[rows]) for rows in np.array_split(np.arange(100_000), 17)])
    assert np.bincount(merged.groups).tolist() == [MAX_STRETCHES] * 3
    assert np.bincount(merged.groups, merged.sums).tolist() == np.bincount(groups, values).tolist()


def test_clusters_give_statsmodels_clustered_test_in_any_order():
    rng = np.random.default_rng(2)
    cluster = rng.integers(0, 25, 900)
    actual = rng.normal(size=25)[cluster] + rng.normal(size=900)
    comparison = Comparison(Gaussian(), ["near", "far"])
    for rows in np.array_split(np.arange(900), 4):
        comparison.add([Outcomes(actual[rows], np.full(len(rows), at), cluster=cluster[rows]) for at in (0.0, 1.5)])
    theirs = sm.OLS((actual - 1.5) ** 2 - actual**2, np.ones(900)).fit(
        cov_type="cluster", cov_kwds={"groups": cluster}, use_t=True
    )
    difference = comparison.ranking()[1]["difference"]
    assert difference["p_value"] == approx(theirs.pvalues[0])
    assert difference["interval"] == approx(theirs.conf_int()[0].tolist())


def test_one_cluster_is_worth_one_row_and_has_no_interval():
    found = metrics(Gaussian(), Outcomes(np.arange(50.0), np.zeros(50), cluster=np.zeros(50, np.int64)))
    assert (found["effective_n"], found["mspe_interval"]) == (1, None)
