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

from app.schemas.fits import FitRequest
from app.schemas.monitoring import DriftOptions
from app.services.datasets import datasets
from app.services.models import fits
from app.services.monitoring.drift import drift
from app.services.runtime.context import Context
from app.services.serving.actuals import ACTUALS
from app.services.serving.micro_batch import BatchRequest, Columns, submit
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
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

    def fit(self, rows: pd.DataFrame | None, formula: str, **options: Any) -> str:
        name = next(self._names)
        if rows is not None:
            file = io.BytesIO()
            rows.to_parquet(file, index=False)
            datasets.store(self.context, name, Upload(file.getvalue(), "application/vnd.apache.parquet"), {})
            options["dataset"] = name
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
