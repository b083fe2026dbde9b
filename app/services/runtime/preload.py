"""Imports what the first prediction and the first fit need, once the service is up and before they come."""

import asyncio
from importlib import import_module

from app.services.runtime.executor import Executor

# They take a tenth of a second and 17 MB. Arrow would take as much again, and many services never need it.
_MODULES = ("scipy.special", "scipy.linalg.lapack", "app.stats.models.external", "app.stats.search.search")
_DELAY_SECONDS = 1


async def preload(executor: Executor) -> None:
    """An import holds the GIL for long, so each waits for a pause in the predictions."""
    await asyncio.sleep(_DELAY_SECONDS)
    for name in _MODULES:
        while not executor.is_quiet:
            await asyncio.sleep(_DELAY_SECONDS)
        await asyncio.to_thread(import_module, name)
