import numpy as np
import pytest
from pytest import approx

from tests.support.server import new_name, ok, problem, table


def register(api, status=201, **request):
    response = api.post("/v1/models", json={"name": new_name(), "target": "y", "external": "gbm", **request})
    return ok(response, 201) if status == 201 else problem(response, status)


def world(seed, count, centre=0.0, spread=1.0):
    """Made-up rows, whose errors grow with the prediction."""
    rng = np.random.default_rng(seed)
    x = rng.normal(centre, size=count)
    y = 2 * x + spread * np.exp((x - centre) / 2) * rng.normal(size=count)
    columns = {"x": x, "gbm": 1.8 * x, "y": y, "region": rng.choice(["north", "south"], count)}
    return table(
        **{name: values.tolist() for name, values in columns.items()}, order=[f"o{seed}-{n}" for n in range(count)]
    )


def settle(api, ref, rows, keep=("x", "gbm", "region"), **options):
    return api.settle(ref, [{key: row[key] for key in keep} for row in rows], [row["y"] for row in rows], **options)


def shifted(api, name):
    return {each["column"] for each in api.read(f"models/{name}/drift")["inputs"] if each["shifted"]}


def test_its_dataset_gives_the_expected_error_intervals_and_an_alarm(api):
    reference, later = world(1, 3000), world(2, 2000)
    reference[0]["gbm"] = reference[1]["y"] = None
    model = register(api, dataset=api.upload(reference))
    name = model["name"]
    assert model["expected_mspe"] == approx(np.mean([(row["y"] - row["gbm"]) ** 2 for row in reference[2:]]))
    assert (model["external"], model["watched"], model["test"]["n"]) == ("gbm", ["x", "region"], 2998)
    assert model["left_out"] == [{"column": "order", "reason": "identifier"}]
    assert [each["prediction"] for each in settle(api, name, later)] == [row["gbm"] for row in later]
    assert api.performance(name)["metrics"]["coverage"] == approx(0.95, abs=0.02)
    low, high = (each["upper"] - each["lower"] for each in api.predict(name, table(gbm=[-2, 2]), record=False))
    assert high > 2 * low
    drift = api.read(f"models/{name}/drift")
    assert (drift["status"], drift["concerns"]) == ("ok", [])
    settle(api, name, world(3, 1000, spread=2))
    assert api.read(f"models/{name}/drift")["status"] == "alarm"


def test_other_columns_are_watched_where_rows_have_them(api):
    name = register(api, dataset=api.upload(world(1, 1000)))["name"]
    settle(api, name, world(2, 1000), keep=["gbm"])
    assert shifted(api, name) == set()
    api.predict(
        name, [{"gbm": row["gbm"]} | ({"x": row["x"]} if n % 2 else {}) for n, row in enumerate(world(3, 1000))]
    )
    assert shifted(api, name) == set()
    settle(api, name, [row | {"x": row["x"] + 2, "region": "west"} for row in world(4, 1000)])
    assert shifted(api, name) == {"x", "region"}
    api.predict(name, [row | {"gbm": None} for row in world(5, 1000)], on_error="skip")
    assert shifted(api, name) == {"gbm"}
    assert "rows_refused" in [each["code"] for each in api.read(f"models/{name}/drift")["concerns"]]


def test_it_is_replayed_against_fits_both_ways_and_its_own_rows_count(api):
    reference = world(1, 500)
    dataset = api.upload(reference)
    name = register(api, dataset=dataset)["name"]
    api.fit(world(2, 2000), "y ~ x", name=name)
    settle(api, name, [row | {"at": "2020-01-01"} for row in reference], ("x", "gbm", "at"), time_column="at")
    settle(api, f"{name}:2", world(3, 3000))
    for source, count in (
        ({"actuals": f"{name}:1"}, 500),
        ({"actuals": f"{name}:2"}, 3000),
        ({"dataset": dataset}, 500),
    ):
        found = ok(api.post("/v1/evaluations", json={"models": [f"{name}:1", f"{name}:2"], **source}))
        assert (found["n"], found["ranking"][0]["candidate"]) == (count, f"{name}:2")
    assert api.performance(f"{name}:1")["metrics"]["n"] == 500
    settle(api, f"{name}:2", world(4, 100), keep=["x"])
    ok(api.put(f"/v1/models/{name}/live", json={"version": 2}))
    third = register(api, name=name, live=True)
    assert (third["live"], third["warnings"][0]["code"]) == (False, "would_refuse_traffic")
    ok(api.delete(f"/v1/datasets/{dataset}?force=true"), 204)
    assert api.predict(f"{name}:1", [{"gbm": 0.5}])[0]["lower"] < 0.5


@pytest.mark.parametrize("with_dataset", [False, True])
def test_a_probability_is_recorded_as_sent(api, with_dataset):
    rows = table(gbm=[0.0, 0.2, 0.7, 1.0] * 5, y=["no", "yes", "yes", "yes"] * 5)
    source = {"dataset": api.upload(rows)} if with_dataset else {"family": "logistic", "positive": "yes"}
    model = register(api, threshold=0.1, **source)
    name, brier = model["name"], approx((0.64 + 0.09) / 4)
    assert (model["family"], model["expected_mspe"]) == ("logistic", brier if with_dataset else None)
    entries = settle(api, name, rows[:4], keep=["gbm"])
    assert [(each["prediction"], each["label"], each["lower"]) for each in entries] == [
        (row["gbm"], row["y"], None) for row in rows[:4]
    ]
    assert api.performance(name)["metrics"]["mspe"] == brier
    errors = problem(api.ask(name, table(gbm=[0.5, 1.5, None])), 422)["errors"]
    assert [(each["row"], each["detail"].split()[-2]) for each in errors] == [(1, "to"), (2, "model's")]
    assert api.read(f"models/{name}/drift")["concerns"] == []


def test_what_is_unknown_is_null_or_a_clear_error(api):
    name = register(api, dataset=api.upload(world(1, 200)))["name"]
    row = {"id": "a", "gbm": 100.0}
    (entry,) = api.predict(name, [row], include="confidence,leverage,contributions", interval="model")
    assert (entry["confidence"], entry["leverage"], entry["contributions"]) == ([None, None], None, {"gbm": 100})
    assert (entry["outside"], entry["upper"] - 100) == (["gbm"], approx(100 - entry["lower"]))
    assert api.predict(name, [row], interval="model")[0]["upper"] == entry["upper"]
    path = f"/v1/models/{name}"
    for response in (
        api.get(f"{path}/residuals"),
        api.get(f"{path}/effects"),
        api.post(f"{path}/inverse", json={"target": 1, "solve_for": "gbm"}),
        api.post(f"{path}/refit", json={}),
    ):
        problem(response, 409, "external_model", "served elsewhere")


def test_with_no_dataset_it_has_no_baseline(api):
    name = register(api, target="sale price", external="GBM (v2)")["name"]
    (entry,) = api.settle(name, [{"GBM (v2)": 3}], [5])
    assert (entry["prediction"], entry["lower"], entry["extrapolated"]) == (3, None, False)
    assert (api.performance(name)["metrics"]["mspe"], api.read(f"models/{name}/drift")["status"]) == (4, "no_baseline")


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"target": None}, "`target`"),
        ({"external": "Y"}, "two columns"),
        ({"external": "gmb"}, "for `external`"),
        ({"external": "region"}, "numbers"),
        ({"formula": "y ~ x"}, "formula"),
        ({"test_fraction": 0.2}, "test_fraction"),
        ({"family": "poisson"}, "linear"),
        ({"target": "region", "positive": "north"}, "probability"),
        ({"exclude": ["nothing"]}, "`exclude`"),
    ],
)
def test_a_bad_request_names_its_cause(api, change, mention):
    assert mention in register(api, 422, dataset=api.upload(world(1, 30)), **change)["detail"]


def test_the_inference_protocol_takes_predictions_with_subjects(api):
    name = register(api, dataset=api.upload(world(1, 200)))["name"]
    inputs = [
        {"name": "gbm", "datatype": "FP64", "shape": [2], "data": [1.5, 2.5]},
        {"name": "x", "datatype": "FP64", "shape": [2], "data": [1, 2]},
        {"name": "order", "datatype": "INT64", "shape": [2], "data": [2**60 + 1] * 2},
    ]
    reply = ok(api.post(f"/v2/models/{name}/infer", json={"inputs": inputs, "parameters": {"subject_column": "order"}}))
    assert reply["outputs"][0]["data"] == [1.5, 2.5]
    actuals = {"rows": [{"order": 2**60 + 1, "actual": 2}], "subject_column": "order"}
    assert ok(api.post(f"/v1/models/{name}/actuals", json=actuals))["matched"] == 1
    assert api.performance(name)["metrics"]["mspe"] == 0.25
