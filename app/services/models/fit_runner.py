"""Runs fits and refits: while the caller waits, or in the background under a lease."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from app.errors import Problem, Unavailable
from app.logs import log_failure
from app.schemas.fits import FitRequest, RefitRequest
from app.schemas.models import VersionReport
from app.services.automation.events import NOBODY, Author
from app.services.idempotency import IdempotencyKey, stored_result
from app.services.models import fits
from app.services.models.refits import plan_refit
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.services.runtime.threads import is_no_thread, no_thread
from app.storage import versions
from app.storage.db import leases

MAX_BACKGROUND_FITS = 64


class FitRunner:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.tasks: set[asyncio.Task[None]] = set()

    async def fit(
        self, request: FitRequest, key: IdempotencyKey | None = None, background: bool = False, author: Author = NOBODY
    ) -> VersionReport:
        return await self._run(partial(fits.plan_fit, request=request), key, background, author)

    async def refit(
        self,
        ref: str,
        request: RefitRequest,
        key: IdempotencyKey | None = None,
        background: bool = False,
        author: Author = NOBODY,
    ) -> VersionReport:
        return await self._run(partial(plan_refit, ref=ref, request=request), key, background, author)

    async def _run(
        self, make_plan: Callable[[Context], fits.FitPlan], key: IdempotencyKey | None, background: bool, author: Author
    ) -> VersionReport:
        executor = self._executor
        report: VersionReport | None = await executor.run(stored_result, key) if key else None
        if report:
            return report
        plan = replace(await executor.run(make_plan), author=author)
        if not background and plan.size == "short":
            return await executor.run_short(fits.fit_now, plan, key)
        if not background:
            return await executor.run_sized(plan.heavy, fits.fit_now, plan, key)
        if len(self.tasks) >= MAX_BACKGROUND_FITS:
            raise Unavailable("overloaded", f"{MAX_BACKGROUND_FITS} fits are under way already. Try again shortly.")
        accepted, pending = await executor.run(fits.begin, plan, key)
        if pending:
            self.start(plan, pending)
        return accepted

    def start(self, plan: fits.FitPlan, pending: fits.PendingVersion) -> None:
        task = asyncio.create_task(self._complete(plan, pending))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _complete(self, plan: fits.FitPlan, pending: fits.PendingVersion) -> None:
        context = self._executor.context
        try:
            with leases.renewing(context.database, lambda tx: versions.renew(tx, *pending)):
                return await self._executor.run_in_background(plan.heavy, fits.complete, plan, pending)
        except Problem as error:
            problem = error
        except Exception as error:
            log_failure("A fit in the background failed", error)
            fault = Problem("internal_error", "The fit failed on a fault of the service, which is in its log.")
            problem = no_thread() if is_no_thread(error) else fault
        return await asyncio.to_thread(fits.mark_failed, context, pending, problem, plan.author)
