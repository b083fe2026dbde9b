import pytest

from tests.support.server import new_name, problem

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/nothing", 404, "not_found"),
        ("PATCH", "/v1/models", 405, "method_not_allowed"),
        ("GET", "/v1/models/no%00such", 404, "unknown_model"),
        ("GET", "/v1/datasets/no%00such", 404, "unknown_dataset"),
        ("GET", "/v1/models/{}:2", 404, "unknown_version"),
        ("GET", "/v1/models/{}:0/performance", 404, "unknown_version"),
        ("GET", "/v1/models/{}:99999999999999999999", 404, "unknown_model"),
        ("GET", "/v1/models/{}/predictions/a%00b", 404, "unknown_prediction"),
        ("DELETE", "/v1/models/{}/actuals/a%00b", 404, "unknown_actual"),
        ("GET", "/v1/models/{}?verbose=1", 422, "bad_options"),
        ("GET", "/v1/models?limt=5", 422, "bad_options"),
        ("GET", "/v1/models?limit=10001", 422, "bad_options"),
        ("GET", "/v1/models?cursor=%00", 422, "bad_cursor"),
        ("GET", "/v1/models/{}/predictions?cursor=-1", 422, "bad_cursor"),
        ("GET", "/v1/models/{}/performance?since=2026", 422, "bad_options"),
        ("GET", "/v1/models/{}/performance?every=day&tz=../../etc/passwd", 422, "bad_options"),
        ("GET", "/v1/models/{}/performance?every=year", 422, "bad_options"),
        ("DELETE", "/v1/models/{}/predictions", 422, "bad_options"),
        ("PUT", "/v1/datasets/-dash", 422, "bad_name"),
        ("POST", "/v1/models", 422, "bad_options"),
    ],
)
def test_every_error_is_a_problem_document(api, method, path, status, code):
    problem(api.request(method, path.format(api.line())), status, code)


@pytest.mark.parametrize("path", ["models", "scores", "evaluations", "models/{}/predictions", "models/{}/actuals"])
def test_bodies_are_held_to_their_media_type_and_to_json(api, path):
    path = f"/v1/{path.format(api.line())}"
    problem(api.post(path, data={"x": "1"}), 415, "unsupported_media_type", "Content-Type")
    problem(api.post(path, content="[" * 40 + "]" * 40, headers=JSON), 422, "too_deep", "AFTERCAST_MAX_NESTING")
    for text in ("{", '{"x": NaN}', "7", "[7]", "null", '"\\ud800"'):
        problem(api.post(path, content=text, headers=JSON), 422)


def test_an_unknown_option_is_named(api):
    problem(
        api.post("/v1/models", json={"name": new_name(), "dataset": "d", "formula": "y ~ x", "robsut": True}),
        422,
        None,
        "robsut",
    )
    problem(
        api.post(f"/v1/models/{api.line()}/predictions?recrod=false", json=[{"x": 1}]), 422, None, "recrod", "record"
    )


def test_an_option_given_twice_must_agree(api):
    path = f"/v1/models/{api.line()}/predictions?record=false"
    problem(api.post(path, json={"rows": [{"x": 1}], "record": True}), 422, "bad_options", "record")
    assert api.post(path, json={"rows": [{"x": 1}], "record": False}).status_code == 200
