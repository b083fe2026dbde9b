"""The warning that a refit mixes rows from before and after a change."""

import numpy as np

from app.columns import time_text
from app.errors import Notice
from app.services.datasets.datasets import Dataset
from app.services.ledger.snapshot import Selection, open_snapshot
from app.services.models.refit_rows import RecordedRows, rows_to_learn
from app.services.monitoring.change_point import latest_change
from app.services.runtime.context import Context
from app.storage import versions

MAX_SHARE_BEFORE = 0.1


def straddles_alarm(context: Context, recorded: RecordedRows, dataset: Dataset | None) -> Notice | None:
    """A dataset's rows are from before the change if the version under alarm was fitted on them."""
    with open_snapshot(context, recorded.name) as (ledger, _):
        change = latest_change(ledger)
        if change is None:
            return None
        row, before, after = versions.find(ledger.tx, ledger.model_row.id, change.version), 0, 0
        if dataset and row and row.dataset_id == dataset.id:
            before = dataset.table.rows
        for loaded, rows in rows_to_learn(ledger, Selection(since=recorded.since), recorded.since_position):
            times, positions = loaded.entries["time"][rows], loaded.positions[rows]
            earlier = int(np.where(times == change.time, positions < change.position, times < change.time).sum())
            before, after = before + earlier, after + len(rows) - earlier
    if not after or before <= MAX_SHARE_BEFORE * (before + after):
        return None
    return {
        "code": "straddles_alarm",
        "detail": f"{before / (before + after):.0%} of the rows are from before the change that raised the alarm of "
        f"{recorded.name}:{change.version}, so this version fits neither side of it. If the change is there to stay, "
        f"refit with `include_dataset: false` and `since: {time_text(change.time)}`.",
    }
