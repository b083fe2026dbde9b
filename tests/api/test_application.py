"""`app.main:app`, used as any FastAPI application is."""

import json
import subprocess
import sys
import tempfile
import threading
import time

import httpx
import pytest
from fastapi import APIRouter, FastAPI
from fastapi.testclient import TestClient

from app.api import dependencies
from app.api.auth import READ, authenticate
from app.api.dependencies import get_settings
from app.main import app, create_app
from app.services.keys import Caller
from app.settings import Settings
from tests.faults.rig import eventually
from tests.support.postgres import free_port
from tests.support.server import environment, ok, problem

LINE = {"name": "line", "formula": "y ~ x", "coefficients": {"Intercept": 1, "x": 2}}


@pytest.fixture(autouse=True)
def fresh_database(tmp_path, monkeypatch):
    monkeypatch.setenv("AFTERCAST_DATABASE", f"sqlite:///{tmp_path}/test.db")
    monkeypatch.delenv("AFTERCAST_API_KEY", raising=False)
    yield
    app.dependency_overrides.clear()


def predict_on_a_new_line(client):
    assert client.post("/v1/models", json=LINE).status_code == 201
    return ok(client.post("/v1/models/line/predictions", json=[{"x": 3}]))["predictions"][0]["prediction"]


def test_the_dashboard_offers_each_column_as_a_formula_must_spell_it():
    with TestClient(app) as client:
        client.put("/v1/datasets/odd", json=[{"TRUE": n, "a`b": n % 2, "y": n * n} for n in range(30)])
        formula = "y ~ `TRUE` + `a\\`b`"
        assert formula in client.get("/ui/datasets/odd").text
        fitted = client.post("/ui/datasets/odd/fit", data={"name": "odd", "formula": formula, "seed": ""})
        assert (fitted.status_code, fitted.url.path) == (200, "/ui/models/odd:1/fit")


def test_a_test_client_works_on_a_fresh_database():
    assert isinstance(app, FastAPI)
    with TestClient(app) as client:
        assert predict_on_a_new_line(client) == 7
        assert client.post("/ui/models/line/promote", headers={"Origin": "http://testserver"}).status_code == 200


def test_a_test_client_works_outside_a_with_block_too():
    assert predict_on_a_new_line(TestClient(app)) == 7


def test_uvicorn_serves_a_fresh_database_to_its_own_machine_alone():
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--port", str(port)]
    env = environment() | {"AFTERCAST_DATABASE": Settings().database}
    with subprocess.Popen(command, env=env) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
                while server.poll() is None:
                    try:
                        client.get("/readyz")
                        break
                    except httpx.ConnectError:
                        time.sleep(0.05)
                assert predict_on_a_new_line(client) == 7
                # uvicorn takes the peer's name from X-Forwarded-For, so that a client can claim to be a TestClient.
                for headers in ({}, {"X-Forwarded-For": "testclient"}):
                    problem(client.get("/v1/models", headers=headers | {"Host": "testserver"}), 403, "local_only")
        finally:
            server.terminate()


@pytest.mark.parametrize(("peer", "status"), [("192.0.2.7", 403), ("::ffff:127.0.0.1", 200)])
def test_with_no_key_the_peers_own_address_decides(peer, status):
    """The application is called in this process, which lets the test say who the peer is."""
    with TestClient(app, "http://localhost", client=(peer, 1)) as client:
        for path in ("/v1/models", "/healthz", "/docs", "/ui/static/style.css"):
            assert client.get(path).status_code == status


def test_settings_can_be_overridden(tmp_path):
    app.dependency_overrides[get_settings] = lambda: Settings(database=f"sqlite:///{tmp_path}/other.db", api_key="k")
    with TestClient(app) as client:
        problem(client.get("/v1/models"), 401, "key_required")
        ok(client.get("/v1/models", headers={"Authorization": "Bearer k"}))
    assert [path.name for path in tmp_path.glob("*.db")] == ["other.db"]


def test_authentication_can_be_overridden_and_scopes_still_hold(monkeypatch):
    monkeypatch.setenv("AFTERCAST_API_KEY", "never-sent")
    with TestClient(app) as client:
        app.dependency_overrides[authenticate] = lambda: Caller("tester", frozenset({"admin"}))
        assert predict_on_a_new_line(client) == 7
        app.dependency_overrides[authenticate] = lambda: Caller("tester", frozenset({"read"}))
        ok(client.get("/v1/models"))
        problem(client.post("/v1/models", json=LINE), 403, "scope_required")


def test_a_route_that_declares_no_scope_is_closed_even_to_an_admin():
    extended, router = create_app(), APIRouter()
    extended.get("/forgotten")(lambda: 1)
    router.get("/included")(lambda: 1)
    router.get("/declared", dependencies=[READ])(lambda: 1)
    extended.include_router(router)
    with TestClient(extended) as client:
        assert ok(client.get("/declared")) == 1
        for path in ("/forgotten", "/included"):
            problem(client.get(path), 403, "scope_required", "declares no scope")


def test_an_unexpected_error_is_a_problem_document_that_quotes_nothing(caplog):
    extended = create_app()
    extended.get("/broken", dependencies=[READ])(lambda: int("private"))
    reply = TestClient(extended).get("/broken")
    assert (reply.status_code, reply.json()["code"]) == (500, "internal_error")
    assert reply.headers["x-request-id"] in caplog.text and "invalid literal" not in reply.text + caplog.text


def test_whole_numbers_stay_whole_and_what_is_undefined_is_null():
    with TestClient(app) as client:
        rows = [{"x": x, "y": 5} for x in (1, 2, 4)]
        client.put("/v1/datasets/flat", json=rows)
        fitted = client.post("/v1/models", json={"name": "y", "dataset": "flat", "formula": "y ~ x"})
        assert '"min":1,"max":4}' in fitted.text
        client.post("/v1/models", json={"name": "flat", "dataset": "flat", "formula": "x ~ 1"})
        assert (
            json.dumps([each["actual"] for each in ok(client.get("/v1/models/flat/residuals"))["items"]]) == "[1, 2, 4]"
        )
        assert json.dumps(ok(client.get("/v1/datasets/flat/rows"))["items"]) == json.dumps(rows)
        scores = client.post("/v1/scores", json={"family": "linear", "predicted": [1, 2], "actual": [5, 5]})
        assert '"r_squared":null' in scores.text


def test_where_no_thread_can_start_an_upload_is_refused_and_leaves_nothing(monkeypatch, tmp_path):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    spools = tmp_path / "spools"
    spools.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spools))
    monkeypatch.setattr(dependencies, "_OPEN_FILES", False)
    monkeypatch.setattr(dependencies, "_SLOW_TO_FREE_BYTES", 0)
    request = {"content": b"x,y\n" + b"1.5,2.5\n" * 200_000, "headers": {"Content-Type": "text/csv"}}
    with TestClient(app) as client:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            problem(client.put("/v1/datasets/d", **request), 503, "no_room", "thread")
        assert ok(client.get("/v1/datasets"))["items"] == []
        assert not list(spools.iterdir())
        assert client.put("/v1/datasets/d", **request).json()["rows"] == 200_000


def test_a_background_fit_that_can_start_no_thread_for_its_lease_fails_with_that_cause(monkeypatch):
    start = threading.Thread.start

    def start_all_but_leases(thread):
        if thread.name == "lease":
            raise RuntimeError("can't start new thread")
        start(thread)

    with TestClient(app) as client:
        client.put("/v1/datasets/d", json=[{"x": n, "y": n * n} for n in range(30)])
        monkeypatch.setattr(threading.Thread, "start", start_all_but_leases)
        request = {"name": "m", "dataset": "d", "formula": "y ~ x"}
        assert client.post("/v1/models", json=request, headers={"Prefer": "respond-async"}).status_code == 202
        eventually(lambda: client.get("/v1/models/m:1").json()["status"] == "failed")
        assert client.get("/v1/models/m:1").json()["error"]["code"] == "no_room"
