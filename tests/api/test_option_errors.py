"""A misspelt option is answered with the one that was probably meant, wherever it stands."""

import pytest


@pytest.mark.parametrize(
    ("method", "path", "body", "meant"),
    [
        ("POST", "models", {"name": "a", "dataset": "b", "taget": "y"}, "'target'"),
        ("POST", "models/a/refit", {"snce": "2026-01-01"}, "'since'"),
        ("GET", "models/a/performance?evry=day", None, "'every'"),
        ("PUT", "models/a/policy", {"promot": "never"}, "'promote'"),
    ],
)
def test_an_unknown_option_is_answered_with_the_nearest_known_one(api, method, path, body, meant):
    reply = api.request(method, f"/v1/{path}", json=body)
    assert (reply.status_code, reply.json()["code"]) == (422, "bad_options")
    assert f"Did you mean {meant}?" in reply.json()["detail"]
