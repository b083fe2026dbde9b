"""A table as the statistics see it: something to map a function over, chunk by chunk."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

from app.columns import Frame

T = TypeVar("T")

_CELLS_KEPT = 1_000_000


class Rows(Protocol):
    """A table that may be too large for memory. Each `map` is a full pass over it."""

    @property
    def count(self) -> int: ...

    def map(self, function: Callable[[int, Frame], T], columns: Sequence[str], threaded: bool = False) -> Iterator[T]:
        """`function(first_row, frame)` for each chunk, in order. The function and its results must pickle.

        `threaded` allows two chunks at once, for a function that takes little memory and needs no BLAS threads.
        """


@dataclass(frozen=True)
class FrameRows:
    """A table in memory."""

    frame: Frame
    chunk_rows: int = 65_536

    @property
    def count(self) -> int:
        return length(self.frame)

    def map(self, function: Callable[[int, Frame], T], columns: Sequence[str], threaded: bool = False) -> Iterator[T]:
        for first in range(0, self.count, self.chunk_rows):
            yield function(first, {name: self.frame[name][first : first + self.chunk_rows] for name in columns})


class CachedRows:
    """A small table's chunks, read once for all the passes of a fit."""

    def __init__(self, rows: Rows, columns: Sequence[str]) -> None:
        self.count = rows.count
        self.chunks = list(rows.map(_chunk, columns))

    def map(self, function: Callable[[int, Frame], T], columns: Sequence[str], threaded: bool = False) -> Iterator[T]:
        return (function(first, {name: frame[name] for name in columns}) for first, frame in self.chunks)


def cached_if_small(rows: Rows, columns: Sequence[str]) -> Rows:
    return CachedRows(rows, columns) if rows.count * len(columns) <= _CELLS_KEPT else rows


class ProgressRows:
    """Reports progress after each chunk. The number of passes is not known ahead, so each does a third of the rest."""

    def __init__(self, rows: Rows, progress: Callable[[float], None]) -> None:
        self.rows = rows
        self.count = rows.count
        self.progress = progress
        self.rows_read = 0

    def map(self, function: Callable[[int, Frame], T], columns: Sequence[str], threaded: bool = False) -> Iterator[T]:
        for count, result in self.rows.map(partial(_counted, function), columns, threaded):
            self.rows_read += count
            self.report()
            yield result

    def report(self) -> None:
        self.progress(0.99 * (1 - math.pow(2 / 3, self.rows_read / max(self.count, 1))))


def length(frame: Frame) -> int:
    return len(next(iter(frame.values()), ()))


def total(parts: Iterable[T]) -> T:
    """The reduce of a map and reduce: `+`, place by place in tuples and key by key in dicts. None adds nothing."""
    result: T = reduce(_add, parts, None)
    return result


def _add(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        sums = map(_add, left, right)
        return type(left)(*sums) if hasattr(left, "_fields") else tuple(sums)
    if isinstance(left, dict):
        return left | {key: _add(left.get(key), value) for key, value in right.items()}
    return left | right if isinstance(left, set) else left + right


def _chunk(first_row: int, frame: Frame) -> tuple[int, Frame]:
    return first_row, frame


def _counted(function: Callable[[int, Frame], T], first_row: int, frame: Frame) -> tuple[int, T]:
    return length(frame), function(first_row, frame)
