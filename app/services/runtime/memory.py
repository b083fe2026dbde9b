"""Keeps the service's own processes small: what they don't import, and giving freed memory back to the system."""

import ctypes
import os
import sys
from importlib.abc import MetaPathFinder

from app.settings import Settings

# pyarrow imports each of these where it can, at some 70 MB together, and does without them.
_UNUSED = {"pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs"}


class _HideUnused(MetaPathFinder):
    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"Aftercast's processes do not import {name}.", name=name)


def slim_arrow(settings: Settings) -> None:
    """Before pyarrow's import, and only in a process that runs no one else's code."""
    if not settings.dask_scheduler:  # Dask does use pandas.
        sys.meta_path.insert(0, _HideUnused())
    # Arrow's own allocator keeps what it has freed, where NumPy and SQLite can't use it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def release_memory() -> None:
    """glibc keeps freed memory that lies below any that is in use, until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
