"""Arrow columns as pieces. The plain ones, which are most of any large file, are converted whole."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.stats.columns import Column, ColumnType, Floats, Mask
from app.tabular.batches import Clean, Piece, Raw, Sighting, Spelt, number_piece
from app.tabular.dates import EARLIEST, LATEST
from app.tabular.spelling import DIGITS, EXACT_WHOLE, MISSING_WORDS, NUMBER, Form, Nested

_PROBE = 32
_EMPTY = pa.array(["", *sorted(MISSING_WORDS)])
_NULL = pa.scalar(None, pa.string())
# Once the mark is a point: a number whose mark can't be one that groups thousands.
_PROVES_MARK = r"^[-+]?(0\d*|\d{4,})?\.|\.(\d{0,2}|\d{4,})$|\..*[eE]"


def arrow_piece(array: Raw) -> Piece:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _spelt(array) if pa.types.is_string(kind.value_type) else arrow_piece(array.dictionary_decode())
    if pa.types.is_string(kind):
        return _plain_numbers(array) or _iso_times(array) or _spelt(array)
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return number_piece(_floats(array))
    if pa.types.is_integer(kind):
        values = _floats(array)
        return _spelt(array) if (np.abs(values) >= EXACT_WHOLE).any() else number_piece(values)
    if pa.types.is_decimal(kind):  # Through text, which rounds correctly and keeps long ids.
        texts = array.cast(pa.string())
        return number_piece(_floats(texts)) if kind.scale else arrow_piece(texts)
    if pa.types.is_boolean(kind):
        return _typed("boolean", _floats(array), Form("boolean"))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _typed("datetime", _microseconds(array), Form("datetime"))
    try:
        if not isinstance(kind, pa.BaseExtensionType):
            return arrow_piece(array.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    as_text = Nested if pa.types.is_nested(kind) else str
    return Spelt.of([None if value is None else as_text(value) for value in array.to_pylist()])


def mask_of(flags: Raw) -> Mask:
    mask: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def _floats(array: Raw) -> Floats:
    values: Floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values


def _microseconds(array: Raw) -> Floats:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if array.type.unit == "ns":
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    scale = {"s": 1e6, "ms": 1e3, "us": 1.0}[array.type.unit]
    return np.clip(_floats(array.cast(pa.int64())) * scale, EARLIEST, LATEST)


def _typed(type: ColumnType, values: Floats, form: Form) -> Clean:
    return Clean.of(type, values, form, lambda: Spelt.of(Column(type, values).cells()))


def _spelt(array: Raw) -> Spelt:
    encoded = array.dictionary_encode()
    codes = encoded.indices.cast(pa.int32()).fill_null(len(encoded.dictionary)).to_numpy()
    if not pa.types.is_dictionary(array.type):
        return Spelt(codes, encoded.dictionary.to_pylist() + [None] * bool(array.null_count))
    used, codes = np.unique(codes, return_inverse=True)  # A file's dictionary may serve many batches.
    levels = encoded.dictionary.take(used[used < len(encoded.dictionary)]).to_pylist()
    return Spelt(codes, levels + [None] * (len(used) - len(levels)))


def _cast(texts: Raw, kind: Any) -> Raw | None:
    try:
        texts[:_PROBE].cast(kind)  # A cast goes on after a failure, and slowly.
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def _buffers(texts: Raw) -> tuple[Any, bytes]:
    """Where each cell starts in the bytes of all the cells, and those bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts - starts[0], data[starts[0] : starts[-1]].to_pybytes() if data else b""


def _plain_numbers(array: Raw) -> Clean | None:
    """Numbers with one decimal mark and no other adornment, among missing cells."""
    texts, (starts, data), words = array, _buffers(array), []
    mark = "," if b"," in data else "."
    if mark == "," and b"." in data:
        return None
    if b" " in data:
        texts = pc.ascii_trim_whitespace(texts)
    if b" " in data or b"N" in data or b"n" in data:
        missing = pc.is_in(texts, _EMPTY)
        words = [
            Sighting(Form("word", word), 1, 0, word) for word in texts.filter(missing).unique().to_pylist() if word
        ]
        texts = pc.if_else(missing, _NULL, texts)
    if mark == ",":
        texts = pc.replace_substring(texts, ",", ".")
    numbers = _cast(texts, pa.float64())
    if numbers is None:
        return None
    values = _floats(numbers)
    if np.count_nonzero(np.isfinite(values)) != len(values) - numbers.null_count:
        return None
    clean = Clean.of("number", values, DIGITS, partial(_spelt, array))
    if texts is not array:
        starts, data = _buffers(texts)
    if clean.sightings:
        clean.sightings = _number_forms(clean.sightings[0], texts, values, mark, starts, data)
    clean.sightings += words
    return clean


def _number_forms(whole: Sighting, texts: Raw, values: Floats, mark: str, starts: Any, data: bytes) -> list[Sighting]:
    """What a column's judgement needs to know of plain numbers, as `read_text` would find it."""
    if b"." in data:
        if any(pc.any(pc.match_substring_regex(part, _PROVES_MARK)).as_py() for part in (texts[:_PROBE], texts)):
            return [whole._replace(form=Form("number", mark))]
        marked = mask_of(pc.match_substring(texts, "."))
        count, row = int(marked.sum()), int(marked.argmax())
        doubtful = Sighting(Form("number", mark + "?"), count, row, texts[row].as_py().replace(".", mark))
        return [doubtful, whole._replace(cells=whole.cells - count)] if count < whole.cells else [doubtful]
    if b"e" in data or b"E" in data:
        return [whole._replace(form=NUMBER)]
    first_of_several = starts[:-1][(np.diff(starts) > 1) & ~np.isnan(values)]
    may_be_padded = b"+0" in data or (np.frombuffer(data, np.uint8)[first_of_several] == ord("0")).any()
    if may_be_padded and pc.any(pc.match_substring_regex(texts, r"^\+?0\d")).as_py():
        return [whole._replace(form=Form("number", "padded"))]
    return [whole._replace(form=Form("number", "long")) if (np.abs(values) >= EXACT_WHOLE).any() else whole]


def _iso_times(array: Raw) -> Clean | None:
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if (times := _cast(array, kind)) is not None:
            return Clean.of("datetime", _microseconds(times), Form("datetime", "ymd"), partial(_spelt, array))
    return None
