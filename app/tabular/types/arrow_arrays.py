"""An Arrow array's values as NumPy arrays."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import Floats, Mask
from app.tabular.types.cells import MISSING_WORDS, Form
from app.tabular.types.chunks import DictionaryColumn, FormatCount, Raw
from app.tabular.types.dates import EARLIEST, LATEST

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EMPTY = ["", *sorted(MISSING_WORDS)]


def mask_of(flags: Raw) -> Mask:
    mask: Mask = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def floats_of(array: Raw) -> Floats:
    """Straight from the buffers: `to_numpy` imports pandas wherever that is installed."""
    array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    valid, data = array.buffers()
    values = np.frombuffer(data, np.float64, len(array), 8 * array.offset)
    if not array.null_count:
        return values
    present = np.unpackbits(np.frombuffer(valid, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(present[array.offset :], values, np.nan)


def microseconds_of(array: Raw) -> Floats:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if array.type.unit == "ns":
        array = array.cast(pa.timestamp("us", array.type.tz), safe=False)
    scale = 1e6 / PER_SECOND[array.type.unit]
    return np.clip(floats_of(array.cast(pa.int64())) * scale, EARLIEST, LATEST)


def dictionary_of(array: Raw) -> DictionaryColumn:
    encoded = array.dictionary_encode()
    indices, levels = encoded.indices.cast(pa.int32()), encoded.dictionary
    indices = indices.fill_null(len(levels)) if indices.null_count else indices
    codes = np.frombuffer(indices.buffers()[1], np.int32, len(indices), 4 * indices.offset)
    if pa.types.is_dictionary(array.type):  # A file's dictionary may serve many batches.
        present = np.zeros(len(levels) + 1, bool)
        present[codes] = True
        used, codes = np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[codes]
        levels = levels.take(used[used < len(levels)])
    return DictionaryColumn(codes, levels.to_pylist() + [""] * bool(array.null_count))


def cast_or_none(texts: Raw, kind: Any) -> Raw | None:
    try:
        texts[:32].cast(kind)  # A cast goes on after a failure, and slowly.
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def bytes_of(texts: Raw) -> tuple[Any, bytes]:
    """Where each cell starts in the bytes of all the cells, and those bytes."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts - starts[0], data[starts[0] : starts[-1]].to_pybytes() if data else b""


def without_words(texts: Raw) -> tuple[Raw, list[FormatCount]]:
    """With null for each word for missing, and which those were."""
    missing = pc.is_in(texts, pa.array(_EMPTY))
    words = [FormatCount(Form("word", word), 1, 0, word) for word in texts.filter(missing).unique().to_pylist() if word]
    return pc.if_else(missing, pa.scalar(None, pa.string()), texts), words
