import io
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import log_loss, roc_auc_score

from tests.support.server import ok, problem, table

START = datetime(2026, 2, 20, tzinfo=UTC)


def load(api, name, actuals, **columns):
    """Loads history by column, and gives the predictions."""
    reply = ok(api.post(f"/v1/models/{name}/predictions", json={"columns": columns, "time_column": "at"}))[
        "predictions"
    ]
    ok(
        api.post(
            f"/v1/models/{name}/actuals", json={"columns": {"id": [entry["id"] for entry in reply], "actual": actuals}}
        )
    )
    return reply


def moments(minutes):
    return [(START + timedelta(minutes=int(each))).isoformat() for each in minutes]


@pytest.fixture(scope="module")
def year(server):
    """40,000 errors at random times over ten months, loaded in no order."""
    random, name = np.random.default_rng(0), server.api.line()
    at, errors = moments(random.integers(0, 300 * 1440, 40_000)), random.normal(size=40_000)
    for part in (slice(25_000), slice(25_000, None)):
        load(server.api, name, errors[part].tolist(), x=[0] * len(at[part]), at=at[part])
    return name, pd.Series(errors**2, pd.to_datetime(at)).sort_index()


@pytest.mark.parametrize("tz", ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"])
@pytest.mark.parametrize(("every", "rule"), [("day", "D"), ("week", "W-MON"), ("month", "MS")])
def test_periods_agree_with_pandas(api, year, tz, every, rule):
    name, squares = year
    expected = squares.tz_convert(tz).resample(rule, closed="left", label="left").mean().dropna()
    groups = api.performance(name, every=every, tz=tz)["groups"]
    assert [pd.Timestamp(group["key"]) for group in groups] == list(expected.index)
    assert [group["metrics"]["mspe"] for group in groups] == approx(list(expected))


def test_any_window_is_exact(api, year):
    name, squares = year
    for start, stop in np.sort(np.random.default_rng(1).integers(0, len(squares), (10, 2))):
        since, until = squares.index[[start, stop]]
        inside = squares[(squares.index >= since) & (squares.index < until)]
        metrics = api.performance(name, since=since.isoformat(), until=until.isoformat())["metrics"]
        assert (metrics["n"], metrics["mspe"]) == (len(inside), approx(inside.mean()))


def test_the_hour_that_comes_twice_is_two_periods_and_a_day_may_lack_its_midnight(api):
    name = api.line()
    load(
        api, name, [1, 2, None], x=[0] * 3, at=["2026-11-01T01:30-04:00", "2026-11-01T01:30-05:00", "2026-03-08T12:00Z"]
    )
    groups = api.performance(name, every="hour", tz="America/New_York")["groups"]
    assert [(group["key"], group["waiting"], group["metrics"]["mspe"]) for group in groups] == [
        ("2026-03-08T12:00:00Z", 1, None),
        ("2026-11-01T05:00:00Z", 0, 1),
        ("2026-11-01T06:00:00Z", 0, 4),
    ]
    assert api.performance(name, every="day", tz="America/Havana")["groups"][0]["key"] == "2026-03-08T05:00:00Z"
    assert ok(api.get(f"/v1/models/{name}/performance?since=2026-11-01T07:00:00+01:00"))["predictions"] == 1


def test_segments_join_however_the_rows_were_sent(api):
    name = api.line()
    api.settle(name, table(x=[0, 0], store=[10, 9]), [1, 2])
    api.settle(name, table(x=[0, 0, 0], Store=["north", 10, None]), [3, 7, 4])
    api.settle(name, [{"x": 0}], [4])
    groups = api.performance(name, by="store")["groups"]
    assert [(group["key"], group["metrics"]["mspe"]) for group in groups] == [
        (9, 4),
        (10, 25),
        ("north", 9),
        (None, 16),
    ]
    problem(api.get(f"/v1/models/{name}/performance?by=stoer"), 422, "unknown_column", "store")


def test_a_segment_is_one_whatever_else_its_files_held(api):
    name = api.fit(table(x=[1, 2, 3, 4], zone=["EU", "US"] * 2, y=[3, 3, 5, 9]), "y ~ x + zone")["name"]
    for rows in "1,EU,10001,true", "1,eu,10001,true\n1,US,02139,maybe":
        ok(api.post(f"/v1/models/{name}/predictions", files={"file": ("a.csv", f"x,zone,zip,new\n{rows}")}))
    for column, keys in {"zone": ["EU", "US"], "zip": [10001, "02139"], "new": [True, "maybe"]}.items():
        groups = api.performance(name, by=column)["groups"]
        assert [(group["key"], group["predictions"]) for group in groups] == [(keys[0], 2), (keys[1], 1)]


def test_the_baseline_is_that_of_the_version_that_served_the_row(api):
    name = api.fit(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9]), "y ~ x")["name"]
    api.fit(table(x=[1, 2, 3, 4], y=[8, 8, 10, 14]), "y ~ x", name=name)
    api.settle(f"{name}:1", [{"x": 1}], [2], level=0.5)
    api.settle(f"{name}:2", [{"x": 1}], [100], level=0.9)
    report = api.performance(name, by="version")
    assert [group["metrics"]["baseline_mspe"] for group in report["groups"]] == approx([9, 8100])
    assert (report["metrics"]["coverage"], report["metrics"]["nominal_coverage"]) == approx((0.5, 0.7))


def test_logistic_reports_agree_with_scikit_learn_before_and_after_corrections(api):
    random, count = np.random.default_rng(2), 110_000
    name = api.line(1, family="logistic")
    x, minutes = random.normal(size=count), np.sort(random.integers(0, 3 * 1440, count))
    y = (random.random(count) < 1 / (1 + np.exp(-x))).astype(int)
    entries = load(api, name, y.tolist(), x=x.tolist(), at=moments(minutes))
    p = np.array([entry["prediction"] for entry in entries])
    for corrected in (range(0), range(2000)):
        y[corrected] ^= 1
        if corrected:
            api.report(name, {entries[row]["id"]: int(y[row]) for row in corrected})
        report = api.performance(name, every="day")
        days = [minutes // 1440 == day for day in range(3)]
        assert [group["metrics"]["auc"] for group in report["groups"]] == approx(
            [roc_auc_score(y[day], p[day]) for day in days]
        )
        assert abs(report["metrics"]["auc"] - roc_auc_score(y, p)) <= report["metrics"]["auc_error"] < 0.01
        assert report["metrics"]["log_loss"] == approx(log_loss(y, p))


def test_two_lists_are_scored_with_any_labels(api):
    def scores(**request):
        return api.post("/v1/scores", json={"family": "logistic", "predicted": [0.9, 0.2], **request})

    assert ok(scores(actual=["yes", False]))["mspe"] == approx(0.025)
    assert ok(scores(actual=["bad", "bad"], positive="bad"))["misclassification_rate"] == 0.5
    problem(scores(actual=["bad", "good"]), 422, "positive_required")
    problem(scores(actual=[1]), 422, None, "pair")
    problem(scores(actual=[1, 0], predicted=[1.5, 0]), 422, None, "probability")
    problem(scores(actual=[1, None]), 422, None, "missing")
    assert ok(scores(family="linear", predicted=[], actual=[]))["n"] == 0


def test_a_long_ledger_counts_each_correction_whichever_section_it_touches(api):
    name, count = api.line(), 550_000
    path, csv = f"/v1/models/{name}", {"Content-Type": "text/csv", "Accept": "text/csv"}
    body = "x,at\n" + "1,2026-01-01\n" * (count // 2) + "1,2026-01-02\n" * (count // 2)
    served = api.post(f"{path}/predictions?time_column=at", content=body, headers=csv)
    ids = pd.read_csv(io.BytesIO(served.content))["id"]
    errors = {}
    for row, error in [(0, 1), (count - 1, 2), (300_000, 3), (0, 4), (count - 1, 5)]:
        errors[row] = error
        api.report(name, {ids[row]: 2 + error})
        for since, first in ("2026-01-01", 0), ("2026-01-02", count // 2):
            squares = [value**2 for place, value in errors.items() if place >= first]
            report = api.performance(name, since=since)
            assert (report["predictions"], report["metrics"]["n"]) == (count - first, len(squares))
            assert report["metrics"]["mspe"] == (approx(np.mean(squares)) if squares else None)
