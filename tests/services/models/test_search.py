"""A model with no formula, through everything that a model does."""

import numpy as np
import pytest
from pytest import approx

from tests.faults.rig import eventually
from tests.stats.search.test_search import shops
from tests.support.server import new_name, ok, problem, table


def rows_of(seed, n, **more):
    return table(**{name: np.asarray(values).tolist() for name, values in (shops(seed, n) | more).items()})


def settle(api, name, rows, without=()):
    inputs = [{key: value for key, value in row.items() if key not in ("y", *without)} for row in rows]
    return api.settle(name, inputs, [row["y"] for row in rows])


def refit(api, name, **request):
    return ok(api.post(f"/v1/models/{name}/refit", json=request), 201)


def test_a_searched_model_serves_explains_and_is_monitored(server):
    api, dataset = server.api, server.api.upload(rows_of(0, 500, order=[f"o{row}" for row in range(500)]))
    model = api.fit(dataset, None, target="y")
    name, row = model["name"], {"a": 0.3, "b": 1, "junk": 0, "shop": "s1"}
    assert model["target"] == "y" and model["left_out"] == [{"column": "order", "reason": "identifier"}]
    assert api.read(f"models/{name}") == model
    effects = api.read(f"models/{name}/effects")["effects"]
    assert [{"term": each["term"], "share": each["share"]} for each in effects] == model["importance"]

    settle(api, name, rows_of(1, 400))
    metrics = api.performance(name)["metrics"]
    assert metrics["mspe"] == approx(model["expected_mspe"], rel=0.25) and metrics["coverage"] > 0.9
    assert api.read(f"models/{name}/drift")["alarms"] == []
    (entry,) = api.predict(name, [row], include=["contributions"], record=False)
    assert sum(entry["contributions"].values()) == approx(entry["prediction"])
    assert api.predict(name, [row | {"shop": "new", "a": None}], record=False)[0]["filled"] == ["a", "shop"]
    assert api.read(f"models/{name}/residuals")["items"][0]["leverage"] is None

    used = [each["name"] for each in model["inputs"]]
    inverse = {"target": entry["prediction"], "solve_for": "a", "given": {key: row[key] for key in used if key != "a"}}
    assert approx(0.3) in [
        each["value"] for each in ok(api.post(f"/v1/models/{name}/inverse", json=inverse))["solutions"]
    ]
    kinds = {key: "BYTES" if key == "shop" else "FP64" for key in used}
    inputs = [{"name": key, "shape": [1], "datatype": kinds[key], "data": [row[key]]} for key in used]
    outputs = ok(api.post(f"/v2/models/{name}/infer", json={"inputs": inputs}))["outputs"]
    assert outputs[0]["data"] == approx([entry["prediction"]])

    api.fit(dataset, "y ~ a + b + shop", name=name)
    ranking = ok(api.post("/v1/evaluations", json={"models": [f"{name}:2", f"{name}:1"], "actuals": name}))["ranking"]
    assert ranking[0]["candidate"] == f"{name}:1"
    for page in ("", "/fit", "/what-if", "/versions", "/record"):
        assert api.get(f"/ui/models/{name}{page}").status_code == 200, page


@pytest.mark.parametrize("sent", [True, False])
def test_a_refit_searches_again_among_the_columns_that_callers_send(api, sent):
    rng = np.random.default_rng(2)
    name = api.fit(
        rows_of(2, 200, promo=np.zeros(200), secret=rng.normal(size=200)), None, target="y", exclude=["secret"]
    )["name"]
    later = rows_of(3, 200, promo=rng.integers(0, 2, 200))
    settle(api, name, [row | {"y": row["y"] + 5 * row["promo"]} for row in later], () if sent else ["promo"])
    second = refit(api, name)
    assert ("s(promo)" in second["formula"], "secret" in second["formula"]) == (sent, False)
    assert second["fit"]["rows_used"] == 400 and second["target"] == "y"
    assert refit(api, f"{name}:2", include_dataset=False)["fit"]["rows_used"] == 200


def test_a_search_in_the_background_shows_its_formula_when_it_is_ready(api):
    request = {"name": new_name(), "dataset": api.upload(rows_of(4, 150)), "target": "y"}
    begun = ok(api.post("/v1/models", json=request, headers={"Prefer": "respond-async"}), 202)
    assert (begun["status"], begun["formula"]) == ("fitting", "y ~ ?")
    eventually(lambda: api.read(f"models/{begun['name']}")["status"] == "ready")
    assert "s(a)" in api.read(f"models/{begun['name']}")["formula"]


def test_a_model_of_the_mean_alone_still_answers(api):
    model = api.fit(table(x=[1] * 40, y=[1.5, 2.5] * 20), None, target="y")
    assert model["formula"] == "y ~ 1" and api.read(f"models/{model['name']}/effects")["effects"] == []
    assert api.predict(model["name"], [{"x": 3}])[0]["prediction"] == approx(2)


@pytest.mark.parametrize(
    ("more", "mention"),
    [
        ({}, "`target`"),
        ({"target": "y", "formula": "y ~ a"}, "`target`"),
        ({"formula": "y ~ a", "exclude": ["b"]}, "`exclude`"),
        ({"target": "y", "penalty": "lasso"}, "`penalty`"),
        ({"target": "nothing"}, "nothing"),
    ],
)
def test_options_that_do_not_go_together_are_refused(api, more, mention):
    request = {"name": new_name(), "dataset": api.upload(rows_of(5, 20))} | more
    problem(api.post("/v1/models", json=request), 422, None, mention)
