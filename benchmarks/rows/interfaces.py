"""The loop through the command line and the dashboard."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from benchmarks import data
from benchmarks.bench import Bench, Step
from benchmarks.client import Client, expect, fresh_name
from benchmarks.results import Timing
from benchmarks.servers import scratch


def _steps(api: Client, rows: int) -> Iterator[Step]:
    def command(*arguments: str | Path) -> None:
        program = Path(sys.executable).with_name("aftercast")
        done = subprocess.run([program, *arguments, "--url", str(api.base_url)], capture_output=True, text=True)
        expect(done.returncode == 0, done.stderr)

    table = data.sales(rows, 1).append_column("id", pa.array(range(rows)))
    formula, dataset = data.formula("y", 8), api.upload(data.sales(rows))
    model = api.fit(dataset, formula)["name"]
    with scratch() as folder:
        new, actuals = folder / "new.csv", folder / "actuals.csv"
        new.write_bytes(data.csv_of(table.drop_columns(["y", "won"])))
        actuals.write_bytes(data.csv_of(pa.table({"id": table["id"], "actual": table["y"]})))
        yield Step("`upload`", lambda: command("upload", new, "--name", fresh_name()))
        yield Step("`fit`", partial(command, "fit", model, f"{formula} + region", "--dataset", dataset))
        predict = partial(command, "predict", model, new, "--time-column", "at", "--output", folder / "answers.csv")
        yield Step("`predict` a file", predict, once=True)
        yield Step("`actuals`", partial(command, "actuals", model, actuals), once=True)
    yield Step("`predict` one row", partial(command, "predict", model, *(f"{name}=0" for name in data.inputs(8))))
    yield Step("`performance` by day", partial(command, "performance", model, "--every", "day"))
    yield Step("`compare`", partial(command, "compare", f"{model}:1", f"{model}:2"))
    for work, path in {
        "The front page": "/",
        "A model's page": f"/ui/models/{model}",
        "Its segments": f"/ui/models/{model}?by=store",
        "Its fit": f"/ui/models/{model}/fit",
        "Its versions": f"/ui/models/{model}/versions",
        "A dataset's page": f"/ui/datasets/{dataset}",
    }.items():
        yield Step(f"{work}, first read", partial(api.get, path), once=True)
        yield Step(f"{work}, again", partial(api.get, path))


def wide_interfaces(bench: Bench) -> Iterator[Timing]:
    """Commands, each a process of its own, and the dashboard's pages, up to 1,000,000 rows and predictions."""
    return bench.at_sizes(_steps, [100, bench.size(100_000), bench.size(1_000_000)], "rows")
