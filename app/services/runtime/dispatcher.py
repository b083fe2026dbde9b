"""The running service: it decides where each piece of work runs, and keeps the queues bounded."""

import asyncio
import errno
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from app.errors import Problem, Unavailable
from app.logs import log, log_failure
from app.schemas.datasets import DatasetReport
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.schemas.fits import FitRequest, RefitRequest
from app.schemas.models import VersionReport
from app.services.datasets import datasets
from app.services.idempotency import IdempotencyKey, stored_result
from app.services.keys import Keyring
from app.services.models import fits
from app.services.models.refits import plan_refit
from app.services.monitoring import evaluations
from app.services.runtime.context import Context
from app.services.runtime.workers import Workers
from app.services.serving.actuals import ACTUALS, ActualsResult
from app.services.serving.group_commit import GroupCommit
from app.services.serving.micro_batch import BatchHandler, BatchRequest, Columns, is_bare_json, submit
from app.services.serving.predictions import PREDICTIONS
from app.services.serving.results import PredictionResult
from app.settings import Settings
from app.storage import dataset_chunks, idempotency, models, versions
from app.storage.db import leases
from app.storage.db.database import LOCK_TIMEOUT
from app.tabular.upload import Upload

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

THREADS = 16
# Each holds up to MAX_INLINE_BYTES of memory. Heavy jobs are long, and must not crowd the others out.
MAX_JOBS = 512
MAX_HEAVY_JOBS = 128
MAX_BACKGROUND_FITS = 64
SWEEP_SECONDS = 2

# A body up to this size is kept in memory, and its work stays in this process.
MAX_INLINE_BYTES = 2**20
# A compressed body may be any size within.
MAX_INLINE_COMPRESSED_BYTES = 2**14

_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.context = Context(settings)
        self.workers = Workers(settings)
        self.keyring = Keyring(settings, self.context.database)
        self._threads = ThreadPoolExecutor(THREADS, "service")
        self._predictions = GroupCommit(self.context, PREDICTIONS)
        self._actuals = GroupCommit(self.context, ACTUALS)
        self._jobs = self._heavy_jobs = 0
        self._fitting: set[asyncio.Task[None]] = set()
        self._shared: dict[str, asyncio.Future[Any]] = {}

    @property
    def queue_depth(self) -> int:
        return self._predictions.depth + self._actuals.depth + self._jobs

    async def run(self, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs) -> T:
        """Runs a use case in a thread."""
        return await self.run_sized(False, work, *arguments, **named)

    async def run_sized(
        self, heavy: bool, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Runs a use case in a process of its own where it is `heavy`."""
        if self._heavy_jobs >= MAX_HEAVY_JOBS if heavy else self._jobs - self._heavy_jobs >= MAX_JOBS:
            raise _overloaded()
        self._jobs += 1
        self._heavy_jobs += heavy
        try:
            if heavy:
                return await self.workers.run(partial(work, **named), *arguments)
            call = partial(work, self.context, *arguments, **named)
            return await asyncio.wrap_future(self._threads.submit(_unless_late, time.monotonic() + LOCK_TIMEOUT, call))
        except MemoryError as error:
            raise Unavailable("no_memory", "The service ran out of memory. Try again, or with less.") from error
        except OSError as error:
            if error.errno not in _EXHAUSTED:
                raise
            detail = f"The service ran out of room for temporary files or processes: {os.strerror(error.errno)}."
            raise Unavailable("no_room", detail) from error
        finally:
            self._jobs -= 1
            self._heavy_jobs -= heavy
            if heavy:
                self.context.registry.invalidate()

    def predict(self, request: BatchRequest[PredictionResult, T]) -> Awaitable[T]:
        return self._submit(self._predictions, PREDICTIONS, request)

    def report(self, request: BatchRequest[ActualsResult, T]) -> Awaitable[T]:
        return self._submit(self._actuals, ACTUALS, request)

    def _submit(self, queue: GroupCommit[R], handler: BatchHandler[R], request: BatchRequest[R, T]) -> Awaitable[T]:
        table = request.table
        if isinstance(table, Columns):
            size = 8 * table.rows * len(table.cells)
            queued, heavy = size <= MAX_INLINE_BYTES, size > 8 * MAX_INLINE_BYTES
        elif is_bare_json(table):
            content: bytes = table.content  # type: ignore[assignment]
            # Loading history may take a pass over the training rows, which no live prediction should wait for.
            size, heavy = len(content), False
            queued = "time_column" not in request.query and b'"time_column"' not in content
        else:
            size, queued, heavy = 0, False, is_heavy(table)
        return queue.submit(request, size or 1) if queued else self.run_sized(heavy, submit, handler, request)

    async def store(self, name: str, upload: Upload, query: Mapping[str, Any]) -> datasets.StoreResult:
        return await self.run_sized(is_heavy(upload), datasets.store, name, upload, query)

    async def append(
        self, name: str, upload: Upload, query: Mapping[str, Any], idempotency_key: IdempotencyKey | None
    ) -> DatasetReport:
        return await self.run_sized(is_heavy(upload), datasets.append, name, upload, query, idempotency_key)

    async def fit(
        self, request: FitRequest, idempotency_key: IdempotencyKey | None = None, background: bool = False
    ) -> VersionReport:
        return await self._fit(partial(fits.plan_fit, request=request), idempotency_key, background)

    async def refit(
        self, ref: str, request: RefitRequest, idempotency_key: IdempotencyKey | None = None, background: bool = False
    ) -> VersionReport:
        return await self._fit(partial(plan_refit, ref=ref, request=request), idempotency_key, background)

    async def _fit(
        self, make_plan: Callable[[Context], fits.FitPlan], idempotency_key: IdempotencyKey | None, background: bool
    ) -> VersionReport:
        if idempotency_key:
            replayed: VersionReport | None = await self.run(
                lambda context: stored_result(context.database, idempotency_key)
            )
            if replayed:
                return replayed
        plan = await self.run(make_plan)
        if not background:
            return await self.run_sized(plan.heavy, fits.fit_now, plan, idempotency_key)
        if len(self._fitting) >= MAX_BACKGROUND_FITS:
            raise Unavailable("overloaded", f"{MAX_BACKGROUND_FITS} fits are under way already. Try again shortly.")
        accepted, pending = await self.run(fits.begin, plan, idempotency_key)
        if pending:
            task = asyncio.create_task(self._complete(plan, pending))
            self._fitting.add(task)
            task.add_done_callback(self._fitting.discard)
        return accepted

    async def _complete(self, plan: fits.FitPlan, pending: fits.PendingVersion) -> None:
        with leases.renewing(self.context.database, lambda tx: versions.renew(tx, pending.model_id, pending.number)):
            try:
                await self.run_sized(plan.heavy, fits.complete, plan, pending)
                return
            except Problem as error:
                problem = error
            except Exception as error:
                log_failure("A fit in the background failed", error)
                problem = Problem("internal_error", "The fit failed on a fault of the service, which is in its log.")
        await asyncio.to_thread(fits.mark_failed, self.context, pending, problem)

    async def evaluate(self, request: EvaluationRequest) -> Evaluation:
        return await self.run_sized(await self.run(evaluations.is_heavy, request), evaluations.evaluate, request)

    async def refresh_keys(self) -> Keyring:
        read = partial(Keyring, self.settings, self.context.database)
        self.keyring = read() if self.context.database.embedded else await self._share("keys", read)
        return self.keyring

    async def check_ready(self) -> None:
        await self._share("ready", self.context.database.probe)

    def _share(self, name: str, work: Callable[[], T]) -> Awaitable[T]:
        """Callers at the same time share one run, on a thread that no other work can keep busy."""
        if name not in self._shared:
            self._shared[name] = asyncio.get_running_loop().run_in_executor(None, work)
            self._shared[name].add_done_callback(lambda _: self._shared.pop(name))
        return asyncio.shield(self._shared[name])

    async def sweep_forever(self) -> None:
        """Clears what deletions and dead processes have left."""
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.workers.retire()
            try:
                await asyncio.to_thread(_sweep, self.context)
            except Unavailable as outage:
                log.warning(outage.detail)
            except Exception as error:
                log_failure("Sweeping failed", error)

    async def close(self) -> None:
        await asyncio.gather(*self._fitting)
        self.workers.retire(0)
        self._predictions.close()
        self._actuals.close()
        self._threads.shutdown()
        self.context.database.close()


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Dispatcher]:
    """On a database that has been migrated. It finishes what it has accepted before it ends."""
    service = Dispatcher(settings)
    sweeper = asyncio.create_task(service.sweep_forever())
    try:
        yield service
    finally:
        sweeper.cancel()
        with suppress(asyncio.CancelledError):
            await sweeper
        await service.close()


def is_heavy(upload: Upload) -> bool:
    if not isinstance(upload.content, bytes):
        return True
    plain = not upload.content_encoding and upload.content_type.startswith(
        ("text/", "application/json", "application/x-nd")
    )
    return not plain and len(upload.content) > MAX_INLINE_COMPRESSED_BYTES


def _sweep(context: Context) -> None:
    fits.fail_abandoned(context)
    dataset_chunks.sweep(context.database)
    models.sweep(context.database)
    idempotency.sweep(context.database)
    context.database.trim_log()


def _unless_late(deadline: float, call: Callable[[], T]) -> T:
    if time.monotonic() > deadline:
        raise _overloaded()
    return call()


def _overloaded() -> Unavailable:
    return Unavailable("overloaded", "Too much work is waiting. Try again shortly.")
