"""The search's accuracy on real tables, beside tuned LightGBM and InterpretML's EBM.

    python -m benchmarks.search [--ebm-rows N] [NAME ...]

The peers' results are kept in the cache. `python -m benchmarks search` has the times.
"""

import argparse
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from benchmarks.client import Client
from benchmarks.real_tables import GROUPS, RealTable
from benchmarks.results import markdown
from benchmarks.servers import aftercast

HEADER = ["Table", "Target", "Rows", "Family", "Search", "EBM", "Expected / test", "Least coverage"]


class Accuracy(NamedTuple):
    """`ours` and `ebm` are MSPEs over LightGBM's. `coverage` is the least among the thirds of the predictions."""

    rows: int
    family: str
    ours: float
    ebm: float | None
    expected: float
    coverage: float | None


def accuracy(api: Client, table: RealTable, ebm_rows: int) -> Accuracy:
    model = api.fit(api.upload(table.folder / "training.parquet"), None, target=table.target)
    test, rows = pq.read_table(table.folder / "test.parquet"), model["dataset_rows"]
    answers = api.predict(model["name"], test.drop_columns(table.target), record=False)
    y, (predictions, lower, upper) = (
        test[table.target].to_numpy(),
        (answers[name].to_numpy() for name in ("prediction", "lower", "upper")),
    )
    mspe, lightgbm = float(np.mean((y - predictions) ** 2)), table.peer("lightgbm")["mspe"]
    thirds = np.array_split(((lower <= y) & (y <= upper))[np.argsort(predictions)], 3)
    coverage = None if model["family"] == "logistic" else min(float(third.mean()) for third in thirds)
    ebm = table.peer("ebm")["mspe"] / lightgbm if rows <= ebm_rows or (table.folder / "ebm.json").exists() else None
    return Accuracy(rows, model["family"], mspe / lightgbm, ebm, model["expected_mspe"] / mspe, coverage)


def line(table: RealTable, own: Accuracy) -> list[str]:
    ebm, coverage = f"{own.ebm:.2f}" if own.ebm else "", "" if own.coverage is None else f"{own.coverage:.0%}"
    return [
        table.source,
        table.target,
        f"{own.rows:,}",
        own.family,
        f"{own.ours:.2f}",
        ebm,
        f"{own.expected:.2f}",
        coverage,
    ]


def summary(group: str, results: list[Accuracy]) -> list[str]:
    ours, expected = geometric_mean(own.ours for own in results), geometric_mean(own.expected for own in results)
    ebm = f"**{geometric_mean(own.ebm or 1 for own in results):.2f}**" if all(own.ebm for own in results) else ""
    return [f"**Geometric mean, {group}**", "", "", "", f"**{ours:.2f}**", ebm, f"**{expected:.2f}**", ""]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the tables to run (default: all)")
    parser.add_argument(
        "--ebm-rows", type=int, default=10**9, help="does not fit the slow EBM to tables with more rows"
    )
    options, lines = parser.parse_args(), []
    with aftercast() as server:
        for group, tables in GROUPS.items():
            chosen = [table for table in tables if any(name in table.source for name in options.names or [""])]
            results = [accuracy(server.api, table, options.ebm_rows) for table in chosen]
            lines += [*map(line, chosen, results), *([summary(group, results)] if results else [])]
    print(markdown(HEADER, lines))


if __name__ == "__main__":
    main()
