"""Narrowing never loses a row that `where` would match, as an erasure relies on it."""

import msgspec
import numpy as np
import pytest

from app.columns import Column
from app.services.ledger.candidates import may_hold
from app.services.ledger.filters import Condition
from app.services.monitoring.groupings import segment_of
from app.tabular.formats import json_cells
from app.tabular.formats.json_cells import JsonCells
from app.tabular.types.cells import text_of
from tests.support.server import problem, table

TEXTS = ["acme", " acme ", "Acme", "ac\xa0me", "ac me", "é", "e\u0301", "17", "17.0", "017", "1e+05", "100000"]
TEXTS += ["-0.0", "0", "1.5", "1.50", "", " ", "\0", "\ufeffacme", "nan", "inf", "9007199254740993", "other", None]
NUMBERS = np.array([17, 100000, 0, -0.0, 1.5, 2.0**53, np.inf, np.nan, 44])


@pytest.mark.parametrize("value", TEXTS[:-2])
def test_each_match_and_each_missing_cell_is_kept_and_others_are_not(monkeypatch, value):
    monkeypatch.setattr(json_cells, "MIN_ARROW_CELLS", 1)
    condition = Condition("column", text_of(value))
    texts = JsonCells(msgspec.json.encode(TEXTS).decode(), len(TEXTS))
    for cells, values, other in (texts, TEXTS, "other"), (NUMBERS, Column("number", NUMBERS).cells(), 44):
        kept = may_hold(cells, condition.value)
        needed = np.array([not key or condition.holds(key) for key in map(segment_of, values)])
        assert kept[needed].all()
        assert not (condition.value and kept[values.index(other)])


def test_where_finds_rows_in_a_long_ledger(api):
    name, count = api.line(), 5000
    rows = table(x=[row / 2 for row in range(count)], user=[f"u{row}" for row in range(count)])
    ids = [entry["id"] for entry in api.predict(name, rows)]
    for where, row in ("user:u44", 44), ("X:1.50", 3), (f"id:{ids[4500]}", 4500):
        assert [entry["id"] for entry in api.read_all(f"models/{name}/predictions", where=where)] == [ids[row]]
    assert api.read_all(f"models/{name}/predictions", where="user:nobody") == []
    problem(api.get(f"/v1/models/{name}/predictions", params={"where": "usr:u44"}), 422, "unknown_column", "user")
