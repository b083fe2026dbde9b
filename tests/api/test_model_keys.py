"""A key for one model reaches no other model and no dataset, by any route."""

import re
from types import SimpleNamespace

import pytest
from fastapi.routing import APIRoute, iter_route_contexts

from app.api import model_keys
from app.api.auth import required_scopes
from app.main import app
from tests.support.server import aftercast, ok, problem, serving, table

ROUTES = sorted(
    (method, route.path)
    for route in iter_route_contexts(app.routes)
    if isinstance(route.route, APIRoute) and required_scopes(route.route) is not None
    for method in route.methods - {"HEAD"}
)
# The other model's name starts with the key's own.
MINE, THEIRS, DATASET = "mine", "mine-secret", "sales-secret"


@pytest.fixture(scope="module")
def world(empty_database):
    with serving(empty_database(), api_key="the-administrators-key") as server:
        admin = server.api
        for dataset in (DATASET, "training"):
            ok(admin.put(f"/v1/datasets/{dataset}", json=table(x=range(60), y=[row % 7 for row in range(60)])), 201)
        for name, dataset in ((MINE, "training"), (THEIRS, DATASET)):
            admin.fit(dataset, "y ~ x", name=name)
            admin.settle(name, table(id=range(30), x=[row + 0.5 for row in range(30)]), range(30))
            problem(admin.ask(name, [{"x": None}]), 422)
        made = aftercast("keys", "create", "team", "--scope", "admin", "--model", MINE, "--database", server.database)
        with server.client(made.stdout.strip()) as api:
            yield SimpleNamespace(api=api, admin=admin, server=server, key=made.stdout.strip())


def filled(path, name):
    return re.sub(r"\{.*?\}", "1", re.sub(r"\{(ref|name)\}", name, path))


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_route_gives_or_changes_anything_of_another_model_or_a_dataset(world, method, path):
    key = model_keys.route_key(method, path)
    is_open = key in model_keys.NEUTRAL | model_keys.SELF_CHECKED
    for name in (THEIRS, f"{THEIRS}:1", DATASET, "unknown"):
        # A small JSON body goes by the fast path, where the route has one.
        reply = world.api.request(method, filled(path, name), json=None if method == "GET" else [{"x": 1}])
        assert "secret" not in reply.text if is_open else reply.status_code == 403
    if method == "GET":
        reply = world.api.get(filled(path, MINE), params={"id": 1} if path.endswith("/entry") else None)
        assert (reply.status_code < 400) == (is_open or key in model_keys.BY_PATH)
        assert "secret" not in reply.text


def test_every_route_that_is_listed_exists():
    listed = model_keys.BY_PATH | model_keys.NEUTRAL | model_keys.SELF_CHECKED
    assert listed <= {model_keys.route_key(*route) for route in ROUTES}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/evaluations", {"models": [MINE], "dataset": "training"}),
        ("/v1/evaluations", {"models": [MINE], "actuals": THEIRS}),
        ("/v1/evaluations", {"models": [MINE, f"{THEIRS}:1"], "actuals": MINE}),
        ("/v1/evaluations", {"formulas": ["y ~ x"], "dataset": DATASET}),
        ("/v1/models", {"name": MINE, "dataset": DATASET, "formula": "y ~ x"}),
        ("/v1/models", {"name": "new", "formula": "y ~ 0 + x", "coefficients": {"x": 1}}),
        (f"/v1/models/{MINE}/refit", {"dataset": DATASET}),
        ("/v1/webhooks", {"url": "http://127.0.0.1/", "model": MINE}),
    ],
)
def test_a_body_cannot_name_another_model_or_a_dataset(world, path, body):
    problem(world.api.post(path, json=body), 403, "key_for_one_model")


def test_the_key_does_all_that_its_scope_allows_for_its_own_model(world):
    api = world.api
    assert api.ask(f"{MINE}:1", [{"x": 1}]).headers["Aftercast-Version"] == "1"
    tensor = {"name": "x", "datatype": "FP64", "shape": [1], "data": [1]}
    ok(api.post(f"/v2/models/{MINE}/infer", json={"inputs": [tensor]}))
    ok(api.post(f"/v1/models/{MINE}/refit", json={}), 201)
    api.line(name=MINE)
    ok(api.post("/v1/evaluations", json={"models": [f"{MINE}:1", f"{MINE}:3"], "actuals": MINE}))
    assert [each["name"] for each in api.read_all("models", limit=1)] == [MINE]
    assert {each["model"] for each in api.read_all("events")} == {MINE}
    problem(api.get("/v1/events", params={"model": THEIRS}), 403, "key_for_one_model")
    metrics = api.get("/metrics").text
    assert f'aftercast_model_rows_rejected_total{{cause="missing",model="{MINE}"}} 1.0' in metrics
    assert f'aftercast_model_mspe{{model="{MINE}"}}' in metrics
    assert MINE in aftercast("keys", "list", "--database", world.server.database).stdout


def test_a_dashboard_session_is_held_to_the_keys_model(world):
    with world.server.client() as browser:
        page = browser.post("/ui/login", data={"key": world.key}, follow_redirects=True)
        assert (page.status_code, page.url.path) == (200, f"/ui/models/{MINE}")
        assert [browser.get(path).status_code for path in (f"/ui/models/{THEIRS}", "/ui/datasets")] == [403, 403]
