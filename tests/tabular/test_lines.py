"""Messages about a CSV or a sheet give the line that a spreadsheet shows."""

import random

import numpy as np
import pytest

from app.columns import Field
from app.tabular.lines import Lines
from tests.tabular.reading import XLSX, error_of, read, request_table, workbook

TOP = 'Listings\n\nid,x\n"two\nlines",1\n\n,\nb,2\n'  # The next row is the third, and on line 8.


@pytest.mark.parametrize(
    ("last", "code"),
    [("c,inf", "bad_rows"), ("c,1,2", "long_row"), ('c,"1,234"', "ambiguous_decimal"), ('c,"3\nd,4', "open_quote")],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_error_gives_the_line(last, code, ending):
    problem = error_of((TOP + last).replace("\n", ending))
    assert (problem.code, problem.errors[0]["line"]) == (code, 8)
    assert problem.detail.startswith("In line 8")


@pytest.mark.parametrize(
    ("last", "code"), [("c,tall", "stray_text"), ("c", "short_rows"), ("Total,3\nMade up,", "total_kept")]
)
def test_a_warning_gives_the_line(last, code):
    (warning,) = read(TOP + last).warnings
    assert (warning["code"], warning["line"]) == (code, 8)
    assert "line 8" in warning["detail"].lower()


def test_a_sheet_counts_its_empty_rows():
    book = workbook(data=[[], ["id", "x"], ["a", 1], [], ["b", "tall"]])
    (error,) = request_table(book, [Field("x", "number")], XLSX).errors
    assert (error["row"], error["line"]) == (1, 5)
    assert error_of(workbook(data=[["a", "b"], [1, 2], [], [1, 2, 3]]), XLSX).detail.startswith("In line 4")


def test_json_has_rows_and_no_lines():
    problem = error_of([{"x": 1}, {"x": [1]}])
    assert problem.detail.startswith("In row 1") and "line" not in problem.errors[0]


@pytest.mark.parametrize("separator", [",", " "])
def test_lines_are_right_in_every_block(small_blocks, separator):
    rng = random.Random(0)
    rows = [
        rng.choice(["", "", separator, "{},bad", '"a\nb{}",bad', "{},1.5"]).replace(",", separator) for _ in range(900)
    ]
    text = "\n".join([f"id{separator}x", *(row.format(line) for line, row in enumerate(rows, 2))])
    errors = request_table(text, [Field("x", "number")], id_column=None, separator=separator).errors
    assert [error["line"] for error in errors] == [line for line, row in enumerate(rows, 2) if "bad" in row]


def test_evenly_spaced_lines_take_two_knots():
    lines = Lines()
    for first in (0, 1000, 1000, 2000):
        lines.extend(first, 3 + 2 * np.arange(first, first + 1000))
    assert (lines.knots, lines.of(1234), lines.of(3000)) == ([(0, 3), (2999, 6001)], 2471, None)
