"""The transports' entry point: sends each request to a commit queue, a thread or a worker process, by its work.

A body's size gives the first choice. The place that a request gets has lower limits, and passes on what exceeds them.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

from app.errors import TooLarge
from app.schemas.common import RawOptions
from app.schemas.datasets import DatasetReport
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.schemas.ledger import LedgerOptions
from app.services.datasets import datasets
from app.services.evaluation import evaluations
from app.services.idempotency import IdempotencyKey
from app.services.ledger.export import export
from app.services.models.fit_runner import FitRunner
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.services.runtime.key_cache import KeyCache
from app.services.runtime.preload import load_csv_reader, preload
from app.services.runtime.spool import spooled
from app.services.runtime.sweeper import sweep_forever
from app.services.serving.actuals import ACTUALS, ActualsResult
from app.services.serving.group_commit import GroupCommit
from app.services.serving.micro_batch import BatchHandler, BatchRequest, submit
from app.services.serving.plain_tables import Columns, bare_json, estimated_rows
from app.services.serving.predictions import PREDICTIONS
from app.services.serving.results import PredictionResult
from app.settings import Settings
from app.tabular.upload import Upload, is_streamed

R = TypeVar("R")
T = TypeVar("T")

# A body up to this size is kept in memory, and its work starts in this process.
MAX_INLINE_BYTES = 2**20
# A compressed body may be any size within.
MAX_INLINE_COMPRESSED_BYTES = 2**14
# A dataset of up to this size takes about a second. Only some formats can be stopped while they are read.
MAX_SHORT_STREAMED_BYTES = 2**28
MAX_SHORT_BYTES = 2**18
# What a request may bring to a group commit. The bytes are of a table that needs the general reader.
MAX_QUEUED_TABLE_BYTES = 2**16
MAX_QUEUED_ROWS = 5000
MAX_QUEUED_SECONDS = 0.015
_OPTION_BYTES = 2**12
_FEW_ROWS_BYTES = 2**10


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.context = settings, Context(settings)
        executor = self.executor = Executor(self.context)
        self.run, self.run_adaptive, self.workers = executor.run, executor.run_adaptive, executor.workers
        self.keys = KeyCache(executor)
        self._fits = FitRunner(executor)
        self.fit, self.refit = self._fits.fit, self._fits.refit
        queued = self.context.limited(MAX_QUEUED_TABLE_BYTES, MAX_QUEUED_ROWS, MAX_QUEUED_SECONDS)
        self._predictions = GroupCommit(queued, PREDICTIONS, partial(self._submit_alone, PREDICTIONS))
        self._actuals = GroupCommit(queued, ACTUALS, partial(self._submit_alone, ACTUALS))

    @property
    def queue_depth(self) -> int:
        return self._predictions.depth + self._actuals.depth + self.executor.jobs

    def predict(self, request: BatchRequest[PredictionResult, T]) -> Awaitable[T]:
        return self._submit(self._predictions, PREDICTIONS, request)

    def report(self, request: BatchRequest[ActualsResult, T]) -> Awaitable[T]:
        return self._submit(self._actuals, ACTUALS, request)

    def _submit(self, queue: GroupCommit[R], handler: BatchHandler[R], request: BatchRequest[R, T]) -> Awaitable[T]:
        self.executor.note_traffic()
        table = request.table
        if isinstance(table, Columns):
            size, rows = 8 * table.rows * len(table.cells), table.rows
            queued, heavy = size <= MAX_INLINE_BYTES, size > 8 * MAX_INLINE_BYTES
        elif (content := bare_json(table)) is not None:
            # Loading history may take a pass over the training rows, which no live prediction should wait for.
            size, heavy = len(content), False
            rows = estimated_rows(content) if size > _FEW_ROWS_BYTES else 1
            queued = "time_column" not in request.query and b'"time_column"' not in _ends(content)
        else:
            size, rows, queued, heavy = 0, 0, False, is_heavy(table)
        return queue.submit(request, size or 1, rows) if queued else self._submit_alone(handler, request, heavy)

    async def _submit_alone(self, handler: BatchHandler[R], request: BatchRequest[R, T], heavy: bool = False) -> T:
        return await self.run_adaptive(heavy, submit, handler, request)

    async def store(
        self, name: str, upload: Upload, query: RawOptions, replace: str | None = None
    ) -> datasets.StoreResult:
        return await self._read_dataset(upload, datasets.store, name, upload, query, replace)

    async def append(self, name: str, upload: Upload, query: RawOptions, key: IdempotencyKey | None) -> DatasetReport:
        return await self._read_dataset(upload, datasets.append, name, upload, query, key)

    async def _read_dataset(self, upload: Upload, work: Callable[..., T], *arguments: Any) -> T:
        content = upload.content
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        if not is_heavy(upload):
            with suppress(TooLarge):
                return await self.executor.run_limited(work, *arguments)
        if _is_short(upload, size):
            return await self.executor.run_short(work, *arguments)
        return await self.executor.run_sized(True, work, *arguments)

    def expect_body(self, size: int, dataset: Upload | None) -> None:
        """Starts a worker while a large body arrives, unless it is a `dataset` that will need none.

        The wait for a CSV then goes to loading its reader.
        """
        if not (dataset and _is_short(dataset, size) and self.executor.takes_short_work):
            self.workers.warm()
        elif dataset.content_type.startswith("text/"):
            asyncio.get_running_loop().run_in_executor(None, load_csv_reader)

    async def evaluate(self, request: EvaluationRequest) -> Evaluation:
        size = await self.run(evaluations.size_of, request)
        if size == "short":
            return await self.executor.run_short(evaluations.evaluate, request)
        return await self.executor.run_sized(size == "long", evaluations.evaluate, request)

    async def export_ledger(
        self, ref: str, options: LedgerOptions, format: Literal["csv", "parquet"]
    ) -> AsyncIterator[bytes]:
        return await spooled(lambda path: self.run_adaptive(False, export, ref, options, format, path))

    async def check_ready(self) -> None:
        await self.executor.single_flight("ready", self.context.database.probe)

    async def close(self) -> None:
        await asyncio.gather(*self._fits.tasks)
        await self._predictions.close()
        await self._actuals.close()
        self.executor.close()
        self.context.database.close()


@asynccontextmanager
async def running(settings: Settings) -> AsyncIterator[Dispatcher]:
    """On a database that has been migrated. It finishes what it has accepted before it ends."""
    service = Dispatcher(settings)
    tasks = [asyncio.create_task(work(service.executor)) for work in (sweep_forever, preload)]
    try:
        yield service
    finally:
        for task in tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
        await service.close()


def is_heavy(upload: Upload) -> bool:
    if not isinstance(upload.content, bytes):
        return True
    is_text = upload.content_type.startswith(("text/", "application/json", "application/x-nd"))
    return (bool(upload.content_encoding) or not is_text) and len(upload.content) > MAX_INLINE_COMPRESSED_BYTES


def _is_short(upload: Upload, size: int) -> bool:
    return size <= (MAX_SHORT_STREAMED_BYTES if is_streamed(upload) else MAX_SHORT_BYTES)


def _ends(body: bytes) -> bytes:
    """Where a JSON table has its options, which stand before or after its rows."""
    return body if len(body) <= 2 * _OPTION_BYTES else body[:_OPTION_BYTES] + body[-_OPTION_BYTES:]
