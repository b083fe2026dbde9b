"""Clears what deletions and dead processes have left, stores new summaries, ends idle workers, and frees memory."""

import asyncio
from collections.abc import Callable

from app.errors import Unavailable
from app.logs import log, log_failure
from app.services.models import fits
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.services.runtime.memory import release_memory
from app.storage import dataset_chunks, erasures, idempotency, models
from app.storage.ledger import staging

SWEEP_SECONDS = 2


async def sweep_forever(executor: Executor) -> None:
    """When it is cancelled, it stores the summaries that still wait."""
    finished: dict[int, int] = {}
    try:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            executor.workers.retire()
            await _attempt(_sweep, executor.context, finished)
    finally:
        await _attempt(executor.context.summaries.flush)


async def _attempt(work: Callable[..., None], *arguments: object) -> None:
    try:
        await asyncio.to_thread(work, *arguments)
    except Unavailable as outage:
        log.warning(outage.detail)
    except Exception as error:
        log_failure("Sweeping failed", error)


def _sweep(context: Context, finished_erasures: dict[int, int]) -> None:
    fits.fail_abandoned(context)
    for store in (dataset_chunks, models, idempotency, staging):
        store.sweep(context.database)
    context.database.trim_log()
    release_memory()
    _finish_erasures(context, finished_erasures)
    context.summaries.flush()


def _finish_erasures(context: Context, finished: dict[int, int]) -> None:
    """For those of any process: drops this one's caches, and clears SQLite's log once no reader needs it.

    The redo log of a large write may hold copies of erased values, so the erasure is finished only after that write.
    """
    with context.database.read() as tx:
        new = dict(erasures.of_all_models(tx).items() - finished.items())
        reserved = staging.reserved_models(tx) if new else set()
    for model_id in new:
        context.forget(model_id)
    ready = {model_id: erasure for model_id, erasure in new.items() if model_id not in reserved}
    if new and context.database.clear_log():
        finished.update(ready)
