"""The thread pools of the BLAS libraries that NumPy and SciPy each bring."""

import sys
from functools import cache
from typing import Any


def blas_pools() -> Any:
    """Those that are loaded, as a `ThreadpoolController`. SciPy's comes with its first use."""
    return _found("scipy.linalg" in sys.modules)


@cache
def _found(_with_scipy: bool) -> Any:
    """Finding them walks every library of the process, which takes as long as a small fit."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
