"""Runs use cases off the event loop, in a thread or a worker process, and bounds how many may wait."""

import asyncio
import errno
import math
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from app.errors import TooLarge, Unavailable
from app.services.runtime.context import Context
from app.services.runtime.preemption import Preempted, Preemptible
from app.services.runtime.threads import run_in
from app.services.runtime.workers import Workers
from app.storage.db.database import LOCK_TIMEOUT
from app.tabular import memory_limit

P = ParamSpec("P")
T = TypeVar("T")

THREADS = 16
# Each may hold a request's body in memory. Heavy jobs are long, and must not crowd the others out.
MAX_JOBS = 512
MAX_HEAVY_JOBS = 128
WORKER_WAIT_SECONDS = 30

# What a thread takes on: it shares the GIL, and on SQLite the write lock, with single predictions.
MAX_THREAD_BYTES = 2 * 2**20
MAX_THREAD_ROWS = 20_000
MAX_THREAD_SECONDS = 0.1

# Short heavy work gets a thread where no prediction or actual came for this long, and keeps it for this long.
QUIET_SECONDS = 1
MAX_PREEMPTIBLE_SECONDS = 5

_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN}


class Executor:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._limited = context.limited(MAX_THREAD_BYTES, MAX_THREAD_ROWS, MAX_THREAD_SECONDS)
        self.workers = Workers(context.settings)
        self.jobs = self._heavy_jobs = 0
        self._threads = ThreadPoolExecutor(THREADS, "service", memory_limit.runs_in, ("serving",))
        self._in_flight: dict[str, asyncio.Future[Any]] = {}
        self._preemptible: Preemptible | None = None
        self._last_traffic = -math.inf

    def note_traffic(self) -> None:
        """A prediction or an actual has come, which heavy work must not share the GIL with."""
        self._last_traffic = time.monotonic()
        if self._preemptible:
            self._preemptible.preempt()

    @property
    def is_quiet(self) -> bool:
        return time.monotonic() - self._last_traffic > QUIET_SECONDS

    @property
    def takes_short_work(self) -> bool:
        """Whether `run_short` would start in a thread."""
        return self.is_quiet and not self._preemptible and not self.workers.has_idle

    async def run(self, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs) -> T:
        """Runs a use case in a thread."""
        return await self.run_sized(False, work, *arguments, **named)

    async def run_adaptive(
        self, heavy: bool, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """For work whose size shows only as it is read: in a thread, or anew in a process once it proves too large."""
        if not heavy:
            with suppress(TooLarge):
                return await self.run_limited(work, *arguments, **named)
        return await self.run_sized(True, work, *arguments, **named)

    async def run_limited(
        self, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """In a thread, under limits that refuse as `TooLarge` whatever would hold up predictions."""
        return await self.run(lambda _: work(self._limited, *arguments, **named))

    async def run_sized(
        self, heavy: bool, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """Runs a use case in a process of its own where it is `heavy`."""
        return await self._run(heavy, WORKER_WAIT_SECONDS, partial(work, **named), arguments)

    async def run_short(
        self, work: Callable[Concatenate[Context, P], T], /, *arguments: P.args, **named: P.kwargs
    ) -> T:
        """For heavy work that may take less time than a process takes to start, and has preemption points.

        With no worker ready and no predictions to shield, it runs in a thread. When one comes, it starts anew in a
        process.
        """
        if self.takes_short_work:
            job = self._preemptible = Preemptible(MAX_PREEMPTIBLE_SECONDS)
            try:
                with suppress(Preempted, TooLarge):
                    return await self.run(lambda context: job.run(lambda: work(context, *arguments, **named)))
            finally:
                job.preempt()  # Its caller may have gone.
                self._preemptible = None
        return await self.run_sized(True, work, *arguments, **named)

    async def run_in_background(self, heavy: bool, work: Callable[..., T], /, *arguments: Any) -> T:
        """As `run_sized`, for work that no caller waits for, and that so may wait long for a process."""
        return await self._run(heavy, None, work, arguments)

    async def _run(self, heavy: bool, wait_seconds: float | None, work: Callable[..., T], arguments: Any) -> T:
        running, limit = (self._heavy_jobs, MAX_HEAVY_JOBS) if heavy else (self.jobs - self._heavy_jobs, MAX_JOBS)
        if running >= limit:
            raise _overloaded()
        self.jobs += 1
        self._heavy_jobs += heavy
        try:
            if heavy:
                return await self.workers.run(wait_seconds, work, *arguments)
            call = partial(_unless_late, time.monotonic() + LOCK_TIMEOUT, partial(work, self.context, *arguments))
            return await asyncio.wrap_future(run_in(self._threads, call))
        except MemoryError as error:
            raise Unavailable("no_memory", "The service ran out of memory. Try again, or with less.") from error
        except OSError as error:
            if error.errno not in _EXHAUSTED:
                raise
            detail = f"The service ran out of room for temporary files or processes: {os.strerror(error.errno)}."
            raise Unavailable("no_room", detail) from error
        finally:
            self.jobs -= 1
            self._heavy_jobs -= heavy
            if heavy:
                self.context.registry.invalidate()

    def single_flight(self, name: str, work: Callable[[], T]) -> Awaitable[T]:
        """Callers at the same time share one call, on a thread that no use case can keep busy."""
        if name not in self._in_flight:
            self._in_flight[name] = asyncio.get_running_loop().run_in_executor(None, work)
            self._in_flight[name].add_done_callback(lambda _: self._in_flight.pop(name))
        return asyncio.shield(self._in_flight[name])

    def close(self) -> None:
        self.workers.retire(0)
        self._threads.shutdown()


def _unless_late(deadline: float, call: Callable[[], T]) -> T:
    if time.monotonic() > deadline:
        raise _overloaded()
    return call()


def _overloaded() -> Unavailable:
    return Unavailable("overloaded", "Too much work is waiting. Try again shortly.")
