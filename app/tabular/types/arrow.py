"""Arrow arrays as column chunks. Those of one format, which are most of any large file, are converted whole."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import Column, ColumnType, Floats, Mask
from app.tabular.types.cells import DIGITS, EXACT_WHOLE, MISSING_WORDS, NUMBER, Form, Nested, read_text
from app.tabular.types.chunks import ColumnChunk, DictionaryColumn, FormatCount, Raw, TypedColumn, number_chunk
from app.tabular.types.dates import EARLIEST, LATEST

_SAMPLE = 32
_EMPTY = ["", *sorted(MISSING_WORDS)]
_WITH_AFFIXES = re.compile(r"-?([^\d.,(+-]*)-?\d[\d.,'’ \xa0\u202f]*(?<=\d)([^\d.,)-]*)")
# Once the mark is a point: a number whose mark can't be one that groups thousands.
_PROVES_MARK = r"^[-+]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"


def arrow_chunk(array: Raw) -> ColumnChunk:
    array = pa.array(array, pa.string()) if isinstance(array, list) else array
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _dictionary(array) if pa.types.is_string(kind.value_type) else arrow_chunk(array.dictionary_decode())
    if pa.types.is_string(kind):
        return _plain_numbers(array) or _iso_times(array) or _amounts(array) or _dictionary(array)
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return number_chunk(_floats(array))
    if pa.types.is_integer(kind):
        values = _floats(array)
        return _dictionary(array) if (np.abs(values) >= EXACT_WHOLE).any() else number_chunk(values)
    if pa.types.is_decimal(kind):  # Through text, which rounds correctly and keeps long ids.
        texts = array.cast(pa.string())
        return number_chunk(_floats(texts)) if kind.scale else arrow_chunk(texts)
    if pa.types.is_boolean(kind):
        return _typed("boolean", _floats(array), Form("boolean"))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _typed("datetime", _microseconds(array), Form("datetime"))
    try:
        if not isinstance(kind, pa.BaseExtensionType):
            return arrow_chunk(array.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    as_text = Nested if pa.types.is_nested(kind) else str
    return DictionaryColumn.of([None if value is None else as_text(value) for value in array.to_pylist()])


def mask_of(flags: Raw) -> Mask:
    mask: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def _floats(array: Raw) -> Floats:
    """Straight from the buffers: `to_numpy` imports pandas wherever that is installed."""
    array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    valid, data = array.buffers()
    values = np.frombuffer(data, np.float64, len(array), 8 * array.offset)
    if not array.null_count:
        return values
    present = np.unpackbits(np.frombuffer(valid, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(present[array.offset :], values, np.nan)


def _microseconds(array: Raw) -> Floats:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if array.type.unit == "ns":
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    scale = {"s": 1e6, "ms": 1e3, "us": 1.0}[array.type.unit]
    return np.clip(_floats(array.cast(pa.int64())) * scale, EARLIEST, LATEST)


def _typed(type: ColumnType, values: Floats, form: Form) -> TypedColumn:
    return TypedColumn.of(type, values, form, lambda: DictionaryColumn.of(Column(type, values).cells()))


def _dictionary(array: Raw) -> DictionaryColumn:
    encoded = array.dictionary_encode()
    codes = np.nan_to_num(_floats(encoded.indices), nan=len(encoded.dictionary)).astype(np.int32)
    levels = encoded.dictionary
    if pa.types.is_dictionary(array.type):  # A file's dictionary may serve many batches.
        used = np.unique(codes)
        codes = np.searchsorted(used, codes).astype(np.int32)
        levels = levels.take(used[used < len(levels)])
    return DictionaryColumn(codes, levels.to_pylist() + [""] * bool(array.null_count))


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
    values = _floats(numbers)
    if np.count_nonzero(np.isfinite(values)) != len(values) - numbers.null_count:
        return None
    chunk = TypedColumn.of("number", values, DIGITS, partial(_dictionary, array))
    if texts is not array:
        starts, data = _buffers(texts)
    if chunk.format_counts:
        chunk.format_counts = _number_forms(chunk.format_counts[0], texts, values, mark, starts, data)
    chunk.format_counts += words
    return chunk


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
    values = _floats(pc.binary_replace_slice(texts, 2**30, 2**30, "e-2") if form.unit == "%" else texts)
    chunk = TypedColumn.of("number", values, form, partial(_dictionary, array))
    chunk.format_counts += words
    return None if np.isinf(values).any() else chunk


def _number_forms(
    whole: FormatCount, texts: Raw, values: Floats, mark: str, starts: Any, data: bytes
) -> list[FormatCount]:
    """What type inference needs to know of plain numbers, as `read_text` would find it."""
    if b"." in data:
        if any(pc.any(pc.match_substring_regex(part, _PROVES_MARK)).as_py() for part in (texts[:_SAMPLE], texts)):
            return [whole._replace(form=Form("number", mark))]
        marked = mask_of(pc.match_substring(texts, "."))
        count, row = int(marked.sum()), int(marked.argmax())
        ambiguous = FormatCount(Form("number", mark + "?"), count, row, texts[row].as_py().replace(".", mark))
        return [ambiguous, whole._replace(cells=whole.cells - count)] if count < whole.cells else [ambiguous]
    if b"e" in data or b"E" in data:
        return [whole._replace(form=NUMBER)]
    first_of_several = starts[:-1][(np.diff(starts) > 1) & ~np.isnan(values)]
    may_be_padded = b"+0" in data or (np.frombuffer(data, np.uint8)[first_of_several] == ord("0")).any()
    if may_be_padded and pc.any(pc.match_substring_regex(texts, r"^\+?0\d")).as_py():
        return [whole._replace(form=Form("number", "padded"))]
    return [whole._replace(form=Form("number", "long")) if (np.abs(values) >= EXACT_WHOLE).any() else whole]


def _iso_times(array: Raw) -> TypedColumn | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (times := _cast(array, kind)) is not None and not pc.any(pc.starts_with(array, "0000")).as_py():
            return TypedColumn.of(
                "datetime", _microseconds(times), Form("datetime", "ymd"), partial(_dictionary, array)
            )
    return None
