import csv
import io
import time

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.support.server import new_name, ok, problem, table

DOUBLE = table(x=[1, 2, 3, 4], y=[3, 3, 5, 9])
LABELLED = table(x=[1, 2, 3, 4, 5, 6], y=["no", "no", "yes", "no", "yes", "yes"])


def awaited(api, location):
    deadline = time.monotonic() + 60
    while (version := ok(api.get(location)))["status"] == "fitting" and time.monotonic() < deadline:
        time.sleep(0.02)
    return version


def test_a_large_fit_over_an_upload_and_an_append_agrees_with_statsmodels(api):
    random = np.random.default_rng(0)
    x, group = random.normal(size=150_000), random.integers(0, 3, 150_000)
    y = 2 * x + group + random.normal(size=150_000)
    columns = {"x": x.tolist(), "g": ["abc"[each] for each in group], "y": y.tolist()}
    dataset = api.upload({"columns": {name: values[:-10] for name, values in columns.items()}})
    ok(
        api.post(
            f"/v1/datasets/{dataset}/rows", json={"columns": {name: values[-10:] for name, values in columns.items()}}
        )
    )
    model = api.fit(dataset, "y ~ x + g")
    expected = sm.OLS(y, np.column_stack([np.ones(len(x)), x, group == 1, group == 2])).fit()
    assert [term["estimate"] for term in model["coefficients"]] == approx(expected.params, rel=1e-9)
    assert [term["std_error"] for term in model["coefficients"]] == approx(expected.bse, rel=1e-9)
    last = api.read(f"models/{model['name']}/residuals", cursor=149_985)
    assert [row["residual"] for row in last["items"]] == approx(expected.resid[-15:])


def test_residuals_are_the_rows_used_whatever_is_appended_later(api):
    dataset = api.upload(table(x=[1, 2, None, 3, 4], y=[3, 3, 7, 5, 9]))
    name = api.fit(dataset, "y ~ x")["name"]
    ok(api.post(f"/v1/datasets/{dataset}/rows", json=DOUBLE))
    rows = api.read_all(f"models/{name}/residuals", limit=1)
    assert [(row["row"], row["residual"]) for row in rows] == [
        (0, approx(1)),
        (1, approx(-1)),
        (3, approx(-1)),
        (4, approx(1)),
    ]
    export = api.get(f"/v1/models/{name}/residuals", headers={"Accept": "text/csv"}).content.decode("utf-8-sig")
    assert [{key: float(value) for key, value in row.items()} for row in csv.DictReader(io.StringIO(export))] == [
        approx(row) for row in rows
    ]


def test_promotion_and_rollback_take_effect_at_once(api):
    name = api.line(2)
    api.line(3, name=name)
    for version, slope in [(2, 3), (1, 2), (2, 3)]:
        assert ok(api.put(f"/v1/models/{name}/live", json={"version": version}))["live"]
        for record in (True, False):
            assert api.predict(name, [{"x": 1}], record=record)[0]["prediction"] == slope
    api.line(4, name=name, live=True)
    assert [version["live"] for version in api.read_all(f"models/{name}/versions", limit=2)] == [False, False, True]
    problem(api.put(f"/v1/models/{name}/live", json={"version": 9}), 404, "unknown_version")


@pytest.mark.parametrize(("formula", "options"), [("x ~ 1", {}), ("y ~ x", {"positive": "no"})])
def test_all_versions_predict_the_same_outcome_and_a_refused_fit_takes_no_number(api, formula, options):
    dataset = api.upload(LABELLED)
    name = api.fit(dataset, "y ~ x")["name"]
    request = {"name": name, "dataset": dataset, "formula": formula, **options}
    problem(api.post("/v1/models", json=request), 409, "other_outcome")
    assert api.fit(dataset, "y ~ 1", name=name)["version"] == 2


def test_deleting_a_version_takes_only_its_own_predictions_and_frees_no_number(api):
    name = api.line(2)
    api.line(3, name=name)
    api.settle(name, [{"id": "kept", "x": 1}], [3])
    api.settle(f"{name}:2", [{"id": "gone", "x": 1}], [9])
    assert api.performance(name)["predictions"] == 2
    problem(api.delete(f"/v1/models/{name}:1?force=true"), 409, "live_version")
    problem(api.delete(f"/v1/models/{name}:2"), 409, "has_predictions")
    ok(api.delete(f"/v1/models/{name}:2?force=true"), 204)
    problem(api.ask(f"{name}:2", [{"x": 1}]), 404)
    assert [entry["id"] for entry in api.read_all(f"models/{name}/predictions")] == ["kept"]
    assert api.performance(name)["metrics"]["mspe"] == 1
    api.line(name=name)
    assert [version["version"] for version in api.read_all(f"models/{name}/versions")] == [1, 3]


def test_a_name_that_is_used_again_inherits_nothing(api):
    name = api.line(2)
    (old,) = api.settle(name, [{"x": 1}], [5])
    assert api.performance(name)["metrics"]["n"] == 1
    problem(api.delete(f"/v1/models/{name}"), 409, "has_predictions")
    ok(api.delete(f"/v1/models/{name}?force=true"), 204)
    problem(api.ask(name, [{"x": 1}]), 404)
    api.line(7, name=name)
    assert api.predict(name, [{"x": 1}])[0]["prediction"] == 7
    assert api.report(name, {old["id"]: 5})["pending"] == 1
    assert api.performance(name)["metrics"]["n"] == 0


def test_a_fit_in_the_background_ends_ready_or_failed(api):
    def begin(rows, formula):
        request = {"name": new_name(), "dataset": api.upload(rows), "formula": formula}
        return api.post("/v1/models", json=request, headers={"Prefer": "respond-async"})

    accepted = begin(DOUBLE, "y ~ x")
    assert ok(accepted, 202)["status"] == "fitting"
    ready = awaited(api, accepted.headers["location"])
    assert (ready["status"], ready["progress"], ready["live"]) == ("ready", 1, True)

    failed = awaited(api, begin(table(x=[1, 0, 3], y=[1, 2, 4]), "y ~ log(x)").headers["location"])
    assert (failed["status"], failed["error"]["errors"][0]["row"]) == ("failed", 1)
    problem(api.ask(failed["name"], [{"x": 1}]), 409, "not_ready")
    problem(begin(DOUBLE, "y ~ z"), 422)


def test_the_inverse_takes_the_other_inputs_and_no_more(api):
    rows = table(x=[1, 2, 3, 1, 2, 3], g=list("aaabbb"), y=[2.1, 3.8, 6.1, 12.1, 13.8, 16.1])
    path = f"/v1/models/{api.fit(rows, 'y ~ x + g')['name']}/inverse"
    (solution,) = ok(api.post(path, json={"target": 15, "solve_for": "X", "given": {"G": "b"}}))["solutions"]
    assert solution["lower"] < solution["value"] == approx(2.5)
    problem(api.post(path, json={"target": 15, "solve_for": "x"}), 422, None, "'g'")
    problem(api.post(path, json={"target": 15, "solve_for": "x", "given": {"g": "b", "h": 1}}), 422, None, "'h'")
    problem(api.post(path, json={"target": 15, "solve_for": "z", "given": {"g": "b"}}), 422, None, "'z'")
