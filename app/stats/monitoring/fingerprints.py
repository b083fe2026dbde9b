"""64-bit fingerprints of rows, to tell which rows of one table repeat rows of another.

They are stored, so the hash may never change.
"""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from app.columns import Column, Floats, Mask

Prints = NDArray[np.uint64]

# Among fewer or less distinct rows, a new row could repeat an old one by chance.
MIN_ROWS = 30
MIN_DISTINCT_SHARE = 0.95

_NAN = 0x7FF8000000000000


def hashes(column: Column) -> Prints:
    """One number for each value, equal where the values are."""
    if column.type != "text":
        return np.where(np.isnan(column.values), np.uint64(_NAN), (column.values + 0.0).view(np.uint64))
    digests = b"".join([blake2b(level.encode(), digest_size=8).digest() for level in column.levels])
    return np.append(np.frombuffer(digests, "<u8"), np.uint64(_NAN)).take(column.values)


def fingerprints(columns: Iterable[Column], outcomes: Floats) -> Prints:
    """h ← mix(h xor value), over the outcome and then each column."""
    prints = np.zeros(len(outcomes), np.uint64)
    for column in (Column("number", outcomes), *columns):
        prints ^= hashes(column)
        for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
            prints ^= prints >> 33
            prints *= np.uint64(multiplier)
    return prints


def telling(prints: Prints) -> Prints:
    """The prints, sorted in place, where the rows are many and nearly all distinct; else none."""
    prints.sort()
    distinct = 1 + np.count_nonzero(prints[1:] != prints[:-1])
    return prints if len(prints) >= MIN_ROWS and distinct >= MIN_DISTINCT_SHARE * len(prints) else prints[:0].copy()


def among(prints: Prints, known: Prints) -> Mask:
    """`known` is sorted, and not empty."""
    found: Mask = known[np.searchsorted(known, prints).clip(max=len(known) - 1)] == prints
    return found
