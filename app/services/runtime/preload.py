"""Imports what the first prediction and the first fit need, before they come."""

import asyncio
from importlib import import_module

from app.services.runtime.executor import Executor

# Every fit and every interval needs these, which take 70 ms. Arrow would take 17 MB, and many services never need it.
_BEFORE_READY = ("scipy.special", "app.stats.models.external", "app.stats.search.search")
_AFTER_READY = "scipy.linalg.lapack"
_DELAY_SECONDS = 1


def load_statistics() -> None:
    for name in _BEFORE_READY:
        import_module(name)


async def preload(executor: Executor) -> None:
    """An import holds the GIL for long, so this one waits for a pause in the predictions and in other work."""
    await asyncio.sleep(_DELAY_SECONDS)
    while executor.jobs or not executor.is_quiet:
        await asyncio.sleep(_DELAY_SECONDS)
    await asyncio.to_thread(import_module, _AFTER_READY)
