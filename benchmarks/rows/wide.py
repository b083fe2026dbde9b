"""Every other feature through HTTP, at a usual size and at ten times that, to see what grows faster than its job."""

import gzip
import io
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import openpyxl
import pyarrow as pa

from benchmarks import data
from benchmarks.bench import Bench, Step, needed
from benchmarks.client import CSV, JSON, PARQUET, Client, expect, fresh_name, parquet_of
from benchmarks.results import Timing

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def _post(api: Client, path: str, request: object) -> Callable[[], object]:
    """A call whose JSON is written ahead, off the clock."""
    return partial(api.send_table, path, data.json_of(request), JSON)


def _statistics(api: Client, rows: int) -> Iterator[Step]:
    table, plain = data.sales(rows), data.formula("y", 8)
    counts = np.random.default_rng(0).poisson(np.exp(table["x1"].to_numpy() / 2))
    extra = {"weight": np.exp(table["y"].to_numpy() / 10), "parted": table["x1"].to_numpy() > 0, "count": counts}
    extra["gappy"] = np.where(np.arange(rows) % 10, table["x2"], np.nan)
    dataset = api.upload(pa.table(dict(zip(table.column_names, table.columns, strict=True)) | extra))
    fit = partial(api.fit, dataset)
    linear, curved = (fit(each)["name"] for each in (plain, "y ~ poly(x1, 2) + x2"))
    yield Step("Linear fit", partial(fit, plain))
    yield Step("Fit with categories and interactions", partial(fit, "y ~ (x1 + x2 + x3) * region + channel"))
    yield Step("Fit with transforms", partial(fit, "log(weight) ~ poly(x1, 3) + ns(x2, 4) + scale(x3) + weekday(at)"))
    yield Step("Fit with weights", partial(fit, plain, weights="weight"))
    yield Step("Fit with robust errors", partial(fit, plain, robust=True))
    yield Step("Fit with clustered errors", partial(fit, plain, cluster="store"))
    yield Step("Fit with gaps and new levels", partial(fit, "y ~ x1 + gappy + region", missing="learn", unseen="pool"))
    for penalty in "ridge", "lasso":
        yield Step(f"Fit with a cross-validated {penalty}", partial(fit, plain, penalty=penalty))
    for family, response in ("poisson", "count"), ("gamma", "weight"), ("tweedie", "count"):
        yield Step(f"{family.title()} fit", partial(fit, data.formula(response, 8), family=family))
    yield Step("Register a model served elsewhere", partial(fit, None, target="y", external="x1"))
    few = api.upload(table.select(["x1", "x2", "x3", "region", "y"])[: max(100, rows // 10)])
    yield from needed("Search, a tenth of the rows", partial(api.fit, few, None, target="y", name="searched"))
    yield Step("Its effects", partial(api.get, "/v1/models/searched/effects"))
    yield Step("Fit in local time", partial(fit, "y ~ x1 + hour(at)", tz="America/New_York"))
    yield Step("Fit with held-out rows", partial(fit, plain, test_fraction=0.2))
    yield Step("Fit with an aliased column", partial(fit, f"{plain} + I(x1 + x2)"))
    yield Step("Logistic fit", partial(fit, data.formula("won", 8)))
    yield Step("Logistic fit under separation", partial(fit, "parted ~ x1 + x2"))
    yield Step("Fit in the background", partial(_fit_in_background, api, dataset, plain))
    yield Step("First page of residuals", partial(api.page, f"/v1/models/{linear}/residuals"))
    yield Step("Residuals as Parquet", partial(api.export, f"/v1/models/{linear}/residuals", PARQUET))
    for response, family in ("y", "linear"), ("won", "logistic"):
        request = {"formulas": [data.formula(response, count) for count in (2, 4, 8)], "dataset": dataset, "folds": 10}
        yield Step(f"Cross-validation of three {family} formulas", _post(api, "/v1/evaluations", request))

    other = data.sales(rows, 1)
    request = {"models": [linear, curved], "dataset": api.upload(other)}
    yield Step("Evaluation of two models on another dataset", _post(api, "/v1/evaluations", request))
    scores = {"family": "logistic", "predicted": np.linspace(0, 1, rows).tolist(), "actual": other["won"].to_pylist()}
    yield Step("Scores of two lists", _post(api, "/v1/scores", scores))
    inverse = {"target": 10, "solve_for": "x1", "given": {"x2": 0}}
    yield Step("Inverse of a parabola", _post(api, f"/v1/models/{curved}/inverse", inverse))


def _fit_in_background(api: Client, dataset: str, formula: str) -> None:
    request = {"name": fresh_name(), "dataset": dataset, "formula": formula}
    place = api.post("/v1/models", json=request, headers={"Prefer": "respond-async"}).headers["Location"]
    deadline = time.monotonic() + 600
    while (status := api.get(place).json()["status"]) == "fitting" and time.monotonic() < deadline:
        time.sleep(0.01)
    expect(status == "ready", f"The background fit is {status}")


def wide_statistics(bench: Bench) -> Iterator[Timing]:
    """Each kind of fit, a search, residuals, cross-validation, evaluations and inverses, up to 1,000,000 rows."""
    return bench.at_sizes(_statistics, [100, bench.size(100_000), bench.size(1_000_000)], "rows")


def _workbook_of(table: pa.Table) -> bytes:
    workbook, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    sheet = workbook.create_sheet()
    for row in [table.column_names, *zip(*table.to_pydict().values(), strict=True)]:
        sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def _tables(api: Client, rows: int) -> Iterator[Step]:
    table = data.sales(rows)
    csv, dataset = data.csv_of(table), f"/v1/datasets/{api.upload(table)}"

    def upload(form: str, make: Callable[[], bytes], kind: str, encoding: str = "identity") -> Step:
        body, headers = cache(make), {"Content-Type": kind, "Content-Encoding": encoding}
        return Step(
            f"Upload {form}", lambda: api.put(f"/v1/datasets/{fresh_name()}", content=body(), headers=headers), body
        )

    yield upload("CSV", lambda: csv, CSV)
    yield upload("CSV, gzipped", lambda: gzip.compress(csv, 1), CSV, "gzip")
    yield upload("CSV in UTF-16", lambda: csv.decode().encode("utf-16"), CSV)
    yield upload("CSV with decimal commas", lambda: data.csv_of(table.drop_columns("at"), ";").replace(b".", b","), CSV)
    yield upload("JSON rows", lambda: data.json_of({"rows": table.to_pylist()}), JSON)
    yield upload("JSON columns", lambda: data.json_of({"columns": table.to_pydict()}), JSON)
    yield upload("NDJSON", lambda: msgspec.json.Encoder().encode_lines(table.to_pylist()), "application/x-ndjson")
    yield upload("Parquet", lambda: parquet_of(table), PARQUET)
    yield upload("xlsx, a tenth of the rows", lambda: _workbook_of(table.drop_columns("at")[: rows // 10]), XLSX)
    yield Step("Upload CSV as a form", lambda: api.put(f"/v1/datasets/{fresh_name()}", files={"file": ("a.csv", csv)}))
    yield Step("Describe", partial(api.get, dataset))
    yield Step("First page of rows", partial(api.page, f"{dataset}/rows"))
    cursor = cache(partial(api.last_cursor, f"{dataset}/rows", 10_000))
    yield Step("A deep page of rows", lambda: api.page(f"{dataset}/rows", cursor()), cursor)
    yield Step("Export as CSV", partial(api.export, f"{dataset}/rows", CSV))
    yield Step("Export as Parquet", partial(api.export, f"{dataset}/rows", PARQUET))
    yield Step("Append 100 rows", partial(api.send_table, f"{dataset}/rows", data.csv_of(table[:100]), CSV))
    yield Step("Delete", partial(api.delete, dataset), once=True)


def wide_tables(bench: Bench) -> Iterator[Timing]:
    """Each format in, and pages and exports out, at 50,000 and 500,000 rows."""
    return bench.at_sizes(_tables, [bench.size(50_000), 10 * bench.size(50_000)], "rows")


def _model_of(api: Client, table: pa.Table, terms: str) -> Iterator[Step]:
    """The life of a model with a wide design matrix."""
    dataset = api.upload(table)
    model = f"/v1/models/{api.fit(dataset, f'y ~ {terms}')['name']}"
    body, rows = data.csv_of(table), table.drop_columns(["y", "won"])[:1000].to_pylist()
    yield Step(
        "Upload CSV", lambda: api.put(f"/v1/datasets/{fresh_name()}", content=body, headers={"Content-Type": CSV})
    )
    yield Step("Linear fit", partial(api.fit, dataset, f"y ~ {terms}"))
    yield Step("Logistic fit", partial(api.fit, dataset, f"won ~ {terms}"))
    folds = {"formulas": [f"y ~ {terms}", "y ~ x1"], "dataset": dataset, "folds": 10}
    yield Step("Cross-validation", _post(api, "/v1/evaluations", folds))
    yield Step("Describe the model", partial(api.get, model))
    yield Step("Predict 1,000 rows", _post(api, f"{model}/predictions", rows))
    yield Step("Predict one row", _post(api, f"{model}/predictions", rows[:1]))
    given = {name: value for name, value in rows[0].items() if name != "x1"}
    yield Step("Inverse", _post(api, f"{model}/inverse", {"target": 10, "solve_for": "x1", "given": given}))
    yield Step("Drift of the inputs", partial(api.get, f"{model}/drift"))
    yield Step("Residuals as CSV", partial(api.export, f"{model}/residuals", CSV))


def wide_columns(bench: Bench) -> Iterator[Timing]:
    """A model of 20,000 rows with 50 and 500 columns. A fit's work grows with their square."""

    def steps(api: Client, columns: int) -> Iterator[Step]:
        return _model_of(api, data.numbers(bench.size(20_000, 2000), columns=columns), " + ".join(data.inputs(columns)))

    return bench.at_sizes(steps, [bench.size(50, 5), 10 * bench.size(50, 5)], "columns")


def wide_levels(bench: Bench) -> Iterator[Timing]:
    """A model of 50,000 rows with a category of 100 and 1,000 levels."""

    def steps(api: Client, levels: int) -> Iterator[Step]:
        table = data.numbers(bench.size(50_000, 2000), columns=2)
        stores = pa.array([f"store {row % levels}" for row in range(len(table))])
        return _model_of(api, table.append_column("store", stores), "x1 + x2 + store")

    return bench.at_sizes(steps, [bench.size(100, 5), 10 * bench.size(100, 5)], "levels")


def _models(api: Client, count: int) -> Iterator[Step]:
    table = data.numbers(200, columns=3)
    dataset, formula, row = api.upload(table), data.formula("y", 3), table[:1].to_pylist()
    names = [api.fit(dataset if index % 5 else api.upload(table), formula)["name"] for index in range(count)]
    for _ in range(count // 5 + 1):
        api.fit(dataset, formula, name="versions")

    def predict_with_each() -> list[Any]:
        return [api.post(f"/v1/models/{name}/predictions", json=row) for name in names]

    yield from needed("A first prediction from each", predict_with_each)
    yield Step("The front page, first read", partial(api.get, "/"), once=True)
    yield Step("One more fit", partial(api.fit, dataset, formula))
    yield Step("One more version", partial(api.fit, dataset, formula, name="versions"))
    yield Step("Promote a version", partial(api.put, "/v1/models/versions/live", json={"version": 1}))
    for listed, path in (
        ("models", "/v1/models"),
        ("datasets", "/v1/datasets"),
        ("versions", "/v1/models/versions/versions"),
        ("events", "/v1/events"),
    ):
        yield Step(f"First page of {listed}", partial(api.page, path))
        yield Step(f"Last page of {listed}", partial(api.page, path, api.last_cursor(path, 100)))
    yield Step("Drift over all versions", partial(api.get, "/v1/models/versions/drift"))
    for work, path in {
        "The front page, again": "/",
        "The page of datasets": "/ui/datasets",
        "The page of versions": "/ui/models/versions/versions",
        "The page of events": "/ui/events",
        "Prometheus metrics": "/metrics",
        "OpenAPI document": "/openapi.json",
    }.items():
        yield Step(work, partial(api.get, path))


def wide_models(bench: Bench) -> Iterator[Timing]:
    """Lists, fits and the dashboard among 100 and 1,000 models, and a fifth as many datasets and versions of one."""
    return bench.at_sizes(_models, [bench.size(100, 2), 10 * bench.size(100, 2)], "models")
