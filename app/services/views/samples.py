"""As many rows as a chart can show, at a cost that does not grow with their number."""

from typing import NamedTuple

import numpy as np

from app.schemas.common import PageOptions
from app.schemas.models import Residual
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.models import residuals
from app.services.runtime.context import Context

POINTS = 1_000
STRETCHES = 5


class ScoredSample(NamedTuple):
    """Scored predictions. `columns` are those that the last of them was recorded with."""

    predictions: list[float]
    actuals: list[float]
    columns: list[str]


def latest_scored(view: LedgerSnapshot, number: int, runs_with_actuals: set[int]) -> ScoredSample:
    """A version's latest scored predictions, out of the runs that are known to have some."""
    selection = Selection(number)
    runs = [run for run in view.runs(selection) if run.number in runs_with_actuals]
    found = ScoredSample([], [], [])
    for run in sorted(runs, key=lambda run: (run.latest, run.number), reverse=True):
        loaded, rows = view.load(run, selection)
        rows = rows[view.counted(loaded, rows)]
        rows = rows[np.argsort(loaded.entries["time"][rows], kind="stable")][len(found.actuals) - POINTS :]
        if not found.columns:
            found.columns.extend(name for alike in loaded.inputs(rows[-1:], lambda _: ()) for name in alike.names)
        found.predictions.extend(loaded.entries["prediction"][rows].tolist())
        found.actuals.extend(loaded.actuals[rows].tolist())
        if len(found.actuals) == POINTS:
            break
    return found


def training_residuals(context: Context, ref: str, rows: int) -> list[Residual]:
    """All of a small fit's. Of a larger one, stretches spread from end to end, since a file is often sorted."""
    size = POINTS // STRETCHES
    starts = np.linspace(0, rows - size, STRETCHES).astype(int).tolist()
    pages = [(0, 2 * POINTS)] if rows <= 2 * POINTS else [(start, size) for start in starts]
    found = {
        row["row"]: row
        for start, limit in pages
        for row in residuals(context, ref, PageOptions(limit=limit, cursor=str(start)))["items"]
    }
    return list(found.values())
