"""Processes of lower priority for heavy work. A thread can't shield predictions: LAPACK and msgspec hold the GIL.

They are plain subprocesses, as `multiprocessing` would add a process of its own, copy each result twice, and import
the main module anew.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from app.errors import Unavailable
from app.services.runtime import worker_process
from app.services.runtime.cpus import available_cpus
from app.services.runtime.threads import run_in
from app.settings import Settings

T = TypeVar("T")

# The last worker is kept for long, and any others briefly.
IDLE_SECONDS = 300
SPARE_IDLE_SECONDS = 10


class _Worker:
    """A process, and the thread that speaks with it."""

    def __init__(self, settings: Settings) -> None:
        command = [sys.executable, "-P", "-m", worker_process.__name__]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with _stop_signals_held():
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._thread = ThreadPoolExecutor(1, "worker")
        try:
            run_in(self._thread, partial(self._send, pickle.dumps(settings)))
        except Unavailable:
            self.process.kill()
            self._close()
            raise

    async def run(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        result: T = await asyncio.wrap_future(self._thread.submit(self._call, work, arguments))
        return result

    def _send(self, data: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def _call(self, work: Callable[..., T], arguments: tuple[Any, ...]) -> Any:
        assert self.process.stdout
        job = pickle.dumps((work, arguments), pickle.HIGHEST_PROTOCOL)
        try:
            self._send(job)
            del job
            result, error, frames, size = pickle.load(self.process.stdout)
            if size:
                result = result._replace(body=self.process.stdout.read(size))
                if len(result.body) < size:
                    raise EOFError
        except Exception:
            self.process.kill()
            self.process.wait()
            detail = "The process that did this work died, perhaps for lack of memory. Try again."
            raise Unavailable("worker_lost", detail) from None
        if error is not None:
            raise error from RuntimeError(frames)
        return result

    def end(self, wait: bool = False) -> None:
        self.process.kill()
        self._thread.submit(self._close)
        self._thread.shutdown(wait)

    def _close(self) -> None:
        with suppress(OSError), self.process:
            pass
        self.process.wait()


class Workers:
    """Started when needed, and ended when idle. Each takes one job at a time, so that a crash fails only that."""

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
            worker = self._idle.pop()[1] if self.has_idle else _Worker(self._settings)
            cancelled = False
            try:
                return await worker.run(work, arguments)
            except asyncio.CancelledError:
                cancelled = True
                raise
            finally:
                if cancelled:
                    worker.end()
                else:
                    self._idle.append((time.monotonic(), worker))
        finally:
            self._slots.release()

    @property
    def has_idle(self) -> bool:
        self._drop_dead()
        return bool(self._idle)

    def warm(self) -> None:
        """Starts a process for work that is on its way."""
        if not self.has_idle and not self._slots.locked():
            self._idle.append((time.monotonic(), _Worker(self._settings)))

    def retire(self, idle_seconds: float = IDLE_SECONDS) -> None:
        while self.has_idle:
            longest = idle_seconds if len(self._idle) == 1 else min(idle_seconds, SPARE_IDLE_SECONDS)
            if self._idle[0][0] + longest > time.monotonic():
                return
            self._idle.pop(0)[1].end(wait=not idle_seconds)

    def _drop_dead(self) -> None:
        for entry in [entry for entry in self._idle if entry[1].process.poll() is not None]:
            self._idle.remove(entry)
            entry[1].end()


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """A process that is spawned meanwhile inherits the mask, which shields it until it has set them aside."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
