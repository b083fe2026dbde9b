import numpy as np
import pytest

from tests.services.monitoring.test_performance import moments
from tests.support.server import ok, table


def world(seed, noise):
    random = np.random.default_rng(seed)
    x = random.normal(size=len(noise))
    return x.tolist(), (2 * x + noise * random.normal(size=len(noise))).tolist()


@pytest.fixture
def fit(api):
    x, y = world(0, np.ones(1000))
    dataset = api.upload(table(x=x, y=y))
    return lambda **options: api.fit(dataset, "y ~ x", **options)["name"]


@pytest.mark.slow
def test_alarms_depend_on_neither_batching_nor_order_nor_values_since_corrected(api, fit):
    noise = np.repeat([1, 2, 1, 2], [16_300, 1_000, 17_000, 700])
    x, y = world(1, noise)
    rows = table(id=range(len(x)), x=x, at=moments(range(len(x))))
    tidy, messy = fit(), fit()
    api.settle(tidy, rows, y, time_column="at")

    random = np.random.default_rng(2)
    api.report(messy, dict.fromkeys(range(0, 3000, 2), 99))
    for part in np.array_split(random.permutation(len(x)), 3):
        api.predict(messy, [rows[row] for row in part], time_column="at")
    for part in np.array_split(random.permutation(len(x)), 4):
        api.report(messy, {int(row): y[row] for row in part})
        api.read(f"models/{messy}/drift")

    expected = api.read(f"models/{tidy}/drift")
    assert api.read(f"models/{messy}/drift") == expected | {"model": messy}
    first, second = expected["alarms"]
    assert 16_300 < first["after"] < 16_550 and 34_300 < second["after"] < 34_550
    assert first["raised_at"] == rows[first["after"] - 1]["at"].replace("+00:00", "Z")
    assert (expected["status"], first["cleared_at"] < second["raised_at"], second["cleared_at"]) == (
        "alarm",
        True,
        None,
    )

    # A correction rewinds past the checkpoints that came after it.
    api.report(tidy, {row: 2 * x[row] for row in range(16_300, 17_300)})
    assert [alarm["after"] > 34_300 for alarm in api.read(f"models/{tidy}/drift")["alarms"]] == [True]


def test_an_alarm_clears_when_another_version_goes_live_and_returns_with_a_rollback(api, fit):
    name = fit()
    x, y = world(3, np.full(500, 3))
    api.settle(name, table(x=x), y)
    fit(name=name, live=True)
    drift = api.read(f"models/{name}/drift")
    assert (drift["status"], drift["n"], [bool(alarm["cleared_at"]) for alarm in drift["alarms"]]) == ("ok", 0, [True])
    assert api.read(f"models/{name}:2/drift")["alarms"] == []
    ok(api.put(f"/v1/models/{name}/live", json={"version": 1}))
    assert api.read(f"models/{name}/drift")["status"] == "alarm"


def test_inputs_are_the_latest_by_time_or_those_since(api, fit):
    name, (x, _) = fit(), world(4, np.ones(3000))
    api.predict(name, table(x=x[:1500], at=moments(range(1500, 3000))), time_column="at")
    api.predict(name, table(x=[each + 9 for each in x[1500:]], at=moments(range(1500))), time_column="at")
    recent, whole = api.read(f"models/{name}/drift"), api.read(f"models/{name}/drift", since="2026-01-01")
    assert (recent["inputs"][0]["shifted"], whole["inputs"][0]["shifted"]) == (False, True)
    assert recent["extrapolated_share"] < 0.02 and 0.5 <= whole["extrapolated_share"] < 0.51


def test_a_category_in_another_letter_case_is_no_shift(api):
    name = api.fit(table(zone=["EU", "US"] * 100, y=list(range(200))), "y ~ zone")["name"]
    api.predict(name, table(zone=["eu", "US"] * 100))
    assert api.read(f"models/{name}/drift")["inputs"] == [{"column": "zone", "shift": 0, "shifted": False}]


def test_a_known_equation_has_no_baseline(api):
    name = api.line()
    api.settle(name, [{"x": 1}], [9])
    drift = api.read(f"models/{name}/drift")
    assert (drift["status"], drift["n"], drift["inputs"]) == ("no_baseline", 1, [])
