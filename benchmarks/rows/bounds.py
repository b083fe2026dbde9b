"""Requests whose work is far from their size in bytes, and what each costs the service and its other callers."""

import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.bench import Bench, timed
from benchmarks.bystander import Case, beside_predictions, line_model, serving_on
from benchmarks.client import CSV, JSON, PARQUET, Client, Mismatch, expect, parquet_of
from benchmarks.results import Figure, Target
from benchmarks.servers import aftercast


def _post(api: Client, path: str, document: object, **options: Any) -> Case:
    body = msgspec.json.encode(document)
    return Case(partial(api.send_table, path, body, JSON, **options), len(body))


def _refused(case: Case, status: int) -> Case:
    def action() -> None:
        try:
            case.action()
        except Mismatch as error:
            return expect(f"answered {status}" in str(error), str(error))
        raise Mismatch(f"The request was not refused with {status}")

    return Case(action, case.size)


def _levels_model(api: Client, levels: int, formula: str = "y ~ x + level") -> str:
    random, rows = np.random.default_rng(levels), 3 * levels
    table = {"y": random.normal(size=rows), "x": random.normal(size=rows)}
    dataset = api.upload(pa.table(table | {"level": [f"l{row % levels}" for row in range(rows)]}))
    return f"/v1/models/{api.fit(dataset, formula)['name']}/predictions"


def _shared_text(api: Client, rows: int) -> Case:
    text, file = "some words " * 1100, io.BytesIO()
    note = pa.DictionaryArray.from_arrays(pa.array(np.zeros(rows, np.int32)), [text])
    pq.write_table(pa.table({"x": np.ones(rows), "note": note}), file, store_schema=False)
    return Case(partial(api.send_table, line_model(api), file.getvalue()), rows * len(text))


def _rare_keys(api: Client, bench: Bench) -> Case:
    return _post(api, line_model(api), [{"x": 1, f"k{row % 4000}": 1} for row in range(bench.size(20_000))])


def _contributions(api: Client, rows: int) -> Case:
    return _post(api, _levels_model(api, 1000), [{"x": 1, "level": "l1"}] * rows, include="contributions")


def _optional_keys(api: Client, bench: Bench) -> Case:
    random, count = np.random.default_rng(0), bench.size(200_000)
    optional = {f"o{key}": pa.array(random.normal(size=count), mask=random.random(count) < 0.5) for key in range(10)}
    table = pa.table({"y": random.normal(size=count), "x": random.normal(size=count), **optional})
    name = api.fit(api.upload(table), "y ~ x")["name"]
    for number, row in enumerate(table.slice(0, bench.size(500, 20)).to_pylist()):
        sent = {key: value for key, value in row.items() if value is not None} | {"id": number, "at": "2026-01-01"}
        api.post(f"/v1/models/{name}/predictions", json=[sent], params={"time_column": "at"} if number < 100 else {})
        api.post(f"/v1/models/{name}/actuals", json=[{"id": number, "actual": row["y"] + number % 2}])
    return Case(partial(api.post, f"/v1/models/{name}/refit"), table.nbytes)


def _export(api: Client, requests: Iterator[list[Any]]) -> Case:
    path, size = line_model(api), 0
    for rows in requests:
        posting = _post(api, path, rows)
        posting.action()
        size += posting.size
    return Case(partial(api.export, path, CSV), size)


def _long_texts(api: Client, bench: Bench) -> Case:
    parts = range(bench.size(200, 2))
    return _export(api, ([{"x": x, "text": f"{part} {x} " + "word " * 4000} for x in range(40)] for part in parts))


def _bad_scores(api: Client, bench: Bench) -> Case:
    count = bench.size(100_000)
    request = {"family": "logistic", "predicted": [[0.3, 0.7]] * count, "actual": [1] * count}
    return _refused(_post(api, "/v1/scores", request), 422)


def _abandoned(api: Client, bench: Bench) -> Case:
    random, count = np.random.default_rng(0), bench.size(200_000, 30_000)
    dataset = api.upload(pa.table({"y": random.random(count) < 0.5, "x": random.normal(size=count)}))
    slow = {"dataset": dataset, "formulas": [f"y ~ ns(x, df={df})" for df in range(20, 40)], "folds": 20}

    def give_up(_: int) -> None:
        # A connection of its own, as the forked bystander would keep an older one open.
        with suppress(httpx.ReadTimeout), Client(str(api.base_url), {}) as own:
            own.post("/v1/evaluations", json=slow, timeout=1)

    def action() -> None:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(give_up, range(3)))
        api.fit(dataset, "y ~ x")

    return Case(action)


def _callers_ids(api: Client, bench: Bench, path: str = "") -> Case:
    count = bench.size(500_000)
    table = pa.table({"id": [f"order-{row * 7919 % count}" for row in range(count)], "x": np.ones(count)})
    return Case(partial(api.send_table, path or line_model(api), parquet_of(table), accept=PARQUET), table.nbytes)


def _many(api: Client, bench: Bench, column: str, value: float, key: str = "", **options: str) -> Case:
    """Predictions or actuals under new ids, answered in JSON."""
    count, path = bench.size(500_000), line_model(api)
    table = pa.table({"id": [f"order-{row}" for row in range(count)], column: np.full(count, value)})
    path = path.replace("predictions", "actuals") if column == "actual" else path
    headers = {"Content-Type": PARQUET} | ({"Idempotency-Key": key} if key else {})
    return Case(partial(api.post, path, content=parquet_of(table), headers=headers, params=options), table.nbytes)


def _bulk_beside_live(api: Client, bench: Bench) -> Case:
    path = line_model(api)
    load = _callers_ids(api, bench, path)

    def action() -> None:
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(load.action)
            while not loading.done():
                api.post(path, json=[{"x": 1}])
                time.sleep(0.02)
            loading.result()

    return Case(action, load.size)


CASES: dict[str, Callable[[Client, Bench], Case]] = {
    "Parquet, 40,000 rows that share a 12 kB text (413)": lambda api, _: _refused(_shared_text(api, 40_000), 413),
    "The same, 20,000 rows": lambda api, bench: _shared_text(api, bench.size(20_000)),
    "20,000 rows, each with one of 4,000 keys": _rare_keys,
    "Contributions of 1,000 levels, 499 rows": lambda api, _: _contributions(api, 499),
    "The same, 10,000 rows (413)": lambda api, _: _refused(_contributions(api, 10_000), 413),
    "A refit after callers left out null keys": _optional_keys,
    "An export of 161 MB of long texts": _long_texts,
    "An export of 2,000 rows with a key each": lambda api, bench: _export(
        api, ([{"x": 1, f"k{row}": row}] for row in range(bench.size(2000)))
    ),
    "Scores with 100,000 bad cells (422)": _bad_scores,
    "Three abandoned cross-validations, then a fit": _abandoned,
    "500,000 callers' ids": _callers_ids,
    "The same on Postgres, into a model with a live caller": _bulk_beside_live,
    "500,000 rows with an Idempotency-Key, answered in JSON": lambda api, bench: _many(api, bench, "x", 1 / 7, "key"),
    "500,000 actuals before their predictions": lambda api, bench: _many(api, bench, "actual", 1),
    "500,000 rows that are all skipped": lambda api, bench: _many(api, bench, "x", np.nan, on_error="skip"),
}


def costly_requests(bench: Bench) -> Iterator[Figure]:
    """Small requests that ask for much: their time, memory and disk, and another model's p99. One run."""
    for work, prepare in CASES.items():
        if bench.only.casefold() in work.casefold():
            with serving_on("Postgres" in work) as (server, database):
                yield from beside_predictions(server, work, prepare(server.api, bench))
                if isinstance(database, Path):
                    stored = sum(file.stat().st_size for file in database.parent.glob("*.db*"))
                    yield Figure(f"{work}: disk, with the log", "bytes", Target("≤"), stored)


def wide_cache(bench: Bench) -> Iterator[Figure]:
    """Single predictions that go round ten models of 1,990 coefficients. One run."""
    with aftercast() as server:
        paths = [_levels_model(server.api, bench.size(1989)) for _ in range(10)]
        seconds = []
        for _ in range(20):
            time.sleep(0.1)
            seconds += [timed(partial(server.api.post, path, json=[{"x": 1, "level": "l1"}]))[0] for path in paths]
        work = "One prediction of ten wide models in turn: mean"
        yield Figure(work, "seconds", Target("≤", 0.005), float(np.mean(seconds[len(paths) :])))
