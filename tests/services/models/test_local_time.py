import io

import pandas as pd
import pytest
from pytest import approx

from tests.support.server import new_name, ok, problem, table

# The first of a month at midnight in Berlin is the last of the month before in UTC.
TIMES = pd.to_datetime(["2026-03-01", "2026-03-15", "2026-04-01", "2026-04-15"]).tz_localize("Europe/Berlin")
Y = [1, 3, 10, 12]
LATE_IN_MARCH_UTC = [{"t": "2026-03-31T22:30:00Z"}]


def try_fit(api, dataset, formula="y ~ month(t)", **options):
    return api.post("/v1/models", json={"name": new_name(), "dataset": dataset, "formula": formula, **options})


def upload(api, file_name, content):
    return ok(api.put(f"/v1/datasets/{new_name()}", files={"file": (file_name, content)}), 201)["name"]


def parquet(times):
    file = io.BytesIO()
    pd.DataFrame({"t": times, "y": Y}).to_parquet(file)
    return file.getvalue()


def in_berlin(api, version):
    (entry,) = api.predict(f"{version['name']}:{version['version']}", LATE_IN_MARCH_UTC, record=False)
    return version["tz"] == "Europe/Berlin" and entry["prediction"] == approx(11)


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M%z", "%d %b %Y %H:%M %z"])
def test_offsets_alone_need_a_zone(api, spelling, copies):
    frame = pd.DataFrame({"t": list(TIMES.strftime(spelling)) * copies, "y": Y * copies})
    for dataset in (upload(api, "t.csv", frame.to_csv(index=False)), api.upload(frame.to_dict("records"))):
        problem(try_fit(api, dataset), 422, "bad_option", "`tz`", "'t'")
        assert in_berlin(api, ok(try_fit(api, dataset, tz="europe/berlin"), 201))
        assert "tz" not in ok(try_fit(api, dataset, "y ~ t"), 201)


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%MZ", "%Y-%m-%d %H:%M:%S+00:00", "%d %b %Y %H:%M -0000", "%d-%b-%Y"])
def test_times_in_utc_need_none(api, spelling, copies):
    frame = pd.DataFrame({"t": list(TIMES.strftime(spelling)) * copies, "y": Y * copies})
    assert "tz" not in ok(try_fit(api, upload(api, "t.csv", frame.to_csv(index=False))), 201)


def test_a_files_zone_is_the_default_and_a_refit_keeps_it(api):
    dataset = upload(api, "t.parquet", parquet(TIMES))
    version = ok(try_fit(api, dataset), 201)
    assert in_berlin(api, version)
    assert len(ok(try_fit(api, dataset, tz="UTC"), 201)["coefficients"]) == 3

    rows = table(t=[time.isoformat() for time in TIMES], y=Y)
    ok(api.post(f"/v1/datasets/{dataset}/rows", json=rows))
    assert in_berlin(api, ok(try_fit(api, dataset), 201))
    api.settle(version["name"], [{"t": row["t"]} for row in rows], Y)
    assert in_berlin(api, ok(api.post(f"/v1/models/{version['name']}/refit", json={"include_dataset": False}), 201))

    problem(try_fit(api, upload(api, "t.parquet", parquet(TIMES.tz_convert("+01:00")))), 422, "bad_option", "`tz`")
    problem(try_fit(api, dataset, tz="Mars/Olympus"), 422, None, "no time zone")


def test_appended_offsets_stop_a_refit_and_cross_validation_until_they_have_a_zone(api):
    dataset = api.upload(table(t=["2026-03-10T12:00Z", "2026-04-10T12:00Z"], y=[2, 11]))
    name = ok(try_fit(api, dataset), 201)["name"]
    ok(api.post(f"/v1/datasets/{dataset}/rows", json=table(t=[time.isoformat() for time in TIMES], y=Y)))
    problem(api.post(f"/v1/models/{name}/refit"), 422, "bad_option", "`tz`")
    assert in_berlin(api, ok(api.post(f"/v1/models/{name}/refit", json={"tz": "Europe/Berlin"}), 201))

    request = {"formulas": ["y ~ month(t)"], "dataset": dataset, "folds": 6}
    problem(api.post("/v1/evaluations", json=request), 422, "bad_option", "`tz`")
    (ranked,) = ok(api.post("/v1/evaluations", json=request | {"tz": "Europe/Berlin"}))["ranking"]
    assert ranked["metrics"]["mspe"] == approx(1.5)
