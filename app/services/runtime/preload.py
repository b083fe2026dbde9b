"""Imports what the first prediction, fit and upload need, ahead of them."""

import asyncio
import io
from functools import cache
from importlib import import_module

from app.services.runtime.executor import Executor
from app.tabular.formats import text_encoding

# Every fit and every interval needs these, which take 70 ms. Arrow would take 17 MB, and many services never need it.
_BEFORE_READY = ("scipy.special", "app.stats.models.external", "app.stats.search.search")
_AFTER_READY = "scipy.linalg.lapack"
_DELAY_SECONDS = 1


def load_statistics() -> None:
    for name in _BEFORE_READY:
        import_module(name)


@cache
def load_csv_reader() -> None:
    text_encoding.detect(io.BytesIO(b"x,y"))  # Its first call unpacks chardet's models.
    for name in ("app.tabular.formats.csv", "app.tabular.types.arrow", "app.tabular.dataset"):
        import_module(name)


async def preload(executor: Executor) -> None:
    """An import holds the GIL for long, so this one waits for a pause in the predictions and in other work."""
    await asyncio.sleep(_DELAY_SECONDS)
    while executor.jobs or not executor.is_quiet:
        await asyncio.sleep(_DELAY_SECONDS)
    await asyncio.to_thread(import_module, _AFTER_READY)
