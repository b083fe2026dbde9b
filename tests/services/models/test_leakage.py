"""No version is ever judged on a row that it learnt from, and no refit learns from a row twice."""

import numpy as np
import pytest
from pytest import approx

from tests.support.server import ok, problem, table


def sales(seed, count, slope=2):
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    y = slope * x + random.normal(size=count)
    return table(x=x.tolist(), shop=random.choice(["n", "s"], count).tolist(), y=y.tolist())


def settle(api, name, rows, **options):
    inputs = [{"at": "2026-01-01"} | {key: value for key, value in row.items() if key != "y"} for row in rows]
    return api.settle(name, inputs, [row["y"] for row in rows], **options)


def evaluate(api, **request):
    result = ok(api.post("/v1/evaluations", json=request))
    return result["n"], result["rows_trained_on"], result["rows_skipped"]


def refit(api, ref, **request):
    return ok(api.post(f"/v1/models/{ref}/refit", json=request), 201)


def test_a_cumulative_export_is_scored_on_its_new_and_held_out_rows(api):
    old, new = sales(0, 100), sales(1, 40)
    dataset = api.upload(old)
    name = api.fit(dataset, "y ~ x", test_fraction=0.2)["name"]
    shuffled = [{"Y": row["y"], "X": row["x"], "note": "other"} for row in reversed(old + new)]
    assert evaluate(api, models=[name], dataset=api.upload(shuffled)) == (60, 80, 0)
    ok(api.post(f"/v1/datasets/{dataset}/rows", json=[*old, *new, {"x": None, "shop": "n", "y": 1}]))
    assert evaluate(api, models=[name], dataset=dataset) == (80, 160, 1)


def test_rows_that_repeat_by_chance_are_scored(api):
    rows = table(x=[1, 2, 3, 4] * 25, y=[0, 0, 1, 1, 0, 1, 0, 1, 1, 1] * 10)
    assert evaluate(api, models=[api.fit(rows, "y ~ x")["name"]], dataset=api.upload(rows)) == (100, 0, 0)


def test_history_leaves_out_training_rows_for_good_but_live_predictions_count(api):
    old, new = sales(0, 100), sales(1, 40)
    dataset = api.upload(old)
    name = api.fit(dataset, "y ~ x")["name"]
    entries = settle(api, name, old + new, time_column="at")
    settle(api, name, old[:5])
    ok(api.delete(f"/v1/datasets/{dataset}?force=true"), 204)
    api.report(name, {entries[0]["id"]: 99})
    report = api.performance(name, every="month")
    assert (report["predictions"], report["rows_trained_on"], report["metrics"]["n"]) == (145, 99, 46)
    assert api.read(f"models/{name}/drift")["n"] == 46
    assert evaluate(api, models=[name], dataset=api.upload(old + new)) == (40, 100, 0)


def test_a_refit_adds_appended_and_recorded_rows_once_each(api):
    old, appended, served = sales(0, 100), sales(1, 10), sales(2, 50)
    dataset = api.upload(old)
    name = api.fit(dataset, "y ~ .")["name"]
    entries = settle(api, name, served + old[:7])
    api.predict(name, [{"x": 1, "shop": "n"}])
    ok(api.post(f"/v1/datasets/{dataset}/rows", json=appended + served[:20]))
    expected = [term["estimate"] for term in api.fit(old + appended + served, "y ~ .")["coefficients"]]
    for ref in (name, f"{name}:2"):
        version = refit(api, ref)
        assert (version["fit"]["rows_used"], version["recorded_rows"], version["dataset"]) == (160, 30, dataset)
        assert [term["estimate"] for term in version["coefficients"]] == approx(expected)

    residuals = api.read_all(f"models/{name}:2/residuals")
    api.report(name, {entries[30]["id"]: 99})
    assert (
        problem(api.post("/v1/evaluations", json={"models": [f"{name}:2"], "actuals": name}), 422)["code"]
        == "training_rows"
    )
    ok(api.delete(f"/v1/models/{name}/predictions?until=2100-01-01"))
    assert api.read_all(f"models/{name}:2/residuals") == residuals


def test_a_refit_keeps_options_labels_and_the_meaning_of_the_dot(api):
    def loans(seed):
        return [row | {"y": "default" if row["y"] > 0 else "paid"} for row in sales(seed, 200, slope=1)]

    name = api.fit(loans(0), "y ~ .", positive="default", threshold=0.3, test_fraction=0.25)["name"]
    settle(api, name, [row | {"shop": row["shop"].upper()} for row in loans(1)])
    wider = api.upload([row | {"extra": i} for i, row in enumerate(loans(2))])
    for request, used in [
        ({}, 400),
        ({"include_dataset": False, "test_fraction": 0.25}, 150),
        ({"dataset": wider}, 400),
    ]:
        version = refit(api, name, **request)
        assert [term["term"] for term in version["coefficients"]] == ["Intercept", "x", "shop[s]"]
        assert (version["positive"], version["threshold"], version["fit"]["rows_used"]) == ("default", 0.3, used)
        assert version["coefficients"][1]["estimate"] > 1
    assert evaluate(api, models=[f"{name}:1", f"{name}:3"], actuals=name) == (50, 150, 0)


def test_a_weighted_refit_gives_a_row_the_weight_that_it_was_predicted_with(api):
    old, served = [row | {"w": 4} for row in sales(0, 50)], sales(1, 50)
    name = api.fit(old, "y ~ x", weights="w")["name"]
    settle(api, name, served[:25] + [row | {"w": 1} for row in served[25:]])
    expected = api.fit(old + [row | {"w": 4 if i < 25 else 1} for i, row in enumerate(served)], "y ~ x", weights="w")
    assert refit(api, name)["fit"] == approx(expected["fit"])


def test_a_known_equation_is_refitted_on_its_recorded_rows(api):
    name = api.line(2)
    problem(api.post(f"/v1/models/{name}/refit"), 422, "no_rows")
    api.settle(name, table(x=[1, 2, 3]), [3, 6, 9])
    assert refit(api, name, live=True)["coefficients"][0]["estimate"] == approx(3)


def test_a_challenger_replays_columns_that_the_served_model_never_used(api):
    rows = [row | {"y": row["y"] + 5 * (row["shop"] == "s")} for row in sales(0, 300)]
    dataset = api.upload(rows[:200])
    served, challenger = api.fit(dataset, "y ~ x")["name"], api.fit(dataset, "y ~ x + shop")["name"]
    settle(api, served, rows[200:])
    settle(api, served, [{"x": 1, "y": 2}, {"x": 1, "shop": "unseen", "y": 2}])
    result = ok(api.post("/v1/evaluations", json={"models": [served, challenger], "actuals": served}))
    answers = api.predict(challenger, rows[200:], record=False)
    errors = [row["y"] - entry["prediction"] for row, entry in zip(rows[200:], answers, strict=True)]
    mspe = np.mean(np.square(errors + [2 - np.mean([row["y"] for row in rows[:200]])] * 2))
    assert (result["n"], result["rows_skipped"]) == (102, 0)
    assert [each["rows_refused"] for each in result["ranking"]] == [2, 0]
    assert (result["ranking"][0]["candidate"], result["ranking"][0]["metrics"]["mspe"]) == (
        f"{challenger}:1",
        approx(mspe),
    )


@pytest.mark.parametrize(
    "request_",
    [{"formulas": ["y ~ x"], "actuals": "a"}, {"models": ["a"]}, {"models": ["a"], "dataset": "d", "folds": 5}],
)
def test_an_evaluation_has_one_of_three_forms(api, request_):
    problem(api.post("/v1/evaluations", json=request_), 422, "bad_options")


def test_models_of_different_outcomes_are_not_compared(api):
    dataset = api.upload(sales(0, 20))
    models = [api.fit(dataset, formula)["name"] for formula in ("y ~ x", "x ~ y")]
    problem(api.post("/v1/evaluations", json={"models": models, "dataset": dataset}), 422, "other_outcome")


def test_one_training_row_is_found_in_a_long_ledger_and_its_near_twin_is_not(api):
    old, new = sales(0, 100), sales(1, 20_000)
    name = api.fit(old, "y ~ x + shop")["name"]
    new[17_000], new[18_000] = old[5], old[6] | {"shop": "n" if old[6]["shop"] == "s" else "s"}
    settle(api, name, new, time_column="at")
    assert evaluate(api, models=[name], actuals=name) == (19_999, 1, 0)
    assert api.read(f"models/{name}/performance")["metrics"]["n"] == 19_999


@pytest.mark.slow
def test_a_training_row_of_many_numbers_is_found_and_one_that_differs_in_the_last_is_not(api):
    old, new = ([row | dict.fromkeys("abcd", 1) for row in rows] for rows in (sales(0, 100), sales(1, 20_000)))
    name = api.fit(old, "y ~ x + shop")["name"]
    new[100], new[18_000] = old[6] | {"d": 2}, old[5]
    settle(api, name, new, time_column="at")
    assert evaluate(api, models=[name], actuals=name) == (19_999, 1, 0)
