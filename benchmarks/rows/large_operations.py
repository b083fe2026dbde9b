"""Deleting, pruning, erasing and other large operations, and what each costs another model's single predictions."""

import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psycopg
import pyarrow as pa

from benchmarks.bench import Bench
from benchmarks.bystander import Case, beside_predictions, line_model, serving_on
from benchmarks.client import PARQUET, Client, parquet_of
from benchmarks.results import Figure

_EVERYTHING = {"until": "2100-01-01", "force": "true"}


class Setting(NamedTuple):
    api: Client
    database: Path | str
    rows: int

    def send(self, path: str, columns: dict[str, Any], **options: str) -> Case:
        table = pa.table(columns)
        return Case(partial(self.api.send_table, path, parquet_of(table), accept=PARQUET, **options), table.nbytes)

    def keys(self) -> list[str]:
        return [f"order-{row * 7919 % self.rows}" for row in range(self.rows)]

    def report(self, path: str, key: str = "id", value: float = 1, **options: str) -> Case:
        table = pa.table({key: self.keys(), "actual": np.full(self.rows, value)})
        path = path.replace("predictions", "actuals")
        return Case(partial(self.api.send_table, path, parquet_of(table), **options), table.nbytes)

    def delete(self, path: str, **options: str) -> Case:
        return Case(partial(self.api.delete, path, params=options))

    def until_swept(self, case: Case, left: str) -> Case:
        """With the erasing that goes on after the reply, until the query `left` finds nothing."""

        def action() -> None:
            case.action()
            connect = sqlite3.connect if isinstance(self.database, Path) else partial(psycopg.connect, autocommit=True)
            with closing(connect(self.database)) as connection:
                while connection.execute(left).fetchall():
                    time.sleep(0.05)

        return Case(action)


def _predictions(at: Setting, path: str, **options: str) -> Case:
    shops = [f"shop-{row % 5}" for row in range(at.rows)]
    return at.send(path, {"id": at.keys(), "order": at.keys(), "x": np.ones(at.rows), "shop": shops}, **options)


def _ledger(at: Setting, **options: str) -> str:
    """Predictions under callers' ids, each with its actual."""
    _predictions(at, path := line_model(at.api), **options).action()
    at.report(path).action()
    return path


def _long_texts(at: Setting) -> str:
    path, random = line_model(at.api), np.random.default_rng(0)
    texts = [random.bytes(10_000).hex() for _ in range(at.rows // 100)]
    at.send(path, {"x": np.ones(len(texts)), "text": texts}).action()
    return path


def _early_actuals(at: Setting) -> str:
    at.report(path := line_model(at.api)).action()
    return path


def _refused(at: Setting) -> str:
    path = line_model(at.api)
    at.send(path, {"id": at.keys(), "x": np.full(at.rows, np.nan)}, on_error="skip").action()
    return path


def _delete_model(fill: Callable[[Setting], str], at: Setting) -> Case:
    deleting = at.delete(fill(at).removesuffix("/predictions"), force="true")
    return at.until_swept(deleting, "SELECT 1 FROM models WHERE name IS NULL")


def _delete_version(at: Setting) -> Case:
    model = _ledger(at).removesuffix("/predictions")
    second = {"name": model.rpartition("/")[2], "formula": "y ~ 0 + x", "coefficients": {"x": 3}, "live": True}
    at.api.post("/v1/models", json=second)
    return at.delete(f"{model}:1", force="true")


def _wide(at: Setting) -> pa.Table:
    random = np.random.default_rng(0)
    return pa.table({f"x{column}": random.normal(size=at.rows // 2) for column in range(60)})


def _delete_dataset(at: Setting) -> Case:
    deleting = at.delete(f"/v1/datasets/{at.api.upload(_wide(at))}")
    return at.until_swept(deleting, "SELECT 1 FROM segments WHERE dataset_id IS NULL")


def _append(at: Setting) -> Case:
    table = _wide(at)
    path = f"/v1/datasets/{at.api.upload(table.slice(0, 10))}/rows"
    return Case(partial(at.api.send_table, path, parquet_of(table)), table.nbytes)


def _backup(at: Setting) -> Case:
    _long_texts(at)
    if isinstance(at.database, Path):
        program, copy = Path(sys.executable).with_name("aftercast"), at.database.with_name("copy")
        command = [str(program), "backup", str(copy), "--database", f"sqlite:///{at.database}"]
    else:
        command = ["pg_dump", "--format=custom", at.database]
    return Case(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))


def _large_subjects(at: Setting) -> Case:
    path, count = line_model(at.api), max(1, at.rows // 5000)
    at.send(path, {"s": np.arange(at.rows) % count, "x": np.ones(at.rows)}, subject_column="s").action()

    def action() -> None:
        for route, column in ((path, "x"), (path.replace("predictions", "actuals"), "actual")):
            at.api.post(route, json=[{"s": each, column: 1} for each in range(count)], params={"subject_column": "s"})

    return Case(action)


def _prune_subjects(at: Setting) -> Case:
    path = line_model(at.api)
    at.send(path, {"s": np.arange(at.rows) % (at.rows // 50), "x": np.ones(at.rows)}, subject_column="s").action()
    return at.delete(path, keep_totals="true", **_EVERYTHING)


def _erase_from_refit(at: Setting) -> Case:
    table = _wide(at).select(range(10))
    name = at.api.fit(at.api.upload(table.slice(0, 100)), "x0 ~ .")["name"]
    path, keys, shops = f"/v1/models/{name}/predictions", at.keys()[: len(table)], np.arange(len(table)) % 1000
    at.send(path, {"id": keys, "shop": shops, **{each: table[each] for each in table.column_names[1:]}}).action()
    at.api.send_table(path.replace("predictions", "actuals"), parquet_of(pa.table({"id": keys, "actual": table[0]})))
    at.api.post(f"/v1/models/{name}/refit")
    return at.delete(path, where="shop:1")


def _first_report(at: Setting) -> Case:
    path = _ledger(at).replace("predictions", "performance")
    return Case(partial(at.api.get, path, params={"by": "shop"}))


def _by_subject(at: Setting) -> Case:
    return at.report(_ledger(at, subject_column="order"), "order", 2, subject_column="order")


CASES: dict[str, Callable[[Setting], Case]] = {
    "Deleting a model of 500,000 predictions": partial(_delete_model, _ledger),
    "Deleting a model of 100 MB of texts": partial(_delete_model, _long_texts),
    "Deleting a model of 500,000 skipped rows": partial(_delete_model, _refused),
    "Deleting a version of 500,000 predictions": _delete_version,
    "Deleting a dataset of 120 MB": _delete_dataset,
    "Pruning 500,000 predictions": lambda at: at.delete(_ledger(at), **_EVERYTHING),
    "Pruning 100 MB of texts": lambda at: at.delete(_long_texts(at), **_EVERYTHING),
    "Pruning 500,000 early actuals": lambda at: at.delete(_early_actuals(at), **_EVERYTHING),
    "Erasing a fifth of 500,000 predictions": lambda at: at.delete(_ledger(at), where="shop:shop-1"),
    "Erasing 250 of a refit's 250,000 rows": _erase_from_refit,
    "Pruning 10,000 subjects of 50 predictions, keeping totals": _prune_subjects,
    "The first report by a column of 500,000 predictions": _first_report,
    "A backup of 100 MB": _backup,
    "Appending 120 MB to a dataset": _append,
    "A page of long texts": lambda at: Case(partial(at.api.page, _long_texts(at), limit=1000)),
    "500,000 predictions that meet early actuals": lambda at: _predictions(at, _early_actuals(at)),
    "500,000 corrected actuals": lambda at: at.report(_ledger(at), value=2),
    "500,000 new subjects": lambda at: _predictions(at, line_model(at.api), subject_column="order"),
    "Actuals for 500,000 subjects": _by_subject,
    "A prediction and an actual for each of 100 subjects of 5,000 predictions": _large_subjects,
}


def large_operations(bench: Bench) -> Iterator[Figure]:
    """Deletions, erasures, backups and the like beside another model's predictions, on both databases. One run."""
    for system, (name, prepare) in product(("SQLite", "Postgres"), CASES.items()):
        if bench.only.casefold() in (work := f"{system}: {name}").casefold():
            with serving_on(system == "Postgres") as (server, database):
                yield from beside_predictions(server, work, prepare(Setting(server.api, database, bench.size(500_000))))
