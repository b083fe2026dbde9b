"""Taking the outcomes: late, early, repeated, corrected or withdrawn."""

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
from app.storage.ledger import actuals, writer
from app.storage.models import ModelRow
from app.tabular.request_table import RequestTable

MATCHED, CORRECTED, UNCHANGED, PENDING, SKIPPED = range(5)


@dataclass(slots=True)
class ActualsResult:
    sheet: RequestTable
    ids: list[str]
    of_row: list[int]
    errors: list[RowError]

    def document(self, start: int, stop: int) -> ActualsReport:
        fates = self.of_row[start:stop]
        reply: ActualsReport = {
            "matched": fates.count(MATCHED),
            "corrected": fates.count(CORRECTED),
            "unchanged": fates.count(UNCHANGED),
            "pending": fates.count(PENDING),
            "skipped": fates.count(SKIPPED),
            "pending_ids": [],
            "errors": self.errors,
        }
        if reply["pending"]:
            pending = dict.fromkeys(
                text for text, fate in zip(self.ids[start:stop], fates, strict=True) if fate == PENDING
            )
            reply["pending_ids"] = list(pending)[:ERRORS_SHOWN]
        if self.sheet.reading:
            reply["reading"] = self.sheet.reading
        if self.sheet.warnings:
            reply["warnings"] = self.sheet.warnings
        return reply


class ActualsJob:
    """A table of actuals, read and checked."""

    unrecorded = None

    def __init__(self, context: Context, version: Version, options: ActualOptions, read: ReadTable) -> None:
        self._options = options
        labels, column = version.model.labels, options.actual_column
        if match_name(column, [normal_text(options.id_column)]):
            raise Invalid("bad_options", "`id_column` and `actual_column` must be two columns.")
        levels = tuple(label for label in labels or () if isinstance(label, str))
        sheet = self._sheet = read([Field(column, "number" if labels is None else "text", levels)], options.id_column)
        if sheet.ids is None:
            raise needs_column(sheet, options.id_column, "id_column")
        if column not in sheet.frame:
            raise needs_column(sheet, column, "actual_column")
        self.count, self._ids = sheet.count, [text or "" for text in sheet.ids]
        self._values, unknown = outcomes_of(sheet.frame[column], labels)

        faults, given = RowErrors(self.count), ~np.isnan(self._values)
        if sheet.errors or unknown:
            faults.add_each(sheet.errors)
            faults.add_each({"row": row, "column": column, "detail": detail} for row, detail in unknown.items())
        if "" in self._ids:
            faults.add_same(given & np.array([not text for text in self._ids]), options.id_column, "The id is empty.")
        self._rows = self._firsts = np.flatnonzero(given if faults.bad is None else given & ~faults.bad)
        if len(set(self._ids)) < self.count:
            self._set_repeats_aside(faults)
        if options.on_error == "fail":
            faults.refuse()
        self._errors = faults.first()

    def _set_repeats_aside(self, faults: RowErrors) -> None:
        """Of rows with one id and one value the first is stored. Where the values differ, none is."""
        first_of: dict[str, int] = {}
        firsts = np.array([first_of.setdefault(self._ids[row], row) for row in self._rows.tolist()], np.int64)
        disputed = np.isin(firsts, firsts[self._values[self._rows] != self._values[firsts]])
        faults.add_each(
            {"row": row, "column": self._options.id_column, "detail": _twice(self._ids[row])}
            for row in self._rows[disputed].tolist()
        )
        self._rows, self._firsts = self._rows[~disputed], firsts[~disputed]

    def commit(self, tx: Transaction, head: ModelRow) -> ActualsResult:
        rows: Ints = self._rows[self._rows == self._firsts]
        ids = self._ids if len(rows) == self.count else [self._ids[row] for row in rows.tolist()]
        values, positions = self._values[rows], writer.locate(tx, head.id, ids)
        found = positions != writer.NOWHERE
        before = actuals.report(tx, head, positions[found], values[found])
        fates = np.full(self.count, SKIPPED)
        fates[rows[found]] = np.where(
            np.isnan(before), MATCHED, np.where(before == values[found], UNCHANGED, CORRECTED)
        )
        if self._options.unmatched == "keep" and not found.all():
            actuals.hold(tx, head, [ids[place] for place in np.flatnonzero(~found).tolist()], values[~found])
            fates[rows[~found]] = PENDING
        if len(rows) < len(self._rows):
            repeated = self._rows != self._firsts
            fates[self._rows[repeated]] = np.maximum(fates[self._firsts[repeated]], UNCHANGED)
        return ActualsResult(self._sheet, self._ids, fates.tolist(), self._errors)


def _twice(text: str) -> str:
    return f"The id {quoted(text)} comes more than once, with different values. Send one."


def withdraw(context: Context, name: str, prediction_id: str) -> None:
    ids = lookup_ids(prediction_id)
    with context.database.write() as tx:
        head, _ = lock_model(tx, name)
        positions = writer.locate(tx, head.id, ids)
        if writer.NOWHERE in positions:
            withdrawn = bool(actuals.take_pending(tx, head, ids))
        else:
            withdrawn = not np.isnan(actuals.report(tx, head, positions, np.array([np.nan]))[0])
        if not withdrawn:
            raise NotFound("unknown_actual", f"{head.name} has no actual for the id {quoted(prediction_id)}.")


def lookup_ids(text: str) -> list[str]:
    """An id from a path, as the reader would have stored it. None that is stored holds NUL, which Postgres refuses."""
    return [normal_text(text).replace("\0", "\1")]


ACTUALS = BatchHandler(ActualOptions, ActualsJob)
