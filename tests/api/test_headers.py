"""What HTTP says of `Allow`, `Vary` and headers of several lines."""

import pytest

from tests.support.server import new_name, problem


@pytest.mark.parametrize(
    ("path", "methods"),
    [
        ("/v1/models/a/predictions", {"DELETE", "GET", "HEAD", "POST"}),
        ("/v1/datasets/a", {"DELETE", "GET", "HEAD", "PUT"}),
        ("/v2/models/a/infer", {"POST"}),
    ],
)
def test_allow_lists_every_method_of_the_path(service, path, methods):
    reply = service.api.patch(path)
    problem(reply, 405)
    assert set(reply.headers["allow"].split(", ")) == methods


@pytest.mark.parametrize("accept", ["*/*", "text/csv"])
def test_a_negotiated_reply_varies_by_accept(service, accept):
    api, headers = service.api, {"Accept": accept}
    fitted = api.fit([{"x": x, "y": x * x} for x in range(9)], "y ~ x")
    model = f"/v1/models/{fitted['name']}"
    replies = [
        api.post(f"{model}/predictions", json=[{"x": 1}], headers=headers),
        api.post(f"{model}/predictions", content=iter([b"x\n1\n"]), headers=headers | {"Content-Type": "text/csv"}),
        *(api.get(f"{model}/{part}", headers=headers) for part in ("predictions", "residuals")),
        api.get(f"/v1/datasets/{fitted['dataset']}/rows", headers=headers),
    ]
    assert [(reply.status_code, reply.headers["vary"]) for reply in replies] == [(200, "Accept")] * 5
    assert "vary" not in api.get(model).headers


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        (["return=minimal", "respond-async"], 202),
        (["Respond-Async; a=b", "wait=1"], 202),
        (['note="a, respond-async, b"', "never-respond-async"], 201),
    ],
)
def test_every_line_of_prefer_counts(service, lines, status):
    dataset = service.api.upload([{"x": x, "y": x * x} for x in range(9)])
    request = {"name": new_name(), "dataset": dataset, "formula": "y ~ x"}
    assert (
        service.api.post("/v1/models", json=request, headers=[("Prefer", each) for each in lines]).status_code == status
    )


def test_every_line_of_accept_counts(service):
    headers = [("Accept", "text/csv"), ("Accept", "application/json;q=0.5")]
    reply = service.api.post(f"/v1/models/{service.api.line()}/predictions", json=[{"x": 1}], headers=headers)
    assert reply.headers["content-type"].startswith("text/csv")
