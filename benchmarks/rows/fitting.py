"""Fits of 1,000,000 rows of 20 numbers. We and the peers may use every core, and run in turn."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from app.columns import Column, Field
from app.schemas.fits import FitOptions
from app.schemas.plain import FamilyName
from app.services.runtime.memory import reuse_freed_memory
from app.settings import Settings
from app.stats.design.chunks import FrameRows
from app.stats.design.prepare import prepare
from app.stats.models.fitting import fit
from app.stats.models.options import resolve_fit
from app.stats.solvers.glm import fit_glm
from app.stats.solvers.least_squares import least_squares
from benchmarks import data
from benchmarks.bench import Bench, seconds_of, timed
from benchmarks.client import expect, expect_same
from benchmarks.environments import ask_libraries
from benchmarks.results import Figure, Target
from benchmarks.servers import aftercast, scratch

ROWS, COLUMNS = 1_000_000, 20
FORMULA = data.formula("y", COLUMNS)


def _statsmodels(model: Any, path: Path) -> Any:
    """The peer's times, once its coefficient table proves the same as `model`'s."""
    theirs = ask_libraries("statsmodels_fit", path=path, inputs=data.inputs(COLUMNS))
    for column in "estimate", "std_error":
        expect_same([term[column] for term in model["coefficients"]], theirs[f"{column}s"], f"{column}s")
    return theirs


def fit_stored(bench: Bench) -> Iterator[Figure]:
    """A linear fit of a stored dataset through HTTP, with all its statistics: the first after a start, and the next."""
    rows = bench.size(ROWS)
    path, table = data.file_of(data.numbers, rows, "csv"), f"a stored {rows:,} × {COLUMNS}"
    with scratch() as folder:
        with aftercast(folder=folder) as server:
            dataset = server.api.upload(path)
            model = server.api.fit(dataset, FORMULA)
        theirs, peer = _statsmodels(model, path)["fitting"], "statsmodels in memory"
        for _ in range(bench.runs):
            with aftercast(folder=folder) as server:
                first, *later = (seconds_of(partial(server.api.fit, dataset, FORMULA)) for _ in range(4))
            yield Figure(f"The first fit of {table} after a start", "seconds", Target("≥", 2.5, 4), first, theirs, peer)
            yield Figure(f"Later fits of {table}", "seconds", Target("≥", 4, 6), median(later), theirs, peer)


def fit_csv(bench: Bench) -> Iterator[Figure]:
    """From a CSV file to a fitted model, on a service just started. Our imports are on the clock, the peer's not."""
    rows = bench.size(ROWS)
    path, ours = data.file_of(data.numbers, rows, "csv"), []
    for _ in range(bench.runs):
        with aftercast() as server:
            ours.append(timed(lambda: server.api.fit(server.api.upload(path), FORMULA)))
    theirs = _statsmodels(ours[0][1], path)
    work = f"From a CSV of {rows:,} × {COLUMNS} to a fitted model, after a start"
    peer = theirs["reading"] + theirs["fitting"], "pandas (pyarrow engine) and statsmodels"
    for seconds, _ in ours:
        yield Figure(work, "seconds", Target("≥", 1, 2), seconds, *peer)


def _in_memory(path: Path, response: str) -> tuple[list[Field], FrameRows]:
    reuse_freed_memory()  # As every process that fits does. Without it, glibc may trim its heap after each block.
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
    peer = ask_libraries("fastest_solver", **task, expected=estimates)
    for label, times in ours.items():
        for seconds in times:
            yield Figure(label, "seconds", target, seconds, peer["seconds"], peer["name"])


def solver_linear(bench: Bench) -> Iterator[Figure]:
    """From columns in memory to coefficients and their covariance, beside the peers' coefficients alone."""
    return _solver(bench, "linear", "y", "The linear solver alone", Target("≥", 1.5, 2))


def solver_logistic(bench: Bench) -> Iterator[Figure]:
    """The same for logistic, with the peers at the loosest tolerance that gives our seven digits."""
    return _solver(bench, "logistic", "won", "The logistic solver alone, with standard errors", Target("≥", 2, 3))


def cv_logistic(bench: Bench) -> Iterator[Figure]:
    """Ten-fold cross-validation of logistic formulas of 2, 4 and 8 inputs through HTTP, on a stored dataset."""
    rows, widths = bench.size(ROWS), (2, 4, 8)
    path, formulas = data.file_of(data.sales, rows, "parquet"), [data.formula("won", width) for width in widths]
    with aftercast() as server:
        request = {"formulas": formulas, "dataset": server.api.upload(path), "folds": 10}
        ours = [timed(lambda: server.api.post("/v1/evaluations", json=request).json()) for _ in range(bench.runs)]
    peer = ask_libraries("cross_validate", path=path, candidates=[*map(data.inputs, widths)], response="won", folds=10)
    brier = {ranked["candidate"]: ranked["metrics"]["mspe"] for ranked in ours[0][1]["ranking"]}
    # The peer deals its own folds, which moves a score by about the number of coefficients over the number of rows.
    same = np.allclose([brier[formula] for formula in formulas], peer["brier"], rtol=20 / rows)
    expect(same, f"Our Brier scores and the peer's differ: {brier} and {peer['brier']}")
    work = f"Ten-fold cross-validation of three logistic formulas on {rows:,} rows"
    for seconds, _ in ours:
        yield Figure(work, "seconds", Target("≥", 2, 3), seconds, peer["seconds"], peer["name"])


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
    peer = ask_libraries("lasso", path=path, inputs=data.inputs(COLUMNS), strength=model["strength"])
    expect_same([term["estimate"] for term in model["coefficients"]], peer["estimates"], "estimates")
    for seconds in ours:
        yield Figure(
            "A cross-validated lasso", "seconds", Target("≥", 1.5, 2), seconds, peer["seconds"], "scikit-learn"
        )
