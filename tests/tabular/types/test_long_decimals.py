"""Keys from a DECIMAL column, written as text with zeros after the mark, keep every digit. All data is made up."""

import pytest

from app.tabular.formats import text_encoding
from tests.support.server import ok
from tests.tabular.reading import JSON, NDJSON, column_of, error_of, read, request_table

KEYS = [1234567890123456789, -1234567890123456790, 100, 0]


@pytest.mark.parametrize("zeros", [".0", ".000", ".000000000", ",00"])
@pytest.mark.parametrize("beside", [[], ["NA"], ["?"]])
def test_keys_in_a_csv_are_text(zeros, beside):
    cells = [f"{key}{zeros}" for key in KEYS]
    table = column_of(*cells, *beside)
    assert (table.cells["v"][:4], table.codes) == (cells, ["long_numbers"])


@pytest.mark.parametrize("media", [JSON, NDJSON])
def test_keys_in_json_are_text_and_good_ids(media):
    rows = [f'{{"id": {key}.000, "x": 1.5}}' for key in KEYS]
    body = "\n".join(rows) if media == NDJSON else f"[{','.join(rows)}]"
    table = read(body, media)
    assert (table.cells, table.codes) == ({"id": [*map(str, KEYS)], "x": [1.5] * 4}, ["long_numbers"])
    assert request_table(body, [], media).ids == [*map(str, KEYS)]
    assert error_of(body.replace("1.5", "1e999"), media).status == 422


def test_keys_as_json_strings_are_text():
    cells = [f"{key}.00" for key in KEYS]
    assert read([{"v": cell} for cell in cells]).cells == {"v": cells}


@pytest.mark.parametrize("first", ["7.00", "7.50"])
def test_a_key_far_down_a_large_file_counts_only_among_whole_numbers(monkeypatch, first):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 2**12)
    table = column_of(first, *(f"{row}.00" for row in range(5000)), f"{KEYS[0]}.00")
    assert len(table.frames) > 2
    assert table.cells["v"][-1] == (f"{KEYS[0]}.00" if first == "7.00" else float(KEYS[0]))


@pytest.mark.parametrize(
    "cells",
    [
        [f"{KEYS[0]}.00", "12.50"],
        [f"{KEYS[0]}.25", "12.00"],
        ["0.1234567890123456789", "1.0"],
        ["15833943400000000000000000.0", f"{2.0**70:.2f}"],
    ],
)
@pytest.mark.parametrize("beside", [[], ["$1"]])
def test_amounts_and_printed_floats_stay_numbers(cells, beside):
    assert column_of(*cells, *beside).frame["v"].values[:2].tolist() == [*map(float, cells)]


@pytest.mark.parametrize("shape", ['[{"x": 1, "customer": %s.00}]', '{"columns": {"x": [1], "customer": [%s.00]}}'])
def test_a_key_beside_the_inputs_is_recorded_whole_and_can_be_erased_by(api, shape):
    path = f"/v1/models/{(name := api.line())}/predictions"
    keys = [KEYS[0], KEYS[0] + 1, KEYS[0]]
    for key in keys:
        ok(api.post(path, content=shape % key, headers={"content-type": JSON}))
    assert [item["inputs"]["customer"] for item in api.read_all(f"models/{name}/predictions")] == keys
    assert ok(api.delete(path, params={"where": f"customer:{KEYS[0]}"}))["deleted"] == 2
