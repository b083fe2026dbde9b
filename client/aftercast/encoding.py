"""Python's values as paths, queries and JSON."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from urllib.parse import quote, urlencode

from aftercast.errors import AftercastError

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]*")


def name_in_path(name: str) -> str:
    """The service unescapes a path before it routes it, so a slash in a name would reach another route."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    if not name or "/" in name:
        raise AftercastError(422, "bad_name", f"{name!r} is not a name. A name has letters, digits, _, . and -.")
    return id_in_path(name)


def id_in_path(id: str | int) -> str:
    """Left as they are, the dots of an id such as `..` would be resolved as a path's."""
    if id == "":
        raise ValueError("An id can't be empty.")
    return quote(str(id), safe="", errors="replace").replace(".", "%2E")


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is None is left to the service's default."""
    return {name: value for name, value in options.items() if value is not None}


def query_string(options: Mapping[str, Any]) -> str:
    """A list repeats its option, and a mapping such as `types` gives one `key:value` for each entry."""
    pairs = []
    for name, value in given(options).items():
        if isinstance(value, Mapping):
            pairs += [(name, f"{key}:{_word(each)}") for key, each in value.items()]
        elif isinstance(value, Iterable) and not isinstance(value, str):
            pairs += [(name, _word(each)) for each in value]
        else:
            pairs.append((name, _word(value)))
    return urlencode(pairs)


def _word(value: object) -> str:
    value = plain(value)
    return value if isinstance(value, str) else json.dumps(value)


def plain(value: Any) -> Any:
    """A value in JSON's types. NaN, NaT and pandas' NA are missing, and infinity is left for the service to refuse."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(float(value))
    if value is None or isinstance(value, str | int):
        return value
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else plain(float(value))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if type(value).__name__ == "Period":
        return plain(value.start_time)
    if type(value).__name__ in ("UUID", "Interval"):
        return str(value)
    if isinstance(value, Enum):
        return plain(value.value)
    if type(value).__module__ == "numpy":
        # At finer units than microseconds, NumPy gives times as integers.
        return plain((value.astype(f"{value.dtype.kind}8[us]") if value.dtype.kind in "Mm" else value).tolist())
    if hasattr(value, "to_pylist"):
        return plain(value.to_pylist())
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        return [plain(each) for each in value]
    raise TypeError(f"A value of type {type(value).__name__} can't be sent. Give a number, text, boolean or time.")


_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=plain).encode


def to_json(value: object) -> bytes:
    try:
        return _encode(value).encode()
    except ValueError:  # A float that is not finite. Looking for one first would slow every other request.
        return _encode(plain(value)).encode()
