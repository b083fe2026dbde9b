"""Rows to predict, and actuals."""

import json
import subprocess
import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from app.columns import Field
from app.tabular.formats.json_fast import decode_columns, decoder_for, read_plain
from app.tabular.request_table import read_cells
from tests.tabular.reading import NDJSON, PARQUET, XLSX, cells_of, error_of, parquet, request_table, workbook

X = Field("x", "number")
FIELDS = [X, Field("zone", "text", ("02139", "NA")), Field("new", "boolean"), Field("at", "datetime")]


def listed(cells):
    return {name: [None if v != v else v for v in values] for name, values in cells.items()}


def test_rows_are_read_by_the_fields_and_kept_whole():
    got = request_table("ID;X;Zone;new;at;size;odd\n007;1,5;NA;yes;31.01.2026;2,5;inf\n;NA;60601;0;;3;1\n", FIELDS)
    expected = {"x": [1.5, None], "zone": ["NA", "60601"], "new": [True, False], "at": ["2026-01-31T00:00:00Z", None]}
    assert (cells_of(got.frame), got.ids, got.errors) == (expected, ["007", None], [])
    assert listed(got.cells) == {**expected, "size": [2.5, 3], "odd": ["inf", "1"], "id": ["007", None]}
    assert cells_of(read_cells(got.cells, 2, FIELDS).frame) == expected


def test_every_bad_cell_is_listed_in_row_order():
    got = request_table([{"x": "tall", "id": True}, {"x": None, "id": "a\nb"}, {"x": [1], "id": "a" * 256}] * 10, [X])
    assert [(e["row"], e["column"]) for e in got.errors[:5]] == [(0, "x"), (0, "id"), (1, "id"), (2, "x"), (2, "id")]
    assert len(got.errors) == 50 and got.frame["x"].missing().all()


def test_ids_never_pass_through_a_float():
    long = 2**53 + 1
    assert request_table([{"id": long}, {"id": 17.0}, {"id": " 17 "}, {"id": "a" * 255}], []).ids[:3] == [
        str(long),
        "17",
        "17",
    ]
    assert request_table(f"id,x\n{long},1\n1.50,2\n", [X]).ids == [str(long), "1.50"]
    assert request_table(parquet(id=[long], x=[1]), [X], PARQUET).ids == [str(long)]
    assert request_table(json.dumps({"id": long}), [X], NDJSON).ids == [str(long)]
    assert request_table(workbook(data=[["id", "x"], [17, 1]]), [X], XLSX).ids == ["17"]
    assert request_table([{"id": 1e17}], []).errors[0]["column"] == "id"


def test_an_id_that_was_written_as_a_float_is_the_whole_number():
    written = [
        "101.0",
        "-7.00",
        "1e+05",
        "1.020000000000000000e+02",
        "9007199254740993.0",
        "1.10",
        "01.0",
        "v1.0",
        "1e5",
    ]
    meant = ["101", "-7", "100000", "102", "9007199254740993", "1.10", "01.0", "v1.0", "1e5"]
    assert request_table("id,x\n" + "".join(f"{id},1\n" for id in written), [X]).ids == meant
    assert request_table([{"id": id} for id in [*written, "é"]], []).ids[:-1] == meant
    assert request_table(parquet(id=written), [], PARQUET).ids == meant


def test_an_input_may_also_be_the_id(small_blocks):
    got = request_table("x,y\n" + "1.50,1\n" * 500, [X], id_column="x")
    assert (got.ids, got.frame["x"].cells()) == (["1.50"] * 500, [1.5] * 500)


def test_a_name_is_matched_without_case_only_when_one_fits():
    assert request_table("X,x\n1,2\n", [X]).frame["x"].cells() == [2]
    assert request_table("Ab,aB\n1,2\n", [Field("ab", "number")]).frame == {}


def test_an_extra_column_is_never_a_reason_to_refuse():
    assert request_table('x,day,n\n1,03/04/2026,"1,234"\n', [X]).cells["n"] == ["1,234"]
    assert request_table([{"x": 1, "tags": {"a": [1]}}], [X]).cells["tags"] == [{"a": [1]}]
    assert error_of('x\n"1,234"\n', [X], by=request_table).code == "ambiguous_decimal"


def test_cells_never_raise():
    got = read_cells({"x": ["1,234", "7"], "zone": np.array([17.0, np.nan]), "at": [True, {}]}, 2, FIELDS)
    assert cells_of(got.frame) == {"x": [None, 7], "zone": ["17", None], "at": [None, None]}
    assert len(got.errors) == 3
    assert read_cells({}, 3, FIELDS).count == 3 and read_cells({"x": []}, 0, FIELDS).count == 0


CLEAN = {
    "x": st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**70), 2**70),
    "zone": st.sampled_from(["NA", "02139", "é", "WD ", "WD", " "]),
    "new": st.booleans(),
    "at": st.sampled_from(["2026-01-31", "2026-01-31T10:00:00.25+02:00"]),
    "id": st.integers() | st.sampled_from(["a", "NA"]),
    "more": st.none() | st.integers() | st.text(max_size=2),
}
ODD = st.sampled_from([None, True, 1, 1.5, "", " a", "1", "e\u0301", "2026-13-01", [1], 10**400])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.fixed_dictionaries(CLEAN), min_size=1, max_size=3),
    st.dictionaries(st.sampled_from([*CLEAN, "ID", "X", "x "]), ODD, max_size=1),
)
def test_the_fast_path_gives_the_general_paths_result_or_none(rows, change):
    rows[-1] |= change
    shape = decoder_for(rows[0], FIELDS)
    decoded = shape and shape.decode(json.dumps({"rows": rows}).encode())
    for given_rows in rows, decoded:
        short = shape and given_rows and shape.read(given_rows, FIELDS, "id")
        assert short is not None or change
        if short is not None:
            long = request_table(rows, FIELDS)
            assert (cells_of(short.frame), short.ids, long.errors) == (cells_of(long.frame), long.ids, [])
            assert listed(short.cells) == listed(long.cells)


def test_json_is_read_without_pyarrow():
    script = """
import sys
from app.settings import Settings
from app.columns import Field
from app.schemas.reading import ReadOptions
from app.tabular import request_table, summary, upload
with upload.opened(upload.Upload(b'[{"x": "1.5"}]', "application/json"), Settings(), False) as source:
    request_table.read_request_table(source, ReadOptions(), Settings(), [Field("x", "number")], "id")
print("pyarrow" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.fixed_dictionaries(CLEAN | {"more": CLEAN["x"]}), min_size=1, max_size=3),
    st.dictionaries(st.sampled_from([*CLEAN, "ID", "X", "x "]), ODD, max_size=1),
    st.sampled_from([1, 150]),
)
def test_plain_columns_give_the_general_paths_result_or_none(rows, change, repeats):
    rows[-1] |= change
    body = json.dumps({"columns": {key: [row.get(key) for row in rows] * repeats for key in rows[-1]}})
    cells = decode_columns(body.encode())
    short = cells and read_plain(cells, len(rows) * repeats, FIELDS, "id")
    # Only the general reader keeps every digit of a long number.
    assert short is not None or change or any(abs(row[key]) >= 2**53 for row in rows for key in ("x", "more"))
    if short is not None:
        long = request_table(json.loads(body), FIELDS)
        assert (cells_of(short.frame), short.ids, long.errors) == (cells_of(long.frame), long.ids, [])
        assert listed(short.cells) == listed(long.cells)
