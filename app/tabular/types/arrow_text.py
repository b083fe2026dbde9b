"""Arrow arrays of text. Those of one format, which are most of any large file, are converted whole."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import Floats
from app.tabular.types.arrow_arrays import bytes_of, cast_or_none, dictionary_of, floats_of, mask_of, without_words
from app.tabular.types.arrow_times import iso_times, spelt_times
from app.tabular.types.cells import DIGITS, EXACT_WHOLE, NUMBER, Form, loses_digits, read_text
from app.tabular.types.chunks import (
    ColumnChunk,
    FormatCount,
    Raw,
    TypedColumn,
)

_SAMPLE = 32
_WITH_AFFIXES = re.compile(r"-?([^\d.,(+-]*)-?\d[\d.,'’ \xa0\u202f]*(?<=\d)([^\d.,)-]*)")
# Once the mark is a point: a number whose mark can't be one that groups thousands.
_PROVES_MARK = r"^[-+]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"


def text_chunk(array: Raw) -> ColumnChunk:
    """The first cell that is not missing tells which way may work. Any column can be read by its distinct cells."""
    sampled = (read_text(text.strip()).form.kind for text in array[:_SAMPLE].drop_null().to_pylist())
    kind = next((kind for kind in sampled if kind not in ("blank", "word")), None)
    chunk = None
    if kind in ("number", None):
        chunk = _plain_numbers(array) or _amounts(array)
    if kind in ("datetime", None):
        chunk = chunk or iso_times(array) or spelt_times(array)
    return chunk or dictionary_of(array)


def _plain_numbers(array: Raw) -> TypedColumn | None:
    """Numbers with one decimal mark and no other symbol, among missing cells."""
    texts, (starts, data) = array, bytes_of(array)
    words: list[FormatCount] = []
    mark = "," if b"," in data else "."
    if mark == "," and b"." in data:
        return None
    if b" " in data:
        texts = pc.ascii_trim_whitespace(texts)
    if b" " in data or b"N" in data or b"n" in data:
        texts, words = without_words(texts)
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    numbers = cast_or_none(texts, pa.float64())
    if numbers is None:
        return None
    values = floats_of(numbers)
    if np.count_nonzero(np.isfinite(values)) != len(values) - numbers.null_count:
        return None
    chunk = TypedColumn.of("number", values, DIGITS, partial(dictionary_of, array))
    if texts is not array:
        starts, data = bytes_of(texts)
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
    texts, words = without_words(array)
    pattern = rf"^(-?{before}|{before}-)(\d+|{grouped})([{mark}]\d+)?{after}$"
    if not pc.all(pc.match_substring_regex(texts, pattern)).as_py():
        return None
    _, data = bytes_of(texts)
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
