"""Cells of a workbook that are more than their stored number."""

import io
import zipfile
from datetime import datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900

from tests.tabular.reading import XLSX, read, saved, workbook


def edited(content, old, new):
    """The workbook with this XML replaced, as another program would have written it."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy := io.BytesIO(), "w") as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return copy.getvalue()


@pytest.mark.parametrize("epoch", [CALENDAR_WINDOWS_1900, CALENDAR_MAC_1904])
def test_durations_are_seconds_and_times_keep_their_meaning_in_either_calendar(epoch):
    book = openpyxl.Workbook()
    book.epoch = epoch
    book.active.append(["took", "clock", "at", "lap"])
    book.active.append([timedelta(hours=25), time(3, 4), datetime(2026, 1, 2, 3, 4), 61.5 / 86_400])
    book.active.append([timedelta(minutes=3, milliseconds=5), time(0), datetime(1950, 1, 1), None])
    book.active["D2"].number_format = "mm:ss.0"
    assert read(saved(book), XLSX).cells == {
        "took": [90_000, 180.005],
        "clock": ["03:04:00", "00:00:00"],
        "at": ["2026-01-02T03:04:00Z", "1950-01-01T00:00:00Z"],
        "lap": [61.5, None],
    }


def test_zeros_that_stand_in_for_results_are_missing():
    book = workbook(data=[["a", "uncalculated", "calculated"], [0, "=A2+1", "=A2"], [1, "=A3+1", "=A3*1"]])
    book = edited(edited(book, b"<v />", b"<v>0</v>"), b"*1</f><v>0", b"*1</f><v>1")
    table = read(book, XLSX)
    assert table.cells == {"a": [0, 1], "uncalculated": [None, None], "calculated": [0, 1]}
    assert table.codes == ["uncalculated_formulas"]
    saved_by_excel = read(edited(book, b'fullCalcOnLoad="1"', b""), XLSX)
    assert (saved_by_excel.cells["uncalculated"], saved_by_excel.codes) == ([0, 0], [])


def test_a_new_kind_of_error_is_a_cell_like_any_other_error():
    book = edited(workbook(data=[["a"], [1], [2], ["#REF!"]], other=[["#REF!"]]), b"#REF!", b"#SPILL!")
    table = read(book, XLSX)
    assert (table.cells, table.codes) == ({"a": ["1", "2", "#SPILL!"]}, ["other_sheets", "stray_text"])


def test_a_sheet_may_have_no_header():
    assert read(workbook(data=[[], [1, 2], [3, 4]]), XLSX, header_row=0).cells == {
        "column_1": [1, 3],
        "column_2": [2, 4],
    }
