"""How often the 95% conformal interval covers the test rows of real tables: `python -m benchmarks.conformal`.

Each table gets a ridge fit of all its columns, whose errors are far from even, with the textbook interval beside it.
"""

import numpy as np
import pyarrow.parquet as pq

from benchmarks.client import Client
from benchmarks.real_tables import DEVELOPMENT, UNSEEN, RealTable
from benchmarks.results import markdown
from benchmarks.servers import aftercast

INTERVALS = ("conformal", "model")
IDENTIFIERS = {"ISLR::Auto": ["name"]}


def coverage(api: Client, table: RealTable) -> list[tuple[float, float]]:
    """For each kind of interval: of all rows, and the least among the thirds of the predictions. Empty for labels."""
    test = pq.read_table(table.folder / "test.parquet")
    y, found = test[table.target].to_numpy(), []
    if len(np.unique(y)) == 2:
        return []
    dataset = api.upload(table.folder / "training.parquet")
    formula = " - ".join([f"{table.target} ~ .", *IDENTIFIERS.get(table.source, ())])
    model = api.fit(dataset, formula, penalty="ridge", missing="learn", unseen="pool")
    for interval in INTERVALS:
        answers = api.predict(model["name"], test.drop_columns(table.target), record=False, interval=interval)
        predictions, lower, upper = (answers[name].to_numpy() for name in ("prediction", "lower", "upper"))
        covered = ((lower <= y) & (y <= upper))[np.argsort(predictions)]
        found.append((float(covered.mean()), min(float(third.mean()) for third in np.array_split(covered, 3))))
    return found


def main() -> None:
    with aftercast() as server:
        results = np.array([found for table in (*DEVELOPMENT, *UNSEEN) if (found := coverage(server.api, table))])
    lines = [
        [interval, *(f"{summary(shares):.1%}" for shares in own.T for summary in (np.mean, np.min))]
        for interval, own in zip(INTERVALS, results.swapaxes(0, 1), strict=True)
    ]
    header = [f"Mean of {len(results)} tables", "The worst table", "Least third: mean", "Least third: the worst table"]
    print(markdown(["`interval`", *header], lines))


if __name__ == "__main__":
    main()
