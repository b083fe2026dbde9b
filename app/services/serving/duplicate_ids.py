"""Rows whose ids the ledger has already: a retry gets the recorded answer, and anything else clashes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from app.columns import Column, Field, Frame, Ints, Mask, take
from app.errors import RowError, quoted
from app.schemas.predictions import PredictionOptions
from app.services.ledger.snapshot import columns_for
from app.services.models.registry import Version
from app.services.runtime.context import Context
from app.services.serving.results import Replay
from app.services.serving.row_errors import RowErrors
from app.stats.models.model import Model
from app.stats.models.scoring import score
from app.stats.monitoring.fingerprints import hashes
from app.storage.db.transaction import Transaction
from app.storage.ledger.blocks import Entries, pick
from app.storage.ledger.reader import Recorded
from app.storage.models import ModelRow
from app.tabular.request_table import RequestTable, read_cells


def completed(frame: Frame, fields: Sequence[Field], count: int) -> Frame:
    """The frame, with a column of missing values for each field that it lacks."""
    absent = [field for field in fields if field.name not in frame]
    return frame | {
        field.name: Column(field.type, np.full(count, -1, np.int32) if field.type == "text" else np.full(count, np.nan))
        for field in absent
    }


def used_fields(model: Model) -> list[Field]:
    """The columns that a model's answer depends on."""
    weights = [] if model.weights is None else [Field(model.weights, "number")]
    return list({field.name: field for field in (*weights, *model.inputs)}.values())


class DuplicateIdCheck:
    def __init__(
        self,
        context: Context,
        tx: Transaction,
        head: ModelRow,
        version: Version,
        options: PredictionOptions,
        sheet: RequestTable,
        times: Ints | None,
    ) -> None:
        self._context, self._tx, self._head, self._asked = context, tx, head, version
        self._options, self._sheet, self._times = options, sheet, times
        self._differences = np.full(sheet.count, None)
        self.clashes = RowErrors(sheet.count)

    def replay(self, rows: Ints, positions: Ints) -> list[Replay]:
        """Answers the rows that repeat the entries at these positions, and notes the others in `clashes`."""
        replays = []
        for loaded, held, places in Recorded.at(self._tx, self._head.id, positions):
            numbers = loaded.entries["version"][held]
            for number in np.unique(numbers).tolist():
                version = self._context.registry.version(self._tx, self._head, number)
                replays += self._replay(version, loaded, held[numbers == number], rows[places[numbers == number]])
        self.clashes.add(self._differences.astype(bool), self._explain)
        return replays

    def _replay(self, version: Version, loaded: Recorded, held: Ints, rows: Ints) -> list[Replay]:
        fields, entries, options = used_fields(version.model), loaded.entries[held], self._options
        cells = {name: self._sheet.cells[name] for name in columns_for(fields, list(self._sheet.cells))}
        sent = completed(read_cells(pick(cells, rows), len(rows), fields).frame, fields, len(rows))
        for alike in loaded.inputs(held, partial(columns_for, fields)):
            before = completed(read_cells(alike.cells, len(alike.rows), fields).frame, fields, len(alike.rows))
            for name, column in before.items():
                differs = hashes(column) != hashes(sent[name][alike.rows])
                self._differences[rows[alike.rows[differs]]] = f"with another {quoted(name)}"
        for differs, how in self._other_differences(version, entries, rows):
            self._differences[rows[differs]] = how

        same = ~self._differences[rows].astype(bool)
        if not same.any():
            return []
        scores = score(
            version.model, take(sent, same), int(same.sum()), options.level, options.interval, options.include
        )
        # Rounding can depend on how many rows are scored at once, so the recorded numbers stand.
        for name in ("prediction", "lower", "upper", "extrapolated"):
            setattr(scores, name, entries[name][same])
        return [Replay(rows[same], version, scores)]

    def _other_differences(self, version: Version, entries: Entries, rows: Ints) -> list[tuple[Mask, str]]:
        other_time = entries["history"] if self._times is None else entries["time"] != self._times[rows]
        other_version = self._asked.pinned and version.number != self._asked.number
        return [
            (other_time, "at another time"),
            (entries["level"] != self._options.level, "with another `level`"),
            (entries["conformal"] != (self._options.interval == "conformal"), "with another `interval`"),
            (np.full(len(rows), other_version), f"by version {version.number}"),
        ]

    def _explain(self, row: int) -> RowError:
        ids = self._sheet.ids or ()
        detail = f"The id {quoted(ids[row])} has been predicted already, {self._differences[row]}."
        return {"row": row, "column": self._options.id_column or "id", "detail": detail}
