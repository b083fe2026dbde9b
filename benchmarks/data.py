"""Made-up tables. Large ones are written once, and kept in the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from scipy.special import expit

from benchmarks.environments import CACHE

REGIONS = ["centre", "east", "north", "south", "west"]
CHANNELS = ["phone", "shop", "web"]
START = np.datetime64("2026-01-01", "us")
DAYS = 90
US_TIMES = "%m/%d/%Y %H:%M:%S"
_PART = 250_000


def inputs(count: int) -> list[str]:
    return [f"x{index + 1}" for index in range(count)]


def formula(response: str, count: int) -> str:
    return f"{response} ~ {' + '.join(inputs(count))}"


def numbers(rows: int, seed: int = 0, columns: int = 20) -> pa.Table:
    """Correlated inputs x1, x2... with six decimals; `y`, linear in them; and `won`, 0 or 1, logistic in them."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(columns, rows)) + 0.5 * rng.normal(size=rows)).round(6)
    signal = np.cos(np.arange(columns)) @ x / np.sqrt(columns)
    responses = {
        "y": (10 + 3 * signal + rng.normal(size=rows)).round(6),
        "won": 1 * (rng.random(rows) < expit(2 * signal)),
    }
    return pa.table(dict(zip(inputs(columns), x, strict=True)) | responses)


def claims(rows: int, seed: int = 0) -> pa.Table:
    """The same numbers, with a Poisson `count` whose logarithm is linear in them, and the `cost` of so many claims."""
    rng, table = np.random.default_rng([seed, 2]), numbers(rows, seed)
    signal = np.cos(np.arange(20)) @ np.array([table[name].to_numpy() for name in inputs(20)]) / np.sqrt(20)
    count = rng.poisson(np.exp(signal / 2))
    return table.append_column("count", pa.array(count)).append_column("cost", pa.array(rng.gamma(2 * count, 50)))


def sales(rows: int, seed: int = 0, days: tuple[float, float] = (0, DAYS)) -> pa.Table:
    """Eight numbers and their responses, with `region`, `channel`, one of 200 stores, and a time `at` that ascends."""
    rng = np.random.default_rng([seed, 1])
    table = numbers(rows, seed, columns=8)
    for name, levels in ("region", REGIONS), ("channel", CHANNELS), ("store", [f"store {n}" for n in range(200)]):
        table = table.append_column(name, pa.array(levels).take(rng.permutation(rows) % len(levels)))
    times = START + (np.linspace(*days, rows, endpoint=False) * 86_400).astype("timedelta64[s]")
    return table.append_column("at", pa.array(times, pa.timestamp("us", "UTC")))


def sales_in_us_times(rows: int, seed: int = 0) -> pa.Table:
    table = sales(rows, seed)
    return table.drop_columns("at").append_column("at", pc.strftime(table["at"].cast(pa.timestamp("s")), US_TIMES))


def file_of(make: Callable[[int, int], pa.Table], rows: int, kind: Literal["csv", "parquet"]) -> Path:
    """A file of `make(rows, seed)` tables, written in parts so that it may be larger than memory."""
    path = CACHE / "data" / f"{make.__name__}-{rows}.{kind}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished, schema = path.with_suffix(".part"), make(1, 0).schema
        with (
            pyarrow.csv.CSVWriter(unfinished, schema)
            if kind == "csv"
            else pq.ParquetWriter(unfinished, schema, use_dictionary=False)
        ) as writer:
            for first in range(0, rows, _PART):
                writer.write_table(make(min(_PART, rows - first), first))
        unfinished.rename(path)
    return path


def csv_of(table: pa.Table, separator: str = ",") -> bytes:
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(delimiter=separator))
    return sink.getvalue().to_pybytes()


def json_of(value: Any) -> bytes:
    return msgspec.json.encode(value)


def one_row_bodies(table: pa.Table) -> list[bytes]:
    return [json_of({"rows": [row]}) for row in table.to_pylist()]
