"""Arrow arrays of times in text, converted whole."""

import re
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from app.columns import OFFSETS, Floats
from app.tabular.types.arrow_arrays import bytes_of, cast_or_none, dictionary_of, microseconds_of, without_words
from app.tabular.types.cells import BLANK, MISSING_WORDS, Form
from app.tabular.types.chunks import DictionaryColumn, FormatCount, Raw, TypedColumn, count_formats
from app.tabular.types.dates import EARLIEST, LATEST, Date, read_clock, read_day, zone_of

# In a shorter column, reading each distinct cell is as quick.
_MIN_ROWS = 256
_PARTS = re.compile(
    rb"(?P<day>[^:]{1,39}?)"
    rb"(?:[ tT:](?P<minute>\d\d?:\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    rb"(?P<zone>[-+ a-zA-Z].*)?)?"
)


def iso_times(array: Raw) -> TypedColumn | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (times := cast_or_none(array, kind)) is not None:
            values = microseconds_of(times)
            # There is no year 0. Its times were clipped, or lie within an offset of the first day.
            if (values < EARLIEST + 864e8).any() and pc.any(pc.starts_with(array, "0000")).as_py():
                return None
            form = Form("datetime", "ymd", zone=_zone(array) if kind.tz else "")
            return TypedColumn.of("datetime", values, form, partial(dictionary_of, array))
    return None


def _zone(times: Raw) -> str:
    """Of times in ISO 8601 that all end in Z or an offset. Their ends are few, and quicker to search."""
    with_offset = times.filter(pc.invert(pc.ends_with(times, "Z")))
    ends = pc.binary_slice(with_offset.view(pa.binary()), -8).unique()
    return OFFSETS if pc.any(pc.match_substring_regex(ends, r"[-+][0:]*[1-9][\d:]*$")).as_py() else ""


def spelt_times(array: Raw) -> TypedColumn | None:
    """Times in any spelling. Each is cut into its day, its minute and its seconds, of which few are distinct."""
    if len(array) < _MIN_ROWS:
        return None
    cells, words = _Cells(array), list[FormatCount]()
    if any(shape != shape.strip() or shape in MISSING_WORDS for shape in cells.shapes.distinct):
        texts, words = without_words(pc.ascii_trim_whitespace(array))
        cells = _Cells(texts)
    if not all(match or not shape for match, shape in zip(cells.matches, cells.shapes.distinct, strict=True)):
        return None
    minute, seconds = cells.part("minute"), cells.digits("seconds", 2)
    if cells.have("zone"):
        minute = pc.call_function("binary_join_element_wise", [minute, cells.part("zone"), pa.scalar("")])
    days, minutes = dictionary_of(cells.part("day")), dictionary_of(minute)
    dates = [read_day(text.lower().rstrip(", "), False) or Date("", np.nan) for text in days.distinct]
    clocks = np.array(list(map(_clock, minutes.distinct)), float)[minutes.codes]
    clocks += 1e6 * seconds + cells.digits("fraction", 6)
    values = np.array([date.value for date in dates])[days.codes] + clocks
    valid = (values >= EARLIEST) & (values <= LATEST) & (seconds < 60)
    if np.count_nonzero(valid) < np.count_nonzero(np.diff(cells.starts)):
        return None
    offsets = max(map(zone_of, minutes.distinct)) if cells.have("zone") else ""
    kinds = {(date.order, date.note): Form("datetime", date.order, "", date.note, offsets) for date in dates}
    forms = [kinds[date.order, date.note] if date.value == date.value else BLANK.form for date in dates]
    counts = count_formats(forms, days.codes, lambda row: array[row].as_py() or "") + words
    month_first = np.array([date.other for date in dates])[days.codes] + clocks
    return TypedColumn("datetime", values, counts, partial(dictionary_of, array), month_first)


@lru_cache(2**13)
def _clock(text: str) -> float:
    return read_clock(text.lower()) if text else 0.0


class _Cells:
    """Finds the parts of each time by its shape: its text with every digit as 0. A column has few shapes."""

    def __init__(self, texts: Raw) -> None:
        texts = texts.fill_null("") if texts.null_count else texts
        self.starts, data = bytes_of(texts)
        self.data = np.frombuffer(data, np.uint8)
        digits = self.data - np.uint8(ord("0"))
        self.shapes: DictionaryColumn = dictionary_of(_strings(self.starts, self.data - digits * (digits < 10)))
        self.matches = [_PARTS.fullmatch(shape.encode()) for shape in self.shapes.distinct]

    def have(self, name: str) -> bool:
        return any(match and match[name] for match in self.matches)

    def part(self, name: str) -> Raw:
        """Empty where a cell has none."""
        edges = np.empty(2 * len(self.shapes.codes), np.int32)
        edges[0::2], edges[1::2] = self._span(name)
        return _strings(edges, self.data).take(np.arange(0, len(edges), 2))

    def digits(self, name: str, count: int) -> Floats:
        """A part as a number, with zeros after it up to `count` digits."""
        number = np.zeros(len(self.shapes.codes))
        if self.have(name):
            start, stop = self._span(name)
            for place in range(count):
                number *= 10
                number += (self.data.take(start + place, mode="clip") - np.uint8(ord("0"))) * (start + place < stop)
        return number

    def _span(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """Where a part starts and stops in the bytes of all the cells."""
        spans = np.array([match.span(name) if match and match[name] else (0, 0) for match in self.matches], np.int32)
        start, stop = spans[0] if len(spans) == 1 else spans.T.take(self.shapes.codes, axis=1)
        return self.starts[:-1] + start, self.starts[:-1] + stop


def _strings(edges: NDArray[Any], data: NDArray[np.uint8]) -> Raw:
    """The text between each edge and the next, without a copy."""
    return pa.StringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges.data), pa.py_buffer(data.data))
