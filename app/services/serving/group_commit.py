"""Group commit: small requests queue for the next commit. There is no timer: what arrives during one makes the next."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from app.errors import TooLarge, Unavailable
from app.logs import log_failure
from app.services.runtime.context import Context
from app.services.runtime.threads import run_in
from app.services.serving.micro_batch import BatchHandler, BatchRequest, MicroBatch
from app.storage.db.database import Locked
from app.storage.db.page_cache import PageCacheLimit
from app.storage.ledger.locks import ModelBusy

R = TypeVar("R")
T = TypeVar("T")

# A batch is full at either, which bounds how long it keeps the event loop.
MAX_BATCH_BYTES = 2**20
MAX_BATCH_ROWS = 5000
# The bodies of all that wait.
MAX_QUEUE_BYTES = 64 * 2**20
# A request past either is large.
MAX_SMALL_BYTES = 2**14
MAX_SMALL_ROWS = 64
# From this many bytes, the flush to disk takes longer than handing it to a thread.
MIN_THREADED_COMMIT_BYTES = 2**17
# Each model that is waited for takes a thread, and on Postgres a connection.
THREADS = 8
# A request that fails so is tried again elsewhere.
_RETRIED = (ModelBusy, TooLarge)


class EagerFuture(asyncio.Future[T]):
    """Calls `on_done` as soon as it is settled. An ordinary callback waits for the event loop's next turn."""

    __slots__ = ("on_done",)

    on_done: Callable[[asyncio.Future[T]], object] | None

    def settle(self, result: Any) -> None:
        if self.cancelled():
            return
        if isinstance(result, BaseException):
            self.set_exception(result)
        else:
            self.set_result(result)
        if self.on_done is not None:
            try:
                self.on_done(self)
            except Exception as error:  # The other requests of the commit must still be answered.
                log_failure("Sending a reply failed", error)


# With its bytes and its rows.
_Waiting = tuple[BatchRequest[R, Any], int, int, EagerFuture[Any]]


@dataclass(slots=True)
class _Queue(Generic[R]):
    """The shared queue has no `ref`. That of a busy model has, and lasts until it is empty.

    Small and large requests take turns, so that a small one waits for one batch of large ones and not for all.
    """

    ref: str | None = None
    small: deque[_Waiting[R]] = field(default_factory=deque)
    large: deque[_Waiting[R]] = field(default_factory=deque)
    running: bool = False
    large_is_next: bool = False


class GroupCommit(Generic[R]):
    """On SQLite a batch runs on the event loop, as handing it to a thread costs more than the commit itself.

    It goes to a thread where it would have to wait: for another writer's lock, or for Postgres across the network.
    Of a large batch only the commit does, and meanwhile the event loop renders the replies and reads the next requests.
    A model that a long write has gets a queue of its own, so that the others go on. A request that is too large for
    the limits of `context` is handed to `overflow`.
    """

    def __init__(
        self,
        context: Context,
        handler: BatchHandler[R],
        overflow: Callable[[BatchRequest[R, Any]], Coroutine[Any, Any, Any]],
    ) -> None:
        self._context, self._handler, self._overflow = context, handler, overflow
        self._loop = asyncio.get_running_loop()
        self._thread, self._busy_threads = ThreadPoolExecutor(1, "commit"), ThreadPoolExecutor(THREADS, "busy")
        self._page_cache = PageCacheLimit(str(context.database.engine.url.database))
        self._shared: _Queue[R] = _Queue()
        self._busy: dict[str | None, _Queue[R]] = {}
        self._overflowed: set[asyncio.Task[Any]] = set()
        self.depth = self._bytes = 0

    def submit(self, request: BatchRequest[R, T], size: int, rows: int = 1) -> EagerFuture[T]:
        settings = self._context.settings
        if self.depth >= settings.max_queue or self._bytes > MAX_QUEUE_BYTES:
            raise Unavailable(
                "overloaded", f"The queue is full, at {settings.limit('max_queue')} or 64 MB. Try again shortly."
            )
        future: EagerFuture[T] = EagerFuture(loop=self._loop)
        future.on_done = None
        self._put(self._busy.get(request.ref, self._shared), (request, size, rows, future))
        return future

    async def close(self) -> None:
        await asyncio.gather(*self._overflowed, return_exceptions=True)
        self._thread.shutdown()
        self._busy_threads.shutdown()

    def _put(self, queue: _Queue[R], waiting: _Waiting[R]) -> None:
        (queue.large if waiting[1] > MAX_SMALL_BYTES or waiting[2] > MAX_SMALL_ROWS else queue.small).append(waiting)
        self.depth += 1
        self._bytes += waiting[1]
        if not queue.running:
            queue.running = True
            self._loop.call_soon(self._next_batch, queue)

    def _take(self, queue: _Queue[R]) -> list[_Waiting[R]]:
        waiting = queue.large if queue.large and (queue.large_is_next or not queue.small) else queue.small
        queue.large_is_next = waiting is queue.small
        taken, size, rows = [], 0, 0
        while waiting and size < MAX_BATCH_BYTES and rows < MAX_BATCH_ROWS:
            taken.append(last := waiting.popleft())
            size += last[1]
            rows += last[2]
        self.depth -= len(taken)
        self._bytes -= size
        return taken

    def _next_batch(self, queue: _Queue[R]) -> None:
        before = self._bytes
        taken, answers = self._take(queue), None
        work: Future[Any]
        try:
            if queue.ref is not None:
                work = run_in(self._busy_threads, lambda: self._batch(taken).finish())
            elif not self._context.database.embedded:
                work = run_in(self._thread, lambda: self._batch(taken).finish(lock_timeout=0, wait=False))
            else:
                if before - self._bytes > MAX_SMALL_BYTES:
                    self._page_cache.apply()
                prepared = self._batch(taken)
                try:
                    if before - self._bytes < MIN_THREADED_COMMIT_BYTES or (commit := prepared.begin()) is None:
                        return self._settle(queue, taken, prepared.finish(lock_timeout=0, wait=False))
                except Locked:
                    work = run_in(self._thread, partial(prepared.finish, wait=False))
                else:
                    try:
                        work = run_in(self._thread, commit)
                    except Unavailable:  # The transaction is open, and must end.
                        commit()
                        return self._settle(queue, taken, prepared.answers())
                    answers = _rendered(prepared, len(taken))
        except Exception as error:
            return self._fail(queue, taken, error)

        # Were it to refer to `work`, the cycle would keep the bodies and replies until a garbage collection.
        def done(ended: Future[Any]) -> None:
            if error := ended.exception():
                self._fail(queue, taken, error)
            else:
                self._settle(queue, taken, answers or ended.result())

        work.add_done_callback(lambda ended: self._loop.call_soon_threadsafe(done, ended))
        return None

    def _batch(self, taken: list[_Waiting[R]]) -> MicroBatch[R]:
        return MicroBatch(self._context, self._handler, [each[0] for each in taken], self._context.registry.recent)

    def _fail(self, queue: _Queue[R], taken: list[_Waiting[R]], error: BaseException) -> None:
        # Those behind have waited through the same outage, and are told now.
        while isinstance(error, Unavailable) and (queue.small or queue.large):
            taken += self._take(queue)
        self._settle(queue, taken, [error] * len(taken))

    def _settle(self, queue: _Queue[R], taken: list[_Waiting[R]], results: Sequence[object]) -> None:
        for (request, size, rows, future), result in zip(taken, results, strict=True):
            if not isinstance(result, _RETRIED) or future.cancelled():
                future.settle(result)
            elif isinstance(result, ModelBusy):
                self._put(self._busy.setdefault(request.ref, _Queue(request.ref)), (request, size, rows, future))
            else:
                task = self._loop.create_task(self._run_overflow(request, future))
                self._overflowed.add(task)
                task.add_done_callback(self._overflowed.discard)
        queue.running = bool(queue.small or queue.large)
        if queue.running:
            self._loop.call_soon(self._next_batch, queue)
        else:
            self._busy.pop(queue.ref, None)

    async def _run_overflow(self, request: BatchRequest[R, Any], future: EagerFuture[Any]) -> None:
        try:
            future.settle(await self._overflow(request))
        except Exception as error:
            future.settle(error)


def _rendered(batch: MicroBatch[R], requests: int) -> list[object]:
    """It never raises, as the queue must wait for the commit that is under way."""
    try:
        return batch.answers()
    except Exception as error:
        return [error] * requests
