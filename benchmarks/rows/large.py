"""Large files: how fast they are stored, and in how little memory."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import data
from benchmarks.bench import Bench, timed
from benchmarks.client import CSV, PARQUET, expect, fresh_name
from benchmarks.environments import ask_libraries
from benchmarks.results import Figure, Target, shown
from benchmarks.servers import Server, aftercast


def upload(bench: Bench) -> Iterator[Figure]:
    """200 MB of CSV uploaded, typed and stored, beside pandas only parsing it."""
    with aftercast() as server:
        api = server.api
        api.upload(data.file_of(data.numbers, bench.size(100_000), "csv"))
        for make, rows, holding in (
            (data.numbers, 1_000_000, "numbers"),
            (data.sales, 1_400_000, "numbers, text and times"),
        ):
            path = data.file_of(make, bench.size(rows), "csv")
            for _ in range(bench.runs):
                seconds, dataset = timed(partial(api.upload, path))
                theirs = ask_libraries("read_csv", path=path)
                expect(api.get(f"/v1/datasets/{dataset}").json()["rows"] == theirs["rows"], "The row counts differ")
                work = f"Upload a CSV of {holding}, {shown(path.stat().st_size, 'bytes')}"
                yield Figure(work, "seconds", Target("≤", 3), seconds, theirs["seconds"], "`pandas.read_csv`")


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
