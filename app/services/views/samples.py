"""Samples of rows for charts, at a cost that does not grow with the ledger or the dataset."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from app.schemas.common import PageOptions
from app.schemas.models import Residual
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection, newest_first
from app.services.models.models import residuals
from app.services.runtime.context import Context

POINTS = 1_000
RANGES = 5


class ScoredSample(NamedTuple):
    """Scored predictions. `columns` are those that the last of them was recorded with."""

    predictions: list[float]
    actuals: list[float]
    columns: list[str]


def latest_scored(ledger: LedgerSnapshot, number: int, with_actuals: Iterable[Partition]) -> ScoredSample:
    """A version's latest scored predictions, out of the partitions that are known to have some."""
    selection = Selection(number)
    found = ScoredSample([], [], [])
    for partition in newest_first(with_actuals):
        loaded, rows = ledger.load_scored(partition, selection)
        rows = rows[np.argsort(loaded.entries["time"][rows], kind="stable")][len(found.actuals) - POINTS :]
        if not found.columns:
            found.columns.extend(name for group in loaded.inputs(rows[-1:], lambda _: ()) for name in group.names)
        found.predictions.extend(loaded.entries["prediction"][rows].tolist())
        found.actuals.extend(loaded.actuals[rows].tolist())
        if len(found.actuals) == POINTS:
            break
    return found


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
