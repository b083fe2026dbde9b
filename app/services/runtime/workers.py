"""Processes of lower priority for heavy work. A thread can't shield predictions: LAPACK and msgspec hold the GIL."""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple, TypeVar

from app.errors import Unavailable
from app.services.runtime.context import Context
from app.services.runtime.cpus import available_cpus
from app.services.runtime.memory import defer_numpy_tools, release_memory, reuse_freed_memory, slim_arrow
from app.settings import Settings

T = TypeVar("T")

# The last worker is kept for long, and any others briefly.
IDLE_SECONDS = 300
SPARE_IDLE_SECONDS = 10
NICENESS = 10

_context: Context


class _Worker(NamedTuple):
    """A pool of one process. A pool can't kill its own before Python 3.14."""

    pool: ProcessPoolExecutor
    processes: set[BaseProcess]

    def kill(self) -> None:
        for process in self.processes:
            process.kill()
        self.pool.shutdown(wait=False)


class Workers:
    """Started when needed, and ended when idle. Each has a pool of its own, so that a crash fails only its job."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(max(3, available_cpus() // settings.workers))
        self._idle: list[tuple[float, _Worker]] = []

    async def run(self, wait_seconds: float | None, work: Callable[..., T], *arguments: Any) -> T:
        """Cancelling it kills the process, which leaves what a crash would: nothing that is visible and half done."""
        try:
            async with asyncio.timeout(wait_seconds):
                await self._slots.acquire()
        except TimeoutError:
            raise Unavailable("overloaded", "Every worker is busy with large work. Try again shortly.") from None
        try:
            worker, future = self._submit(work, arguments)
            try:
                return await future
            except BrokenProcessPool as error:
                raise Unavailable(
                    "worker_lost", "The process that did this work died, perhaps for lack of memory. Try again."
                ) from error
            finally:
                if future.cancelled():
                    worker.kill()
                else:
                    with suppress(BrokenProcessPool):
                        worker.pool.submit(release_memory)
                    self._idle.append((time.monotonic(), worker))
        finally:
            self._slots.release()

    @property
    def has_idle(self) -> bool:
        return bool(self._idle)

    def warm(self) -> None:
        """Starts a process for work that is on its way."""
        if not self._idle and not self._slots.locked():
            self._idle.append((time.monotonic(), self._start()))

    def retire(self, idle_seconds: float = IDLE_SECONDS) -> None:
        while self._idle:
            longest = idle_seconds if len(self._idle) == 1 else min(idle_seconds, SPARE_IDLE_SECONDS)
            if self._idle[0][0] + longest > time.monotonic():
                return
            self._idle.pop(0)[1].pool.shutdown(wait=not idle_seconds)

    def _submit(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[_Worker, asyncio.Future[T]]:
        while True:
            worker = self._idle.pop()[1] if self._idle else self._start()
            try:
                return worker, asyncio.wrap_future(worker.pool.submit(_call, work, arguments))
            except BrokenProcessPool:
                worker.pool.shutdown(wait=False)

    def _start(self) -> _Worker:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (self._settings,))
        before = set(multiprocessing.active_children())
        with _stop_signals_held():
            pool.submit(int)
        return _Worker(pool, set(multiprocessing.active_children()) - before)


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """A process that is spawned meanwhile inherits the mask, which shields it until `_begin` has run."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _begin(settings: Settings) -> None:
    global _context
    # A signal to the whole group must not cut short what the server has accepted. The server ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_orphaned(lambda: os._exit(1))
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    slim_arrow(settings)
    _context = Context(settings)
    tune_interpreter()


def tune_interpreter() -> None:
    defer_numpy_tools()
    reuse_freed_memory()
    # What was imported lives for good, and need not be walked by each collection.
    gc.freeze()
    gc.set_threshold(20_000)
    # A commit lets go of the GIL several times, and would wait 5 ms each time for a thread that reads a table.
    sys.setswitchinterval(0.0005)


def when_orphaned(end: Callable[[], object]) -> None:
    """In a spawned process, calls `end` once the parent has died."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            end()

        threading.Thread(target=watch, name="orphan", daemon=True).start()


def _call(work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(_context, *arguments)
