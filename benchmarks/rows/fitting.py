"""Fits of 1,000,000 rows of 20 numbers. We and the peers may use every core, and run in turn."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from app.columns import Column, Field
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import FrameRows
from app.stats.design.prepare import prepare
from app.stats.models.fitting import fit
from app.stats.models.options import resolve_fit
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.least_squares import least_squares
from benchmarks import data
from benchmarks.bench import Bench, seconds_of, timed
from benchmarks.client import expect_same
from benchmarks.environments import ask_libraries
from benchmarks.results import Figure, Target
from benchmarks.servers import aftercast

ROWS, COLUMNS = 1_000_000, 20
FORMULA = data.formula("y", COLUMNS)


def _statsmodels_seconds(model: Any, path: Path, with_reading: bool) -> float:
    """The peer's time, once its coefficient table proves the same as `model`'s."""
    theirs = ask_libraries("statsmodels_fit", path=path, inputs=data.inputs(COLUMNS), with_reading=with_reading)
    for column in "estimate", "std_error":
        expect_same([term[column] for term in model["coefficients"]], theirs[f"{column}s"], f"{column}s")
    return float(theirs["seconds"])


def fit_stored(bench: Bench) -> Iterator[Figure]:
    """A linear fit of a stored dataset through HTTP, with all its statistics."""
    rows = bench.size(ROWS)
    path = data.file_of(data.numbers, rows, "csv")
    with aftercast() as server:
        dataset = server.api.upload(path)
        for _ in range(bench.runs):
            seconds, model = timed(partial(server.api.fit, dataset, FORMULA))
            theirs = _statsmodels_seconds(model, path, with_reading=False)
            work = f"Linear fit of a stored {rows:,} × {COLUMNS} through HTTP"
            yield Figure(work, "seconds", Target("≥", 3, 6), seconds, theirs, "statsmodels in memory")


def fit_csv(bench: Bench) -> Iterator[Figure]:
    """From a CSV file to a fitted model."""
    rows = bench.size(ROWS)
    path = data.file_of(data.numbers, rows, "csv")
    with aftercast() as server:
        api = server.api
        # The peer's imports are off the clock, so a smaller file takes ours off it too.
        api.fit(api.upload(data.file_of(data.numbers, bench.size(ROWS // 10), "csv")), FORMULA)
        for _ in range(bench.runs):
            seconds, model = timed(lambda: api.fit(api.upload(path), FORMULA))
            theirs = _statsmodels_seconds(model, path, with_reading=True)
            work = f"From a CSV of {rows:,} × {COLUMNS} to a fitted model"
            yield Figure(
                work, "seconds", Target("≥", 1.5, 2), seconds, theirs, "pandas (pyarrow engine) and statsmodels"
            )


def _solver(bench: Bench, work: str, response: str, target: Target) -> Iterator[Figure]:
    path, inputs = data.file_of(data.numbers, bench.size(ROWS), "parquet"), data.inputs(COLUMNS)
    table = pq.read_table(path, columns=[*inputs, response])
    frame = {name: Column("number", table[name].to_numpy().astype(np.float64)) for name in table.column_names}
    fields = [Field(name, "number") for name in frame]
    options, rows = FitOptions(formula=data.formula(response, COLUMNS)), FrameRows(frame)
    estimates = [term["estimate"] for term in fit(options, fields, rows, Settings()).describe()["coefficients"]]
    training = prepare(resolve_fit(options, fields, Settings()), rows, Settings())
    family = training.blueprint.outcome.family
    solve = partial(least_squares, training) if family.is_least_squares else partial(fit_glm, training, family)
    ours = [seconds_of(solve) for _ in range(bench.runs)]
    peer = ask_libraries(
        "fastest_solver", path=path, inputs=inputs, response=response, expected=estimates, runs=bench.runs
    )
    for seconds, theirs in zip(ours, peer["seconds"], strict=True):
        yield Figure(work, "seconds", target, seconds, theirs, peer["name"])


def solver_linear(bench: Bench) -> Iterator[Figure]:
    """From columns in memory to coefficients and their covariance, beside the peers' coefficients alone."""
    return _solver(bench, "The linear solver alone", "y", Target("≥", 1.5, 2))


def solver_logistic(bench: Bench) -> Iterator[Figure]:
    """The same for logistic, with the peers at the loosest tolerance that gives our seven digits."""
    return _solver(bench, "The logistic solver alone, with standard errors", "won", Target("≥", 1, 2))
