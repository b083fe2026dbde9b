"""Arrow arrays of every type as column chunks."""

import re
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import OFFSETS, Column, ColumnType, Floats
from app.errors import Invalid
from app.tabular.types.arrow_arrays import PER_SECOND, dictionary_of, floats_of, microseconds_of
from app.tabular.types.arrow_text import text_chunk
from app.tabular.types.cells import DIGITS, EXACT_WHOLE, NUMBER, Form, Nested
from app.tabular.types.chunks import (
    ColumnChunk,
    DictionaryColumn,
    Raw,
    TypedColumn,
    number_chunk,
)
from app.time_zones import time_zone


def arrow_chunk(array: Raw) -> ColumnChunk:
    array = pa.array(array, pa.string()) if isinstance(array, list) else array
    kind = array.type
    if pa.types.is_dictionary(kind):
        if pa.types.is_string(kind.value_type):
            return dictionary_of(array)
        if kind.value_type not in (pa.binary(), pa.large_binary(), pa.large_string()):
            return arrow_chunk(array.dictionary_decode())
        encoded = dictionary_of(array)  # Decoding would copy a long text at each use.
        return DictionaryColumn(encoded.codes, list(map(_text, encoded.distinct)))
    if pa.types.is_string(kind):
        return text_chunk(array)
    if kind in (pa.float16(), pa.float32()):
        return number_chunk(_shortest_decimals(floats_of(array), np.dtype(f"float{kind.bit_width}")))
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return number_chunk(floats_of(array))
    if pa.types.is_duration(kind):
        return number_chunk(floats_of(array.cast(pa.int64())) / PER_SECOND[kind.unit])
    if pa.types.is_time(kind):
        return dictionary_of(pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", ""))
    if pa.types.is_integer(kind):
        values = floats_of(array)
        return dictionary_of(array) if (np.abs(values) >= EXACT_WHOLE).any() else number_chunk(values)
    if pa.types.is_decimal(kind):
        return _decimals(array.cast(pa.string()))
    if pa.types.is_boolean(kind):
        return _typed("boolean", floats_of(array), Form("boolean"))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _typed(
            "datetime", microseconds_of(array), Form("datetime", zone=declared_zone(getattr(kind, "tz", None)))
        )
    try:
        if not isinstance(kind, pa.BaseExtensionType):
            return arrow_chunk(array.cast(pa.string()))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        pass
    as_text = Nested if pa.types.is_nested(getattr(kind, "storage_type", kind)) else _text
    return DictionaryColumn.of([None if value is None else as_text(value) for value in array.to_pylist()])


def declared_zone(tz: str | None) -> str:
    """Arrow's zone is an IANA name or a fixed offset such as +01:00. Many programs write UTC for any instant."""
    if tz is None or re.fullmatch(r"(?i)(etc/)?(utc|gmt|z)?([-+][0:]+)?", tz):
        return ""
    try:
        return time_zone(tz).key
    except Invalid:
        return OFFSETS


def _shortest_decimals(values: Floats, dtype: np.dtype[Any]) -> Floats:
    """Floats of a narrow type as the decimals that they print as, so that a float32 0.1 is the 0.1 of other files.

    At most one multiple of the power of ten just above a float's spacing rounds to it. Else one of the next does,
    except for some powers of two, which stay exact.
    """
    limits = np.finfo(dtype)
    with np.errstate(all="ignore"):
        narrow = values.astype(dtype)
        spacings = 2.0 ** (np.maximum(np.arange(2048) - 1023, limits.minexp) - limits.nmant)  # by a float64's exponent
        scales = 10.0 ** np.clip(np.floor(-np.log10(spacings)), 0, 60)
        scale = scales[(values.view(np.int64) >> 52) & 2047]
        short = np.rint(values * scale) / scale
        longer = np.flatnonzero(short.astype(dtype) != narrow)
        scale = 10 * scale[longer]
        next_best = np.rint(values[longer] * scale) / scale
        short[longer] = np.where(next_best.astype(dtype) == narrow[longer], next_best, values[longer])
    return short  # type: ignore[no-any-return]


def _decimals(texts: Raw) -> TypedColumn:
    """Through text, which rounds correctly, and keeps every digit of a key."""
    values = floats_of(texts)
    form = DIGITS
    if (np.abs(values) >= EXACT_WHOLE).any():
        form = NUMBER if pc.any(pc.match_substring_regex(texts, r"\.\d*[1-9]")).as_py() else Form("number", "long")
    elif (values != np.trunc(values)).sum() > texts.null_count:
        form = NUMBER
    trimmed = partial(pc.replace_substring_regex, texts, r"(?:\.0*|(\.\d*[1-9])0+)$|^(0)E.*", r"\1\2")
    return TypedColumn.of("number", values, form, lambda: dictionary_of(trimmed()))


def _typed(type: ColumnType, values: Floats, form: Form) -> TypedColumn:
    return TypedColumn.of(type, values, form, lambda: DictionaryColumn.of(Column(type, values).cells()))


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
