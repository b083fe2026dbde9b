"""Recording actuals: late, early, repeated, corrected or withdrawn."""

from dataclasses import dataclass

import numpy as np

from app.columns import Field, Ints, match_name, normal_text
from app.errors import ERRORS_SHOWN, Invalid, NotFound, RowError, quoted
from app.schemas.predictions import ActualOptions, ActualsReport
from app.services.models.registry import Version, lock_model
from app.services.runtime.context import Context
from app.services.serving.micro_batch import BatchHandler, ReadTable
from app.services.serving.row_errors import RowErrors, needs_column
from app.stats.families.labels import outcomes_of
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals
from app.storage.ledger.ids import NOT_FOUND, locate_reported, stored_id
from app.storage.models import ModelRow
from app.tabular.request_table import RequestTable

MATCHED, CORRECTED, UNCHANGED, PENDING, SKIPPED = range(5)


@dataclass(slots=True)
class ActualsResult:
    table: RequestTable
    ids: list[str]
    statuses: list[int]
    errors: list[RowError]

    def document(self, start: int, stop: int) -> ActualsReport:
        statuses = self.statuses[start:stop]
        reply: ActualsReport = {
            "matched": statuses.count(MATCHED),
            "corrected": statuses.count(CORRECTED),
            "unchanged": statuses.count(UNCHANGED),
            "pending": statuses.count(PENDING),
            "skipped": statuses.count(SKIPPED),
            "pending_ids": [],
            "errors": self.errors,
        }
        if reply["pending"]:
            pending = (text for text, status in zip(self.ids[start:stop], statuses, strict=True) if status == PENDING)
            reply["pending_ids"] = list(dict.fromkeys(pending))[:ERRORS_SHOWN]
        if self.table.reading:
            reply["reading"] = self.table.reading
        if self.table.warnings:
            reply["warnings"] = self.table.warnings
        return reply


class ActualsJob:
    """A table of actuals, read and checked."""

    unrecorded = None

    def __init__(self, context: Context, version: Version, options: ActualOptions, read: ReadTable) -> None:
        self._options = options
        labels, column = version.model.outcome.labels, options.actual_column
        if match_name(column, [normal_text(options.id_column)]):
            raise Invalid("bad_options", "`id_column` and `actual_column` must be two columns.")
        levels = tuple(label for label in labels or () if isinstance(label, str))
        table = self._table = read([Field(column, "number" if labels is None else "text", levels)], options.id_column)
        if table.ids is None:
            raise needs_column(table, options.id_column, "id_column")
        if column not in table.frame:
            raise needs_column(table, column, "actual_column")
        self.count, self._ids = table.count, [text or "" for text in table.ids]
        self._values, unknown = outcomes_of(table.frame[column], labels)

        row_errors, given = RowErrors(self.count, table.lines), ~np.isnan(self._values)
        if table.errors or unknown:
            row_errors.add_each(table.errors)
            row_errors.add_each({"row": row, "column": column, "detail": detail} for row, detail in unknown.items())
        if "" in self._ids:
            row_errors.add_same(
                given & np.array([not text for text in self._ids]), options.id_column, "The id is empty."
            )
        self._rows = self._firsts = np.flatnonzero(given if row_errors.bad is None else given & ~row_errors.bad)
        if len(set(self._ids)) < self.count:
            self._drop_duplicate_ids(row_errors)
        if options.on_error == "fail":
            row_errors.raise_any()
        self._errors = row_errors.first()

    def _drop_duplicate_ids(self, row_errors: RowErrors) -> None:
        """Of rows with one id and one value the first is stored. Where the values differ, none is."""
        first_of: dict[str, int] = {}
        firsts = np.array([first_of.setdefault(self._ids[row], row) for row in self._rows.tolist()], np.int64)
        disputed = np.isin(firsts, firsts[self._values[self._rows] != self._values[firsts]])
        row_errors.add_each(
            {"row": row, "column": self._options.id_column, "detail": _conflicting_values(self._ids[row])}
            for row in self._rows[disputed].tolist()
        )
        self._rows, self._firsts = self._rows[~disputed], firsts[~disputed]

    def commit(self, tx: Transaction, model_row: ModelRow) -> ActualsResult:
        rows: Ints = self._rows[self._rows == self._firsts]
        ids = self._ids if len(rows) == self.count else [self._ids[row] for row in rows.tolist()]
        values, positions = self._values[rows], locate_reported(tx, model_row.id, ids)
        found = positions != NOT_FOUND
        statuses = np.full(self.count, SKIPPED)
        # Held first, so that a pending actual is later than the last matched one only if its request matched nothing.
        if self._options.unmatched == "keep" and not found.all():
            actuals.hold(tx, model_row, [ids[place] for place in np.flatnonzero(~found).tolist()], values[~found])
            statuses[rows[~found]] = PENDING
        before = actuals.report(tx, model_row, positions[found], values[found])
        statuses[rows[found]] = np.where(
            np.isnan(before), MATCHED, np.where(before == values[found], UNCHANGED, CORRECTED)
        )
        if len(rows) < len(self._rows):
            repeated = self._rows != self._firsts
            original = statuses[self._firsts[repeated]]
            statuses[self._rows[repeated]] = np.where(np.isin(original, (MATCHED, CORRECTED)), UNCHANGED, original)
        return ActualsResult(self._table, self._ids, statuses.tolist(), self._errors)


def _conflicting_values(text: str) -> str:
    return f"The id {quoted(text)} comes more than once, with different values. Send one."


def withdraw(context: Context, name: str, prediction_id: str) -> None:
    ids = [stored_id(prediction_id)]
    with context.database.write() as tx:
        model_row, _ = lock_model(tx, name)
        positions = locate_reported(tx, model_row.id, ids)
        if NOT_FOUND in positions:
            withdrawn = bool(actuals.take_pending(tx, model_row, ids))
        else:
            withdrawn = not np.isnan(actuals.report(tx, model_row, positions, np.array([np.nan]))[0])
        if not withdrawn:
            raise NotFound("unknown_actual", f"{model_row.name} has no actual for the id {quoted(prediction_id)}.")


ACTUALS = BatchHandler(ActualOptions, ActualsJob)
