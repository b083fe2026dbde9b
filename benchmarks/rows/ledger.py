"""Reading a long ledger after the fact: 90 days of predictions, loaded as history, each with its actual."""

import io
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import data
from benchmarks.bench import Bench, Step, seconds_of
from benchmarks.client import CSV, PARQUET, Client, expect, expect_same
from benchmarks.environments import ask_libraries
from benchmarks.results import Figure, Result, Target, Timing
from benchmarks.servers import aftercast, scratch

ROWS = 1_000_000
TRAINING_ROWS = 5000
PART = 250_000
DAILY = "Daily report, after a fresh actual"


class Ledger:
    """A model with two versions, and the history of the first."""

    def __init__(self, api: Client, response: str) -> None:
        self.api, self.response = api, response
        dataset, formula = api.upload(data.sales(TRAINING_ROWS)), data.formula(response, 8)
        self.model = api.fit(dataset, formula)["name"]
        api.fit(dataset, f"{formula} + region", name=self.model)
        self.path = f"/v1/models/{self.model}"
        self.parts: list[pa.Table] = []

    def load(self, rows: int) -> None:
        for first in range(0, rows, PART):
            last = min(first + PART, rows)
            table = data.sales(last - first, first + 1, (data.DAYS * first / rows, data.DAYS * last / rows))
            served = self.api.predict(self.model, table.drop_columns(["y", "won"]), time_column="at")
            columns = {"id": served["id"], "actual": table[self.response], "prediction": served["prediction"]}
            self.parts.append(pa.table(columns | {"at": table["at"]}))
            self.api.report(self.model, self.parts[-1].select(["id", "actual"]))

    def replay(self, rows: int) -> Any:
        request = {"models": [f"{self.model}:1", f"{self.model}:2"], "actuals": self.model}
        evaluation = self.api.post("/v1/evaluations", json=request).json()
        expect(evaluation["n"] == rows, f"{evaluation['n']:,} of {rows:,} rows were replayed")
        return evaluation

    def fresh_actual(self, read: Step, oldest: bool = False) -> None:
        """Leaves the service as if `read` had just been answered, and then one more actual had come."""
        part = self.parts[0 if oldest else -1]
        actual = part.slice(0 if oldest else len(part) - 1, 1).select(["id", "actual"])
        self.api.delete(f"{self.path}/actuals/{actual['id'][0]}")
        read.action()
        self.api.report(self.model, actual)

    def first_and_fresh(self, read: Step) -> Iterator[Step]:
        yield Step(f"{read.work}, first read, just after loading", read.action, once=True)
        yield Step(f"{read.work}, after a fresh actual", read.action, partial(self.fresh_actual, read))

    def report(self, work: str, **options: str) -> Step:
        return Step(work, partial(self.api.performance, self.model, **options))


def after_starts(folder: Path, path: str, runs: int) -> list[float]:
    """The seconds that a read takes, each time as the first request of a service that has just become ready."""
    seconds = []
    for _ in range(runs):
        with aftercast(folder=folder) as server:
            seconds.append(seconds_of(partial(server.api.get, path)))
    return seconds


def daily(bench: Bench) -> Iterator[Figure]:
    """The daily MSPE of 1,000,000 predictions through HTTP, beside pandas joining and grouping them in memory."""
    rows = bench.size(ROWS)
    with scratch() as folder:
        with aftercast(folder=folder) as server:
            history = Ledger(server.api, "y")
            history.load(rows)
            server.await_idle()
        first, fresh = after_starts(folder, f"{history.path}/performance?every=day", bench.runs), []
        with aftercast(folder=folder) as server:
            history.api = server.api
            read = history.report("Daily", every="day")
            for _ in range(bench.runs):
                history.fresh_actual(read)
                fresh.append(seconds_of(read.action))
            groups = server.api.performance(history.model, every="day")["groups"]

        table, files = pa.concat_tables(history.parts), {name: folder / name for name in ("predictions", "actuals")}
        pq.write_table(table.drop_columns("actual"), files["predictions"])
        pq.write_table(table.select(["id", "actual"]), files["actuals"])
        peer = ask_libraries("daily_mspe", **files, runs=bench.runs)
        expect_same([group["metrics"]["mspe"] for group in groups], peer["mspe"], "daily MSPEs")

    work, pandas = f"Daily MSPE of {rows:,} predictions", "pandas in memory"
    for ours in fresh:
        yield Figure(f"{work}, after a fresh actual", "seconds", Target("≥", 4), ours, min(peer["seconds"]), pandas)
    for ours in first:
        after = "first read after a start; before that it was loaded, and left until idle"
        yield Figure(f"{work}, {after}", "seconds", Target("≥", 10, 30), ours, min(peer["seconds"]), pandas)


def replay_and_export(bench: Bench) -> Iterator[Figure]:
    """A replay through two versions and a Parquet export, beside pandas and NumPy on a file of the same rows."""
    rows, target, pandas = bench.size(ROWS), Target("≥", 0.5, 1), "pandas and NumPy from Parquet"
    with aftercast() as server, scratch() as folder:
        history = Ledger(server.api, "y")
        history.load(rows)
        entries, files = f"{history.path}/predictions", {name: folder / name for name in ("path", "training")}
        exported = pq.read_table(io.BytesIO(server.api.get(entries, headers={"Accept": PARQUET}).content))
        expect_same(exported["actual"], pa.concat_tables(history.parts)["actual"], "exported actuals")
        pq.write_table(exported.drop_columns("residual"), files["path"], use_dictionary=["region", "channel", "store"])
        pq.write_table(data.sales(TRAINING_ROWS), files["training"])

        ranking = sorted(history.replay(rows)["ranking"], key=lambda each: each["candidate"])
        replays = [seconds_of(partial(history.replay, rows)) for _ in range(bench.runs)]
        exports = [seconds_of(partial(server.api.export, entries, PARQUET)) for _ in range(bench.runs)]
        replayed = ask_libraries("replay", **files, inputs=data.inputs(8))
        written = ask_libraries("export", path=files["path"], target=folder / "written")
        names = ("mspe", "mae", "bias", "r_squared", "coverage")
        expect_same([[each["metrics"][name] for name in names] for each in ranking], replayed["metrics"], "metrics")

    for work, times, peer in ("Replay through two versions", replays, replayed), ("Parquet export", exports, written):
        for seconds in times:
            yield Figure(f"{work}, {rows:,} rows", "seconds", target, seconds, peer["seconds"], pandas)


def _reports(history: Ledger, rows: int) -> Iterator[Step]:
    loading = cache(partial(history.load, rows))
    yield Step("Make up and load the history with its actuals", loading, once=True)
    loading()  # Also where `--only` passed over that step.
    by_day = history.report("Daily report", every="day")
    drift = Step("Drift", partial(history.api.get, f"{history.path}/drift"))
    for read in (
        by_day,
        history.report("Whole report"),
        history.report("Hourly report in a time zone", every="hour", tz="America/New_York"),
        history.report("Report of one week", since="2026-03-25T10:07:00Z", until="2026-04-01T10:07:00Z"),
        history.report("By version", by="version"),
        history.report("By a column of 200 values", by="store"),
        drift,
    ):
        yield from history.first_and_fresh(read)
    for read in by_day, drift:
        yield Step(f"{read.work}, after an actual 90 days late", read.action, partial(history.fresh_actual, read, True))
    yield Step("Replay through two versions", partial(history.replay, rows))


def _upkeep(history: Ledger) -> Iterator[Step]:
    api, entries = history.api, f"{history.path}/predictions"
    yield Step("First page of the ledger", partial(api.page, entries))
    yield Step("A page from the last day", partial(api.page, entries, since="2026-03-31T00:00:00Z"))
    yield Step("A page of waiting entries, with none", partial(api.page, entries, status="waiting"))
    yield Step("A page of the worst entries", partial(api.page, entries, order="worst"))
    yield Step("A page of one store's entries, with none", partial(api.page, entries, where="store:none"))
    yield Step("A sync that finds no change", partial(api.page, entries, changed_since="2100-01-01"))
    yield Step("One entry", partial(api.get, f"{entries}/{history.parts[-1]['id'][0]}"))
    yield Step("Dashboard", partial(api.get, "/"))
    yield Step("Export as Parquet", partial(api.export, entries, PARQUET), once=True)
    yield Step("Export as CSV", partial(api.export, entries, CSV), once=True)
    yield Step("Refit", partial(api.post, f"{history.path}/refit", json={}), once=True)
    yield Step("Erase one entry", partial(api.delete, f"{entries}/{history.parts[-1]['id'][0]}"), once=True)
    yield Step("Prune 30 days", partial(api.delete, entries, params={"until": "2026-01-31T00:00:00Z"}), once=True)
    keeping = {"until": "2026-03-02T00:00:00Z", "keep_totals": True}
    yield Step("Prune 30 days, keeping totals", partial(api.delete, entries, params=keeping), once=True)
    yield Step("Delete the model", partial(api.delete, history.path, params={"force": True}), once=True)


def _at_both_sizes(bench: Bench, response: str) -> Iterator[Timing]:
    def steps(api: Client, rows: int) -> Iterator[Step]:
        history = Ledger(api, response)
        yield from _reports(history, rows)
        if response == "y":
            yield from _upkeep(history)

    return bench.at_sizes(steps, [bench.size(ROWS), 10 * bench.size(ROWS)], "predictions")


def ledger(bench: Bench) -> Iterator[Result]:
    """Reports, drift, replays, pages, exports, a refit and pruning, at 1,000,000 and 10,000,000 predictions."""
    by_size: dict[str, list[float]] = {}
    for timing in _at_both_sizes(bench, "y"):
        yield timing
        if timing.work == DAILY and timing.seconds is not None:
            by_size.setdefault(timing.size, []).append(timing.seconds)
    if len(by_size) == 2:
        (usual, fewer), (large, more) = by_size.items()
        work = f"Daily MSPE of {large}, after a fresh actual"
        yield Figure(work, "seconds", Target("≤", 2), median(more), median(fewer), f"ours at {usual}")


def ledger_logistic(bench: Bench) -> Iterator[Timing]:
    """Reports, drift and replays of a logistic model, at both sizes."""
    return _at_both_sizes(bench, "won")
