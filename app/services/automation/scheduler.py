"""Finds the background jobs that are due and runs them, at a pace that leaves the processor to predictions."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import get_args

from app.services.automation import monitor, summary_job
from app.services.automation.jobs import Work, logging_failures, run_batch
from app.services.automation.merge_job import merge_blocks
from app.services.automation.policy_job import PolicyRun
from app.services.models.fit_runner import FitRunner
from app.services.models.fits import FitPlan, PendingVersion
from app.services.monitoring import version_status
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.storage import jobs, models
from app.storage.jobs import Job, Kind

POLL_SECONDS = 0.5
# The first look at a long ledger is slow, so those have a queue and a thread of their own.
LONG_LEDGER_ROWS = 200_000
# In a process that is fully busy, a queue pauses this many times as long as it has worked, up to a limit.
PAUSE_FACTOR, MAX_PAUSE = 30, 2.0
# Up to this busyness, a process has nothing else to do.
IDLE = 0.04
# However few predictions come, the queue of summaries pauses as if the process were this busy.
TRICKLE = 0.02
# Policies start no refit while this many of theirs are under way.
MAX_FITS = 2
# In a fully busy process the queue of summaries pauses so many seconds, and so many times as long as it worked.
SUMMARY_PAUSE, SUMMARY_PAUSE_FACTOR = 5, 150
# After a start, the statuses of up to so many models are cached, so many at a time. Fewer than that are no long wait.
MAX_WARMED, WARMED_AT_ONCE = 2000, 20

Queue = tuple[Kind, bool]


class Scheduler:
    def __init__(self, executor: Executor) -> None:
        self._context, self._fits = executor.context, FitRunner(executor)
        self._process = secrets.randbits(62)
        self._running: dict[Queue, asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(2 * len(get_args(Kind)) + 2, "jobs")
        self._load, self._turns = _Load(), defaultdict[bool, asyncio.Lock](asyncio.Lock)
        self._executor, self._stopping = executor, False

    async def run(self) -> None:
        """Until it is cancelled, which lets the batches and refits under way finish."""
        self._loop = asyncio.get_running_loop()
        warming = asyncio.create_task(self._warm_statuses())
        try:
            while True:
                if self._running:
                    await asyncio.wait(self._running.values(), timeout=POLL_SECONDS, return_when="FIRST_COMPLETED")
                else:
                    await asyncio.sleep(POLL_SECONDS)
                self._running = {queue: task for queue, task in self._running.items() if not task.done()}
                self._load.measure()
                with logging_failures("Looking for background jobs failed"):
                    for queue, model_ids in (await asyncio.wrap_future(self._threads.submit(self._due))).items():
                        if queue not in self._running:
                            self._running[queue] = asyncio.create_task(self._run_batch(*queue, model_ids))
        finally:
            self._stopping = True
            for task in warming, *self._running.values():
                task.cancel()
            await asyncio.to_thread(self._threads.shutdown)
            await asyncio.gather(*self._fits.tasks)

    async def _warm_statuses(self) -> None:
        """The front page and a scrape need every model's, at some milliseconds each. It works only while idle."""
        await asyncio.sleep(2 * POLL_SECONDS)
        after: str | None = ""
        with logging_failures("Preparing the models' statuses failed"):
            for _ in range(await asyncio.wrap_future(self._threads.submit(self._steps_to_warm))):
                while self._busyness() > IDLE:
                    await asyncio.sleep(POLL_SECONDS)
                if after is not None:
                    step = self._threads.submit(version_status.warm, self._context, after, WARMED_AT_ONCE)
                    after = await asyncio.wrap_future(step)

    def _steps_to_warm(self) -> int:
        with self._context.database.read() as tx:
            count = len(models.page(tx, "", MAX_WARMED))
        return 0 if count < WARMED_AT_ONCE else -(-count // WARMED_AT_ONCE)

    def _due(self) -> dict[Queue, list[int]]:
        queues: dict[Queue, list[int]] = defaultdict(list)
        with self._context.database.read() as tx:
            for kind in get_args(Kind):
                for model_id, rows in jobs.due(tx, kind, self._process):
                    queues[kind, rows > LONG_LEDGER_ROWS].append(model_id)
        return queues

    async def _run_batch(self, kind: Kind, is_long: bool, model_ids: Sequence[int]) -> None:
        works: dict[Kind, Work] = {
            "monitor": monitor.examine,
            "policy": self._apply_policy,
            "merge": merge_blocks,
            "summaries": partial(summary_job.refresh, is_busy=self._should_yield),
        }
        took = None
        with logging_failures("A batch of background jobs failed"):
            # A prediction waits for the GIL behind every thread that is at work, so beside predictions jobs take turns.
            # A merge is brief, but on Postgres it may wait long for its model.
            async with self._turns[is_long] if kind != "merge" and self._has_traffic() else nullcontext():
                batch = self._threads.submit(run_batch, self._context, kind, works[kind], model_ids, self._process)
                took = await asyncio.wrap_future(batch)
        if took is None:
            await asyncio.sleep(POLL_SECONDS)
        elif kind != "summaries":
            await asyncio.sleep(min(took * PAUSE_FACTOR * self._load.share**2, MAX_PAUSE))
        else:
            # This pause is long, and ends as soon as the load does.
            longest, ended = SUMMARY_PAUSE + SUMMARY_PAUSE_FACTOR * min(took, 0.1), time.monotonic()
            while time.monotonic() - ended < longest * max(self._busyness(), TRICKLE * self._has_traffic()):
                await asyncio.sleep(0.1)

    def _should_yield(self) -> bool:
        return self._stopping or self._busyness() > IDLE or self._has_traffic()

    def _has_traffic(self) -> bool:
        return not self._executor.is_quiet

    def _busyness(self) -> float:
        """From 0 to 1. A request that runs off the event loop counts too."""
        return max(self._load.share**2, 0.1 if self._executor.jobs else 0)

    def _apply_policy(self, context: Context, job: Job) -> Job:
        def start_fit(plan: FitPlan, pending: PendingVersion) -> None:
            self._loop.call_soon_threadsafe(self._fits.start, plan, pending)

        return PolicyRun(context, job, start_fit if len(self._fits.tasks) < MAX_FITS else None).run()


class _Load:
    """The share of a core that the event loop has lately used, which is where predictions are served."""

    def __init__(self) -> None:
        self.share, self._since, self._used = 0.0, time.monotonic(), time.thread_time()

    def measure(self) -> None:
        moment, used = time.monotonic(), time.thread_time()
        if moment - self._since >= POLL_SECONDS:
            # The rest of a busy loop's time is spent waiting for commits.
            self.share = min(2 * (used - self._used) / (moment - self._since), 1)
            self._since, self._used = moment, used
