"""An Arrow array's values as NumPy arrays."""

import numpy as np
import pyarrow as pa

from app.columns import Floats, Mask
from app.tabular.types.chunks import (
    DictionaryColumn,
    Raw,
)
from app.tabular.types.dates import EARLIEST, LATEST

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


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
    codes = np.nan_to_num(floats_of(encoded.indices), nan=len(encoded.dictionary)).astype(np.int32)
    levels = encoded.dictionary
    if pa.types.is_dictionary(array.type):  # A file's dictionary may serve many batches.
        used = np.unique(codes)
        codes = np.searchsorted(used, codes).astype(np.int32)
        levels = levels.take(used[used < len(levels)])
    return DictionaryColumn(codes, levels.to_pylist() + [""] * bool(array.null_count))
