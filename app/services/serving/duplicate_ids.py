"""Rows whose ids the ledger has already: a retry gets the recorded answer, and anything else is a conflict."""

from functools import partial

import numpy as np

from app.columns import Ints, Mask, take
from app.errors import RowError, quoted
from app.schemas.predictions import PredictionOptions
from app.services.models.model_columns import columns_for, used_fields, with_missing_columns
from app.services.models.registry import Version
from app.services.runtime.context import Context
from app.services.serving.results import Replay
from app.services.serving.row_errors import RowErrors
from app.stats.models.scoring import score
from app.stats.monitoring.fingerprints import hashes
from app.storage.db.transaction import Transaction
from app.storage.ledger.blocks import Entries, pick
from app.storage.ledger.reader import LedgerSlice
from app.storage.models import ModelRow
from app.tabular.request_table import RequestTable, read_cells


class DuplicateIdCheck:
    def __init__(
        self,
        context: Context,
        tx: Transaction,
        model_row: ModelRow,
        version: Version,
        options: PredictionOptions,
        table: RequestTable,
        times: Ints | None,
        subjects: list[str] | None,
    ) -> None:
        self._context, self._tx, self._model_row, self._requested = context, tx, model_row, version
        self._options, self._table, self._times, self._subjects = options, table, times, subjects
        self._differences = np.full(table.count, None)
        self.conflicts = RowErrors(table.count, table.lines)

    def replay(self, rows: Ints, positions: Ints, appended: Ints) -> list[Replay]:
        """Answers the rows that repeat the entries at these positions, and notes the others in `conflicts`.

        `appended` are the rows that this request has just recorded, in their order.
        """
        self._appended = appended
        replays = []
        for loaded, held, places in LedgerSlice.at(self._tx, self._model_row.id, positions):
            numbers = loaded.entries["version"][held]
            for number in np.unique(numbers).tolist():
                version = self._context.registry.version(self._tx, self._model_row, number)
                replays += self._replay(version, loaded, held[numbers == number], rows[places[numbers == number]])
        self.conflicts.add(self._differences.astype(bool), self._explain)
        return replays

    def _replay(self, version: Version, loaded: LedgerSlice, held: Ints, rows: Ints) -> list[Replay]:
        fields, entries, options = used_fields(version.model), loaded.entries[held], self._options
        cells = {name: self._table.cells[name] for name in columns_for(fields, list(self._table.cells))}
        sent = with_missing_columns(read_cells(pick(cells, rows), len(rows), fields).frame, fields, len(rows))
        for group in loaded.inputs(held, partial(columns_for, fields)):
            before = with_missing_columns(
                read_cells(group.cells, len(group.rows), fields).frame, fields, len(group.rows)
            )
            for name, column in before.items():
                differs = hashes(column) != hashes(sent[name][group.rows])
                self._differences[rows[group.rows[differs]]] = f"with another {quoted(name)}"
        if self._subjects is not None:
            places = (loaded.positions[held] - self._model_row.next_position).tolist()
            for row, place, stored in zip(rows.tolist(), places, loaded.subject_names(held), strict=True):
                # A large write can't read back the subjects that it has written.
                subject = stored if place < 0 else self._subjects[self._appended[place]]
                if subject != self._subjects[row]:
                    self._differences[row] = "with no subject" if subject is None else "for another subject"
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
        other_version = self._requested.pinned and version.number != self._requested.number
        return [
            (other_time, "at another time"),
            (entries["level"] != self._options.level, "with another `level`"),
            (
                entries["conformal"] != ((self._options.interval or version.model.interval) == "conformal"),
                "with another `interval`",
            ),
            (np.full(len(rows), other_version), f"by version {version.number}"),
        ]

    def _explain(self, row: int) -> RowError:
        ids = self._table.ids or ()
        detail = f"The id {quoted(ids[row])} has been predicted already, {self._differences[row]}."
        return {"row": row, "column": self._options.id_column or "id", "detail": detail}
