"""Chunks that wait for the end of their file, in memory and then on disk."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

T = TypeVar("T")

MEMORY_BYTES = 160 * 2**20


class Spool(Generic[T]):
    """The file has no name, so nothing is left of it however the process ends, and nobody else can write to it."""

    def __init__(self) -> None:
        self._held: list[T] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._written = 0

    def append(self, item: T, size: int) -> None:
        self._size += size
        if self._size <= MEMORY_BYTES:
            self._held.append(item)
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # Once the table is known to be large, memory is better spent on reading it.
        for waiting in (*self._held, item):
            pickle.dump(waiting, self._file, pickle.HIGHEST_PROTOCOL)
            self._written += 1
        self._held.clear()

    def __iter__(self) -> Iterator[T]:
        yield from self._held
        if self._file:
            self._file.seek(0)
            for _ in range(self._written):
                yield pickle.load(self._file)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._held, self._size, self._file, self._written = [], 0, None, 0
