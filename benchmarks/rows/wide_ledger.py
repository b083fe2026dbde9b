"""Every other way to write and read a ledger through HTTP, at a usual size and at ten times that."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from benchmarks import data
from benchmarks.bench import Bench, Step, needed
from benchmarks.client import CSV, JSON, PARQUET, Client, parquet_of
from benchmarks.results import Timing


def _predictions(api: Client, rows: int) -> Iterator[Step]:
    fit = partial(api.fit, api.upload(data.sales(5000)))
    linear, logistic = (fit(data.formula(response, 8))["name"] for response in ("y", "won"))
    new = data.sales(rows, 1).select(data.inputs(8))
    predict = partial(api.send_table, f"/v1/models/{linear}/predictions")
    parquet, as_json = parquet_of(new), data.json_of({"rows": new.to_pylist()})
    yield Step("Predictions, JSON", partial(predict, as_json, JSON))
    yield Step("Predictions, CSV", partial(predict, data.csv_of(new), CSV, CSV))
    yield Step("Predictions, Parquet", partial(predict, parquet, accept=PARQUET))
    yield Step(
        "Predictions, logistic", partial(api.send_table, f"/v1/models/{logistic}/predictions", parquet, accept=PARQUET)
    )
    yield Step("Predictions, unrecorded", partial(predict, parquet, accept=PARQUET, record=False))
    yield Step("Predictions, conformal", partial(predict, parquet, accept=PARQUET, interval="conformal"))
    extras = ["confidence", "leverage", "linear_predictor", "contributions"]
    yield Step("Predictions with every extra", partial(predict, parquet, accept=PARQUET, include=extras))
    gaps = new.set_column(0, "x1", pa.array(new["x1"].to_numpy(), mask=np.arange(rows) % 10 == 0))
    yield Step(
        "Predictions, a tenth of them refused", partial(predict, parquet_of(gaps), accept=PARQUET, on_error="skip")
    )
    yield Step("Concerns about those", partial(api.get, f"/v1/models/{linear}/drift"), once=True)
    for kind, model in {
        "with gaps filled": fit(data.formula("y", 8), missing="learn"),
        "of smooths": fit("y ~ s(x2) + s(x3) + s(x4, x5)"),
        "served elsewhere": fit(None, target="y", external="x2"),
    }.items():
        path = f"/v1/models/{model['name']}/predictions"
        yield Step(f"Predictions {kind}", partial(api.send_table, path, parquet_of(gaps), accept=PARQUET))


def wide_predictions(bench: Bench) -> Iterator[Timing]:
    """Each kind of prediction, up to 1,000,000 rows a request. They go as Parquet unless a format is named."""
    return bench.at_sizes(_predictions, [100, bench.size(100_000), bench.size(1_000_000)], "rows")


def _ids(api: Client, rows: int) -> Iterator[Step]:
    model = f"/v1/models/{api.fit(api.upload(data.sales(5000)), data.formula('y', 8))['name']}"
    table, rng = data.sales(rows, 1), np.random.default_rng(0)

    def bodies() -> list[bytes]:
        """Rows under new random ids, their actuals in another order, and corrections of those."""
        ids = pa.array([f"order-{number:x}" for number in rng.integers(2**62, size=rows).tolist()])
        actuals = [pa.table({"id": ids, "actual": table[name]}).take(rng.permutation(rows)) for name in ("y", "x1")]
        return list(map(data.csv_of, [table.select(data.inputs(8)).append_column("id", ids), *actuals]))

    def send(path: str, body: bytes) -> Callable[[], object]:
        return partial(api.send_table, f"{model}/{path}", body, CSV, CSV if path == "predictions" else JSON)

    new, actuals, corrections = bodies()
    later, early, _ = bodies()
    in_order = {
        "Predictions with callers' ids": send("predictions", new),
        "The same again, replayed": send("predictions", new),
        "Their actuals, shuffled": send("actuals", actuals),
        "The same again, unchanged": send("actuals", actuals),
        "Corrections": send("actuals", corrections),
        "Early actuals": send("actuals", early),
        "Predictions that meet early actuals": send("predictions", later),
    }
    for work, action in in_order.items():
        yield from needed(work, action)


def wide_ids(bench: Bench) -> Iterator[Timing]:
    """Callers' ids, retries, and early, repeated and corrected actuals, at 50,000 and 500,000 rows a request."""
    return bench.at_sizes(_ids, [bench.size(50_000), 10 * bench.size(50_000)], "rows")


def _subjects(api: Client, rows: int) -> Iterator[Step]:
    name = api.fit(api.upload(data.sales(5000)), data.formula("y", 8))["name"]
    model, table = f"/v1/models/{name}", data.sales(rows, 1)
    entries = f"{model}/predictions"
    orders = pa.array([f"order-{row // 4}" for row in range(rows)])
    table = table.append_column("order", orders).append_column("weight", pa.array(1 + np.arange(rows) % 7))
    predict = partial(api.send_table, entries, parquet_of(table.drop_columns(["y", "won"])), accept=PARQUET)
    actuals = parquet_of(pa.table({"order": orders, "actual": table["y"]}).take(np.arange(0, rows, 4)))
    yield from needed("Predictions, four a subject", partial(predict, subject_column="order", time_column="at"))
    yield from needed("Their actuals", partial(api.send_table, f"{model}/actuals", actuals, subject_column="order"))
    performance, page = partial(api.performance, name), partial(api.page, entries)
    erase = partial(api.delete, entries)
    for work, action in {
        "Report": performance,
        "Report of each subject's last": partial(performance, per_subject="last"),
        "Report with weights": partial(performance, weight_column="weight"),
        "Drift and concerns": partial(api.get, f"{model}/drift"),
        "Replay": partial(api.post, "/v1/evaluations", json={"models": [name], "actuals": name}),
        "A page of one store": partial(page, where="store:store 7"),
        "A page of one subject": partial(page, where="subject:order-20"),
        "A page of the worst": partial(page, order="worst"),
        "A page of changes": partial(page, changed_since="2026-01-01"),
        "A sync that finds no change": partial(page, changed_since="2100-01-01"),
        "Refit": partial(api.post, f"{model}/refit", json={}),
        "Erase a subject": partial(erase, params={"where": "subject:order-20"}),
        "Erase one store in 200": partial(erase, params={"where": "store:store 7"}),
        "Prune a third, keeping totals": partial(erase, params={"until": "2026-01-31", "keep_totals": True}),
        "Set a policy": partial(api.put, f"{model}/policy", json={"promote": "if_better"}),
        "Its status": partial(api.get, f"{model}/policy/status"),
        "Delete the model": partial(api.delete, model, params={"force": True}),
    }.items():
        yield Step(work, action, once=True)


def wide_ledger(bench: Bench) -> Iterator[Timing]:
    """Subjects, weights, filters, erasure and retention, each for the first time, up to 1,000,000 predictions."""
    return bench.at_sizes(_subjects, [100, bench.size(100_000), bench.size(1_000_000)], "rows")
