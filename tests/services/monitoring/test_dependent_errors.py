"""Dependent errors, through every report that has an interval."""

import numpy as np
import pytest
from pytest import approx

from benchmarks.error_streams import runs
from tests.services.monitoring.test_performance import moments
from tests.support.server import ok, table


@pytest.mark.slow
def test_every_report_finds_the_runs_in_history_that_was_loaded_out_of_order(api):
    rng, name = np.random.default_rng(0), api.line()
    (prediction,) = (each["prediction"] for each in api.predict(name, [{"x": 0}], record=False))
    actual, times = prediction + runs(200, 0.7)(rng, 20_000), moments(range(20_000))
    rows = rng.permutation(20_000)
    history = table(x=[0] * 20_000, store=(rows % 2).tolist(), at=[times[row] for row in rows])
    api.settle(name, history, actual[rows].tolist(), time_column="at")

    in_order = ok(
        api.post("/v1/scores", json={"family": "linear", "predicted": [prediction] * 20_000, "actual": actual.tolist()})
    )
    whole, by_store = api.performance(name)["metrics"], api.performance(name, by="store")
    (replay,) = ok(api.post("/v1/evaluations", json={"models": [name], "actuals": name}))["ranking"]
    assert in_order["effective_n"] < 500
    assert by_store["metrics"]["effective_n"] == whole["effective_n"]
    for metrics in (whole, replay["metrics"], *(group["metrics"] for group in by_store["groups"])):
        assert metrics["effective_n"] == approx(in_order["effective_n"], rel=0.25)


def test_the_last_rows_held_out_set_the_alarm_and_conformal_intervals_however_few(api):
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=3000), np.repeat([1, 3], [900, 2100]) * rng.normal(size=3000)
    dataset = api.upload(table(x=x[:1000].tolist(), y=(x + noise)[:1000].tolist()))
    name = api.fit(dataset, "y ~ x", test_fraction=0.1, split="last")["name"]
    api.settle(name, table(x=x[1000:].tolist()), (x + noise)[1000:].tolist(), interval="conformal")
    assert api.read(f"models/{name}/drift")["alarms"] == []
    assert api.performance(name)["metrics"]["coverage"] == approx(0.95, abs=0.05)


@pytest.mark.parametrize("key", ["y", "x"])
def test_a_sorted_training_file_does_not_deafen_the_alarm_from_the_first_outcome_on(api, key):
    rng = np.random.default_rng(3)
    x = rng.uniform(1, 3, 5000)
    columns = {"x": x, "y": x + np.repeat([1, 2], [4000, 1000]) * x * rng.normal(size=5000)}
    order = np.argsort(columns[key][:4000])
    name = api.fit(table(**{column: values[order].tolist() for column, values in columns.items()}), "y ~ x")["name"]
    api.settle(name, table(x=x[4000:].tolist()), columns["y"][4000:].tolist())
    assert api.read(f"models/{name}/drift")["status"] == "alarm"


def test_a_held_out_test_allows_for_runs(api):
    rng = np.random.default_rng(2)
    x = rng.normal(size=4000)
    dataset = api.upload(table(x=x.tolist(), y=(x + runs(50, 0.7)(rng, 4000)).tolist()))
    test = api.fit(dataset, "y ~ x", test_fraction=0.5, split="last")["test"]
    assert test["n"] == 2000 and test["effective_n"] < 400
