"""A column of decimals stored as small integers, which give back the very same floats.

Most columns hold counts, prices, measurements or whole seconds. Each value is then (base + k) / 10^exponent for an
integer k of one, two or four bytes, so the column takes at most half the room, and half the time to write and read.
This is the decimal encoding of ALP (Afroozeh et al., 2024), without its exceptions: a column with one is not packed.

The bytes are a header, every k as a little-endian integer with the least one for a missing value, and a zero where
that makes their length odd, which no other stored column's is.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from app.coded_column import CodedColumn
from app.columns import ColumnType, Floats

# The base, the exponent, the bytes of each k, and whether any value is missing.
_HEADER = struct.Struct("<dbB?5x")
# Those below zero are for times, which are in microseconds.
_EXPONENTS = np.array([-6, -3, *range(13)])
_SAMPLE = 64
# In a shorter column, packing would save less time than it takes.
MIN_PACKED = 1024
_POWERS = np.array([float(10**exponent) for exponent in range(10)])


def is_packed(data: bytes | memoryview) -> bool:
    return len(data) % 2 == 1


@np.errstate(all="ignore")
def packed(values: Floats, missing: NDArray[np.bool_]) -> bytes | None:
    """None unless every value comes back bit for bit."""
    if len(values) < MIN_PACKED or missing.all():
        return None
    has_missing = bool(missing.any())
    present = np.where(missing, values[missing.argmin()], values) if has_missing else values
    sample = present[:: len(present) // _SAMPLE]
    for _ in range(3):
        if (exponent := _least_exponent(sample)) is None:
            return None
        whole = present * 10.0**exponent
        np.rint(whole, out=whole)
        low, high = float(whole.min()), float(whole.max())
        size = next((size for size in (1, 2, 4) if high - low < 256**size - 2), None)
        if size is None or not max(-low, high) < 2**53:
            return None
        base = 0.0 if max(-low, high) < 256**size // 2 else low + (high - low) // 2
        codes = (whole - base if base else whole).astype(f"<i{size}")
        wrong = CodedColumn("number", codes, base, exponent).values.view(np.int64) != present.view(np.int64)
        if not wrong.any():
            if has_missing:
                codes[missing] = np.iinfo(codes.dtype).min
            padding = b"" if codes.nbytes % 2 else b"\0"
            return b"".join((_HEADER.pack(base, exponent, size, has_missing), codes.data, padding))
        sample = np.concatenate([sample, present[wrong][:_SAMPLE]])
    return None


@np.errstate(all="ignore")
def packed_quickly(columns: Sequence[Floats]) -> list[bytes | None]:
    """As `packed` for columns of one length, in a third of the time, as a request waits for it.

    Nothing is searched for: each k has four bytes, with as many decimals as fit, and no value may be missing.
    """
    values = np.concatenate(columns).reshape(len(columns), -1)
    largest = np.maximum(values.max(axis=1), -values.min(axis=1))
    exponents = _POWERS[1:].searchsorted((2**31 - 1) / largest)
    scales = _POWERS[exponents, None]
    whole = values * scales
    codes = np.rint(whole, out=whole).astype("<i4")
    whole[...] = codes
    whole /= scales
    exact = (whole.view(np.int64) == values.view(np.int64)).all(axis=1)
    return [
        b"".join((_HEADER.pack(0, exponent, 4, False), own.data, b"\0")) if is_exact else None
        for own, exponent, is_exact in zip(codes, exponents.tolist(), exact.tolist(), strict=True)
    ]


def as_floats(*parts: bytes) -> Floats:
    """Float64 bytes and columns from `packed_quickly`, end to end."""
    if not any(map(is_packed, parts)):
        return np.frombuffer(b"".join(parts), "<f8")
    counts = [(len(data) - _HEADER.size) // 4 if is_packed(data) else len(data) // 8 for data in parts]
    values = np.empty(sum(counts))
    for data, count, stop in zip(parts, counts, accumulate(counts), strict=True):
        if is_packed(data):
            column = unpacked(data, count)
            column.decoded(column.codes, values[stop - count : stop])
        else:
            values[stop - count : stop] = np.frombuffer(data, "<f8")
    return values


def unpacked(data: bytes | memoryview, count: int, kind: ColumnType = "number") -> CodedColumn:
    base, exponent, size, has_missing = _HEADER.unpack_from(data)
    return CodedColumn(kind, np.frombuffer(data, f"<i{size}", count, _HEADER.size), base, exponent, has_missing)


def _least_exponent(sample: Floats) -> int | None:
    """The fewest decimals that these values need. An integer has no −0."""
    up, down = (10.0 ** np.maximum(sign * _EXPONENTS, 0)[:, None] for sign in (1, -1))
    again = (np.rint(sample * up / down) + 0.0) * down / up
    fits = (again.view(np.int64) == sample.view(np.int64)).all(axis=1)
    return int(_EXPONENTS[fits.argmax()]) if fits.any() else None
