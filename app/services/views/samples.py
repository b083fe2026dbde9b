"""Samples of rows for charts, at a cost that does not grow with the ledger or the dataset."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from app.schemas.common import PageOptions
from app.schemas.models import Residual
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.models.models import residuals
from app.services.monitoring.latest import latest
from app.services.runtime.context import Context

POINTS = 1_000
RANGES = 5


class ScoredSample(NamedTuple):
    """Scored predictions. `columns` are those that they were recorded with."""

    ids: list[str]
    predictions: list[float]
    actuals: list[float]
    columns: list[str]


def latest_scored(ledger: LedgerSnapshot, selection: Selection, with_actuals: Iterable[Partition]) -> ScoredSample:
    """The latest scored predictions that are selected, out of the partitions that are known to have some."""
    found, columns = ScoredSample([], [], [], []), dict[str, None]()
    partitions = [each for each in with_actuals if selection.overlaps(each.earliest, each.latest)]
    for loaded, rows in latest(ledger, selection, POINTS, partitions, scored=True):
        columns |= {name: None for group in loaded.inputs(rows, lambda _: ()) for name in group.names}
        found.ids.extend(loaded.ids(rows))
        found.predictions.extend(loaded.entries["prediction"][rows].tolist())
        found.actuals.extend(loaded.actuals[rows].tolist())
    return found._replace(columns=list(columns))


def training_residuals(context: Context, ref: str, rows: int) -> list[Residual]:
    """All of a small fit's. Of a larger one, ranges spread from end to end, since a file is often sorted."""
    size = POINTS // RANGES
    starts = np.linspace(0, rows - size, RANGES).astype(int).tolist()
    pages = [(0, 2 * POINTS)] if rows <= 2 * POINTS else [(start, size) for start in starts]
    found = {
        row["row"]: row
        for start, limit in pages
        for row in residuals(context, ref, PageOptions(limit=limit, cursor=str(start)))["items"]
    }
    return list(found.values())
