"""Reporting actuals, each for a recorded prediction that had none."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import data
from benchmarks.bench import Bench, timed
from benchmarks.client import JSON, Client, expect
from benchmarks.load import Traffic
from benchmarks.results import Figure, Target
from benchmarks.rows.served import LINEAR, peer_models
from benchmarks.servers import aftercast, fastapi_peer, scratch

# Predictions are made ahead for this many actuals a second. A load that runs out of them fails.
AMPLE_RATE = 40_000


def _awaited(api: Client, model: str, count: int) -> list[dict[str, Any]]:
    """Makes predictions, and gives the actuals to report for them."""
    actuals = []
    for first in range(0, count, 500_000):
        table = data.numbers(min(500_000, count - first), first + 1, columns=10)
        ids = api.predict(model, table.select(data.inputs(10)))["id"]
        actuals += table.select(["y"]).rename_columns(["actual"]).append_column("id", ids).to_pylist()
    return actuals


def actual(bench: Bench) -> Iterator[Figure]:
    """One actual a request on 64 connections."""
    with peer_models() as folder, fastapi_peer(folder) as peer, aftercast(one_core=True) as server:

        def rates(seconds: int) -> tuple[float, float]:
            model = LINEAR.fit(server.api)
            bodies = [data.json_of({"rows": [row]}) for row in _awaited(server.api, model, AMPLE_RATE * seconds)]
            traffic = Traffic(server.api, f"/v1/models/{model}/actuals", bodies)
            ours = traffic.run(seconds)
            stored = server.api.performance(model)["metrics"]["n"]
            expect(stored >= ours.requests, f"{ours.requests:,} actuals were answered, and {stored:,} stored")
            return ours.rate, replace(traffic, api=peer.api, path="/actuals").run(seconds).rate

        rates(1)
        for _ in range(bench.runs):
            work, peer_name = "One actual a request, 64 connections", "FastAPI, committing to SQLite"
            yield Figure(work, "per second", Target("≥", 3, 5), *rates(bench.seconds), peer_name)


def _executemany(actuals: list[dict[str, Any]]) -> float:
    """Seconds to commit the rows, ready as tuples, to an empty SQLite table keyed by id."""
    entries = [(row["id"], time.time(), row["actual"]) for row in actuals]
    with scratch() as folder, closing(sqlite3.connect(folder / "bare.db")) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            CREATE TABLE actuals (id TEXT PRIMARY KEY, at REAL, actual REAL) WITHOUT ROWID;
        """)
        started = time.perf_counter()
        with database:
            database.executemany("INSERT INTO actuals VALUES (?, ?, ?)", entries)
        return time.perf_counter() - started


def actuals_bulk(bench: Bench) -> Iterator[Figure]:
    """100,000 actuals in one JSON request."""
    count = bench.size(100_000)
    with aftercast(one_core=True) as server:
        api, model = server.api, LINEAR.fit(server.api)
        for _ in range(bench.runs):
            actuals = _awaited(api, model, count)
            body = data.json_of({"rows": actuals})
            seconds, reply = timed(partial(api.send_table, f"/v1/models/{model}/actuals", body, JSON))
            expect(reply.json()["matched"] == count, f"Not every actual met its prediction: {reply.text}")
            rates = count / seconds, count / _executemany(actuals)
            yield Figure(
                f"{count:,} actuals in one request",
                "per second",
                Target("≥", 1 / 3, 0.5),
                *rates,
                "a bare `executemany`",
            )
