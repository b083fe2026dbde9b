"""JSON bodies, held to the limit on nesting."""

import codecs
import json
import re
from collections import Counter
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.errors import Invalid, quoted
from app.settings import Settings

_decode = msgspec.json.Decoder().decode
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_COLUMNS_START = re.compile(rb'"columns"\s*:\s*\{')
_FIRST_ROW_START = re.compile(rb"\[\s*\{")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def decode_json(body: bytes, settings: Settings) -> Any:
    """Any JSON body as Python values, with whole numbers exact."""
    try:
        if body.startswith(_BYTE_ORDER_MARKS):
            body = body.decode(json.detect_encoding(body)).encode()
        value = _decode(body)
    except RecursionError:
        raise too_deep(settings) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Invalid(
            "bad_json", f"The body is not valid JSON: {error}. Numbers must be finite; a missing value is null."
        ) from None
    brackets = body.count(b"{") + body.count(b"[")
    if brackets > settings.max_nesting:
        check_nesting(body, brackets, value.get("rows") if type(value) is dict else value, settings)
    return value


def check_nesting(text: bytes, brackets: int, rows: Any, settings: Settings) -> None:
    """Refuses valid JSON that nests too deep. `rows`, a list in it, spares a flat table the scan."""
    if type(rows) is list and brackets - len(rows) < settings.max_nesting and set(map(type, rows)) == {dict}:
        return
    if _depths(_brackets(text)).max(initial=0) > settings.max_nesting:
        raise too_deep(settings)


def check_names_once(body: bytes, table: list[Any] | dict[str, Any]) -> None:
    """Refuses a name that stands twice in `columns` or in the first row, where msgspec keeps the last unseen."""
    start = (_COLUMNS_START if isinstance(table, dict) else _FIRST_ROW_START).search(body)
    if not start:
        return
    end = None if isinstance(table, dict) else start.end() + 2**16
    # The slower decoder is needed only where more names are written than were decoded.
    first = table if isinstance(table, dict) else table[0] if table else None
    text = body[start.end() - 1 : end]
    written = text if isinstance(table, dict) else text.partition(b"}")[0]
    if not isinstance(first, dict) or written.count(b'":') <= len(first):
        return
    try:
        pairs, _ = json.JSONDecoder(object_pairs_hook=list).raw_decode(text.decode(errors="replace"))
    except ValueError:
        return
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise repeated_column(name)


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
