"""64-bit fingerprints of rows, to tell which rows of one table repeat rows of another.

They are stored, so the hash may never change.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from app.columns import Column, Floats, Mask

Fingerprints = NDArray[np.uint64]

# Among fewer or less distinct rows, a new row could repeat an old one by chance.
MIN_ROWS = 30
MIN_DISTINCT_SHARE = 0.95

_NAN = 0x7FF8000000000000
_MANY = 1000
_FILTER_SLOTS = 2**18


def hashes(column: Column) -> Fingerprints:
    """One number for each value, equal where the values are."""
    if column.type != "text":
        bits: Fingerprints = (column.values + 0.0).view(np.uint64)
        bits[np.isnan(column.values)] = _NAN
        return bits
    digests = b"".join([blake2b(level.encode(), digest_size=8).digest() for level in column.levels])
    return np.append(np.frombuffer(digests, "<u8"), np.uint64(_NAN)).take(column.values)


def fingerprints(columns: Iterable[Column], outcomes: Floats) -> Fingerprints:
    return combined(map(hashes, (Column("number", outcomes), *columns)), len(outcomes))


def combined(columns: Iterable[Fingerprints], count: int) -> Fingerprints:
    """h ← mix(h xor value), over the `hashes` of the outcome and then of each column."""
    hashed, shifted = np.zeros(count, np.uint64), np.empty(count, np.uint64)
    for column in columns:
        hashed ^= column
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            hashed ^= np.right_shift(hashed, np.uint64(33), out=shifted)
            hashed *= np.uint64(multiplier)
    return hashed


def identifying(hashed: Fingerprints) -> Fingerprints:
    """The fingerprints, sorted in place, where the rows are many and nearly all distinct; else none."""
    hashed.sort()
    distinct = 1 + np.count_nonzero(hashed[1:] != hashed[:-1])
    return hashed if len(hashed) >= MIN_ROWS and distinct >= MIN_DISTINCT_SHARE * len(hashed) else hashed[:0].copy()


def is_in_sorted(hashed: Fingerprints, known: Fingerprints) -> Mask:
    """`known` is sorted."""
    if len(hashed) > _MANY and 0 < len(known) <= _FILTER_SLOTS // 8:  # The low bits alone rule most of them out.
        taken, found = np.zeros(_FILTER_SLOTS, bool), np.zeros(len(hashed), bool)
        taken[known.view(np.int64) & (_FILTER_SLOTS - 1)] = True
        rows = np.flatnonzero(taken.take(hashed.view(np.int64) & (_FILTER_SLOTS - 1)))
        found[rows] = _search(hashed[rows], known)
        return found
    if len(known) and len(hashed) > _MANY:  # Few are found, as a rule, and searching in order is far quicker.
        fewer, more = sorted((np.sort(hashed), known), key=len)
        known = fewer[_search(fewer, more)]
    return _search(hashed, known) if len(known) else np.zeros(len(hashed), bool)


def _search(hashed: Fingerprints, known: Fingerprints) -> Mask:
    found: Mask = known[np.searchsorted(known, hashed).clip(max=len(known) - 1)] == hashed
    return found
