"""What the Python client costs over the barest way to make the same request."""

import subprocess
import time
from collections.abc import Callable, Iterator
from statistics import median

import httpx
import pyarrow.parquet as pq

from aftercast import Client
from benchmarks import data
from benchmarks.bench import Bench, seconds_of, timed
from benchmarks.client import PARQUET, expect_same
from benchmarks.results import Figure, Target
from benchmarks.servers import aftercast, scratch

TARGET = Target("≤", must=1.3)


def client_single(bench: Bench) -> Iterator[Figure]:
    """One prediction through the client, beside httpx alone with no idempotency key. They take turns."""
    rows = data.numbers(bench.size(2000), 1, 10).drop_columns(["y", "won"]).to_pylist()
    with aftercast() as server:
        model, url = (
            server.api.fit(server.api.upload(data.numbers(1000, 0, 10)), data.formula("y", 10)),
            server.api.base_url,
        )
        with Client(str(url)) as client, httpx.Client(base_url=url, trust_env=False) as http:
            path = f"/v1/models/{model['name']}/predictions"
            calls: list[Callable[[dict[str, float]], float]] = [
                lambda row: client.predict(model["name"], row).prediction,
                lambda row: http.post(path, json=[row]).json()["predictions"][0]["prediction"],
            ]
            expect_same(*(call(rows[0]) for call in calls), "predictions")
            for _ in range(bench.runs):
                ours, theirs = zip(*([_seconds(call, row) for call in calls] for row in rows), strict=True)
                yield Figure(
                    "One prediction through the client", "seconds", TARGET, median(ours), median(theirs), "httpx"
                )


def _seconds(call: Callable[[dict[str, float]], float], row: dict[str, float]) -> float:
    start = time.perf_counter()
    call(row)
    return time.perf_counter() - start


def client_frame(bench: Bench) -> Iterator[Figure]:
    """A pandas frame of 1,000,000 × 10 to a frame of predictions, beside curl from one Parquet file to another."""
    table = data.numbers(bench.size(1_000_000), 1, 10).drop_columns(["y", "won"])
    frame, work = table.to_pandas(), f"A frame of {len(table):,} rows through the client"
    with aftercast() as server, Client(str(server.api.base_url)) as client, scratch() as folder:
        name = server.api.fit(server.api.upload(data.numbers(1000, 0, 10)), data.formula("y", 10))["name"]
        pq.write_table(table, sent := folder / "rows.parquet", use_dictionary=False)
        curl = ["curl", "--silent", "--fail", "--noproxy", "*", "-X", "POST", "--upload-file", sent]
        curl += ["-H", f"Content-Type: {PARQUET}", "-H", f"Accept: {PARQUET}", "-H", "Expect:"]
        curl += [
            "--output",
            answered := folder / "answers.parquet",
            f"{server.api.base_url}/v1/models/{name}/predictions",
        ]
        subprocess.run(curl, check=True)  # The first large request starts a worker.
        for _ in range(bench.runs):
            ours, answers = timed(lambda: client.predict(name, frame))
            theirs = seconds_of(lambda: subprocess.run(curl, check=True))
            expect_same(answers["prediction"], pq.read_table(answered)["prediction"], "predictions")
            yield Figure(work, "seconds", TARGET, ours, theirs, "curl")
