import numpy as np
import pytest
from pytest import approx

from app.columns import take
from tests.stats.selection.test_cross_validation import runs
from tests.stats.tables import fitted, scored, table, warnings, world


def wandering(n=1000):
    return np.cumsum(np.random.default_rng(3).normal(size=n))


@pytest.mark.parametrize("formula", ["y ~ ns(t, 12)", "y ~ s(t)", "y ~ poly(t, 5)"])
@pytest.mark.parametrize("t", [np.arange(1000), np.arange(1000).astype("datetime64[D]")], ids=["counter", "date"])
def test_a_curve_in_time_expects_the_error_of_its_last_rows(formula, t):
    frame = table(t=t, y=wandering())
    earlier, later = take(frame, slice(800)), take(frame, slice(800, None))
    errors = later["y"].values - scored(fitted(formula, earlier), later).prediction
    model = fitted(formula, frame, 97)
    assert model.expected_mspe == model.describe()["expected_mspe"] == approx(np.mean(errors**2), rel=1e-3)
    assert {"trend_in_time", "dependent_errors"} <= set(warnings(model))
    assert model.describe()["fit"]["rows_used"] == 1000 and model.reference.rows == 200


def test_a_table_sorted_by_an_ordinary_input_has_no_trend_in_time():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 3, 500))
    found = warnings(fitted("y ~ x", table(x=x, y=np.exp(x) + rng.normal(size=500))))
    assert "dependent_errors" in found and "trend_in_time" not in found


@pytest.mark.parametrize("formula", ["y ~ x + shop", "y ~ s(x) + s(shop)", "y ~ s(x) + s(size)"])
def test_the_expected_error_is_that_of_new_clusters(formula):
    rng = np.random.default_rng(0)
    shop, x = rng.integers(0, 60, 3000), rng.normal(size=3000)
    size, effect = rng.normal(size=(2, 60))
    y = x + effect[shop] + 0.3 * rng.normal(size=3000)
    frame = table(x=x, size=size[shop], shop=[f"s{each}" for each in shop], y=y)
    model = fitted(formula, frame, cluster="shop", unseen="pool")
    assert model.expected_mspe >= 0.95 * np.var(y - x) > fitted(formula, frame).expected_mspe
    assert model.describe()["fit"]["clusters"] == 60


def test_a_penalty_is_not_chosen_to_trace_errors_that_come_in_runs():
    rng = np.random.default_rng(0)
    inputs = {f"x{index}": runs(rng, 600) for index in range(40)}
    frame = table(**inputs, y=runs(rng, 600))
    shuffled = take(frame, rng.permutation(600))
    in_order, at_random = (fitted("y ~ .", each, penalty="ridge").describe() for each in (frame, shuffled))
    # No input bears on y, so every degree of freedom but the intercept's is spent on noise.
    assert in_order["fit"]["effective_df"] < 15 < 30 < at_random["fit"]["effective_df"]


@pytest.mark.parametrize("held", [1, 5, 9])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ s(x)"])
def test_a_few_last_rows_set_the_alarm(held, formula):
    data = world(0, 100)
    data["y"][-held:] += 50
    model = fitted(formula, table(**data), test_fraction=held / 100, split="last")
    assert model.describe()["test"]["n"] == held
    assert model.reference.score_functions[0].high > 40
