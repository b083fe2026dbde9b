"""Processes of lower priority for heavy work. A thread can't shield predictions: LAPACK and msgspec hold the GIL."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from app.errors import Unavailable
from app.services.context import Context
from app.settings import Settings

T = TypeVar("T")

IDLE_SECONDS = 300
NICENESS = 10

_context: Context


class Workers:
    """Started when needed, and ended when idle. Each has a pool of its own, so that a crash fails only its job."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(max(3, (os.cpu_count() or 1) // settings.workers))
        self._idle: list[tuple[float, ProcessPoolExecutor]] = []

    async def run(self, work: Callable[..., T], *arguments: Any) -> T:
        async with self._slots:
            pool, future = self._submit(work, arguments)
            try:
                return await future
            except BrokenProcessPool as error:
                raise Unavailable(
                    "worker_lost", "The process that did this work died, perhaps for lack of memory. Try again."
                ) from error
            finally:
                self._idle.append((time.monotonic(), pool))

    def warm(self) -> None:
        """Starts a process for work that is on its way."""
        if not self._idle and not self._slots.locked():
            pool = self._start()
            pool.submit(int)
            self._idle.append((time.monotonic(), pool))

    def retire(self, idle_seconds: float = IDLE_SECONDS) -> None:
        while self._idle and self._idle[0][0] + idle_seconds <= time.monotonic():
            self._idle.pop(0)[1].shutdown(wait=not idle_seconds)

    def _submit(
        self, work: Callable[..., T], arguments: tuple[Any, ...]
    ) -> tuple[ProcessPoolExecutor, asyncio.Future[T]]:
        while True:
            pool = self._idle.pop()[1] if self._idle else self._start()
            try:
                return pool, asyncio.wrap_future(pool.submit(_call, work, arguments))
            except BrokenProcessPool:
                pool.shutdown(wait=False)

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _begin, (self._settings,))


def _begin(settings: Settings) -> None:
    global _context
    # A signal to the whole group must not cut short what the server has accepted. The server ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    _context = Context(settings)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(_context, *arguments)
