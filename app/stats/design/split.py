"""Which rows are held out, and which fold each is in, worked out for any chunk without seeing the others.

Stored models name their held-out rows by these rules, so the shuffle must never change.
"""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from app.columns import Ints, Mask

_ROUNDS = 4
_KEPT_WHOLE = 2**20


@dataclass(frozen=True)
class Split:
    """`held` of the first `rows` rows are held out: the last ones, or the first of a seeded shuffle.

    Where whole clusters are held out, `bits` has one bit for each row instead, set for those that are.
    """

    rows: int = 0
    held: int = 0
    seed: int = 0
    kind: Literal["random", "last"] = "random"
    bits: bytes | None = None

    def held_out(self, first_row: int, count: int) -> Mask:
        """Rows appended after the split was made are not held out."""
        mask = np.zeros(count, dtype=bool)
        known = min(count, self.rows - first_row)
        if self.held and known > 0:
            mask[:known] = _held_out(self, first_row, known)
        return mask


@lru_cache(maxsize=64)
def _held_out(split: Split, first_row: int, count: int) -> Mask:
    rows = np.arange(first_row, first_row + count)
    if split.bits is not None:
        packed = np.frombuffer(split.bits, np.uint8)[first_row // 8 : (first_row + count) // 8 + 1]
        return np.unpackbits(packed)[first_row % 8 :][:count].astype(bool)
    if split.kind == "last":
        return rows >= split.rows - split.held
    return shuffled(rows, split.rows, split.seed) < split.held


def shuffled(rows: Ints, count: int, seed: int) -> Ints:
    """The place of each row in a seeded permutation of 0..count − 1."""
    return _whole_shuffle(count, seed)[rows] if count <= _KEPT_WHOLE else _places(rows, count, seed)


@lru_cache(maxsize=4)
def _whole_shuffle(count: int, seed: int) -> Ints:
    return _places(np.arange(count), count, seed)


def _places(rows: Ints, count: int, seed: int) -> Ints:
    """Scrambles row numbers as integers of b bits.

    Multiplying by an odd number and folding the high bits onto the low ones both permute those integers.
    A row that lands past the end goes round again, which keeps the whole a permutation.
    """
    bits = max((count - 1).bit_length(), 8)
    keys = np.frombuffer(hashlib.sha512(str(seed).encode()).digest(), dtype="<u8").reshape(_ROUNDS, 2)

    def scrambled(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
        for factor, offset in keys:
            values *= factor | np.uint64(1)
            values += offset
            values &= np.uint64(2**bits - 1)
            values ^= values >> np.uint64(bits // 2)
        return values

    places = scrambled(rows.astype(np.uint64))
    past = np.flatnonzero(places >= count)
    while len(past):
        places[past] = again = scrambled(places[past])
        past = past[again >= count]
    return places.astype(np.int64)


def evenly_sampled(rows: Ints, share: float) -> Mask:
    """About this share of the rows, spread by the golden ratio so that no period in the data lines up with it."""
    if share >= 1:
        return np.ones(len(rows), dtype=bool)
    return rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) < np.uint64(share * 2**64)
