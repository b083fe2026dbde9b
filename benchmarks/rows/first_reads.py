"""The first read after a start.

Before the restart the history has been loaded, and the service has been left until it fell idle. Nothing has been
read from it, unless a row says so. Each run starts the service anew, and reads as soon as it is ready.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, seconds_of
from benchmarks.results import Figure, Target
from benchmarks.rows.ledger import ROWS, Ledger, after_starts
from benchmarks.servers import aftercast, scratch

QUICK = Target("≤", 0.5, 0.1)
UNREAD = "after a start, never read before"


def _loaded(folder: Path, response: str, rows: int, then: Callable[[Ledger], object] = lambda _: None) -> Ledger:
    with aftercast(folder=folder) as server:
        history = Ledger(server.api, response)
        history.load(rows)
        then(history)
        server.await_idle()
    return history


def _after_an_actual(history: Ledger, folder: Path, path: str, oldest: bool, runs: int) -> Iterator[float]:
    """The actual is the first thing that the service gets after its start."""
    part = history.parts[0 if oldest else -1]
    for run in range(runs):
        actual = part.slice(run if oldest else len(part) - 1 - run, 1).select(["id", "actual"])
        with aftercast(folder=folder) as server:
            server.api.delete(f"{history.path}/actuals/{actual['id'][0]}")
            server.api.get(path)
            server.await_idle()
        with aftercast(folder=folder) as server:
            server.api.report(history.model, actual)
            yield seconds_of(partial(server.api.get, path))


def first_reads(bench: Bench) -> Iterator[Figure]:
    """The daily report, /metrics, the home page and drift after a start, at 10,000,000 predictions."""
    usual, large = bench.size(ROWS), 10 * bench.size(ROWS)
    with scratch() as folder:
        history = _loaded(folder, "y", usual)
        fewer = median(after_starts(folder, f"{history.path}/performance?every=day", bench.runs))
    with scratch() as folder:
        history = _loaded(folder, "y", large)
        for more in after_starts(folder, f"{history.path}/performance?every=day", bench.runs):
            work = f"Daily MSPE of {large:,} predictions {UNREAD}"
            yield Figure(work, "seconds", Target("≤", 2), more, fewer, f"ours at {usual:,}")
        drift = f"{history.path}/drift"
        for work, path in ("/metrics", "/metrics"), ("The home page", "/"), ("Drift", drift):
            for seconds in after_starts(folder, path, bench.runs):
                yield Figure(f"{work} at {large:,} predictions {UNREAD}", "seconds", QUICK, seconds)
        for seconds in _after_an_actual(history, folder, drift, True, bench.runs):
            work = f"Drift at {large:,} predictions after a start and an actual 90 days late"
            yield Figure(work, "seconds", QUICK, seconds)


def first_reads_logistic(bench: Bench) -> Iterator[Figure]:
    """A logistic report by a column of 200 values, with exact AUCs, after a start and at 10,000,000 predictions."""
    rows = 10 * bench.size(ROWS)
    work = f"Logistic by segment at {rows:,} predictions, asked for once before"
    with scratch() as folder:
        history = _loaded(folder, "won", rows, lambda history: history.report("By store", by="store").action())
        path = f"{history.path}/performance?by=store"
        for seconds in after_starts(folder, path, bench.runs):
            yield Figure(f"{work}, after a start", "seconds", QUICK, seconds)
        for seconds in _after_an_actual(history, folder, path, False, bench.runs):
            yield Figure(f"{work}, after a start and a fresh actual", "seconds", QUICK, seconds)
