"""The types that a Parquet file declares, in its schema or in what pandas and DuckDB add to it."""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from app.columns import ColumnType
from app.tabular.types.arrow_arrays import floats_of
from app.tabular.types.chunks import Raw

_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_OLD_UNITS = {"A": "Y", "H": "h", "T": "m", "min": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def declared_types(file: pq.ParquetFile) -> dict[str, tuple[ColumnType | None, Callable[[Raw], Raw] | None]]:
    """Each field's type, and what turns its stored values into that type.

    Numbers have None, since whole ones that are too long for a float are kept as text.
    """
    schema = file.schema_arrow
    described = (schema.pandas_metadata or {}).get("columns", ())
    categories = {column.get("field_name") for column in described if column.get("pandas_type") == "categorical"}
    leaves = (file.schema.column(place) for place in range(len(file.schema)))
    intervals = {leaf.path for leaf in leaves if leaf.converted_type == "INTERVAL"}
    types: dict[str, tuple[ColumnType | None, Callable[[Raw], Raw] | None]] = {}
    for field in schema:
        extension, parameters = _extension(field)
        if extension == "pandas.period":
            types[field.name] = "datetime", partial(_period_starts, json.loads(parameters)["freq"])
        elif extension == "pandas.interval":
            types[field.name] = "text", partial(_interval_texts, json.loads(parameters)["closed"])
        elif field.name in intervals:
            types[field.name] = None, _interval_seconds
        else:
            types[field.name] = "text" if field.name in categories else _column_type(field.type), None
    return types


def range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores evenly spaced row labels as a range in the metadata, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    named = [index for index in indexes if isinstance(index, dict) and index.get("name") is not None]
    ranges = {str(index["name"]): range(index["start"], index["stop"], index["step"]) for index in named}
    # A program that filters a file may keep metadata that no longer describe it.
    return {name: labels for name, labels in ranges.items() if len(labels) == rows and name not in schema.names}


def _column_type(kind: pa.DataType) -> ColumnType | None:
    if pa.types.is_boolean(kind):
        return "boolean"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "datetime"
    is_number = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_duration, pa.types.is_null)
    return None if any(check(kind) for check in is_number) else "text"


def _extension(field: Any) -> tuple[str, bytes]:
    """An extension type's name and parameters. They are in the field's metadata unless pandas has registered it."""
    if isinstance(field.type, pa.ExtensionType):
        return field.type.extension_name, field.type.__arrow_ext_serialize__()
    metadata = field.metadata or {}
    return metadata.get(b"ARROW:extension:name", b"").decode(), metadata.get(b"ARROW:extension:metadata", b"")


def _storage(array: Raw) -> Raw:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def _period_starts(frequency: str, array: Raw) -> Raw:
    """A pandas period is stored as its number since 1970. Its frequency may name the month or day that ends it."""
    array = _storage(array)
    missing = np.isnan(floats_of(array))
    ordinals = np.array(array.fill_null(0).to_pylist(), np.int64)
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    unit = _OLD_UNITS.get(unit, unit)
    if unit in ("Y", "Q"):
        ordinals, unit = ordinals * (12 if unit == "Y" else 3) + _MONTHS.index(end or "DEC") - 11, "M"
    elif unit == "W":
        ordinals, unit = 7 * ordinals - 10 + _WEEKDAYS.index(end or "SUN"), "D"
    elif unit == "B":
        ordinals, unit = ordinals + 2 * ((ordinals + 3) // 5), "D"  # Weekdays, from a Thursday.
    return pa.array(ordinals.astype(f"datetime64[{unit}]").astype("datetime64[us]"), mask=missing)


def _interval_texts(closed: str, array: Raw) -> Raw:
    """As pandas prints an interval: (0, 1]."""
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
    bounds = _storage(array).to_pylist()
    return pa.array([ends and f"{opening}{ends['left']}, {ends['right']}{closing}" for ends in bounds], pa.string())


def _interval_seconds(array: Raw) -> Raw:
    """Parquet's INTERVAL is months, days and milliseconds. A month counts 30 days, as in SQL."""
    parts = np.frombuffer(b"".join(value or bytes(12) for value in array.to_pylist()), "<u4").reshape(-1, 3)
    seconds = (parts @ np.array([30 * 86_400_000.0, 86_400_000.0, 1.0])) / 1000
    return pa.array(seconds, mask=array.is_null().to_numpy(zero_copy_only=False))
