"""Fits of 1,000,000 rows of 20 numbers. We and the peers may use every core, and run in turn."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from app.columns import Column, Field
from app.schemas.fits import FitOptions
from app.schemas.plain import FamilyName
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


def _in_memory(path: Path, response: str) -> tuple[list[Field], FrameRows]:
    table = pq.read_table(path, columns=[*data.inputs(COLUMNS), response])
    frame = {name: Column("number", table[name].to_numpy().astype(np.float64)) for name in table.column_names}
    return [Field(name, "number") for name in frame], FrameRows(frame)


def _solver(bench: Bench, name: FamilyName, response: str, work: str, target: Target) -> Iterator[Figure]:
    """Under a log link the whole fit is a figure too."""
    log_link = name in ("poisson", "tweedie")
    path = data.file_of(data.claims if log_link else data.numbers, bench.size(ROWS), "parquet")
    (fields, rows), options = (
        _in_memory(path, response),
        FitOptions(formula=data.formula(response, COLUMNS), family=name),
    )
    whole = partial(fit, options, fields, rows, Settings())
    estimates = [term["estimate"] for term in whole().describe()["coefficients"]]
    training = prepare(resolve_fit(options, fields, Settings()), rows, Settings())
    family = training.blueprint.outcome.family
    solve = partial(least_squares, training) if family.is_least_squares else partial(fit_glm, training, family)
    works: dict[str, Callable[[], object]] = {work: solve}
    works |= {f"The whole {name.title()} fit, with diagnostics and intervals": whole} if log_link else {}
    ours = {label: [seconds_of(run) for _ in range(bench.runs)] for label, run in works.items()}
    task = {"path": path, "inputs": data.inputs(COLUMNS), "response": response, "family": name}
    peer = ask_libraries("fastest_solver", **task, expected=estimates, runs=bench.runs)
    for label, times in ours.items():
        for seconds, theirs in zip(times, peer["seconds"], strict=True):
            yield Figure(label, "seconds", target, seconds, theirs, peer["name"])


def solver_linear(bench: Bench) -> Iterator[Figure]:
    """From columns in memory to coefficients and their covariance, beside the peers' coefficients alone."""
    return _solver(bench, "linear", "y", "The linear solver alone", Target("≥", 1.5, 2))


def solver_logistic(bench: Bench) -> Iterator[Figure]:
    """The same for logistic, with the peers at the loosest tolerance that gives our seven digits."""
    return _solver(bench, "logistic", "won", "The logistic solver alone, with standard errors", Target("≥", 1, 2))


def solver_poisson(bench: Bench) -> Iterator[Figure]:
    """The same for counts, beside glum."""
    return _solver(bench, "poisson", "count", "The Poisson solver alone, with standard errors", Target("≥", 1.5, 2))


def solver_tweedie(bench: Bench) -> Iterator[Figure]:
    """The same for amounts with zeros, at the power 1.5."""
    return _solver(bench, "tweedie", "cost", "The Tweedie solver alone, with standard errors", Target("≥", 1.5, 2))


def lasso(bench: Bench) -> Iterator[Figure]:
    """A whole lasso fit that chooses its strength on ten folds, beside `LassoCV` with its default five."""
    path = data.file_of(data.numbers, bench.size(ROWS), "parquet")
    options = FitOptions(formula=FORMULA, penalty="lasso")
    whole = partial(fit, options, *_in_memory(path, "y"), Settings())
    model = whole().describe()
    ours = [seconds_of(whole) for _ in range(bench.runs)]
    peer = ask_libraries("lasso", path=path, inputs=data.inputs(COLUMNS), strength=model["strength"], runs=bench.runs)
    expect_same([term["estimate"] for term in model["coefficients"]], peer["estimates"], "estimates")
    for seconds, theirs in zip(ours, peer["seconds"], strict=True):
        yield Figure("A cross-validated lasso", "seconds", Target("≥", 1.5, 2), seconds, theirs, "scikit-learn")
