import pandas as pd
import pytest

from app.errors import Problem
from app.schemas.common import PageOptions
from app.schemas.ledger import LedgerOptions
from app.schemas.monitoring import PerformanceOptions
from app.services.automation import policies
from app.services.ledger import entries
from app.services.models import fits, models
from app.services.models.promotion import promote
from app.services.monitoring.performance import performance
from tests.support.server import ok, problem
from tests.support.unattended import Watched

MENDS = {"refit": {"on_alarm": True}, "promote": "if_better"}
DAY = 86_400


def numbers(model):
    return [each["version"] for each in models.versions_of(model.context, model.name, PageOptions())["items"]]


def test_a_policy_is_stored_read_and_on_record(api):
    name = api.line()
    path, nothing = f"/v1/models/{name}/policy", {"refit": None, "promote": "never", "keep_days": None, "alarm": None}
    assert ok(api.get(path)) == nothing
    refit = {"on_alarm": True, "every_days": 7, "window_days": 90, "min_rows": 500}
    policy = {"refit": refit, "promote": "if_better", "keep_days": 400, "alarm": {"tolerance": 0.25, "hours": 24}}
    for _ in range(2):
        assert ok(api.put(path, json=policy | {"reason": "holidays"})) == ok(api.get(path)) == policy
    assert ok(api.get(f"{path}/status"))["next_refit_at"] > api.read(f"models/{name}")["created_at"]
    assert ok(api.put(path, json={})) == nothing
    first, _ = api.read("events", model=name, type="policy.changed")["items"]
    assert (first["reason"], first["data"]) == ("holidays", {"policy": policy, "previous": nothing})
    for bad in ({"promote": "always"}, {"keep_days": 0}, {"keep_days": True}, {"refit": {"min_rows": 9}}, {"keep": 1}):
        problem(api.put(path, json=bad), 422, "bad_options")
    problem(api.put(f"/v1/models/{name}:1/policy", json={}), 404, "unknown_model")


def test_a_change_inside_one_request_is_refitted_on_the_rows_after_it_and_promoted(world):
    model = Watched(world, **MENDS)
    model.send(pd.concat([model.rows(3000), model.rows(100, slope=3)]))
    model.serve(300, slope=3)
    assert numbers(model) == [1]
    model.serve(1000, slope=3)
    live = model.version()
    assert (live["version"], live["dataset_rows"], numbers(model)) == (2, 0, [1, 2])
    assert 500 <= live["recorded_rows"] <= 620 and live["warnings"] == []
    assert live["coefficients"][1]["estimate"] == pytest.approx(3, abs=0.15)
    assert [(each["type"], each["actor"]) for each in model.events("version")] == [
        ("version.created", "policy"),
        ("version.promoted", "policy"),
    ]


def test_with_no_promotion_an_alarm_gets_one_refit_and_no_more(world):
    model = Watched(world, refit={"on_alarm": True})
    model.serve(4000, step=500, slope=3)
    assert (numbers(model), model.version()["version"]) == ([1, 2], 1)


def test_after_a_storm_the_version_from_before_it_is_live_again(world):
    model = Watched(world, **MENDS)
    model.serve(1200, shift=2)
    assert model.version()["version"] == 2
    model.serve(2500)
    assert model.told("version.promoted") == [("version.promoted", 2), ("version.promoted", 1)]
    assert numbers(model) == [1, 2]


def test_errors_that_only_grow_promote_nothing_and_leave_one_challenger(world):
    model = Watched(world, **MENDS)
    model.serve(5000, step=250, spread=1.8)
    assert model.told("version.promoted") == [] and len(numbers(model)) <= 2
    assert 2 <= len(model.told("version.created")) <= 4


def test_a_challenger_that_would_refuse_traffic_is_not_promoted(world):
    model = Watched(world, "y ~ x + shop", **MENDS)
    model.send(model.rows(900, slope=4).query("shop != 'c'"))
    model.after(1)
    model.send(model.rows(1000, slope=4).assign(shop=["a", "b"] * 485 + ["c"] * 30))
    model.after(1)
    assert "would_refuse_traffic" in model.events("version.deleted")[0]["reason"]
    assert model.version()["version"] == 1
    model.serve(1500, slope=4)
    assert model.version()["version"] > 2


def test_a_scheduled_refit_waits_for_its_day_and_new_rows_and_keeps_to_its_window(world):
    model = Watched(world, refit={"every_days": 7, "window_days": 2.5, "min_rows": 200})
    model.serve(600, hours=24)
    assert numbers(model) == [1]
    model.after(1.1 * DAY)
    assert (model.version(":2")["recorded_rows"], model.version(":2")["dataset_rows"]) == (300, 0)
    model.after(30 * DAY)
    model.serve(100)
    assert numbers(model) == [1, 2]
    model.serve(100)
    assert numbers(model) == [1, 3]
    assert policies.status(world.context, model.name)["challenger"]["version"] == 3


def test_a_refit_that_fails_is_an_event_and_is_not_tried_at_every_look(world):
    model = Watched(world, "y ~ poly(x, 3)", refit={"every_days": 1, "window_days": 0.5, "min_rows": 1})
    model.after(2 * DAY)
    model.serve(6, step=2)
    (event,) = model.events("version")
    assert (event["type"], event["actor"], model.version(":2")["status"]) == ("version.failed", "policy", "failed")


def test_a_model_served_elsewhere_cannot_be_refitted_and_says_so(world):
    model = Watched(world)
    world.fit(model.rows(500).eval("gbm = 1.5 * x"), None, name="outside", target="y", external="gbm")
    model.name = "outside"
    model.set_policy(**MENDS)
    for _ in range(3):
        model.send(model.rows(300, slope=3).eval("gbm = 1.5 * x"))
        model.after(1)
    (event,) = model.events("version")
    assert (event["type"], event["version"]) == ("version.failed", None) and "refitted" in event["data"]["detail"]


def test_a_refit_whose_process_died_is_made_again(world, monkeypatch):
    def die(*_):
        monkeypatch.undo()
        raise Problem("interrupted", "The process stopped.")

    model = Watched(world, refit={"on_alarm": True})
    monkeypatch.setattr(fits, "complete", die)
    model.serve(1000, slope=3)
    assert model.told("version") == [("version.failed", 2), ("version.created", 3)]


def test_a_version_made_by_hand_is_judged_where_the_policy_makes_none(world):
    model = Watched(world, promote="if_better")
    world.fit(model.rows(1000, slope=0), "y ~ x", name=model.name)
    model.serve(400, slope=2.5)
    assert (model.version()["version"], numbers(model)) == (1, [1, 2])
    world.fit(model.rows(1000, slope=2.5), "y ~ x", name=model.name)
    model.serve(400, slope=2.5)
    assert model.version()["version"] == 3
    promote(world.context, model.name, 1)
    model.serve(1000, slope=2.5)
    assert model.version()["version"] == 1, "A choice made by hand stands"


def test_a_policy_that_is_turned_off_has_no_challenger_until_it_is_turned_on_again(world):
    def challenger_under(**policy):
        model.set_policy(**policy)
        model.after(5)
        return (policies.status(world.context, model.name)["challenger"] or {}).get("version")

    model = Watched(world)
    world.fit(model.rows(1000), "y ~ x", name=model.name)
    found = [challenger_under(promote="if_better"), challenger_under(), challenger_under(promote="if_better")]
    assert (found, numbers(model)) == ([2, None, 2], [1, 2])


def test_old_rows_go_day_by_day_and_their_totals_stay(world):
    def left():
        return len(entries.listing(world.context, model.name, LedgerOptions(limit=1000))["items"])

    model = Watched(world, keep_days=30)
    model.serve(300, hours=240)
    before = performance(world.context, model.name, PerformanceOptions())["metrics"]
    model.after(2 * DAY)
    assert left() == 200
    rows = model.rows(50).assign(at="2020-01-01")
    ids = world.predict(model.name, rows.drop(columns="y"), time_column="at")
    model.after(1)
    assert left() == 250, "History waits for its actuals"
    assert performance(world.context, model.name, PerformanceOptions())["metrics"]["mspe"] == pytest.approx(
        before["mspe"]
    )
    world.report(model.name, ids, rows["y"])
    model.after(1)
    assert left() == 200
    assert {each["actor"] for each in model.events("ledger")} == {"policy"}
