"""Clears what deletions and dead processes have left, ends idle workers, and gives back freed memory."""

import asyncio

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
    finished: dict[int, int] = {}
    while True:
        await asyncio.sleep(SWEEP_SECONDS)
        executor.workers.retire()
        try:
            await asyncio.to_thread(_sweep, executor.context)
            await asyncio.to_thread(_finish_erasures, executor.context, finished)
        except Unavailable as outage:
            log.warning(outage.detail)
        except Exception as error:
            log_failure("Sweeping failed", error)


def _sweep(context: Context) -> None:
    fits.fail_abandoned(context)
    for store in (dataset_chunks, models, idempotency, staging):
        store.sweep(context.database)
    context.database.trim_log()
    release_memory()


def _finish_erasures(context: Context, finished: dict[int, int]) -> None:
    """For those of any process: drops this one's caches, and clears SQLite's log once no reader needs it."""
    with context.database.read() as tx:
        new = dict(erasures.of_all_models(tx).items() - finished.items())
    for model_id in new:
        context.forget(model_id)
    if new and context.database.clear_log():
        finished.update(new)
