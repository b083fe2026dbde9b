import json
import re
from functools import cache

import pytest
from fastapi.routing import iter_route_contexts

from app.api.auth import allow_anyone, authorize
from app.main import app
from tests.support.postgres import free_port
from tests.support.server import aftercast, ok, problem, serving
from tests.support.sockets import head, reply_on, sent

# The only routes that need no key, as they hold no data. A new route is closed until it is listed here.
OPEN = {
    "/healthz",
    "/readyz",
    "/docs",
    "/docs/oauth2-redirect",
    "/openapi.json",
    "/static-offline-docs",
    "/ui/login",
    "/ui/logout",
    "/ui/static",
}
ANY_KEY = {"/v2/health/live", "/v2/health/ready"}
PREDICT = {
    "/v1/models/{ref}/predictions",
    "/v1/models/{ref}/inverse",
    "/v1/models/{name}/actuals",
    "/v2/models/{name}/infer",
    "/v2/models/{name}/versions/{version}/infer",
}
STORE_NOTHING = {"/v1/scores", "/v1/evaluations"}


@cache
def routes():
    """Each method, route and a path that reaches it. A mount has no methods, and is asked for a file."""
    found = [
        (method, route.path, re.sub(r"{[^}]+}", "1", route.path) + ("" if route.methods else "/file"))
        for route in iter_route_contexts(app.routes)
        for method in route.methods or ["GET"]
    ]
    assert {route for _, route, _ in found} >= PREDICT | ANY_KEY | STORE_NOTHING
    return found


def is_open(route):
    return route in OPEN or route.startswith("/ui/static/")


def refused(reply):
    """A page may send a browser to the login instead."""
    return reply.status_code in (401, 403) or "/ui/login" in reply.headers.get("location", "")


def keys(server, *arguments):
    done = aftercast("keys", *arguments, "--database", server.database)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def locked():
    """A service that was running when its keys were made, and a key for each scope."""
    with serving() as server:
        ok(server.api.get("/v1/models"))
        yield server, {scope: keys(server, "create", scope, "--scope", scope) for scope in ("predict", "read", "admin")}


def test_a_new_key_is_all_that_is_printed_and_is_stored_only_as_a_hash(locked):
    server, made = locked
    stored = b"".join(file.read_bytes() for file in server.folder.iterdir())
    for printed in made.values():
        assert re.fullmatch(r"\S{40,}\n", printed)
        assert printed.strip().encode() not in stored


@pytest.mark.parametrize("key", [None, "ac_wrong"])
def test_no_route_answers_without_a_key(locked, key):
    with locked[0].client(key) as client:
        answering = {route for method, route, path in routes() if not refused(client.request(method, path))}
    assert {route for route in answering if not is_open(route)} == set()
    assert {"/healthz", "/readyz", "/docs", "/openapi.json"} <= answering


@pytest.mark.parametrize("scope", ["predict", "read", "admin"])
def test_a_key_opens_just_the_routes_of_its_scope(locked, scope):
    server, made = locked
    with server.client(made[scope].strip()) as client:
        for method, route, path in routes():
            if is_open(route):
                continue
            allowed = {
                "predict": route in ANY_KEY or (method == "POST" and route in PREDICT),
                "read": (method in ("GET", "HEAD") and not route.endswith("/webhooks")) or route in STORE_NOTHING,
                "admin": True,
            }
            assert refused(client.request(method, path)) != allowed[scope], f"{method} {route}"


@pytest.mark.slow
def test_a_revoked_key_stops_at_once_and_the_last_one_leaves_the_service_shut():
    with serving() as server:
        key = keys(server, "create", "only", "--scope", "read", "--scope", "predict").strip()
        assert aftercast("models", "--json", url=server.url, api_key=key).stdout == "[]\n"
        keys(server, "revoke", "only")
        for client in (server.client(key), server.client()):
            with client:
                problem(client.get("/v1/models"), 401, "key_required")
        (listed,) = json.loads(keys(server, "list", "--json"))
        assert listed["scopes"] == ["predict", "read"] and listed["revoked_at"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=127.0.0.1"},
    ],
)
def test_with_no_key_a_request_that_came_from_elsewhere_is_refused_on_every_route(service, headers):
    for method, route, path in routes():
        assert service.api.request(method, path, headers=headers).status_code == 403, f"{method} {route}"


def test_with_no_key_the_machines_own_names_and_pages_are_answered(service):
    for host in ("localhost", "127.0.0.1", "[::1]"):
        place = f"{host}:{service.port}"
        ok(service.api.get("/v1/models", headers={"Host": place, "Origin": f"http://{place}"}))


def test_every_route_but_the_documentation_and_static_files_declares_who_may_call_it():
    undeclared = {
        route.path
        for route in iter_route_contexts(app.routes)
        if not {each.dependency for each in getattr(route, "dependencies", ())} & {authorize, allow_anyone}
    }
    assert undeclared == {"/docs", "/docs/oauth2-redirect", "/openapi.json", "/static-offline-docs", "/ui/static"}


def test_the_key_is_checked_before_a_body_is_read(locked):
    """Each request announces a body and never sends it. It is too long for the fast path, which needs it whole."""
    for method, route, path in routes():
        if method in ("POST", "PUT") and not is_open(route):
            with sent(locked[0].port, head(method, path, 2**21)) as client:
                assert reply_on(client).status == (303 if route.startswith("/ui/") else 401), f"{method} {route}"


@pytest.mark.parametrize(("scope", "status"), [(None, 401), ("read", 403), ("predict", 404), ("admin", 404)])
def test_the_fast_path_asks_for_its_routes_scope(locked, scope, status):
    server, made = locked
    with server.client(scope and made[scope].strip()) as client:
        for path in ("v1/models/a/predictions", "v1/models/a/actuals", "v2/models/a/infer"):
            problem(client.post(f"/{path}", json=[{"id": "1", "actual": 1}]), status)


def test_serving_on_another_address_with_no_key_is_refused(tmp_path):
    done = aftercast("serve", "--host", "0.0.0.0", "--port", free_port(), database=f"sqlite:///{tmp_path}/test.db")
    assert done.returncode == 1
    assert "aftercast keys create" in done.stderr and "Traceback" not in done.stderr
