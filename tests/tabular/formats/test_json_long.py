"""Long JSON rows, read in pieces and without objects, give what the general reader gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.columns import Field
from app.errors import Problem
from app.settings import Settings
from app.tabular.formats import json_fast, json_long
from app.tabular.formats.json_long import read_long_rows
from tests.tabular.reading import cells_of, request_table

SETTINGS = Settings()
NUMBERS = [Field("x", "number"), Field("e1", "number")]
STYLES = [{"separators": (",", ":")}, {}, {"indent": 1}]


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_long, "PIECE_BYTES", 120)
        patch.setattr(json_fast, "_MIN_BYTES_PER_KEY", 1)
        yield


def contents(table):
    cells = {name: [None if v != v else v for v in values] for name, values in table.cells.items()}
    return table.count, cells_of(table.frame), table.ids, table.errors, list(cells.items())


def general(body, fields):
    return contents(request_table(body, fields, "application/json"))


NUMBER = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**70), 2**70)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(NUMBER, NUMBER, st.sampled_from(["a", "b:", None])), min_size=1, max_size=20),
    st.sampled_from([("x", "e1"), ("x", "e1", "zone")]),
    st.sampled_from(STYLES),
    st.booleans(),
)
def test_plain_rows_are_read_in_any_style(values, keys, style, bare):
    rows, fields = [dict(zip(keys, row, strict=False)) for row in values], [*NUMBERS, Field("zone", "text")]
    body = json.dumps(rows if bare else {"rows": rows}, **style).encode()
    assert contents(read_long_rows(body, SETTINGS, fields, "id")) == general(body, fields)


@pytest.mark.parametrize("style", STYLES[:2])
def test_a_body_with_any_byte_changed_is_read_as_by_the_general_reader_or_left_to_it(style):
    good = json.dumps({"rows": [{"x": 1.5, "e1": -20}, {"x": None, "e1": 3}, {"x": 4, "e1": 5}]}, **style).encode()
    read = 0
    for place in range(len(good)):
        for new in [b"", b"\f", b'"x":1,', b"},{", *(bytes([byte]) for byte in b'{}[]:," 1ex')]:
            for body in (good[:place] + new + good[place + skipped :] for skipped in (0, 1)):
                try:
                    table = read_long_rows(body, SETTINGS, NUMBERS, "id")
                except Problem as problem:
                    assert problem.code == "repeated_column"
                    continue
                if table is not None:
                    assert contents(table) == general(body, NUMBERS), body
                    read += 1
    assert read > len(good)


@pytest.mark.parametrize(
    "body",
    [
        json.dumps({"rows": [{"x": 1}] * 30, "more": [{"x": 1}]}),
        json.dumps({"rows": [{"x": 1}] * 30, "level": 0.5}),
        json.dumps([{"x": 1}] * 30 + [{"x": "1,5"}]),
        json.dumps([{"x": 1}] * 30 + [{"x": 1, "e1": 2}]),
    ],
)
def test_what_is_not_plain_rows_alone_is_left(body):
    assert read_long_rows(body.encode(), SETTINGS, NUMBERS, "id") is None


def test_too_many_rows_are_refused_before_the_rest_is_decoded():
    body = b"[" + b'{"x":1},' * 100 + b"{nonsense}]"
    with pytest.raises(Problem) as refusal:
        read_long_rows(body, Settings(max_request_rows=50), NUMBERS, "id")
    assert refusal.value.code == "too_many_rows"


def test_a_text_that_looks_like_the_gap_between_rows_stays_whole():
    notes = ["a", "},{" * 99, "},{" * 99]
    table = read_long_rows(json.dumps([{"x": 1, "note": note} for note in notes]).encode(), SETTINGS, NUMBERS, "id")
    assert (table.count, table.cells["note"]) == (3, notes)
