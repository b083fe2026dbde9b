"""Recording actuals: by id or by subject; late, early, repeated, corrected, void or withdrawn."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from app.columns import Field, Floats, Ints, all_distinct, match_name, normal_text, sorted_parts
from app.errors import ERRORS_SHOWN, Invalid, NotFound, RowError, quoted
from app.schemas.plain import Label
from app.schemas.predictions import ActualOptions, ActualsReport
from app.services.models.registry import Version, lock_model
from app.services.names import parse_ref
from app.services.runtime.context import Context
from app.services.runtime.memory import MANY_KEYS, release_memory
from app.services.serving.micro_batch import BatchHandler
from app.services.serving.row_errors import RowErrors, needs_column
from app.services.serving.subjects import read_subjects, subject_field
from app.services.serving.unmerged import ReadTable
from app.stats.families.labels import outcomes_of
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, subjects
from app.storage.ledger.actuals import SUBJECT, VOID
from app.storage.ledger.blocks import by_partition
from app.storage.ledger.ids import NOT_FOUND, locate_reported, stored_id
from app.storage.ledger.locks import ledger_transaction
from app.storage.models import ModelRow
from app.tabular.ids import blank_for_none
from app.tabular.request_table import RequestTable

# A row that settles several predictions counts as the first of these that holds for any of them.
VOIDED, CORRECTED, MATCHED, UNCHANGED, PENDING, SKIPPED = range(6)

_VOID = Field("void", "boolean")
_PART_ROWS = 20_000
_WHOLE = (slice(None),)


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
            "voided": statuses.count(VOIDED),
            "pending": statuses.count(PENDING),
            "skipped": statuses.count(SKIPPED),
            "pending_ids": [],
            "errors": self.errors,
        }
        if reply["pending"]:
            pending = (text for text, status in zip(self.ids[start:stop], statuses, strict=True) if status == PENDING)
            reply["pending_ids"] = _first_distinct(pending)
        if self.table.reading:
            reply["reading"] = self.table.reading
        if self.table.warnings:
            reply["warnings"] = self.table.warnings
        return reply


def _first_distinct(ids: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for text in ids:
        found[text] = None
        if len(found) == ERRORS_SHOWN:
            break
    return list(found)


class ActualsJob:
    """A table of actuals, read and checked."""

    unrecorded = None

    def __init__(self, context: Context, version: Version, options: ActualOptions, read: ReadTable) -> None:
        self._options, subject = options, options.subject_column
        self._admit, self.has_subjects = context.late_admit, bool(subject)
        labels, column = version.model.outcome.labels, options.actual_column
        self._key, self._key_column = ("subject", subject) if subject else ("id", options.id_column)
        if match_name(column, [normal_text(self._key_column)]):
            raise Invalid("bad_options", f"`{self._key}_column` and `actual_column` must be two columns.")
        if subject and options.id_column != "id":
            raise Invalid("bad_options", "Actuals are matched by `id_column` or by `subject_column`. Give one.")
        levels = tuple(label for label in labels or () if isinstance(label, str))
        fields = [Field(column, "number" if labels is None else "text", levels)]
        fields += [] if match_name(_VOID.name, [column, self._key_column]) else [_VOID]
        fields += [subject_field(version.model, subject)] if subject else []
        table = self._table = read(fields, None if subject else options.id_column)
        self.count, row_errors = table.count, RowErrors(table.count, table.lines)
        if subject:
            self._ids, bad_subjects = read_subjects(table, fields[-1])
            row_errors.add_each(bad_subjects)
        elif table.ids is None:
            raise needs_column(table, options.id_column, "id_column")
        else:
            self._ids = blank_for_none(table.ids)
        self._values = self._read_values(fields, labels, row_errors)
        given = ~np.isnan(self._values)
        if "" in self._ids:
            empty = given & np.array([not text for text in self._ids])
            row_errors.add_same(empty, self._key_column, f"The {self._key} is empty.")
        self._rows = self._firsts = np.flatnonzero(given if row_errors.bad is None else given & ~row_errors.bad)
        if not all_distinct(self._ids):
            self._drop_duplicate_ids(row_errors)
        if options.on_error == "fail":
            row_errors.raise_any()
        self._errors = row_errors.first()
        if self.count > MANY_KEYS:
            table.frame, table.cells = {}, {}  # Nothing reads them again.
            release_memory()

    def _read_values(self, fields: list[Field], labels: tuple[Label, Label] | None, row_errors: RowErrors) -> Floats:
        """Each row's outcome, `VOID`, or NaN for none."""
        table, column = self._table, fields[0].name
        void = table.frame[_VOID.name].values == 1 if _VOID in fields and _VOID.name in table.frame else None
        if table.errors:
            row_errors.add_each(table.errors)
        if column not in table.frame:
            # A table of void rows needs no outcomes. In any other, the column's name is wrong.
            if void is None or not void.all():
                if any(error["column"] == _VOID.name for error in table.errors):
                    row_errors.raise_any()
                raise needs_column(table, column, "actual_column")
            return np.full(self.count, VOID)
        values, unknown = outcomes_of(table.frame[column], labels)
        if unknown:
            row_errors.add_each({"row": row, "column": column, "detail": detail} for row, detail in unknown.items())
        if void is None:
            return values
        row_errors.add_same(void & ~np.isnan(values), column, "The row is void, and has an outcome too. Send one.")
        return np.where(void, VOID, values)

    def _drop_duplicate_ids(self, row_errors: RowErrors) -> None:
        """Of rows with one id and one value the first is stored. Where the values differ, none is."""
        first_of: dict[str, int] = {}
        firsts = np.array([first_of.setdefault(self._ids[row], row) for row in self._rows.tolist()], np.int64)
        disputed = np.isin(firsts, firsts[self._values[self._rows] != self._values[firsts]])
        detail = "The {} {} comes more than once, with different values. Send one.".format
        row_errors.add_each(
            {"row": row, "column": self._key_column, "detail": detail(self._key, quoted(self._ids[row]))}
            for row in self._rows[disputed].tolist()
        )
        self._rows, self._firsts = self._rows[~disputed], firsts[~disputed]

    def commit(self, tx: Transaction, model_row: ModelRow) -> ActualsResult:
        rows: Ints = self._rows[self._rows == self._firsts]
        ids = self._ids if len(rows) == self.count else [self._ids[row] for row in rows.tolist()]
        values, by_subject = self._values[rows], self._key == "subject"
        positions, owners = _locate(tx, model_row, ids, values, by_subject, self._admit)
        if self.count > MANY_KEYS:
            release_memory()
        found = np.bincount(owners, minlength=len(rows)) > 0
        statuses = np.full(self.count, SKIPPED)
        # Held first, so that a pending actual is later than the last matched one only if its request matched nothing.
        if self._options.unmatched == "keep" and not found.all():
            for part in sorted_parts(ids, _PART_ROWS) if len(ids) > MANY_KEYS else [np.arange(len(ids))]:
                if len(own := part[~found[part]]):
                    actuals.hold(tx, model_row, [SUBJECT * by_subject + ids[place] for place in own.data], values[own])
            statuses[rows[~found]] = PENDING
        for some in by_partition(positions).values() if len(positions) > MANY_KEYS else _WHOLE:
            sent = values[owners[some]]
            before = actuals.report(tx, model_row, positions[some], sent)
            np.minimum.at(statuses, rows[owners[some]], _statuses(before, sent))
        if len(rows) < len(self._rows):
            repeated = self._rows != self._firsts
            original = statuses[self._firsts[repeated]]
            statuses[self._rows[repeated]] = np.where(original < UNCHANGED, UNCHANGED, original)
        if self.count > MANY_KEYS:
            del positions, owners, values, rows
            release_memory()
        return ActualsResult(self._table, self._ids, statuses.tolist(), self._errors)


def _statuses(before: Floats, values: Floats) -> Ints:
    changed = np.where(values == VOID, VOIDED, np.where(np.isnan(before), MATCHED, CORRECTED))
    return np.where(before == values, UNCHANGED, changed)


def _locate(
    tx: Transaction,
    model_row: ModelRow,
    keys: list[str],
    values: Floats,
    by_subject: bool,
    admit: subjects.Admit | None = None,
) -> tuple[Ints, Ints]:
    """The positions of the predictions that these ids or subjects name, and for each its place among them."""
    if by_subject:
        return subjects.settle(tx, model_row, keys, values, admit)
    positions = locate_reported(tx, model_row.id, keys)
    found = np.flatnonzero(positions != NOT_FOUND)
    return positions[found], found


def withdraw(context: Context, name: str, key: str, by_subject: bool = False) -> None:
    """`key` is a prediction's id, or a subject."""
    keys = [stored_id(key)]
    with ledger_transaction(context.database, parse_ref(name)[0], write=True) as tx:
        model_row, _ = lock_model(tx, name)
        positions, _ = _locate(tx, model_row, keys, np.array([np.nan]), by_subject)
        if len(positions):
            withdrawn = not np.isnan(actuals.report(tx, model_row, positions, np.full(len(positions), np.nan))).all()
        else:
            withdrawn = bool(actuals.take_pending(tx, model_row, [SUBJECT * by_subject + keys[0]]))
        if not withdrawn:
            kind = "subject" if by_subject else "id"
            raise NotFound("unknown_actual", f"{model_row.name} has no actual for the {kind} {quoted(key)}.")


ACTUALS = BatchHandler(ActualOptions, ActualsJob)
