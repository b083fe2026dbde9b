"""A large reply that a worker keeps in a nameless temporary file, so that only the serving process has it in memory."""

import io
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import IO, Any


class SpooledBody:
    """It has a length and slices, as `bytes` do, and is pickled as those."""

    def __init__(self, pieces: Iterable[bytes | memoryview]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.writelines(pieces)
        self._size = self._file.seek(0, io.SEEK_END)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        start, stop, _ = part.indices(self._size)
        self._file.seek(start)
        return self._file.read(max(0, stop - start))

    def __bytes__(self) -> bytes:
        return self[:]

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self[:],)

    def copy_to(self, file: IO[bytes]) -> None:
        self._file.seek(0)
        shutil.copyfileobj(self._file, file)
