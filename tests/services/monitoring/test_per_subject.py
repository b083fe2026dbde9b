"""A subject counts once, however often it was predicted. The rows are made up."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from app.storage.ledger.blocks import PARTITION_ROWS
from tests.support.server import ok, table


def world(seed, count, spread=1.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    y = 2 * x + spread * rng.normal(size=count)
    return table(flight=[f"{seed}-{row}" for row in range(count)], x=x.tolist(), y=y.tolist())


def quote(api, name, rows, **options):
    sent = [{key: value for key, value in row.items() if key != "y"} for row in rows]
    api.predict(name, sent, subject_column="flight", **options)


def settle(api, name, rows):
    body = {"rows": [{"flight": row["flight"], "actual": row["y"]} for row in rows], "subject_column": "flight"}
    ok(api.post(f"/v1/models/{name}/actuals", json=body))


def replay(api, name, **options):
    return ok(api.post("/v1/evaluations", json={"models": [f"{name}:1", f"{name}:2"], "actuals": name, **options}))


@pytest.mark.parametrize("together", [True, False])
def test_five_copies_change_no_test_and_no_effective_n(api, together):
    rows, once, copied = world(1, 300), api.line(2), api.line(2)
    api.settle(once, rows, [row["y"] for row in rows])
    quote(api, copied, [row for row in rows for _ in range(5)] if together else rows * 5)
    settle(api, copied, rows)
    for name in (once, copied):
        api.line(2.1, name)
    plain, fivefold = (replay(api, name)["ranking"][1]["difference"] for name in (once, copied))
    assert (fivefold["p_value"], fivefold["interval"]) == (approx(plain["p_value"]), approx(plain["interval"]))
    plain, fivefold = (api.performance(name)["metrics"] for name in (once, copied))
    assert (fivefold["n"], fivefold["effective_n"]) == (1500, 300)
    assert fivefold["mspe_interval"] == approx(plain["mspe_interval"], rel=0.02)
    assert api.performance(copied, per_subject="last")["metrics"]["mspe_interval"] == approx(plain["mspe_interval"])
    assert replay(api, copied, per_subject="first")["n"] == 300


def test_the_interval_is_clustered_by_subject_across_partitions_groups_and_weights(api):
    rng, name, count = np.random.default_rng(2), api.line(1), PARTITION_ROWS + 3000
    flights, outcomes = rng.integers(5000, size=count), rng.normal(size=5000)
    x, desk, weights = rng.normal(size=count), rng.integers(2, size=count), rng.integers(1, 4, size=count)
    rows = table(flight=flights.tolist(), x=x.tolist(), desk=desk.tolist(), w=weights.tolist())
    # The first rows have no subject, and a report is cached before any comes.
    flights[:500] = -1 - np.arange(500)
    api.settle(name, rows[:500], outcomes[flights[:500]].tolist())
    settle(api, name, table(flight=list(range(5000)), y=outcomes.tolist()))
    for part in (rows[500:PARTITION_ROWS], rows[PARTITION_ROWS:]):
        api.performance(name)
        quote(api, name, part)
    squares = (outcomes[flights] - x) ** 2

    def lower_bound(chosen, weights=None):
        model = sm.WLS(squares[chosen], np.ones(chosen.sum()), 1.0 if weights is None else weights)
        fit = model.fit(cov_type="cluster", cov_kwds={"groups": flights[chosen] + 500}, use_t=True)
        (mspe,), ((_, high),) = fit.params, fit.conf_int()
        return approx(mspe * np.exp(-(high - mspe) / mspe), rel=1e-7)

    report = api.performance(name, by="desk")
    assert report["metrics"]["mspe_interval"][0] == lower_bound(desk >= 0)
    assert [each["metrics"]["mspe_interval"][0] for each in report["groups"]] == [
        lower_bound(desk == n) for n in (0, 1)
    ]
    assert api.performance(name, weight_column="w")["metrics"]["mspe_interval"][0] == lower_bound(desk >= 0, weights)
    lasts = list({flight: row for row, flight in enumerate(flights)}.values())
    assert api.performance(name, per_subject="last")["metrics"]["mspe"] == approx(squares[lasts].mean())


def test_the_alarm_sees_each_subject_once_whatever_the_order_of_actuals(api):
    dataset, rows = api.upload(world(3, 1000)), world(4, 600) + world(5, 400, spread=2)
    once, copied = (api.fit(dataset, "y ~ x")["name"] for _ in range(2))
    api.settle(once, rows, [row["y"] for row in rows])
    settle(api, copied, rows[700:])
    for part in (rows[::-1][300:600], rows[:400]):
        quote(api, copied, rows * 2)
        settle(api, copied, part)
        api.read(f"models/{copied}/drift")
    plain, repeated = (api.read(f"models/{name}/drift") for name in (once, copied))
    assert (repeated["n"], repeated["status"]) == (1000, "alarm")
    assert [each["after"] for each in repeated["alarms"]] == [each["after"] for each in plain["alarms"]]


def test_the_alarm_is_not_raised_by_first_quotes_being_the_worst(api):
    rng = np.random.default_rng(6)

    def quotes(seed):
        return [row | {"x": row["y"] + noise * rng.normal()} for row in world(seed, 1500) for noise in (1.5, 0.5, 0.1)]

    name, rows = api.fit(quotes(7), "y ~ x")["name"], quotes(8)
    quote(api, name, rows)
    settle(api, name, rows[::3])
    report = api.performance(name, per_subject="first")
    assert report["metrics"]["mspe"] > 1.4 * report["expected_mspe"]
    assert api.read(f"models/{name}/drift")["alarms"] == []


def test_a_refit_learns_a_subject_once_and_is_never_judged_on_its_other_quotes(api):
    name, rows = api.line(), world(9, 100)
    quote(api, name, [row | {"x": row["x"] + shift} for shift in (0, 0.1, 0.2) for row in rows])
    settle(api, name, rows)
    assert ok(api.post(f"/v1/models/{name}/refit", json={}), 201)["recorded_rows"] == 100
    quote(api, name, [row | {"x": 0} for row in rows[:10]] + world(10, 20))
    settle(api, name, world(10, 20))
    found = replay(api, name)
    assert (found["n"], found["rows_trained_on"]) == (20, 310)


def test_a_few_subjects_quoted_often_are_no_shift_of_inputs(api):
    name = api.fit(world(11, 1000), "y ~ x")["name"]
    quote(api, name, world(12, 20) * 50)
    (found,) = api.read(f"models/{name}/drift")["inputs"]
    assert found["shift"] > 0.2 and not found["shifted"]
