"""JSON bodies: decoding, the envelope of a table, and the checks for deep nesting and repeated keys."""

import codecs
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.errors import Invalid, quoted
from app.settings import Settings
from app.tabular.types.cells import loses_digits

_decode = msgspec.json.Decoder().decode
_LONG_DECIMAL = re.compile(rb"\.0(?<=\d{16}\.0)")
_SHORT, _SLICE = 2**12, 2**17
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def _exact_number(text: str) -> float | int:
    whole, _, fraction = text.partition(".")
    if math.isinf(value := float(text)):
        raise ValueError("Number out of range")
    return int(whole) if fraction and not fraction.strip("0") and loses_digits(whole) else value


def decoder_for(text: bytes) -> Callable[[bytes], Any]:
    """A whole number stays exact also as a DECIMAL column writes it: `123.00`. Few texts need that slower decoder."""
    return msgspec.json.Decoder(float_hook=_exact_number).decode if _LONG_DECIMAL.search(text) else _decode


def decode_json(body: bytes, settings: Settings) -> Any:
    """Any JSON body as Python values, with whole numbers exact."""
    try:
        value = decoder_for(body)(body.removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise too_deep(settings) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Invalid(
            "bad_json", f"The body is not valid JSON: {error}. Numbers must be finite; a missing value is null."
        ) from None
    check_nesting(body, value.get("rows") if type(value) is dict else value, settings)
    return value


def decode_table(body: bytes, settings: Settings) -> tuple[list[Any] | dict[str, Any], dict[str, Any]]:
    """A JSON table's list of rows or dict of columns, and the options that stand beside it."""
    document = decode_json(body, settings)
    if type(document) is dict and _is_by_label(document):
        check_unique_keys(body, len(document) + sum(map(len, document.values())))
        return {name: list(cells.values()) for name, cells in document.items()}, {}
    options, keys = (document, len(document)) if type(document) is dict else ({"rows": document}, 0)
    key, other, expected = ("rows", "columns", list) if "rows" in options else ("columns", "rows", dict)
    table: Any = options.pop(key, None)
    if type(table) is not expected or other in options:
        detail = 'A JSON table is {"rows": [{"x": 1}, ...]}, a bare list of rows, or {"columns": {"x": [1, ...]}}.'
        raise Invalid("bad_table", f"{detail} A single row goes in a list too.")
    objects = [*(table if expected is list else [table]), *options.values()]
    check_unique_keys(body, keys + sum([len(each) for each in objects if type(each) is dict]))
    return table, options


def _is_by_label(document: dict[str, Any]) -> bool:
    """Whether it is pandas' default JSON: for each column, an object of its values by the same row labels."""
    if "rows" in document or "columns" in document or set(map(type, document.values())) != {dict}:
        return False
    return len(set(map(tuple, document.values()))) == 1


def check_nesting(text: bytes, rows: Any, settings: Settings) -> None:
    """Refuses valid JSON that nests too deep. `rows`, a list in it, spares a flat table the scan."""
    if len(text) < _SHORT:
        brackets = text.count(b"{") + text.count(b"[")
    else:  # The two differ in one bit.
        brackets = sum(int(np.count_nonzero(part | 0x20 == ord("{"))) for part in _slices(text))
    if brackets <= settings.max_nesting:
        return
    if type(rows) is list and brackets - len(rows) < settings.max_nesting and set(map(type, rows)) == {dict}:
        return
    if _depths(_brackets(text)).max(initial=0) > settings.max_nesting:
        raise too_deep(settings)


def check_unique_keys(text: bytes, decoded_keys: int) -> None:
    """Refuses valid JSON in which an object has a key twice, of which msgspec silently keeps the last."""
    if may_repeat_keys(text, decoded_keys):
        json.loads(text, object_pairs_hook=lambda pairs: check_unique([key for key, _ in pairs]), parse_int=len)


def may_repeat_keys(text: bytes, decoded_keys: int) -> bool:
    """Whether more colons follow a quote or white space, as each key's does, than keys were decoded."""
    if len(text) < _SHORT:
        return text.count(b":") > decoded_keys and text.translate(None, b" \t\r\n").count(b'":') > decoded_keys
    colons = sum(
        np.count_nonzero((part[1:] == ord(":")) & (part[:-1] <= ord('"'))) for part in _slices(text, overlap=1)
    )
    return bool(colons > decoded_keys)


def _slices(text: bytes, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    """The bytes in parts that fit the processor's cache, where NumPy scans them several times as fast as `count`."""
    data = np.frombuffer(text, np.uint8)
    return (data[start : start + _SLICE + overlap] for start in range(0, len(data), _SLICE))


def check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise repeated_column(Counter(names).most_common(1)[0][0])


def repeated_column(name: str) -> Invalid:
    return Invalid("repeated_column", f"The column name {quoted(name)} stands twice. Rename one of them.")


def too_deep(settings: Settings) -> Invalid:
    return Invalid("too_deep", f"The nesting of the JSON is past {settings.limit('max_nesting')}. Flatten it.")


def rows_in(body: bytes) -> int:
    """How many objects stand where a table has its rows, without the memory that decoding them takes."""
    brackets = _brackets(body)
    at_row_depth = _depths(brackets) == (2 if brackets.startswith(b"[") else 3)
    return int(np.count_nonzero(at_row_depth & (np.frombuffer(brackets, np.uint8) == ord("{"))))


def _brackets(text: bytes) -> bytes:
    """The brackets that stand outside strings."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    return re.sub(rb'"[^"]*"?', b"", marks.replace(b'""', b""))


def _depths(brackets: bytes) -> NDArray[np.int8]:
    # A depth moves by one, so it passes the limit (at most 100) before a byte overflows.
    return np.frombuffer(brackets.translate(_STEPS), np.int8).cumsum(dtype=np.int8)
