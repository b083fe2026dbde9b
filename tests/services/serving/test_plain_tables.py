"""Large requests of plain rows, through the server."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.services.serving.plain_tables import estimated_rows
from tests.support.server import new_name, ok, problem

JSON = {"Content-Type": "application/json"}


def plane(api, formula="y ~ 0 + a + b", name=None):
    coefficients = {term: slope for term, slope in {"a": 2, "b": 3}.items() if term in formula}
    request = {"name": name or new_name(), "formula": formula, "coefficients": coefficients, "live": True}
    return ok(api.post("/v1/models", json=request), 201)["name"]


def predict(api, name, table):
    return api.post(f"/v1/models/{name}/predictions", content=json.dumps(table), headers=JSON)


def rows_from(start, count):
    return [{"a": start + row + 0.5, "b": row} for row in range(count)]


def test_rows_are_estimated_without_decoding():
    for table in rows_from(0, 300), {"columns": {"a": [1] * 300, "b": [2] * 300}}:
        assert estimated_rows(json.dumps(table).encode()) == 300


def test_large_requests_that_share_a_commit_get_their_own_rows(api):
    name = plane(api)
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda start: ok(predict(api, name, rows_from(start, 1500))), range(12)))
    for start, reply in enumerate(replies):
        assert [entry["prediction"] for entry in reply["predictions"]] == [2 * start + 1 + 5 * b for b in range(1500)]
        entry = ok(api.get(f"/v1/models/{name}/predictions/{reply['predictions'][-1]['id']}"))
        assert entry["inputs"] == {"a": start + 1499.5, "b": 1499}


def test_a_column_that_is_no_longer_an_input_is_recorded_with_all_its_digits(api):
    name = plane(api)
    ok(predict(api, name, rows_from(0, 300)))
    plane(api, "y ~ 0 + a", name)
    last = ok(predict(api, name, [*rows_from(0, 300), {"a": 1, "b": 2**53 + 1}]))["predictions"][-1]
    assert ok(api.get(f"/v1/models/{name}/predictions/{last['id']}"))["inputs"] == {"a": 1, "b": 2**53 + 1}


@pytest.mark.slow
def test_a_body_of_megabytes_is_read_in_any_form(api):
    name, rows = plane(api), [row | {"note": "n" * 200} for row in rows_from(0, 6000)]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    for table in rows, {"columns": columns}, {"rows": rows, "level": 0.5}, [*rows[:-1], rows[-1] | {"b": "5999"}]:
        entries = ok(predict(api, name, table))["predictions"]
        assert [entry["prediction"] for entry in entries] == [1 + 5 * b for b in range(6000)]
    assert problem(predict(api, name, [*rows, rows[0] | {"b": None}]), 422)["errors"][0]["row"] == 6000
