"""Large files: how fast they are stored, and in how little memory."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path

from benchmarks import data
from benchmarks.bench import Bench, timed
from benchmarks.client import CSV, PARQUET, expect, fresh_name
from benchmarks.environments import ask_libraries
from benchmarks.results import Figure, Target, shown
from benchmarks.servers import Server, aftercast


def _upload(bench: Bench, path: Path, holding: str, target: Target, date_format: str | None = None) -> Iterator[Figure]:
    with aftercast() as server:
        runs = [timed(partial(server.api.upload, path)) for _ in range(bench.runs)]
        stored = server.api.get(f"/v1/datasets/{runs[0][1]}").json()
    theirs = ask_libraries("read_csv", path=path, date_format=date_format)
    expect(stored["rows"] == theirs["rows"], "The row counts differ")
    times = [column[end] for column in stored["columns"] if column["type"] == "datetime" for end in ("min", "max")]
    expect([datetime.fromisoformat(time).timestamp() for time in times] == theirs["times"], "The times differ")
    work = f"Store a CSV of {holding}, {shown(path.stat().st_size, 'bytes')}"
    peer = f"`pandas.read_csv`{' with `parse_dates`' * bool(date_format)}, {theirs['name']}"
    for seconds, _ in runs:
        yield Figure(work, "seconds", target, seconds, theirs["seconds"], peer)


def upload(bench: Bench) -> Iterator[Figure]:
    """200 MB of numbers as CSV, uploaded, typed and stored, beside pandas only parsing it."""
    return _upload(bench, data.file_of(data.numbers, bench.size(1_000_000), "csv"), "numbers", Target("≥"))


def upload_iso_times(bench: Bench) -> Iterator[Figure]:
    """The same with text, and times in ISO 8601 that pandas parses too."""
    path = data.file_of(data.sales, bench.size(1_400_000), "csv")
    return _upload(bench, path, "numbers, text and ISO times", Target("≥", 1, 2), "ISO8601")


def upload_other_times(bench: Bench) -> Iterator[Figure]:
    """The same with times such as 03/15/2026 14:22:31."""
    path = data.file_of(data.sales_in_us_times, bench.size(1_500_000), "csv")
    return _upload(bench, path, "numbers, text and US times", Target("≥", 1, 2), data.US_TIMES)


def _time_and_memory(server: Server, work: str, action: Callable[[], object]) -> Iterator[Figure]:
    seconds, peak = timed(partial(server.peak_memory, action))
    yield Figure(work, "seconds", Target("≤"), seconds)
    yield Figure(f"{work}: peak memory", "bytes", Target("≤", 1e9), peak)


def upload_memory(bench: Bench) -> Iterator[Figure]:
    """The peak memory of the service's whole process tree while 2 GB of CSV is uploaded. One run."""
    path = data.file_of(data.numbers, bench.size(10_000_000), "csv")
    with aftercast() as server:
        work = f"Upload a CSV of {shown(path.stat().st_size, 'bytes')}"
        yield from _time_and_memory(server, work, partial(server.api.upload, path))


def past_memory(bench: Bench) -> Iterator[Figure]:
    """20,000,000 × 20 uploaded, fitted, evaluated and exported, with the peak memory of each. One run."""
    rows = bench.size(20_000_000)
    path, dataset = data.file_of(data.numbers, rows, "parquet"), fresh_name()
    with aftercast() as server:
        api = server.api

        def evaluate() -> None:
            scored = api.post("/v1/evaluations", json={"models": ["y"], "dataset": dataset}).json()["n"]
            expect(scored == round(rows / 2), f"{scored:,} rows were scored, and not the half that was held out")

        steps: dict[str, Callable[[], object]] = {
            "upload as Parquet": partial(api.upload, path, dataset),
            "linear fit": partial(api.fit, dataset, data.formula("y", 20)),
            "logistic fit": partial(api.fit, dataset, data.formula("won", 20)),
            "linear fit with half held out": partial(
                api.fit, dataset, data.formula("y", 20), name="y", test_fraction=0.5
            ),
            "evaluation": evaluate,
            "export as Parquet": partial(api.export, f"/v1/datasets/{dataset}/rows", PARQUET),
            "export as CSV": partial(api.export, f"/v1/datasets/{dataset}/rows", CSV),
        }
        for work, action in steps.items():
            yield from _time_and_memory(server, f"{rows:,} × 20, {work}", action)
