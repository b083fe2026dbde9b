"""A refit's messages name a recorded row by its prediction's id."""

from tests.support.server import ok, problem, table


def test_a_bad_or_ruling_recorded_row_is_named_by_its_id(api):
    name = api.fit(table(x=list(range(200)), y=[10 + row + row % 3 for row in range(200)]), "log(y) ~ x")["name"]
    api.predict(name, [{"id": key, "x": 1.5} for key in ("waiting", "good", "order-17")])
    api.report(name, {"good": 12, "order-17": 0})
    document = problem(api.post(f"/v1/models/{name}/refit"), 422, "bad_rows", "the prediction 'order-17'", "withdraw")
    assert "row 201" not in document["detail"]
    assert [(error["row"], "'order-17'" in error["detail"]) for error in document["errors"]] == [(None, True)]

    api.report(name, {"order-17": 1e60})
    warnings = ok(api.post(f"/v1/models/{name}/refit"), 201)["warnings"]
    assert any(warning["detail"].startswith("The prediction 'order-17'") for warning in warnings), warnings
