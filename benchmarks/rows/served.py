"""The two models that we and the peers serve, and a load whose every prediction must prove to be recorded."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from benchmarks import data
from benchmarks.client import Client, expect
from benchmarks.environments import PEERS, programs_of
from benchmarks.load import Load, Traffic
from benchmarks.servers import scratch


@dataclass(frozen=True)
class Served:
    """A model with 10 inputs, and 1,000 other rows to predict."""

    formula: str
    training: pa.Table
    rows: pa.Table

    def fit(self, api: Client) -> str:
        return str(api.fit(api.upload(self.training), self.formula)["name"])


LINEAR = Served(
    data.formula("y", 10), data.numbers(5000, columns=10), data.numbers(1000, 1, columns=10).select(data.inputs(10))
)
LOGISTIC = Served(
    "won ~ x1 * region + x2 * channel + x3 + x4 + x5 + x6 + x7 + x8",
    data.sales(5000),
    data.sales(1000, 1).select([*data.inputs(8), "region", "channel"]),
)


@contextmanager
def peer_models() -> Iterator[Path]:
    """A folder with scikit-learn's fits of both models."""
    tables = data.json_of({"linear": LINEAR.training.to_pylist(), "logistic": LOGISTIC.training.to_pylist()})
    with scratch() as folder:
        subprocess.run([programs_of("fastapi") / "python", PEERS / "train.py"], input=tables, cwd=folder, check=True)
        yield folder


def single_rows(api: Client, model: str, rows: pa.Table = LINEAR.rows, connections: int = 64) -> Traffic:
    return Traffic(api, f"/v1/models/{model}/predictions", data.one_row_bodies(rows), connections)


def predictions_in(reply: bytes) -> list[float]:
    return [entry["prediction"] for entry in json.loads(reply)["predictions"]]


def recorded(traffic: Traffic, model: str, run: Callable[[], Load], rows_each: int = 1) -> Load:
    """Runs a load, and checks that the ledger grew by what was answered, plus at most what was still in flight."""
    before = traffic.api.performance(model)["predictions"]
    load = run()
    grown = (traffic.api.performance(model)["predictions"] - before) / rows_each
    # The load before this one may have left requests in flight too.
    most = load.requests + 2 * traffic.connections
    expect(load.requests <= grown <= most, f"{load.requests:,} requests were answered, and {grown:,.0f} recorded")
    return load
