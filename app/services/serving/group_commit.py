"""Group commit: small requests queue for the next commit. There is no timer: what arrives during one makes the next."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from app.errors import Unavailable
from app.services.runtime.context import Context
from app.services.serving.micro_batch import BatchHandler, BatchRequest, MicroBatch
from app.storage.db.database import Locked

R = TypeVar("R")
T = TypeVar("T")

# The bodies of one batch, which bounds how long it keeps the event loop; and of all that wait.
MAX_BATCH_BYTES = 2**20
MAX_QUEUE_BYTES = 64 * 2**20


class GroupCommit(Generic[R]):
    """On SQLite a batch runs on the event loop, as handing it to a thread costs more than the commit itself.

    It goes to a thread where it would have to wait: for another writer's lock, or for Postgres across the network.
    """

    def __init__(self, context: Context, handler: BatchHandler[R]) -> None:
        self._context, self._handler = context, handler
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "commit")
        self._queue: deque[tuple[BatchRequest[R, Any], int, asyncio.Future[Any]]] = deque()
        self._bytes = 0
        self._busy = False

    @property
    def depth(self) -> int:
        return len(self._queue)

    def submit(self, request: BatchRequest[R, T], size: int) -> asyncio.Future[T]:
        settings = self._context.settings
        if len(self._queue) >= settings.max_queue or self._bytes > MAX_QUEUE_BYTES:
            raise Unavailable(
                "overloaded", f"The queue is full, at {settings.limit('max_queue')} or 64 MB. Try again shortly."
            )
        future = self._loop.create_future()
        self._queue.append((request, size, future))
        self._bytes += size
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._next_batch)
        return future

    def close(self) -> None:
        self._thread.shutdown()

    def _take(self, max_bytes: int) -> tuple[list[BatchRequest[R, Any]], list[asyncio.Future[Any]]]:
        requests, futures, floor = [], [], self._bytes - max_bytes
        while self._queue and self._bytes > floor:
            request, size, future = self._queue.popleft()
            self._bytes -= size
            requests.append(request)
            futures.append(future)
        return requests, futures

    def _next_batch(self) -> None:
        requests, futures = self._take(MAX_BATCH_BYTES)
        if self._context.database.embedded:
            try:
                prepared = self._batch(requests)
                return self._settle(futures, prepared.finish(lock_timeout=0))
            except Locked:
                work = self._thread.submit(prepared.finish)
            except Exception as error:
                return self._fail(futures, error)
        else:
            work = self._thread.submit(lambda: self._batch(requests).finish())

        def done() -> None:
            if error := work.exception():
                self._fail(futures, error)
            else:
                self._settle(futures, work.result())

        work.add_done_callback(lambda _: self._loop.call_soon_threadsafe(done))
        return None

    def _batch(self, requests: Sequence[BatchRequest[R, Any]]) -> MicroBatch[R]:
        return MicroBatch(self._context, self._handler, requests, self._context.registry.recent)

    def _fail(self, futures: list[asyncio.Future[Any]], error: BaseException) -> None:
        if isinstance(error, Unavailable):
            # Those behind have waited through the same outage, and are told now.
            futures += self._take(self._bytes + 1)[1]
        self._settle(futures, [error] * len(futures))

    def _settle(self, futures: Sequence[asyncio.Future[Any]], results: Sequence[object]) -> None:
        for future, result in zip(futures, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._busy = bool(self._queue)
        if self._busy:
            self._loop.call_soon(self._next_batch)
