"""The services in this process, on a scratch database and under a clock that the caller moves."""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd

from app.errors import Problem
from app.schemas.fits import FitRequest
from app.schemas.monitoring import DriftOptions
from app.services.automation import jobs, monitor
from app.services.automation.policy_job import PolicyRun
from app.services.datasets import datasets
from app.services.models import fits
from app.services.monitoring.drift import drift
from app.services.runtime.context import Context
from app.services.serving.actuals import ACTUALS
from app.services.serving.micro_batch import BatchRequest, submit
from app.services.serving.plain_tables import Columns
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.storage import jobs as stored_jobs
from app.storage.db.migrate import migrate
from app.tabular.upload import Upload


class Simulation:
    def __init__(self, context: Context) -> None:
        self.context, self._names = context, (f"m{number}" for number in count())
        self._nanoseconds = time.time_ns()

    def time_ns(self) -> int:
        self._nanoseconds += 1000
        return self._nanoseconds

    def wait(self, hours: float) -> None:
        self._nanoseconds += int(hours * 3.6e12)

    def fit(self, rows: pd.DataFrame | None, formula: str | None, name: str | None = None, **options: Any) -> str:
        dataset = next(self._names)
        name = name or dataset
        if rows is not None:
            file = io.BytesIO()
            rows.to_parquet(file, index=False)
            datasets.store(self.context, dataset, Upload(file.getvalue(), "application/vnd.apache.parquet"), {})
            options["dataset"] = dataset
        fits.fit_now(self.context, fits.plan_fit(self.context, FitRequest(name=name, formula=formula, **options)), None)
        return name

    def predict(self, name: str, rows: pd.DataFrame, **options: str) -> list[str]:
        cells = {
            str(column): values.to_numpy(float) if values.dtype.kind in "fi" else values.astype(str).tolist()
            for column, values in rows.items()
        }
        request = BatchRequest(name, Columns(cells, len(rows)), options, lambda result, *_: result.ids)
        return submit(self.context, PREDICTIONS, request)

    def report(self, name: str, ids: list[str], actuals: Any) -> None:
        if ids:
            table = Columns({"id": list(ids), "actual": np.asarray(actuals, float)}, len(ids))
            submit(self.context, ACTUALS, BatchRequest(name, table, {}, lambda *_: True))

    def run_jobs(self) -> None:
        """Runs the background jobs, with no rest between them, until none is due. A refit is done on the spot."""
        works: dict[stored_jobs.Kind, jobs.Work] = {
            "monitor": monitor.examine,
            "policy": lambda context, job: PolicyRun(context, job, self._complete).run(),
        }
        for _ in range(20):
            with self.context.database.read() as tx:
                due = {kind: [model_id for model_id, _ in stored_jobs.due(tx, kind, 0)] for kind in works}
            if not any(due.values()):
                return
            with patch.object(jobs, "MAX_REST", 0):
                for kind in filter(due.get, works):
                    jobs.run_batch(self.context, kind, works[kind], due[kind], 0)
        raise RuntimeError("The jobs never come to rest.")

    def _complete(self, plan: fits.FitPlan, pending: fits.PendingVersion) -> None:
        try:
            fits.complete(self.context, plan, pending)
        except Problem as problem:
            fits.mark_failed(self.context, pending, problem, plan.author)

    def concerns(self, name: str) -> set[str]:
        return {concern["code"] for concern in drift(self.context, name, DriftOptions())["concerns"]}


@contextmanager
def simulation(database: str | None = None) -> Iterator[Simulation]:
    with tempfile.TemporaryDirectory() as folder:
        context = Context(Settings(database=database or f"sqlite:///{folder}/simulation.db"))
        migrate(context.database)
        world = Simulation(context)
        try:
            with patch("time.time_ns", world.time_ns):
                yield world
        finally:
            context.database.close()
