import numpy as np
from pytest import approx

from tests.support.server import new_name, ok, problem, table


def world(seed, n, slope=2, **more):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return [row | more for row in table(x=x.tolist(), y=(slope * x + rng.normal(size=n)).tolist())]


def settle(api, name, rows):
    inputs = [{key: value for key, value in row.items() if key != "y"} for row in rows]
    api.settle(name, inputs, [row["y"] for row in rows], **({"time_column": "at"} if "at" in rows[0] else {}))


def refit(api, name, **request):
    return ok(api.post(f"/v1/models/{name}/refit", json=request), 201)


def test_a_refit_holds_out_only_what_it_is_asked_to(api):
    name = api.fit(world(0, 200), "y ~ x", test_fraction=0.2, split="last")["name"]
    settle(api, name, world(1, 50))
    whole, part = refit(api, name), refit(api, name, test_fraction=0.1)
    assert (whole["fit"]["rows_used"], whole["test"]) == (250, None)
    assert (part["fit"]["rows_used"], part["test"]["n"]) == (225, 25)


def test_a_split_needs_a_share_to_hold_out(api):
    dataset = api.upload(world(0, 20))
    request = {"name": new_name(), "dataset": dataset, "formula": "y ~ x"}
    for more in ({"split": "last"}, {"split": "random"}, {"split": "last", "test_fraction": 0}):
        problem(api.post("/v1/models", json=request | more), 422, None, "test_fraction")
    ok(api.post("/v1/models", json=request | {"split": "random", "test_fraction": 0}), 201)
    problem(api.post(f"/v1/models/{request['name']}/refit", json={"split": "last"}), 422, None, "test_fraction")


def test_a_replay_starts_at_the_first_row_that_a_refit_learnt_from(api):
    name = api.fit(world(0, 200), "y ~ x")["name"]
    settle(api, name, world(1, 100, 4, at="2026-02-01"))
    settle(api, name, world(2, 600, at="2026-01-01"))
    refit(api, name, include_dataset=False, since="2026-01-15")
    request = {"models": [f"{name}:1", f"{name}:2"], "actuals": name}
    problem(api.post("/v1/evaluations", json=request), 422, "training_rows")

    settle(api, name, world(3, 30, 4, at="2026-03-05") + world(4, 30, 4, at="2026-03-01"))
    result = ok(api.post("/v1/evaluations", json=request))
    assert (result["n"], result["ranking"][0]["candidate"]) == (60, f"{name}:2")
    window = {"since": "2026-03-01T00:00:00Z", "until": "2026-03-05T00:00:00.000001Z"}
    assert {key: result[key] for key in window} == window
    assert ok(api.post("/v1/evaluations", json=request | window))["n"] == 60
    assert ok(api.post("/v1/evaluations", json=request | {"since": "2026-01-01"}))["n"] == 660


def test_a_known_equation_is_charged_the_outcomes_mean_for_a_row_that_it_refuses(api):
    request = {"name": new_name(), "formula": "y ~ 0 + z", "coefficients": {"z": 1}}
    models = [ok(api.post("/v1/models", json=request), 201)["name"], api.line(1)]
    dataset = api.upload(table(x=[1, 2, 9, None], z=[1, 2, None, None], y=[1, 2, 9, 4]))
    result = ok(api.post("/v1/evaluations", json={"models": models, "dataset": dataset}))
    assert (result["n"], result["rows_skipped"], result["since"]) == (3, 1, None)
    charged = result["ranking"][1]
    assert (charged["rows_refused"], charged["metrics"]["mspe"]) == (1, approx((9 - 4) ** 2 / 3))


def test_a_refit_across_a_change_says_where_to_start(api):
    def warned(**request):
        return {each["code"]: each["detail"] for each in refit(api, name, **request)["warnings"]}.get("straddles_alarm")

    name = api.fit(world(0, 1000), "y ~ x")["name"]
    settle(api, name, world(1, 1000, at="2026-01-01"))
    assert not warned()
    settle(api, name, world(2, 40, 4, at="2026-02-01") + world(3, 460, 4, at="2026-02-02"))
    assert "80% of the rows" in warned() and "`since: 2026-02-01T00:00:00Z`" in warned(include_dataset=False)
    assert not warned(include_dataset=False, since="2026-02-01", live=True)
    assert f"{name}:1" in warned()


def test_a_refit_and_an_evaluation_count_recorded_clusters(api):
    def days(seed, first):
        shocks = np.random.default_rng(seed).normal(0, 2, 10)
        return [row | {"day": first + n % 10, "y": row["y"] + shocks[n % 10]} for n, row in enumerate(world(seed, 300))]

    name = api.fit(days(0, 0), "y ~ x", cluster="day")["name"]
    settle(api, name, days(1, 10))
    for rows in ({"actuals": name}, {"dataset": api.upload(days(1, 10))}):
        request = {"models": [name], **rows}
        (ranked,) = ok(api.post("/v1/evaluations", json=request | {"cluster": "day"}))["ranking"]
        assert ranked["metrics"]["effective_n"] < 40
        problem(api.post("/v1/evaluations", json=request | {"cluster": "week"}), 422, "unknown_column", "week")
    assert refit(api, name)["fit"]["clusters"] == 20
    assert refit(api, name, include_dataset=False)["fit"]["clusters"] == 10


def test_a_replay_refuses_what_serving_would_though_the_version_fills_gaps(api):
    name = api.fit(world(0, 200), "y ~ x")["name"]
    api.fit([row | {"z": n % 7} for n, row in enumerate(world(0, 200))], "y ~ x + z", name, missing="learn")
    settle(api, name, world(1, 20))
    settle(api, name, world(2, 30, z=None))
    result = ok(api.post("/v1/evaluations", json={"models": [f"{name}:1", f"{name}:2"], "actuals": name}))
    assert [each["rows_refused"] for each in result["ranking"]] == [0, 20]
