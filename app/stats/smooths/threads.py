"""Keeps the linear algebra of smooths off more threads than it gains from.

A fit makes thousands of short BLAS calls. Their threads wait for each other by spinning, so on a machine that is also
serving requests, two threads are many times slower than one.
"""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_blas_thread(but_numpy: bool = False) -> Iterator[None]:
    """NumPy and SciPy each bring a BLAS. `but_numpy` leaves the former its threads, for long products."""
    import scipy.linalg  # noqa: F401  Only a library that is loaded can be limited.
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    pools = ThreadpoolController().select(user_api="blas")
    if but_numpy:
        pools = pools.select(filepath=[pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]])
    with pools.limit(limits=1):
        yield
