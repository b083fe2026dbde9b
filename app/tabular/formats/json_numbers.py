"""Long JSON arrays of numbers, parsed by simdjson straight into float64, with no Python object for each.

It only saves time: whatever it gives None for is read, or refused with its cause, by msgspec. That is every array on
a Python for which pysimdjson has no wheel, and is not installed.
"""

import numpy as np

from app.columns import Floats

try:
    import simdjson
except ImportError:
    simdjson = None  # type: ignore[assignment]

# A shorter text is read as quickly by msgspec.
MIN_BYTES = 512

# JSON has no NaN, so this number stands for null while the text is parsed.
_NULL = b" -1.25e308 "


def parse_numbers(text: bytes | bytearray, nested: bool = False) -> Floats | None:
    """An array of numbers, or where `nested` a matrix of arrays of one length. A null becomes NaN."""
    if simdjson is None or not text.startswith(b"[") or (not nested and text.find(b"[", 1) > 0):
        return None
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
