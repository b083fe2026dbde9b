"""Overlaps the making of a table's parts with the work on them, which Arrow and NumPy do without the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

P = TypeVar("P")
T = TypeVar("T")


def map_in_threads(work: Callable[[P], T], parts: Iterable[P], threads: int = 1) -> Iterator[T]:
    """As `map`. The caller's thread reads `parts`, at most one ahead of each thread, and works on the first itself.

    So a table of one part starts no thread. With one thread, the parts are worked on in order.
    """
    parts = iter(parts)
    for part in parts:
        yield work(part)
        break
    waiting: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for part in parts:
            waiting.append(pool.submit(work, part))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
