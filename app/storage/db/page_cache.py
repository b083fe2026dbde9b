"""Keeps sustained bulk predictions from filling the system's page cache with SQLite's file.

Large requests can add 100 MB a second, most of which is not read soon. Left in the cache, it crowds out what is read.
And each page takes new memory, which a virtual machine must first get from its host: that doubles a commit's time.
"""

import math
import os
import sys
from contextlib import suppress
from time import monotonic

# The file grows at checkpoints, so its rate is judged over at least this much growth.
STEP_BYTES = 8 * 2**20
# What is written more slowly stays cached.
MIN_BYTES_PER_SECOND = 16 * 2**20
# So does the end of the file, for the monitor, the summaries and prompt actuals.
KEPT_BYTES = 32 * 2**20


class PageCacheLimit:
    def __init__(self, path: str) -> None:
        self._path, self._descriptor = path, -1
        self._size, self._measured_at, self._cached_from = 0, -math.inf, 0

    def apply(self) -> None:
        """Called before each large commit. It is only advice to the system, which never drops what is not on disk."""
        if sys.platform != "linux":
            return
        with suppress(OSError):
            file, moment = os.stat(self._path), monotonic()
            if (grown := file.st_size - self._size) < STEP_BYTES:
                return
            if grown < MIN_BYTES_PER_SECOND * (moment - self._measured_at):
                self._cached_from = file.st_size
            elif (length := file.st_size - KEPT_BYTES - self._cached_from) > 0:
                os.posix_fadvise(self._sqlite_descriptor(file), self._cached_from, length, os.POSIX_FADV_DONTNEED)
                self._cached_from += length
            self._size, self._measured_at = file.st_size, moment

    def _sqlite_descriptor(self, file: os.stat_result) -> int:
        """One that SQLite has open. Closing one of our own would drop all of this process's locks on the file."""
        if not _is_of(self._descriptor, file):
            self._descriptor = next((each for each in map(int, os.listdir("/proc/self/fd")) if _is_of(each, file)), -1)
        return self._descriptor


def _is_of(descriptor: int, file: os.stat_result) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(descriptor), file)
    return False
