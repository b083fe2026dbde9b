"""Runs some work beside another model's single predictions, and measures what it costs them and the service."""

import http.client
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psycopg

from benchmarks.bench import timed
from benchmarks.client import JSON, Client, expect, fresh_name
from benchmarks.results import Figure, Target
from benchmarks.servers import Server, aftercast, scratch

# So many callers take turns, each on its own connection, and one is due this often.
CALLERS, PERIOD_SECONDS = 4, 0.005
# A worker keeps the memory of the request before for a quarter of a second.
REST_SECONDS = 0.5


class Case(NamedTuple):
    """`size` is the bytes that the request or the export holds, unpacked."""

    action: Callable[[], object]
    size: int = 0


def line_model(api: Client) -> str:
    """Registers y = 2x, and gives the path of its predictions."""
    name = fresh_name()
    api.post("/v1/models", json={"name": name, "formula": "y ~ 0 + x", "coefficients": {"x": 2}})
    return f"/v1/models/{name}/predictions"


@cache
def _allocate_log(url: str) -> None:
    """Gives a new Postgres the log files that one in use has. All commits wait while it makes one, for some 50 ms."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET min_wal_size = '1GB'")
        connection.execute("SELECT pg_reload_conf()")
        for _ in range(40):
            connection.execute("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")


@contextmanager
def serving_on(postgres: bool) -> Iterator[tuple[Server, Path | str]]:
    """A service, with its SQLite file or its Postgres URL."""
    url = os.environ.get("AFTERCAST_TEST_POSTGRES", "") if postgres else ""
    expect(bool(url) or not postgres, "AFTERCAST_TEST_POSTGRES is not set. Run this under scripts/with-postgres.")
    if url:
        _allocate_log(url)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("CHECKPOINT")  # This frees them for use again.
    with scratch() as folder, aftercast(*(["--database", url] if url else []), folder=folder) as server:
        yield server, url or folder / "aftercast.db"


def _call_steadily(port: int, path: str, done: threading.Event, due: float) -> tuple[list[float], float]:
    """Latency counts from when a request was due, so that a stall counts for every request that it held back."""
    connection, latencies, longest = http.client.HTTPConnection("127.0.0.1", port), list[float](), 0.0
    while not done.wait(max(0, due - time.perf_counter())) or not latencies:
        sent = time.perf_counter()
        connection.request("POST", path, b'[{"x": 1}]', {"Content-Type": JSON})
        reply = connection.getresponse()
        reply.read()
        latencies.append(time.perf_counter() - due if reply.status == 200 else np.inf)
        longest = max(longest, time.perf_counter() - sent)
        due += CALLERS * PERIOD_SECONDS
    still_due = np.arange(0, time.perf_counter() - due, CALLERS * PERIOD_SECONDS)
    return [*latencies, *still_due], longest


def _predict_steadily(port: int, path: str, pipe: Connection) -> None:
    done, starts = threading.Event(), time.perf_counter() + PERIOD_SECONDS * np.arange(CALLERS)
    with ThreadPoolExecutor(CALLERS) as pool:
        callers = pool.map(partial(_call_steadily, port, path, done), starts)
        pipe.send(None)
        pipe.recv()
        done.set()
        latencies, longest = zip(*callers, strict=True)
    pipe.send((float(np.quantile(np.concatenate(latencies), 0.99, method="higher")), max(longest)))


def beside_predictions(server: Server, work: str, case: Case) -> Iterator[Figure]:
    server.api.post(path := line_model(server.api), json=[{"x": 1}])
    time.sleep(REST_SECONDS)
    ours, theirs = multiprocessing.Pipe()
    arguments = (server.api.base_url.port, path, theirs)
    caller = multiprocessing.get_context("fork").Process(target=_predict_steadily, args=arguments, daemon=True)
    caller.start()
    theirs.close()
    ours.recv()
    try:
        seconds, peaks = timed(partial(server.peak_rss_and_pss, case.action))
    finally:
        ours.send(None)
    yield Figure(work, "seconds", Target("≤"), seconds)
    p99, longest = ours.recv()
    yield Figure(f"{work}: another model's p99", "seconds", Target("≤", 0.05), p99)
    yield Figure(f"{work}: its longest single wait", "seconds", Target("≤"), longest)
    for measure, peak in zip(("RSS", "PSS"), peaks, strict=True):
        yield Figure(f"{work}: peak memory, {measure}", "bytes", Target("≤", 300e6 + 5 * case.size), peak)
