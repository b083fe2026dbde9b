"""A column of times that is converted whole gives what reading each cell gives, or is left to be read so."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from app.tabular.types.arrow_text import text_chunk
from app.tabular.types.cells import read_cell
from app.tabular.types.chunks import TypedColumn

SECONDS = np.random.default_rng(0).uniform(0, 1e9, 300).tolist()
TIMES = [datetime(1995, 1, 1) + timedelta(seconds=seconds) for seconds in SECONDS]
SPELLINGS = [
    lambda at: f"{at:%m/%d/%Y %H:%M:%S}",
    lambda at: f"{at.month}/{at.day}/{at.year} {at.hour}:{at:%M}",
    lambda at: f"{at:%d.%m.%Y %H:%M:%S},{str(at.microsecond)[: 1 + at.day % 6]}",
    lambda at: f"{at:%a, %d %b %Y %I:%M:%S.%f}789 {at:%p}",
    lambda at: f"{at:%d/%b/%Y:%H:%M:%S} {'+-'[at.day % 2]}{at.month:02}30",
    lambda at: f" {at.day} März {at.year} ",
    lambda at: f"{at:%Y-%m-%dT%H:%M:%S}{'Z' if at.day % 2 else '+01:00'}",
]


def assert_as_each_cell(chunk, texts):
    cells = [read_cell(text) for text in texts]
    np.testing.assert_array_equal(chunk.values, [cell.value for cell in cells])
    if chunk.month_first is not None:
        np.testing.assert_array_equal(chunk.month_first, [cell.other for cell in cells])
    assert max(count.form.zone for count in chunk.format_counts) == max(cell.form.zone for cell in cells)


@pytest.mark.parametrize("gap", [False, None, "", "NA"])
@pytest.mark.parametrize("spell", [*SPELLINGS, lambda at: SPELLINGS[at.second % len(SPELLINGS)](at)])
def test_times_of_any_widths_are_converted_whole(spell, gap):
    texts = [gap if gap is not False and row % 13 == 1 else spell(at) for row, at in enumerate(TIMES)]
    chunk = text_chunk(pa.array(texts)[1:])
    assert isinstance(chunk, TypedColumn)
    assert_as_each_cell(chunk, texts[1:])


@pytest.mark.parametrize("spell", [SPELLINGS[0], SPELLINGS[-1]])
@pytest.mark.parametrize(
    "odd",
    ["1/2/2026 10:00:60", "1/2/2026 10:60", "1/2/2026 24:00", "31/31/2026", "soon", "12", "0000-12-31T23:00:00-02:00"],
)
def test_one_cell_that_is_no_time_leaves_the_column_to_be_read_by_cell(spell, odd):
    assert not isinstance(text_chunk(pa.array([*map(spell, TIMES), odd])), TypedColumn)
