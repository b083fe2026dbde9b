import json
import pickle
from fractions import Fraction

import numpy as np
import pytest
from pytest import approx
from scipy import special, stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from app.stats.families.binomial import Binomial
from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.auc import exact_auc, histogram, histogram_auc
from app.stats.monitoring.metrics import (
    MetricsAccumulator,
    Outcomes,
    merge,
    metrics,
    report,
    squared_error_sums,
    sufficient_stats,
)

pytestmark = pytest.mark.filterwarnings("error")
FAMILIES = [Gaussian(), Binomial()]


def made_up(family, n, seed=0, intercept=0.0):
    rng = np.random.default_rng(seed)
    x = intercept + rng.normal(size=n)
    if family == Gaussian():
        return Outcomes(x + rng.normal(0.2, 1, n), x, 0.5, x - 2, x + 2, 0.95)
    return Outcomes((rng.random(n) < special.expit(x)).astype(float), special.expit(x), 0.5)


def rows_of(outcomes, rows):
    return Outcomes(*(value[rows] if isinstance(value, np.ndarray) else value for value in vars(outcomes).values()))


def report_by(family, outcomes, groups, count):
    return report(family, sufficient_stats(family, outcomes, groups, count), squared_error_sums(outcomes, groups))


def flat(value):
    if isinstance(value, dict):
        return flat(list(value.values()))
    if isinstance(value, list):
        return [leaf for item in value for leaf in flat(item)]
    return [np.nan if value is None else value]


def test_linear_metrics_agree_with_scikit_learn():
    outcomes = made_up(Gaussian(), 500)
    actual, prediction = outcomes.actual, outcomes.prediction
    result = metrics(Gaussian(), outcomes)
    del result["mspe_interval"]
    assert result == approx(
        {
            "n": 500,
            "effective_n": 500,
            "mspe": sk.mean_squared_error(actual, prediction),
            "baseline_mspe": sk.mean_squared_error(actual, np.full(500, 0.5)),
            "rmse": sk.root_mean_squared_error(actual, prediction),
            "mae": sk.mean_absolute_error(actual, prediction),
            "bias": np.mean(actual - prediction),
            "r_squared": sk.r2_score(actual, prediction),
            "coverage": np.mean(np.abs(actual - prediction) <= 2),
            "nominal_coverage": 0.95,
        },
        rel=1e-12,
    )


def test_logistic_metrics_agree_with_scikit_learn():
    outcomes = made_up(Binomial(), 5000)
    outcomes.threshold = 0.3
    actual, probability = outcomes.actual, outcomes.prediction
    result = metrics(Binomial(), outcomes)
    assert result["mspe"] == approx(sk.brier_score_loss(actual, probability))
    assert result["log_loss"] == approx(sk.log_loss(actual, probability))
    assert result["auc"] == approx(sk.roc_auc_score(actual, probability))
    assert result["misclassification_rate"] == approx(sk.zero_one_loss(actual, probability >= 0.3))
    cells = ["true_negative", "false_positive", "false_negative", "true_positive"]
    assert [result["confusion"][cell] for cell in cells] == list(sk.confusion_matrix(actual, probability >= 0.3).flat)
    observed, predicted = calibration_curve(actual, probability, n_bins=10)
    assert [each["observed"] for each in result["calibration"]] == approx(observed)
    assert [each["predicted"] for each in result["calibration"]] == approx(predicted)


def test_probabilities_on_an_edge_belong_to_the_bin_and_the_label_above():
    actual, probability = np.ones(11), np.arange(11) / 10
    result = metrics(Binomial(), Outcomes(actual, probability))
    assert [each["n"] for each in result["calibration"]] == [1] * 9 + [2]
    assert result["confusion"]["true_positive"] == 6
    assert result["log_loss"] == approx(sk.log_loss(actual, probability, labels=[0, 1]))
    assert result["auc"] is None


def test_coverage_counts_only_the_rows_that_were_served_an_interval():
    lower, level = np.array([0, 2, np.nan]), np.array([0.8, 0.9, 0.99])
    result = metrics(Gaussian(), Outcomes(np.ones(3), np.zeros(3), lower=lower, upper=lower + 1, level=level))
    assert (result["coverage"], result["nominal_coverage"], result["baseline_mspe"]) == (0.5, 0.85, None)


@pytest.mark.parametrize("family", FAMILIES)
def test_no_rows_give_n_of_zero_and_nothing_else(family):
    for result in metrics(family, made_up(family, 0)), MetricsAccumulator(family).metrics():
        assert result.pop("n") == result.pop("effective_n") == 0
        assert set(result.values()) == {None}
    assert report_by(family, made_up(family, 0), np.empty(0, np.int64), 0) == []


@pytest.mark.parametrize("n", [1, 3, 100_001])
def test_equal_actuals_have_no_r_squared(n):
    outcomes = Outcomes(np.full(n, 0.1), np.zeros(n))
    assert metrics(Gaussian(), outcomes)["r_squared"] is None
    assert (
        report(
            Gaussian(),
            merge(Gaussian(), sufficient_stats(Gaussian(), outcomes, np.arange(n) % 2, 2)),
            squared_error_sums(outcomes),
        )[0]["r_squared"]
        is None
    )


def test_one_row_has_no_interval_and_perfect_rows_an_empty_one():
    assert metrics(Gaussian(), made_up(Gaussian(), 1))["mspe_interval"] is None
    assert metrics(Gaussian(), Outcomes(np.arange(3.0), np.arange(3.0)))["mspe_interval"] == [0, 0]


def test_what_overflows_is_null():
    result = metrics(Gaussian(), Outcomes(np.array([1e200, -1e200]), np.zeros(2), 0.0))
    assert (result["mspe"], result["mae"]) == (None, 1e200)
    json.dumps(result, allow_nan=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_merged_sums_report_what_their_rows_do(family):
    outcomes = made_up(family, 3000)
    hour = np.random.default_rng(1).integers(0, 72, 3000)
    hour[(hour == 5) | (hour // 24 == 1)] = 0
    days = report(
        family,
        merge(family, sufficient_stats(family, outcomes, hour, 72), np.arange(72) // 24, 3),
        squared_error_sums(outcomes, hour // 24),
    )
    for day, result in enumerate(days):
        (expected,) = report_by(family, rows_of(outcomes, hour // 24 == day), None, 1)
        assert flat(result) == approx(flat(expected), nan_ok=True, rel=1e-12)
    assert days[1]["n"] == 0


@pytest.mark.parametrize("offset", [1e9, 1e13])
def test_a_large_offset_costs_no_digits(offset):
    outcomes = made_up(Gaussian(), 2000, intercept=offset)
    actual, prediction = list(map(Fraction, outcomes.actual)), list(map(Fraction, outcomes.prediction))
    mean = sum(actual) / 2000
    squared = sum((a - p) ** 2 for a, p in zip(actual, prediction, strict=True))
    sums = sufficient_stats(Gaussian(), outcomes, np.arange(2000) % 700, 700)
    (result,) = report(
        Gaussian(), merge(Gaussian(), merge(Gaussian(), sums, np.arange(700) % 9, 9)), squared_error_sums(outcomes)
    )
    assert result["mspe"] == approx(float(squared / 2000), rel=1e-13)
    assert result["r_squared"] == approx(float(1 - squared / sum((a - mean) ** 2 for a in actual)), rel=1e-13)


def test_the_mspe_interval_is_students_on_the_log_scale():
    outcomes = made_up(Gaussian(), 40)
    squared = (outcomes.actual - outcomes.prediction) ** 2
    expected = np.exp(stats.t.interval(0.95, 39, np.log(squared.mean()), stats.sem(squared) / squared.mean()))
    assert metrics(Gaussian(), outcomes)["mspe_interval"] == approx(expected)


@pytest.mark.parametrize("n", [50, 500])
def test_the_mspe_interval_covers_about_95_percent(n):
    errors = np.random.default_rng(n).normal(size=4000 * n)
    results = report_by(Gaussian(), Outcomes(errors, 0 * errors), np.arange(4000 * n) // n, 4000)
    lower, upper = np.array([result["mspe_interval"] for result in results]).T
    assert np.mean((lower <= 1) & (upper >= 1)) == approx(0.95, abs=0.02)


def test_auc_by_group_counts_ties_as_half():
    outcomes = made_up(Binomial(), 2000)
    actual, probability, groups = outcomes.actual, outcomes.prediction.round(1), np.arange(2000) % 4 * 100
    actual[groups == 300] = 1
    result = exact_auc(actual, probability, groups, 302)
    expected = [sk.roc_auc_score(actual[groups == group], probability[groups == group]) for group in (0, 100, 200)]
    assert result[[0, 100, 200]] == approx(expected)
    assert np.isnan(result).sum() == 299


@pytest.mark.parametrize("intercept", [0, -7, 7])
def test_the_histograms_auc_is_within_its_small_bound_also_for_a_rare_label(intercept):
    outcomes = made_up(Binomial(), 100_000, intercept=intercept)
    outcomes.prediction[:2] = 0, 1
    auc, bound = histogram_auc(histogram(outcomes.actual, outcomes.prediction))
    assert abs(auc - sk.roc_auc_score(outcomes.actual, outcomes.prediction)) <= bound < 0.002


@pytest.mark.parametrize("n", [100_000, 100_001, 300_000])
@pytest.mark.parametrize("family", FAMILIES)
def test_accumulators_filled_in_parts_and_merged_give_the_whole(family, n):
    outcomes, boards = made_up(family, n), [MetricsAccumulator(family), MetricsAccumulator(family)]
    outcomes.time = np.arange(n)
    for index, rows in enumerate(np.array_split(np.arange(n), 7)):
        boards[index % 2].add(rows_of(outcomes, rows))
    boards[0].merge(pickle.loads(pickle.dumps(boards[1])))
    result, expected = boards[0].metrics(), metrics(family, outcomes)
    # These two come from stretches of rows, whose bounds move a little with those of the parts.
    assert result.pop("effective_n") == approx(expected.pop("effective_n"), rel=0.1)
    assert result.pop("mspe_interval") == approx(expected.pop("mspe_interval"), rel=1e-3)
    if family == Binomial() and n > 100_000:
        assert abs(result.pop("auc") - expected.pop("auc")) <= result.pop("auc_error")
        del expected["auc_error"]
    assert flat(result) == approx(flat(expected), nan_ok=True, rel=1e-10)
