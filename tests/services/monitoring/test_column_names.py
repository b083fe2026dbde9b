from pytest import approx

from tests.support.server import ok, problem


def rows(start, first="x", second="z"):
    return [{first: x, second: x * x % 7, "y": 2 * x + 3 * (x * x % 7)} for x in range(start, start + 12)]


def evaluate(api, name, table):
    return api.post("/v1/evaluations", json={"models": [name], "dataset": api.upload(table)})


def test_an_evaluation_finds_the_columns_that_a_prediction_finds(api):
    name, later = api.fit(rows(0), "y ~ x + z")["name"], rows(20, "# X", "Z")
    answers = ok(api.post(f"/v1/models/{name}/predictions", json=later))["predictions"]
    assert [each["prediction"] for each in answers] == approx([row["y"] for row in later])
    assert ok(evaluate(api, name, later))["ranking"][0]["metrics"]["mspe"] == approx(0, abs=1e-12)


def test_one_column_does_not_stand_for_two_inputs_that_differ_in_case(api):
    name, later = api.fit(rows(0, "x", "X"), "y ~ x + X")["name"], rows(20)
    problem(api.post(f"/v1/models/{name}/predictions", json=later), 422)
    problem(evaluate(api, name, later), 422, "missing_column", "lacks 'X'")
