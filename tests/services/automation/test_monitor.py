import pandas as pd
import pytest

from app.services.automation import monitor
from app.services.automation.jobs import Overtaken
from app.services.models.promotion import promote
from app.services.monitoring.version_status import of_models
from app.storage import jobs
from tests.support.unattended import Watched


def test_an_alarm_is_told_once_when_it_rises_and_once_when_it_clears(world):
    model = Watched(world)
    model.serve(1000, step=500)
    assert model.told() == []
    model.serve(500, spread=1.7)
    (event,), (alarm,) = model.events(), model.drift()["alarms"]
    assert (event["type"], event["actor"], event["data"]["after"]) == ("alarm.raised", None, alarm["after"])
    model.serve(2000, step=500)
    assert model.told() == [("alarm.raised", 1), ("alarm.cleared", 1)]


def test_a_promotion_clears_the_alarm_at_once(world):
    model = Watched(world)
    model.serve(300, spread=1.8)
    world.fit(model.rows(100), "y ~ x", name=model.name)
    promote(world.context, model.name, 2)
    model.after(0)
    assert model.told("alarm") == [("alarm.raised", 1), ("alarm.cleared", 1)]


@pytest.mark.parametrize(("last_spread", "told"), [(1, []), (1.8, [("alarm.raised", 1)])])
def test_history_loaded_month_by_month_tells_only_how_it_ends(world, last_spread, told):
    model = Watched(world, refit={"on_alarm": True}) if not told else Watched(world)
    for month, spread in enumerate([1, 1.8, 1, 1.8, 1, last_spread], 1):
        model.send(model.rows(1500, spread=spread).assign(at=f"2020-{month:02}-01"), time_column="at")
        model.after(1)
    model.after(3)
    assert len(model.drift()["alarms"]) == 2 + len(told)
    assert model.told("alarm") + model.told("version") == told


def test_corrections_that_leave_the_alarm_standing_tell_nothing(world):
    model = Watched(world)
    rows = model.rows(600, spread=1.8)
    ids = model.send(rows)
    model.after(1)
    before, right = model.drift()["alarms"], 1.5 * rows["x"] + model.rng.normal(size=600)
    world.report(model.name, ids[:300], right[:300])
    model.after(10)
    assert model.drift()["alarms"] != before
    world.report(model.name, ids, right)
    model.after(1)
    assert model.drift()["status"] == "ok"
    world.report(model.name, ids, rows["y"])
    model.after(10)
    assert model.told() == [("alarm.raised", 1)]
    world.report(model.name, ids, right)
    model.after(0)
    model.after(10)
    assert model.told() == [("alarm.raised", 1), ("alarm.cleared", 1)]


def test_a_concern_names_no_id_and_one_that_hovers_is_told_twice_at_most(world):
    model = Watched(world)
    rows = model.rows(200).assign(id=[f"customer-{n}" for n in range(200)])
    model.send(rows)
    for _ in range(4):
        for actual in (1e4, rows["y"][0]):
            world.report(model.name, ["customer-0"], [actual])
            model.after(0)
            model.after(10)
    assert [kind for kind, _ in model.told()] == ["concern.raised", "concern.cleared", "concern.raised"]
    model.after(700)
    assert model.told()[3:] == [("concern.cleared", 1)]
    assert {each["data"]["code"] for each in model.events()} == {"large_errors"}
    assert "customer" not in str(model.events())


def test_stalled_actuals_are_told_with_no_write_to_prompt_it(world):
    model = Watched(world)
    model.serve(500, hours=1)
    world.predict(model.name, pd.DataFrame({"x": model.rng.normal(size=50)}))
    model.after(60)
    assert model.told() == []
    model.after(2 * 3600)
    assert [each["data"] for each in model.events()] == [{"code": "actuals_stalled"}]


def test_a_process_that_has_lost_its_lease_writes_nothing(world):
    model, context = Watched(world), world.context
    model.send(model.rows(300, spread=1.8))
    with context.database.write() as tx:
        ((model_id, _),) = jobs.due(tx, "monitor", 1)
        slow = jobs.claim(tx, "monitor", model_id, 1)
        assert jobs.claim(tx, "monitor", model_id, 2) is None
        jobs.postpone(tx, slow)
    model.after(0)
    with pytest.raises(Overtaken):
        monitor.examine(context, slow)
    assert model.told() == [("alarm.raised", 1)]


def test_a_tolerance_hides_a_small_change_everywhere_but_not_a_large_one(world):
    model = Watched(world, alarm={"tolerance": 0.5})
    model.serve(3000, step=500, spread=1.35)
    assert (model.drift()["alarms"], model.told("alarm")) == ([], [])
    assert [each.model.status for each in of_models(world.context)] == ["ok"]
    model.set_policy()
    assert [each.model.status for each in of_models(world.context)] == ["alarm"]
    model.set_policy(alarm={"tolerance": 0.5})
    model.serve(400, spread=2)
    assert (model.drift()["status"], model.told("alarm")) == ("alarm", [("alarm.raised", 1)])


@pytest.mark.parametrize("change", [{"spread": 1.8}, {"shift": 0.7}])
def test_hours_hide_a_storm_that_the_alarm_outlives_but_not_a_change_that_lasts(world, change):
    model = Watched(world, alarm={"hours": 24})
    model.serve(300, hours=3, **change)
    model.serve(1500, hours=6)
    assert model.drift()["alarms"] == []
    model.serve(400, hours=6, **change)
    assert model.told("alarm") == []
    model.serve(300, hours=6, **change)
    assert model.told("alarm") == [("alarm.raised", 1)]


def test_pruning_shows_the_same_alarms_as_before(world):
    model = Watched(world, alarm={"tolerance": 0.6})
    for spread in (1.4, 1, 2.5, 1):
        model.serve(1500, step=500, spread=spread)
    (alarm,) = model.drift()["alarms"]
    model.set_policy(alarm={"tolerance": 0.6}, keep_days=1)
    model.after(3 * 86_400)
    assert (model.told("ledger"), model.drift()["alarms"]) == ([("ledger.pruned", None)], [alarm])
