"""simdjson's numbers are Python's own, and whatever else it meets is left to msgspec."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.tabular.formats import json_numbers
from app.tabular.formats.json_numbers import parse_numbers, parse_rows_of_numbers

pytestmark = pytest.mark.skipif(json_numbers.simdjson is None, reason="pysimdjson has no wheel for this Python")

NUMBER = (
    st.floats(allow_nan=False, allow_infinity=False).map(repr)
    | st.integers(-(2**63), 2**64 - 1).map(str)
    | st.from_regex(r"-?(0|[1-9][0-9]{0,25})\.[0-9]{1,30}([eE][-+]?[0-9]{1,2})?", fullmatch=True)
    | st.sampled_from(["null", "-0", "-0.0", "1e-400", "9007199254740993", "2.2250738585072011e-308"])
)


def by_python(text):
    return np.array(json.loads(text), float)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(NUMBER, min_size=1, max_size=8), st.sampled_from([",", ", ", "\r\n\t, "]))
def test_numbers_are_the_same_to_the_bit(numbers, comma):
    row = f"[{comma.join(numbers)}]"
    assert parse_numbers(row.encode()).tobytes() == by_python(row).tobytes()
    matrix = f"[{row}{comma}{row}]"
    np.testing.assert_array_equal(parse_numbers(matrix.encode(), nested=True), by_python(matrix), strict=True)


@pytest.mark.parametrize(
    "text",
    [
        *("1", "{}", '["1"]', '["null"]', "[true]", "[{}]", "[[1],2]", "[1,[]]", "[1,]", "[01]", "[1.]", "[1]]", "[1"),
        *("[NaN]", "[1e999]", f"[{2**64}]", "[1null]", "[-null]", "[null1]", "[nul]", "[null,-1.25e308]"),
    ],
)
def test_anything_else_is_left(text):
    assert parse_numbers(text.encode()) is None


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(NUMBER | st.sampled_from(["", " ", "1]", '"1', '2"', "{}"]), min_size=1, max_size=8), st.integers(1, 9))
def test_an_array_is_the_same_wherever_it_is_cut_into_pieces(items, size):
    text = f"[{','.join(items)}]".encode()
    whole = parse_numbers(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_numbers, "PIECE_BYTES", size)
        pieces = parse_numbers(text)
    assert pieces is None if whole is None else pieces.tobytes() == whole.tobytes()


@pytest.mark.parametrize("text", ["[[1,2],[3]]", "[[1],2]", "[[1],[[2]]]", "[[1,[]],[[2,3],4]]", '[[1],"a"]', "[]"])
def test_a_matrix_has_flat_rows_of_one_length(text):
    assert parse_numbers(text.encode(), nested=True) is None


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_rows_of_numbers_become_a_matrix(separators):
    rows = json.dumps([{"é": 1.5, "2": None}, {"é": -3, "2": 4e-9}], separators=separators, ensure_ascii=False)
    found = parse_rows_of_numbers(rows[1:-1].encode(), ["é", "2"])
    np.testing.assert_array_equal(found, [[1.5, np.nan], [-3, 4e-9]])
    assert parse_rows_of_numbers(rows[1:-1].encode(), ["2", "é"]) is None
