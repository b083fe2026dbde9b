import json

import numpy as np
import pytest
from pytest import approx

from app.columns import Field
from app.tabular.formats.json_fast import decoder_for
from tests.support.server import ok, problem, table


def flights(api, **options):
    """`wind` has gaps, and `hour` and `port` have none."""
    rng = np.random.default_rng(0)
    wind, hour, port = rng.normal(size=300), rng.normal(size=300), np.resize([0, 1, 2], 300)
    delay = rng.poisson(np.exp(1 + 0.3 * wind + 0.2 * hour + 0.5 * port))
    winds = [None if row % 5 == 0 else value for row, value in enumerate(wind.tolist())]
    rows = table(wind=winds, hour=hour.tolist(), port=["abc"[each] for each in port], delay=delay.tolist())
    return api.fit(rows, "delay ~ wind + hour + port", **{"missing": "learn", "unseen": "pool"} | options)


ROW = {"wind": 0.5, "hour": 1, "port": "b"}
WITHOUT_WIND, WITHOUT_HOUR = {"hour": 1, "port": "b"}, {"wind": 0.5, "huor": 1, "port": "b"}


def test_null_is_a_gap_anywhere_and_an_absent_key_only_where_training_had_gaps(api):
    name = flights(api, family="poisson")["name"]
    rows = [ROW, ROW | {"wind": None}, WITHOUT_WIND, ROW | {"hour": None}, ROW | {"port": "new", "wind": None}]
    together = api.predict(name, rows)
    assert [each.get("filled") for each in together] == [None, ["wind"], ["wind"], ["hour"], ["wind", "port"]]
    for row, entry in zip(rows * 2, together * 2, strict=True):
        (alone,) = api.predict(name, [row])
        assert (alone["upper"], alone.get("filled")) == (approx(entry["upper"]), entry.get("filled"))
    for rows in [WITHOUT_HOUR], [ROW, WITHOUT_HOUR]:
        assert problem(api.ask(name, rows), 422)["errors"][0]["column"] == "hour"
    lines, path = "\n".join(map(json.dumps, [ROW, WITHOUT_HOUR])), f"/v1/models/{name}/predictions"
    problem(api.post(path, content=lines, headers={"Content-Type": "application/x-ndjson"}), 422, None, "hour")
    assert api.predict(name, [{"WIND": 0.5, "Hour": None, "port": "b"}] * 2)[1]["filled"] == ["hour"]
    problem(api.ask(name, [ROW, WITHOUT_WIND | {"WIND": 0.5}]), 422, None, "Use one spelling")


@pytest.mark.parametrize("row", [ROW | {"wind": None, "port": None}, WITHOUT_WIND])
def test_gaps_stay_on_the_fast_path(row):
    fields = [Field("wind", "number"), Field("hour", "number"), Field("port", "text")]
    decoder = decoder_for(row, fields)
    rows = decoder.decode(json.dumps([row]).encode())
    frame = decoder_for(rows[0], fields).read(rows, fields, "id").frame
    assert {name: column.cells()[0] for name, column in frame.items()} == row


def test_tables_tensors_and_retries_say_what_was_filled(api):
    name = flights(api, penalty="ridge")["name"]
    path, body = f"/v1/models/{name}/predictions", "id,wind,hour,port\na,1,1,b\nb,,1,new\n"
    for _ in range(2):
        reply = api.post(path, content=body, headers={"Content-Type": "text/csv", "Accept": "text/csv"})
        header, whole, filled = reply.text.splitlines()
        assert "filled" in header and "wind" not in whole and '"wind, port"' in filled
    inputs = [{"name": "hour", "datatype": "FP64", "shape": [2], "data": [1, None]}]
    inputs += [{"name": "port", "datatype": "BYTES", "shape": [2], "data": ["a", "b"]}]
    outputs = ok(api.post(f"/v2/models/{name}/infer", json={"inputs": inputs}))["outputs"]
    assert {each["name"]: each["data"] for each in outputs}["filled"] == ["wind", "wind, hour"]


def test_families_of_numbers_share_a_name_and_a_retry_outlives_the_promotion(api):
    first = flights(api)
    name, row = first["name"], ROW | {"id": "one"}
    (before,) = api.predict(name, [row])
    second = flights(api, name=name, family="tweedie", power=1.2, penalty="lasso", live=True)
    assert (first["interval"], second["interval"], second["power"]) == ("model", "conformal", 1.2)
    assert api.predict(name, [row]) == [before | {"replayed": True, "version": 1}]
    problem(api.ask(name, [row], interval="conformal"), 409, "id_taken")

    api.settle(name, [WITHOUT_WIND | {"port": "new"}] * 40, [50, 60] * 20)
    ranking = ok(api.post("/v1/evaluations", json={"models": [f"{name}:1", f"{name}:2"], "actuals": name}))["ranking"]
    assert [each["metrics"]["n"] for each in ranking] == [40, 40]
    assert api.read(f"models/{name}/drift")["inputs"]
    refit = ok(api.post(f"/v1/models/{name}/refit", json={"live": True}), 201)
    assert (refit["family"], refit["power"], refit["penalty"], refit["unseen"]) == ("tweedie", 1.2, "lasso", "pool")
    (learnt,) = api.predict(name, [WITHOUT_WIND | {"port": "new"}])
    assert learnt["prediction"] == approx(55, rel=0.1) and learnt["filled"] == ["wind"]
    assert len(api.read_all(f"models/{name}/residuals")) == 340


def test_two_lists_of_counts_are_scored_as_numbers(api):
    body = {"predicted": [1.5, 2], "actual": [0, 3]}
    assert ok(api.post("/v1/scores", json=body | {"family": "poisson"}))["mspe"] == approx(1.625)
