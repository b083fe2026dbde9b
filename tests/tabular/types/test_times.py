"""Inference of times and durations."""

import random
from datetime import datetime, timedelta

import pytest

from app.tabular.types.batches import chunk_of
from app.tabular.types.chunks import TypedColumn
from tests.tabular.reading import column_of, error_of, read


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T14:05:00Z",
        "2026-01-31 14:05",
        "2026-01-31T19:35:00+05:30",
        "2026-01-31 09:05:00 -0500",
        "2026/1/31 14:05:00 UTC",
        "31.01.2026 14:05",
        "31/01/26 14:05",
        "1/31/2026 2:05 PM",
        "31-Jan-2026 14:05",
        "January 31st, 2026, 2:05pm",
        "Sat, 31 Jan 2026 14:05:00 GMT",
        "31. Januar 2026 14:05",
    ],
)
def test_times_are_read_in_their_usual_spellings(text):
    assert column_of(text).cells["v"] == ["2026-01-31T14:05:00Z"]


def test_an_ambiguous_date_needs_the_option_or_another_date():
    assert "date_format" in error_of("03/04/2026", by=column_of).detail
    assert error_of("13/04/2026", "04/13/2026", by=column_of).code == "ambiguous_date"
    assert read("a,b\n03/04/2026,13/04/2026\n").cells["a"] == ["2026-04-03T00:00:00Z"]
    assert column_of("03.04.2026").cells["v"] == ["2026-04-03T00:00:00Z"]
    for spelling in ("mdy", "MM/DD/YYYY", "%m/%d/%Y"):
        assert column_of("03/04/2026", date_format=spelling).cells["v"] == ["2026-03-04T00:00:00Z"]
    assert column_of("20260304", date_format="%Y%m%d", types="v:datetime").cells["v"] == ["2026-03-04T00:00:00Z"]


@pytest.mark.parametrize("options", [{}, {"date_format": "%m/%d/%y"}])
@pytest.mark.parametrize("repeats", [1, 200])
def test_two_digit_years_from_50_on_are_in_the_1900s(options, repeats):
    table = column_of(*["3/14/50", "3/14/49", "3/14/05"] * repeats, **options)
    assert [cell[:10] for cell in table.cells["v"][:3]] == ["1950-03-14", "2049-03-14", "2005-03-14"]
    assert (table.codes, column_of("3/14/05", **options).codes) == (["two_digit_years"], [])


@pytest.mark.parametrize("month", ["2025-03", "2025/03", "2025M03", "03/2025", "Mar 2025", "March 2025"])
def test_a_month_is_its_first_day(month):
    assert column_of(month).cells["v"] == ["2025-03-01T00:00:00Z"]


def test_seasons_are_not_months():
    seasons = column_of("2009-10", "2010-11", "2011-12", "2012-13")
    assert (seasons.types["v"], seasons.warnings) == ("text", [])
    assert column_of("2011-11", "2011-12").cells["v"] == ["2011-11-01T00:00:00Z", "2011-12-01T00:00:00Z"]


@pytest.mark.parametrize(
    "cells",
    [
        ("1 days 01:00:00", "0 days 00:03:00.500000", "-1 days +22:00:00"),
        ("1 day, 1:00:00", "0:03:00.5", "-1 day, 22:00:00"),
        ("25:00:00", "00:03:00.5", "-02:00:00"),
        ("P1DT1H0M0S", "PT180.5S", "-PT2H"),
    ],
)
def test_a_duration_in_text_is_seconds(cells):
    table = column_of(*cells)
    assert (table.cells["v"], table.codes) == ([90_000, 180.5, -7200], ["durations"])


def test_a_time_of_day_is_no_duration():
    assert column_of("10:30:00", "23:59:59").types["v"] == "text"
    assert column_of("1", "2", "10:30:00").codes == column_of("1", "2", "3 days").codes == ["stray_text"]
    assert column_of("10:30:00", types="v:number").cells["v"] == [37_800]


@pytest.mark.parametrize(
    "pattern",
    ["%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y %H:%M:%S,%f", "%d/%b/%Y:%H:%M:%S +0000", "%B %d, %Y, %H:%M:%S", "%F %T"],
)
def test_a_long_column_of_times_is_read_whole(pattern):
    rng = random.Random(pattern)
    times = [datetime(1990, 1, 1) + timedelta(seconds=rng.randrange(10**9)) for _ in range(1000)]
    cells = [time.strftime(pattern) for time in times]
    assert isinstance(chunk_of([*cells * 5, "NA"]), TypedColumn)
    assert column_of(*cells, "NA").cells["v"] == [*(f"{time.isoformat()}Z" for time in times), None]
    assert column_of(*cells, "31.02.2026 10:00").columns[1].stray == (1000, "31.02.2026 10:00")


def test_a_long_column_of_dates_follows_the_options():
    cells = ["03/04/05 10:00"] * 300
    assert error_of(*cells, by=column_of).code == "ambiguous_date"
    for order, day in (("dmy", "2005-04-03"), ("%m/%d/%y %H:%M", "2005-03-04"), ("ymd", "2003-04-05")):
        assert set(column_of(*cells, date_format=order).cells["v"]) == {f"{day}T10:00:00Z"}
