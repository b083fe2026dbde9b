"""A reply as a table has what the same reply has as JSON."""

import io

import pyarrow.parquet as pq
import pytest

from tests.support.server import ok

PARQUET = "application/vnd.apache.parquet"
INCLUDE = ["confidence", "leverage", "linear_predictor", "contributions"]


def flat(entry):
    if "error" in entry:
        return {"error": f"{entry['error']['column']}: {entry['error']['detail']}"}
    cells = {name: value for name, value in entry.items() if not isinstance(value, list | dict)}
    cells |= zip(("confidence_lower", "confidence_upper"), entry.get("confidence", ()), strict=False)
    return cells | {f"contributions.{term}": share for term, share in entry.get("contributions", {}).items()}


@pytest.mark.parametrize(("formula", "include"), [("y ~ x", INCLUDE), ("won ~ x", INCLUDE), ("won ~ x", [])])
def test_fresh_replayed_and_skipped_rows_keep_their_places_in_a_table(api, formula, include):
    training = [{"x": x, "z": x % 3, "y": x * x % 7, "won": "yes" if x * x % 7 > 1 else "no"} for x in range(40)]
    rows = [{"id": f"r{x}", "x": 3 * x, "z": x % 2} for x in range(9)]
    rows[0]["x"] = rows[6]["x"] = "many"
    replies = []
    for accept in ("application/json", PARQUET):
        name = api.fit(training, formula)["name"]
        api.predict(name, [rows[7], rows[2]])
        api.fit(training, f"{formula} + z", name=name, live=True)
        api.predict(name, [rows[4]])
        query = {"on_error": "skip", "include": include}
        replies.append(api.post(f"/v1/models/{name}/predictions", json=rows, params=query, headers={"Accept": accept}))
    entries = [flat(entry) for entry in ok(replies[0])["predictions"]]
    table = pq.read_table(io.BytesIO(replies[1].content))
    assert [entry.get("version") for entry in entries] == [None, None, 1, None, 2, None, None, 1, None]
    assert table.column_names[5:] == [
        name for name in dict.fromkeys(k for e in entries for k in e) if name not in table.column_names[:5]
    ]
    for entry, row in zip(entries, table.to_pylist(), strict=True):
        assert {name: cell for name, cell in row.items() if cell is not None} == {"id": row["id"]} | {
            name: cell for name, cell in entry.items() if cell is not None
        }
