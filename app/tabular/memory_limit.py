"""A backstop for files whose size in memory shows only as they are decoded.

A worker process decodes them under the system's limit on its memory. That limit would hold for every request in the
serving process, which therefore passes such files on.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeVar

from app.errors import TooLarge

T = TypeVar("T")


class _Thread(threading.local):
    process: Literal["serving", "worker"] | None = None


_thread = _Thread()


def runs_in(process: Literal["serving", "worker"]) -> None:
    """Says which kind of process the calling thread belongs to."""
    _thread.process = process


def is_serving() -> bool:
    return _thread.process == "serving"


def is_worker() -> bool:
    return _thread.process == "worker"


def each_within(items: Iterator[T], allowance: int, detail: str) -> Iterator[T]:
    """The items. One whose making needs more than `allowance` bytes of new memory is refused with this `detail`."""
    while True:
        try:
            with _limited(allowance):
                item = next(items)
        except StopIteration:
            return
        except MemoryError:
            raise TooLarge("too_large", detail) from None
        yield item


@contextmanager
def _limited(allowance: int) -> Iterator[None]:
    """Only Linux counts all of a process's own memory against RLIMIT_DATA (see getrlimit(2))."""
    if sys.platform != "linux" or not is_worker():
        yield
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    limit = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize() + allowance
    resource.setrlimit(resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(soft, limit), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))
