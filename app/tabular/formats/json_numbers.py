"""Long JSON arrays of numbers, parsed by simdjson straight into float64, with no Python object for each.

It only saves time: whatever it gives None for is read, or refused with its cause, by msgspec. That is every array on
a Python for which pysimdjson has no wheel, and is not installed.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from app.columns import Floats

try:
    import simdjson
except ImportError:
    simdjson = None  # type: ignore[assignment]

# A shorter text is read as quickly by msgspec.
MIN_BYTES = 512
# The parser takes several times its text in memory, so a longer array is parsed in pieces, which stay in the cache.
PIECE_BYTES = 2**18

# JSON has no NaN, so this number stands for null while the text is parsed.
_NULL = b" -1.25e308 "


def parse_numbers(text: bytes | bytearray, nested: bool = False) -> Floats | None:
    """An array of numbers, or where `nested` a matrix of arrays of one length. A null becomes NaN."""
    if simdjson is None or not text.startswith(b"[") or (not nested and text.find(b"[", 1) > 0):
        return None
    if nested or len(text) <= 2 * PIECE_BYTES:
        return _parse_whole(text, nested)
    parts: list[Floats] = []
    start = 1
    while start:
        comma = text.find(b",", start + PIECE_BYTES)
        piece = b"".join([b"[", text[start:comma], b"]"] if comma > 0 else [b"[", text[start:]])
        numbers = _parse_whole(piece, nested=False)
        # A comma with no number on one side leaves an empty piece.
        if numbers is None or (not len(numbers) and (parts or comma > 0)):
            return None
        parts.append(numbers)
        start = comma + 1
    return np.concatenate(parts)


def _parse_whole(text: bytes | bytearray, nested: bool) -> Floats | None:
    marked = text.replace(b"null", _NULL) if b"n" in text else text
    try:
        array = simdjson.Parser().parse(marked)
        assert isinstance(array, simdjson.Array)
        numbers: Floats = np.frombuffer(array.as_buffer(of_type="d"))
        if nested:
            # `as_buffer` flattens any nesting.
            (width,) = set(map(len, array))  # type: ignore[arg-type]
            if np.count_nonzero(np.frombuffer(text, np.uint8) == ord("[")) != len(array) + 1:
                return None
            numbers = numbers.reshape(len(array), width)
    except (TypeError, ValueError, RuntimeError):  # Not a number, not JSON, a whole number past 64 bits.
        return None
    if marked is not text:
        nulls = numbers == float(_NULL)
        if np.count_nonzero(nulls) * (len(_NULL) - len(b"null")) != len(marked) - len(text):
            return None
        numbers = np.where(nulls, np.nan, numbers)
    return numbers


def parse_rows_of_numbers(rows: bytes | memoryview, keys: Sequence[str]) -> Floats | None:
    """A matrix from `{"a":1,"b":2},{"a":3,"b":4}`: objects that have just these keys, in order, and only numbers.

    Each colon must end the very text that is due between two values. That text is overwritten with a comma and spaces,
    which leaves one flat array. It takes JSON with no spaces, or with one after each comma.
    """
    if simdjson is None or any(":" in key for key in keys):
        return None
    comma = b", " if b", " in bytes(rows[:MIN_BYTES]) else b","
    gaps = [b'%b"%b":' % (comma if place else b"}%b{" % comma, key.encode()) for place, key in enumerate(keys)]
    text = bytearray().join([b"}", comma, rows])
    if not text.startswith(gaps[0]) or not text.endswith(b"}") or len(text) < max(map(len, gaps)):
        return None
    colons = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(":"))
    count, left_over = divmod(len(colons), len(keys))
    if left_over:
        return None
    for gap, ends in zip(gaps, colons.reshape(count, -1).T, strict=True):
        # Item i of this view is the text from byte i on.
        windows: NDArray[np.void] = np.ndarray(len(text) - len(gap) + 1, f"V{len(gap)}", text, strides=(1,))
        starts = ends - (len(gap) - 1)
        if windows[starts].tobytes() != gap * count:
            return None
        windows[starts] = np.void(b",".ljust(len(gap)))
    text[0], text[-1] = b"[]"
    numbers = parse_numbers(text)
    return None if numbers is None or len(numbers) != len(colons) else numbers.reshape(count, -1)
