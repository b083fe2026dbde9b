"""Keeps the service's own processes small: what they don't import, and giving freed memory back to the system."""

import ctypes
import gc
import os
import sys
from importlib.abc import MetaPathFinder
from importlib.util import LazyLoader, find_spec, module_from_spec

from app.settings import Settings

# pyarrow imports each of these where it can, at some 70 MB together, and does without them.
_UNUSED = {"pandas", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs"}
_M_ARENA_MAX = -8
_LARGE_BLOCK = 8 * 2**20
_NUMPY_BUFFER = 1024
# Storing so many ids or subjects takes far longer than it does to give back freed memory between the steps.
MANY_KEYS = 100_000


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


def defer_numpy_tools() -> None:
    """SciPy's first import has NumPy import its Fortran and testing tools, for 25 ms and 5 MB. They can wait."""
    import numpy

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules and (spec := find_spec(f"numpy.{name}")) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name, module)


def reuse_freed_memory() -> None:
    """glibc gives what is freed straight back to the system, until it has seen a large block freed (see mallopt(3)).

    Each chunk of a process's first large table would then fault its pages in anew, which doubles its time. So would a
    thread with an arena of its own, whose heaps glibc unmaps whenever one falls empty.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 1)
    bytes(_LARGE_BLOCK)


def shorten_numpy_buffers() -> None:
    """To broadcast along rows that are shorter than its buffer, NumPy copies them into it, for three times the time.

    The setting holds in this context, and in those that are copied from it.
    """
    import numpy

    numpy.setbufsize(_NUMPY_BUFFER)


def release_memory() -> None:
    """glibc keeps freed memory that lies below any that is in use, until it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def tune_interpreter() -> None:
    defer_numpy_tools()
    reuse_freed_memory()
    shorten_numpy_buffers()
    # What was imported lives for good, and need not be walked by each collection.
    gc.freeze()
    gc.set_threshold(20_000)
    # A commit lets go of the GIL several times, and would wait 5 ms each time for a thread that reads a table.
    sys.setswitchinterval(0.0005)
