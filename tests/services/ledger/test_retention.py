"""Pruning with `keep_totals` leaves the history of the error as it was."""

import numpy as np
import pytest
from pytest import approx

from tests.support.server import ok, problem, table

QUERIES = (
    {},
    {"by": "version"},
    {"every": "day", "tz": "Asia/Kathmandu"},
    {"every": "week", "by": "version"},
    {"every": "hour", "since": "2020-01-03", "until": "2020-01-05T06:15:00Z"},
)
EXACT = ("n", "mspe", "baseline_mspe", "bias", "mae", "r_squared", "coverage", "log_loss", "misclassification_rate")


def hours(count, minutes=7):
    return np.datetime_as_string(np.datetime64("2020-01-01") + np.arange(count) * np.timedelta64(minutes, "m")).tolist()


def prune(api, name, until, **options):
    return ok(api.delete(f"/v1/models/{name}/predictions", params={"until": until, **options}))


def figures(report):
    return [
        -1 if value is None else value
        for part in (report, *report["groups"])
        for value in (part["predictions"], part["waiting"], *map(part["metrics"].get, EXACT))
    ]


def served(api, logistic, count=6000, **options):
    """Two versions, with errors that swell twice. Every 50th prediction still waits."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, count + 1000))
    y = x + noise * np.r_[np.ones(1000), np.resize(np.repeat([1, 30 if logistic else 3, 1], [1500, 500, 1000]), count)]
    y = (y > 0).astype(int) if logistic else y
    dataset = api.upload(table(x=x[:1000].tolist(), y=y[:1000].tolist()))
    name = api.fit(dataset, "y ~ x", family="logistic" if logistic else "linear")["name"]
    api.fit(dataset, "y ~ x + I(x^2)", name=name, family="logistic" if logistic else "linear")
    rows = table(id=range(count), x=x[1000:].tolist(), at=hours(count), flight=(np.arange(count) // 4).tolist())
    api.predict(f"{name}:1", [row for row in rows if row["id"] % 5], time_column="at", **options)
    api.predict(f"{name}:2", rows[::5], time_column="at", **options)
    api.report(name, [(row, value) for row, value in enumerate(y[1000:].tolist()) if row % 50])
    return name


@pytest.mark.parametrize("logistic", [False, True])
def test_performance_and_alarms_read_the_same_after_each_pruning(api, logistic):
    name = served(api, logistic)
    before, drift = [api.performance(name, **query) for query in QUERIES], api.read(f"models/{name}/drift")
    assert len(drift["alarms"]) >= (1 if logistic else 2)
    for until, force in (("2020-01-04T03:20:00Z", False), ("2020-01-10", True), ("2021-01-01", True)):
        assert prune(api, name, until, keep_totals=True, force=force)["deleted"] > 0
        for query, old in zip(QUERIES, before, strict=True):
            new = api.performance(name, **query)
            assert [each["key"] for each in new["groups"]] == [each["key"] for each in old["groups"]]
            assert figures(new) == approx(figures(old), rel=1e-9)
            assert new["metrics"]["mspe_interval"] == approx(old["metrics"]["mspe_interval"], rel=0.1)
            for now, then in zip((new, *new["groups"]), (old, *old["groups"]), strict=True) if logistic else ():
                margin = (now["metrics"]["auc_error"] or 0) + 1e-12
                assert now["metrics"]["auc"] == approx(then["metrics"]["auc"], abs=margin)
        after = api.read(f"models/{name}/drift")
        assert [after[key] for key in ("alarms", "status", "n")] == [drift[key] for key in ("alarms", "status", "n")]
    assert api.read(f"models/{name}/predictions")["items"] == []
    assert api.performance(name)["rows_pruned"] == 6000
    assert api.get("/metrics").status_code == 200
    assert len(api.read("events", model=name, type="ledger.pruned")["items"]) == 3


def test_pruned_subjects_still_count_once(api):
    name = served(api, False, subject_column="flight")
    before = api.performance(name)["metrics"]
    for until in ("2020-01-10", "2021-01-01"):
        prune(api, name, until, keep_totals=True, force=True)
        after = api.performance(name)["metrics"]
        assert after["effective_n"] == approx(before["effective_n"], rel=0.1)
        assert after["mspe"] == approx(before["mspe"])


def test_pruning_without_keep_totals_takes_the_totals_too(api):
    name = api.line()
    rows = table(x=[0, 0, None], at=["2020-01-05", "2020-02-05", "2020-01-06"])
    entries = api.predict(name, rows, time_column="at", on_error="skip")
    api.report(name, {entries[0]["id"]: 1, entries[1]["id"]: 3})
    assert prune(api, name, "2021-01-01", keep_totals=True)["deleted_rows_refused"] == 1
    assert [api.performance(name)[key] for key in ("predictions", "rows_refused")] == [2, 1]
    assert problem(api.delete(f"/v1/models/{name}"), 409)["code"] == "has_predictions"
    prune(api, name, "2020-02-01")
    report = api.performance(name)
    assert (report["predictions"], report["rows_refused"], report["metrics"]["mspe"]) == (1, 0, 9)


def test_a_deleted_version_takes_its_totals_and_alarms_with_it(api):
    name = served(api, False, count=3000)
    prune(api, name, "2021-01-01", keep_totals=True, force=True)
    ok(api.delete(f"/v1/models/{name}:2", params={"force": True}), 204)
    assert [group["key"] for group in api.performance(name, by="version")["groups"]] == [1]
    assert {alarm["version"] for alarm in api.read(f"models/{name}/drift")["alarms"]} == {1}


@pytest.mark.parametrize("until", ["2020-01-10", "2021-01-01"])
def test_an_alarm_that_stands_outlives_its_rows_under_a_policy_and_the_model_is_still_refitted(api, until):
    name = served(api, False, count=2000)
    ok(api.put(f"/v1/models/{name}/policy", json={"alarm": {"tolerance": 0.25, "hours": 24}}))
    before = api.read(f"models/{name}/drift")
    prune(api, name, until, keep_totals=True, force=True)
    after = api.read(f"models/{name}/drift")
    assert (before["status"], after["status"], after["alarms"]) == ("alarm", "alarm", before["alarms"])
    ok(api.post(f"/v1/models/{name}/refit", json={}), 201)
    assert api.get(f"/ui/models/{name}").status_code == 200
