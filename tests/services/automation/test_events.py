import threading
import time
from contextlib import closing

import pytest

from app.services import keys, maintenance
from app.services.automation import events
from app.settings import Settings
from app.storage import events as stored
from app.storage.db.database import Database
from tests.support.server import new_name, ok, problem, serving, table


def test_a_models_life_is_on_record_with_its_reasons(api):
    name = api.line(reason="launch")
    api.line(3, name)
    api.line(4, name)
    for _ in range(2):
        ok(api.put(f"/v1/models/{name}/live", json={"version": 2, "reason": "spring prices"}))
    ok(api.delete(f"/v1/models/{name}:3", params={"reason": "unused"}), 204)
    api.settle(name, table(x=[1, 2]), [3, 6])
    for _ in range(2):
        ok(api.delete(f"/v1/models/{name}/predictions", params={"until": "2100-01-01", "reason": "old"}))
    ok(api.delete(f"/v1/models/{name}"), 204)
    found = api.read_all("events", model=name, limit=3)
    assert [(each["type"], each["version"], each["reason"]) for each in found] == [
        ("version.created", 1, "launch"),
        ("version.promoted", 1, "launch"),
        ("version.created", 2, None),
        ("version.created", 3, None),
        ("version.promoted", 2, "spring prices"),
        ("version.deleted", 3, "unused"),
        ("ledger.pruned", None, "old"),
        ("model.deleted", None, None),
    ]
    assert {each["actor"] for each in found} == {"local"}
    assert found[4]["data"] == {"previous": 1}
    assert api.read("events", model=name, type="version.promoted")["items"] == [found[1], found[4]]
    assert api.read("events", model=name, since=found[6]["at"])["items"][-2:] == found[6:]
    assert api.read("events", model=name, since="2100-01-01")["items"] == []
    assert api.read("events", model=name, cursor=found[5]["id"])["items"] == found[6:]


def test_a_write_that_fails_or_is_retried_adds_no_event(api):
    name = new_name()
    request = {"name": name, "formula": "y ~ 0 + x", "coefficients": {"x": 1}}
    for _ in range(2):
        ok(api.post("/v1/models", json=request, headers={"Idempotency-Key": name}), 201)
    problem(api.post("/v1/models", json=request | {"formula": "z ~ 0 + x"}), 409, "other_outcome")
    problem(api.delete(f"/v1/models/{name}:1"), 409, "live_version")
    assert len(api.read("events", model=name)["items"]) == 2


def test_a_fit_that_fails_in_the_background_is_an_event(api):
    name = api.line()
    request = {"name": name, "formula": "z ~ 0 + x", "coefficients": {"x": 1}, "reason": "a try"}
    ok(api.post("/v1/models", json=request, headers={"Prefer": "respond-async"}), 202)
    while api.read(f"models/{name}:2")["status"] == "fitting":
        time.sleep(0.02)
    (event,) = api.read("events", model=name, type="version.failed")["items"]
    assert (event["version"], event["reason"], event["data"]) == (2, "a try", {"code": "other_outcome"})


@pytest.mark.parametrize("reason", ["a\0b", "x" * 1001])
def test_a_reason_that_cannot_be_kept_is_refused(api, reason):
    problem(api.put(f"/v1/models/{api.line()}/live", json={"version": 1, "reason": reason}), 422, "bad_options")


def test_the_actor_is_the_keys_name(database):
    with maintenance.migrated(Settings(database=database)) as opened:
        key = keys.create(opened, "deploys", ["admin"])
        keys.create(opened, "old", ["read"])
        keys.revoke(opened, "old", "leaked")
    with serving(database) as server, server.client(key) as api:
        api.line()
        found = api.read("events")["items"]
    assert [(each["type"], each["actor"], each["reason"]) for each in found[1:4]] == [
        ("key.created", "local", None),
        ("key.revoked", "local", "leaked"),
        ("version.created", "deploys", None),
    ]
    assert key not in str(found)


def test_no_event_is_seen_before_an_earlier_one_that_commits_late(database):
    def write_second():
        with other.write() as tx:
            events.record(tx, "key.created", "second")

    def seen():
        with opened.read() as tx:
            return [row.text for row in stored.page(tx, 0, 10, None, None, None)]

    with maintenance.migrated(Settings(database=database)) as opened, closing(Database(database)) as other:
        second = threading.Thread(target=write_second)
        with opened.write() as tx:
            events.record(tx, "key.created", "first")
            second.start()
            second.join(0.5)
            assert seen() == []
        second.join()
        assert seen() == ["first", "second"]
