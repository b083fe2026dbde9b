import numpy as np
import pytest
from scipy.signal import lfilter

from tests.services.monitoring.test_performance import moments
from tests.support.server import ok, table


def concerns(api, ref):
    return {each["code"]: each["detail"] for each in api.read(f"models/{ref}/drift")["concerns"]}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def fitted(api, random):
    x = random.normal(size=1000)
    return api.fit(table(x=x.tolist(), y=(2 * x + random.normal(size=1000)).tolist()), "y ~ x")["name"]


def steady(api, name, random, count, **columns):
    x = random.normal(size=count)
    entries = api.settle(name, table(x=x.tolist(), **columns), (2 * x + random.normal(size=count)).tolist())
    return [entry["id"] for entry in entries]


@pytest.mark.parametrize("known", [False, True], ids=["fitted", "known equation"])
def test_wild_rows_are_named_until_they_are_corrected_or_long_past(api, fitted, random, known):
    name = api.line() if known else fitted
    ids = steady(api, name, random, 3000)
    assert concerns(api, name) == {}
    api.report(name, {ids[-5]: 400, ids[-700]: -900})
    detail = concerns(api, name)["large_errors"]
    assert detail.index(ids[-700]) < detail.index(ids[-5])
    api.report(name, {ids[-5]: 0, ids[-700]: 0})
    assert concerns(api, name) == {}
    # An old prediction counts while its actual is among the last to have come.
    api.report(name, {ids[3]: 900})
    assert ids[3] in concerns(api, name)["large_errors"]
    steady(api, name, random, 1000)
    assert concerns(api, name) == {}


def test_one_wild_training_row_does_not_excuse_errors_that_are_large_all_round(api, random):
    x, errors = random.normal(size=(2, 1000))
    errors[0] = 30
    name = api.fit(table(x=x.tolist(), y=(2 * x + errors).tolist()), "y ~ x")["name"]
    steady(api, name, random, 1000)
    assert concerns(api, name) == {}
    api.settle(name, table(x=x.tolist()), (2 * x + 4 * random.normal(size=1000)).tolist())
    assert list(concerns(api, name)) == ["large_errors"]


def test_a_few_outcomes_at_17_times_the_expected_error_are_enough(api, fitted):
    api.settle(fitted, table(x=[0, 0, 0]), [17, -17, 17])
    assert list(concerns(api, fitted)) == ["large_errors"]


def test_one_case_of_a_rare_label_is_no_concern_but_many_are(api):
    request = {"formula": "y ~ x", "family": "logistic", "coefficients": {"Intercept": -7, "x": 0}}
    name = api.line(**request)
    api.settle(name, table(x=[0] * 3), [0, 1, 0])
    assert concerns(api, name) == {}
    api.settle(name, table(x=[0] * 100), [0, 1] * 50)
    assert list(concerns(api, name)) == ["large_errors"]


@pytest.mark.parametrize("refused_first", [False, True])
def test_refused_rows_count_by_their_share_wherever_they_stand_in_a_large_request(api, fitted, random, refused_first):
    def send(refused, served):
        x = [*random.normal(size=served).tolist(), *[None] * refused]
        api.predict(fitted, table(x=x[::-1] if refused_first else x), on_error="skip")

    send(25, 4975)
    assert concerns(api, fitted) == {}
    send(4800, 1200)
    found = concerns(api, fitted)
    assert list(found) == ["inputs_shifted", "rows_refused"]
    assert found["rows_refused"] == "800 of the latest 1,000 rows got no prediction: 'x' is missing in 800."
    send(0, 1000)
    assert concerns(api, fitted) == {}


def test_an_unseen_level_is_a_shift_though_no_row_is_served_and_ends_with_its_version(api):
    name = api.fit(table(zone=["a", "b"] * 100, y=list(range(200))), "y ~ zone")["name"]
    api.predict(name, table(zone=["c"] * 50), on_error="skip")
    assert list(concerns(api, name)) == ["inputs_shifted", "rows_refused"]
    assert api.read(f"models/{name}/drift", since="2026-01-01")["inputs"][0]["shifted"]
    api.fit(table(zone=["a", "b", "c"] * 100, y=list(range(300))), "y ~ zone", name=name)
    ok(api.put(f"/v1/models/{name}/live", json={"version": 2}))
    assert (concerns(api, name), list(concerns(api, f"{name}:1"))) == ({}, ["inputs_shifted", "rows_refused"])


def test_gaps_are_a_shift_for_a_known_equation_too(api):
    name = api.line()
    api.predict(name, table(x=[1, None] * 50), on_error="skip")
    assert list(concerns(api, name)) == ["inputs_shifted", "rows_refused"]


def test_other_units_are_a_shift_and_an_extrapolation_and_a_stuck_feed_a_shift(api, fitted, random):
    api.predict(fitted, table(x=random.normal(32, 2, 1000).tolist()))
    found = concerns(api, fitted)
    assert list(found) == ["inputs_shifted", "extrapolating"] and "'x'" in found["extrapolating"]
    api.predict(fitted, table(x=[0] * 1500))
    assert list(concerns(api, fitted)) == ["inputs_shifted"]


def test_the_end_of_a_sorted_file_is_no_shift(api, fitted, random):
    api.predict(fitted, table(x=np.sort(random.normal(size=5000)).tolist()))
    assert concerns(api, fitted) == {}


def test_seasons_and_dates_are_no_shift_until_a_trend_is_stretched_past_its_own_length(api, random):
    hours = np.arange(12_000)
    temperature = 10 * np.sin(hours * 2 * np.pi / 4000) + lfilter([0.5], [1, -0.95], random.normal(size=len(hours)))
    y = (temperature + random.normal(size=len(hours))).tolist()
    rows = table(temperature=temperature.tolist(), season=list(np.array(list("wsua"))[hours // 1000 % 4].tolist()))
    rows = [row | {"at": at} for row, at in zip(rows, moments(hours.tolist()), strict=True)]
    training = [row | {"y": value} for row, value in zip(rows[:4000], y, strict=False)]
    name = api.fit(training, "y ~ temperature + season + at")["name"]
    for start in range(4000, 8000, 500):
        api.predict(name, rows[start : start + 500])
        assert concerns(api, name) == {}
    api.predict(name, rows[-1000:])
    assert list(concerns(api, name)) == ["extrapolating"]


def test_actuals_under_other_ids_are_a_concern_until_their_predictions_come(api, fitted, random):
    steady(api, fitted, random, 200)
    api.report(fitted, {"stray": 1})
    assert concerns(api, fitted) == {}
    api.report(fitted, {f"order-{number}": 0 for number in range(50)})
    assert "order-" in concerns(api, fitted)["actuals_stalled"]
    api.predict(fitted, table(id=[f"order-{number}" for number in range(50)], x=random.normal(size=50).tolist()))
    assert concerns(api, fitted) == {}
