"""Arrow arrays of text. Those of one format, which are most of any large file, are converted whole."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import OFFSETS, Floats
from app.tabular.types.arrow_arrays import dictionary_of, floats_of, mask_of, microseconds_of
from app.tabular.types.cells import BLANK, DIGITS, EXACT_WHOLE, MISSING_WORDS, NUMBER, Form, loses_digits, read_text
from app.tabular.types.chunks import (
    ColumnChunk,
    FormatCount,
    Raw,
    TypedColumn,
    count_formats,
)
from app.tabular.types.dates import EARLIEST, LATEST, Date, read_clock, read_day, zone_of

_SAMPLE = 32
_EMPTY = ["", *sorted(MISSING_WORDS)]
_WITH_AFFIXES = re.compile(r"-?([^\d.,(+-]*)-?\d[\d.,'’ \xa0\u202f]*(?<=\d)([^\d.,)-]*)")
# Once the mark is a point: a number whose mark can't be one that groups thousands.
_PROVES_MARK = r"^[-+]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"
_TIME_PARTS = (
    r"^(?P<day>[^:]{1,39}?)"
    r"(?:[ tT:](?P<minute>\d\d?:\d\d)(?::(?P<seconds>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"(?P<zone>[-+ a-zA-Z].*)?)?$"
)


def text_chunk(array: Raw) -> ColumnChunk:
    return _plain_numbers(array) or _iso_times(array) or _times(array) or _amounts(array) or dictionary_of(array)


def _cast(texts: Raw, kind: Any) -> Raw | None:
    try:
        texts[:_SAMPLE].cast(kind)  # A cast goes on after a failure, and slowly.
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def _buffers(texts: Raw) -> tuple[Any, bytes]:
    """Where each cell starts in the bytes of all the cells, and those bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts - starts[0], data[starts[0] : starts[-1]].to_pybytes() if data else b""


def _plain_numbers(array: Raw) -> TypedColumn | None:
    """Numbers with one decimal mark and no other symbol, among missing cells."""
    texts, (starts, data) = array, _buffers(array)
    words: list[FormatCount] = []
    mark = "," if b"," in data else "."
    if mark == "," and b"." in data:
        return None
    if b" " in data:
        texts = pc.ascii_trim_whitespace(texts)
    if b" " in data or b"N" in data or b"n" in data:
        texts, words = _without_words(texts)
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    numbers = _cast(texts, pa.float64())
    if numbers is None:
        return None
    values = floats_of(numbers)
    if np.count_nonzero(np.isfinite(values)) != len(values) - numbers.null_count:
        return None
    chunk = TypedColumn.of("number", values, DIGITS, partial(dictionary_of, array))
    if texts is not array:
        starts, data = _buffers(texts)
    if chunk.format_counts:
        counts = _number_forms(chunk.format_counts[0], texts, values, mark, starts, data)
        if b"." in data and (note := _note_of_whole(texts, values, data)):
            counts = [count._replace(form=count.form._replace(note=note)) for count in counts]
        chunk.format_counts = counts
    chunk.format_counts += words
    return chunk


def _note_of_whole(texts: Raw, values: Floats, data: bytes) -> str:
    """The note of a `Form`, where numbers with a decimal point all have only zeros after it."""
    if values[0] % 1 > 0 or b"e" in data or b"E" in data or (np.abs(values - np.trunc(values)) > 0).any():
        return ""
    if not len(large := np.flatnonzero(np.abs(values) >= EXACT_WHOLE)):
        return "whole"
    if pc.any(pc.match_substring_regex(texts, r"\.\d*[1-9]")).as_py():  # A float has no room for such a fraction.
        return ""
    return "long" if any(loses_digits(texts[row].as_py()) for row in large.tolist()) else "whole"


def _without_words(texts: Raw) -> tuple[Raw, list[FormatCount]]:
    missing = pc.is_in(texts, pa.array(_EMPTY))
    words = [FormatCount(Form("word", word), 1, 0, word) for word in texts.filter(missing).unique().to_pylist() if word]
    return pc.if_else(missing, pa.scalar(None, pa.string()), texts), words


def _amounts(array: Raw) -> TypedColumn | None:
    """Numbers with thousands separators or a unit, if all are written like the first that proves its decimal mark."""
    if len(array) < 32 * _SAMPLE:
        return None
    sampled = ((text, read_text(text.strip()).form) for text in array[:_SAMPLE].drop_null().to_pylist())
    text, form = next(((text, form) for text, form in sampled if form.style in (".", ",")), ("", NUMBER))
    if not (around := _WITH_AFFIXES.fullmatch(text)):
        return None
    before, after = (f"\\Q{part}\\E" for part in around.groups())
    mark, groups = form.style, "," if form.style == "." else "."
    grouped = "|".join(rf"[1-9]\d{{0,2}}([{group}]\d{{3}})+" for group in (groups, " \xa0\u202f", "'’"))
    texts, words = _without_words(array)
    pattern = rf"^(-?{before}|{before}-)(\d+|{grouped})([{mark}]\d+)?{after}$"
    if not pc.all(pc.match_substring_regex(texts, pattern)).as_py():
        return None
    _, data = _buffers(texts)
    for symbol in (*around.groups(), groups, *" \xa0\u202f'’"):
        texts = pc.replace_substring(texts, symbol, "") if symbol and symbol.encode() in data else texts
    texts = pc.replace_substring(texts, ",", ".")
    values = floats_of(pc.binary_replace_slice(texts, 2**30, 2**30, "e-2") if form.unit == "%" else texts)
    chunk = TypedColumn.of("number", values, form._replace(note=""), partial(dictionary_of, array))
    chunk.format_counts += words
    return None if np.isinf(values).any() else chunk


def _number_forms(
    whole: FormatCount, texts: Raw, values: Floats, mark: str, starts: Any, data: bytes
) -> list[FormatCount]:
    """What type inference needs to know of plain numbers, as `read_text` would find it."""
    if b"." in data:
        in_sample = any(re.search(_PROVES_MARK, text.as_py() or "") for text in texts[:_SAMPLE])
        if in_sample or pc.any(pc.match_substring_regex(texts, _PROVES_MARK)).as_py():
            return [whole._replace(form=Form("number", mark))]
        marked = mask_of(pc.match_substring(texts, "."))
        count, row = int(marked.sum()), int(marked.argmax())
        ambiguous = FormatCount(Form("number", mark + "?"), count, row, texts[row].as_py().replace(".", mark))
        return [ambiguous, whole._replace(cells=whole.cells - count)] if count < whole.cells else [ambiguous]
    if b"e" in data or b"E" in data:
        return [whole._replace(form=NUMBER)]
    first_of_several = starts[:-1][(np.diff(starts) > 1) & ~np.isnan(values)]
    may_be_padded = b"+0" in data or (np.frombuffer(data, np.uint8)[first_of_several] == ord("0")).any()
    if may_be_padded and (padded := mask_of(pc.match_substring_regex(texts, r"^\+?0\d"))).any():
        row = int(padded.argmax())
        return [FormatCount(Form("number", "padded"), whole.cells, row, texts[row].as_py())]
    return [whole._replace(form=Form("number", "long")) if (np.abs(values) >= EXACT_WHOLE).any() else whole]


def _iso_times(array: Raw) -> TypedColumn | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (times := _cast(array, kind)) is not None and not pc.any(pc.starts_with(array, "0000")).as_py():
            form = Form("datetime", "ymd", zone=_zone(array) if kind.tz else "")
            return TypedColumn.of("datetime", microseconds_of(times), form, partial(dictionary_of, array))
    return None


def _zone(times: Raw) -> str:
    """Of times in ISO 8601 that all end in Z or an offset. Their ends are few, and quicker to search."""
    ends = pc.utf8_slice_codeunits(times, -8).filter(pc.invert(pc.ends_with(times, "Z"))).unique()
    return OFFSETS if pc.any(pc.match_substring_regex(ends, r"[-+][0:]*[1-9][\d:]*$")).as_py() else ""


def _times(array: Raw) -> TypedColumn | None:
    """Times in any spelling. Each is cut into its day, its minute and its seconds, of which few are distinct."""
    if len(array) < 8 * _SAMPLE:
        return None
    if not any(read_text(text.strip()).form.kind == "datetime" for text in array[:_SAMPLE].drop_null().to_pylist()):
        return None
    texts, words = _without_words(pc.ascii_trim_whitespace(array))
    parts: Raw = pc.extract_regex(texts, _TIME_PARTS)
    if parts.null_count > texts.null_count:
        return None
    day, minute, seconds, fraction, zone = parts.flatten()
    days, minutes = dictionary_of(day), dictionary_of(_joined(minute, zone))
    dates = [read_day(text.lower().rstrip(", "), False) or Date("", np.nan) for text in days.distinct]
    clocks = np.array([read_clock(text.lower()) if text else 0.0 for text in minutes.distinct], float)[minutes.codes]
    clocks += floats_of(_joined(pa.scalar("0"), seconds, pc.ascii_rpad(fraction, 6, "0")))
    values = np.array([date.value for date in dates])[days.codes] + clocks
    if np.count_nonzero((values >= EARLIEST) & (values <= LATEST)) < len(texts) - texts.null_count:
        return None
    offsets = max(map(zone_of, filter(None, minutes.distinct)), default="")
    kinds = {(date.order, date.note): Form("datetime", date.order, "", date.note, offsets) for date in dates}
    forms = [kinds[date.order, date.note] if date.value == date.value else BLANK.form for date in dates]
    counts = count_formats(forms, days.codes, lambda row: array[row].as_py() or "") + words
    month_first = np.array([date.other for date in dates])[days.codes] + clocks
    return TypedColumn("datetime", values, counts, partial(dictionary_of, array), month_first)


def _joined(*parts: Raw) -> Raw:
    return pc.call_function("binary_join_element_wise", [*parts, pa.scalar("")])
