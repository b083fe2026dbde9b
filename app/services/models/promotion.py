"""Making a version the live one, unless it would refuse the traffic that the model is getting."""

from collections import Counter

import numpy as np

from app.columns import Frame
from app.errors import Conflict, Notice, listed, quoted
from app.schemas.models import VersionReport
from app.services.automation import events
from app.services.automation.events import NOBODY, Author
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models import fit_spec
from app.services.models.leakage import cells_reader
from app.services.models.model_columns import columns_for, used_fields, with_missing_columns
from app.services.models.registry import check_ready, find_model, lock_model
from app.services.monitoring.latest import latest
from app.services.names import unknown_model, unknown_version
from app.services.runtime.context import Context
from app.stats.models.model import Model
from app.stats.models.scoring import score
from app.storage import models, versions
from app.storage.db.transaction import Transaction
from app.storage.ledger.locks import ledger_transaction
from app.storage.models import ModelRow

ROWS_CHECKED = 1_000
MAX_SHARE_REFUSED = 0.01
_COLUMNS_NAMED = 5


def promote(context: Context, name: str, number: int, force: bool = False, author: Author = NOBODY) -> VersionReport:
    """Raises `would_refuse_traffic` unless forced, or the version has been live before.

    The rows are scored before the model's lock is taken, so predictions go on meanwhile.
    """
    with context.database.read() as tx:
        checked, _ = find_model(tx, name)
        if versions.status_of(tx, checked.id, number) is None:
            raise unknown_version(checked.name, number)
        model = context.registry.version(tx, checked, number).model
        was_live = any(version == number for version, _ in models.promotions_of(tx, checked.id))
    if not (force or was_live) and (objection := traffic_refused(context, checked.name, model)):
        raise Conflict("would_refuse_traffic", objection["detail"])

    with context.database.write() as tx:
        model_row, _ = lock_model(tx, name)
        if model_row.id != checked.id:
            raise unknown_model(checked.name)
        if (row := versions.find(tx, model_row.id, number)) is None:
            raise unknown_version(model_row.name, number)
        if check_ready(tx, model_row, number) != model_row.live_version:
            make_live(tx, model_row, number, author)
        report = fit_spec.describe(tx, model_row._replace(live_version=number), row)
    context.registry.invalidate()
    return report


def make_live(tx: Transaction, model_row: ModelRow, number: int, author: Author) -> None:
    """Under the model's lock, with every check already made."""
    previous = model_row.live_version
    models.promote(tx, model_row, number)
    text = f"{model_row.name}:{number} is live{f', in place of version {previous}' if previous else ''}."
    events.record(tx, "version.promoted", text, author, model_row.name, number, previous=previous)


def traffic_refused(context: Context, name: str, model: Model) -> Notice | None:
    """Says why, if the model can't score enough of the latest rows recorded under this name. It takes no lock."""
    fields, causes, count = used_fields(model), _Causes(), 0
    with ledger_transaction(context.database, name) as tx:
        model_row = models.find(tx, name)
        recent = latest(LedgerSnapshot(context, tx, model_row), Selection(), ROWS_CHECKED) if model_row else []
        for loaded, rows in recent:
            count += len(rows)
            for group in loaded.inputs(rows, lambda names: columns_for(fields, names)):
                frame = cells_reader(group.cells, len(group.rows))(fields)
                causes.add(model, frame, len(group.rows))
    if causes.rows <= MAX_SHARE_REFUSED * count:
        return None
    return {
        "code": "would_refuse_traffic",
        "detail": f"This version would refuse {causes.rows:,} of the latest {count:,} recorded rows. {causes} "
        "Fit a version that can score them, or make this one live with `force: true`.",
    }


class _Causes:
    """Counts refused rows by the column at fault."""

    def __init__(self) -> None:
        self.rows = 0
        self._lacking: Counter[str] = Counter()
        self._unusable: Counter[str] = Counter()
        self._values: dict[str, Counter[str]] = {}

    def add(self, model: Model, frame: Frame, count: int) -> None:
        if absent := [name for name in model.required if name not in frame]:
            self.rows += count
            self._lacking[absent[0]] += count
            return
        frame = with_missing_columns(frame, model.inputs, count)
        scores = score(model, frame, count)
        for row in np.flatnonzero(np.isnan(scores.prediction)).tolist():
            self.rows += 1
            column = scores.error_of(row)["column"]
            if column is None or column not in frame:
                continue
            (cell,) = frame[column][row : row + 1].cells()
            (self._lacking if cell is None else self._unusable)[column] += 1
            if cell is not None:
                self._values.setdefault(column, Counter())[str(cell)] += 1

    def __str__(self) -> str:
        lacking = self._lacking.most_common(_COLUMNS_NAMED)
        sentences = [f"{quoted(column)} is missing or unreadable in {count:,}." for column, count in lacking]
        for column, count in self._unusable.most_common(_COLUMNS_NAMED):
            values = listed([value for value, _ in self._values[column].most_common()])
            sentences.append(f"{quoted(column)} has a level or value that it can't use in {count:,}: {values}.")
        return " ".join(sentences)
