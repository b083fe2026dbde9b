"""The loop through the command line, the Python client and the dashboard."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

import aftercast
from benchmarks import data
from benchmarks.bench import Bench, Step, needed
from benchmarks.client import Client, expect, fresh_name
from benchmarks.results import Timing
from benchmarks.servers import scratch


def _run(*arguments: str | Path) -> None:
    done = subprocess.run([Path(sys.executable).with_name("aftercast"), *arguments], capture_output=True, text=True)
    expect(done.returncode == 0, done.stderr)


def _steps(api: Client, rows: int) -> Iterator[Step]:
    def command(*arguments: str | Path) -> None:
        _run(*arguments, "--url", str(api.base_url))

    table = data.sales(rows, 1).append_column("id", pa.array(range(rows)))
    formula, dataset = data.formula("y", 8), api.upload(data.sales(rows))
    model = api.fit(dataset, formula)["name"]
    with scratch() as folder:
        new, actuals = folder / "new.csv", folder / "actuals.csv"
        new.write_bytes(data.csv_of(table.drop_columns(["y", "won"])))
        actuals.write_bytes(data.csv_of(pa.table({"id": table["id"], "actual": table["y"]})))
        yield Step("`upload`", lambda: command("upload", new, "--name", fresh_name()))
        yield from needed("`fit`", partial(command, "fit", model, f"{formula} + region", "--dataset", dataset))
        predict = partial(command, "predict", model, new, "--time-column", "at", "--output", folder / "answers.csv")
        yield from needed("`predict` a file", predict)
        yield from needed("`actuals`", partial(command, "actuals", model, actuals))
        yield Step("`ledger` to a file", partial(command, "ledger", model, "--output", folder / "ledger.parquet"))
        if api.sqlite_file:
            yield Step(
                "`backup`",
                partial(_run, "backup", folder / "copy.db", "--database", f"sqlite:///{api.sqlite_file}"),
                once=True,
            )
    yield Step("`predict` one row", partial(command, "predict", model, *(f"{name}=0" for name in data.inputs(8))))
    yield Step("`performance` by day", partial(command, "performance", model, "--every", "day"))
    yield Step("`compare`", partial(command, "compare", f"{model}:1", f"{model}:2"))
    for arguments in ("drift", model), ("effects", model), ("policy", model), ("events",):
        yield Step(f"`{arguments[0]}`", partial(command, *arguments))
    yield from _pages(api, model, dataset)
    yield from _client(api, model, table.drop_columns("id"))


def _client(api: Client, model: str, table: pa.Table) -> Iterator[Step]:
    frame = table.to_pandas()
    with aftercast.Client(str(api.base_url), warn=False) as client:
        yield Step("Client: export the ledger to a frame", partial(client.export_ledger, model, "pandas"))
        yield Step(
            "Client: a hundredth of the ledger by pages", lambda: [*client.ledger(model, limit=len(frame) // 100)]
        )
        yield from needed("Client: upload a frame", partial(client.upload, "frame", frame))
        yield Step("Client: fit", partial(client.fit, "frame", dataset="frame", formula=data.formula("y", 8)))
        yield Step("Client: predict a frame", partial(client.predict, model, frame))


def _pages(api: Client, model: str, dataset: str) -> Iterator[Step]:
    for work, path in {
        "The front page": "/",
        "A model's page": f"/ui/models/{model}",
        "Its segments": f"/ui/models/{model}?by=store",
        "Its fit": f"/ui/models/{model}/fit",
        "Its versions": f"/ui/models/{model}/versions",
        "Its ledger": f"/ui/models/{model}/ledger",
        "Its what-if": f"/ui/models/{model}/what-if",
        "Its policy": f"/ui/models/{model}/policy",
        "A dataset's page": f"/ui/datasets/{dataset}",
    }.items():
        yield Step(f"{work}, first read", partial(api.get, path), once=True)
        yield Step(f"{work}, again", partial(api.get, path))


def wide_interfaces(bench: Bench) -> Iterator[Timing]:
    """Commands, each a process of its own, the dashboard's pages and the client, up to 1,000,000 rows."""
    return bench.at_sizes(_steps, [100, bench.size(1_000_000)], "rows")
