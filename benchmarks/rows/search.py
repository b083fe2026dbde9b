"""The search for a formula: its time beside LightGBM's tuning, at scale, and predictions from what it finds."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.bench import Bench, seconds_of, timed
from benchmarks.client import expect
from benchmarks.environments import ask_libraries
from benchmarks.real_tables import DEVELOPMENT, UNSEEN
from benchmarks.results import Figure, Target
from benchmarks.rows.served import predictions_in, recorded, single_rows
from benchmarks.servers import aftercast, fastapi_peer, scratch


def search_time(bench: Bench) -> Iterator[Figure]:
    """Searches on real tables, summed, beside LightGBM's tuning on the same cores. One run."""
    tables = [*DEVELOPMENT, *UNSEEN]
    tables = sorted(tables, key=lambda table: (table.folder / "training.parquet").stat().st_size)
    tables = tables[: bench.size(len(tables), least=2)]
    with aftercast() as server:
        api = server.api
        searches = [
            partial(api.fit, api.upload(table.folder / "training.parquet"), None, target=table.target)
            for table in tables
        ]
        searches[0]()  # Starts the worker process, as the peer's imports are off its clock too.
        ours = sum(map(seconds_of, searches))
    theirs = sum(table.peer("lightgbm", fresh=True)["seconds"] for table in tables)
    yield Figure(
        f"Searches on {len(tables)} real tables", "seconds", Target("≤", 1, 0.5), ours, theirs, "Tuned LightGBM"
    )


def interacting(rows: int, seed: int) -> pa.Table:
    """Friedman's first function, with a product of three inputs and twelve straight lines added, and noise of 1."""
    rng = np.random.default_rng(seed)
    x = rng.random((20, rows))
    signal = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    signal += 4 * x[5] * x[6] * x[7] + np.cos(np.arange(12)) @ x[8:]
    return pa.table(dict(zip(data.inputs(20), x, strict=True)) | {"y": signal + rng.normal(size=rows)})


def search_large(bench: Bench) -> Iterator[Figure]:
    """A search on 1,000,000 × 20, with its peak memory. One run."""
    rows, took = bench.size(1_000_000, least=5_000), []
    with aftercast() as server:
        search = partial(
            server.api.fit, server.api.upload(data.file_of(interacting, rows, "parquet")), None, target="y"
        )
        memory = server.peak_memory(lambda: took.append(timed(search)))
    seconds, model = took[0]
    expect(model["expected_mspe"] < 1.3, f"The search expects an MSPE of {model['expected_mspe']}, and the noise is 1")
    yield Figure(f"A search on {rows:,} × 20", "seconds", Target("≤", 120, 30), seconds)
    yield Figure(f"A search on {rows:,} × 20: peak memory", "bytes", Target("≤", 1e9), memory)


def search_single(bench: Bench) -> Iterator[Figure]:
    """One row a request from searched models of 9 and 73 columns, beside LightGBM, which records nothing."""
    for table in DEVELOPMENT:
        if table.source not in ("ggplot2::diamonds", "modeldata::ames"):
            continue
        with scratch() as folder:
            ask_libraries("save_lightgbm", "boosting", folder=table.folder, target=table.target, to=folder)
            with fastapi_peer(folder, "boosting") as peer, aftercast(one_core=True) as server:
                dataset = server.api.upload(table.folder / "training.parquet")
                model = server.api.fit(dataset, None, target=table.target)["name"]
                rows = pq.read_table(table.folder / "test.parquet").drop_columns(table.target)[:1000]
                ours = single_rows(server.api, model, rows)
                theirs = replace(ours, api=peer.api, path="/predict")
                (own,), (other,) = predictions_in(ours.first_reply()), json.loads(theirs.first_reply())["predictions"]
                expect(abs(own / other - 1) < 0.5, f"We predict {own} and the peer {other}")
                theirs.run(1)
                ours.run(1)
                for _ in range(bench.runs):
                    load = recorded(ours, model, partial(ours.run, bench.seconds))
                    work, rate = f"One row, searched model of {table.source}", theirs.run(bench.seconds).rate
                    yield Figure(work, "per second", Target("≥", 3, 5), load.rate, rate, "FastAPI and LightGBM")
