"""Predicting, and recording each answer with its inputs before it leaves."""

from collections.abc import Iterable, Sequence

import numpy as np

from app.columns import Field, Floats, Ints, Mask, all_distinct, match_name
from app.errors import Conflict, Invalid, Problem, bad_rows, quoted
from app.schemas.predictions import PredictionOptions
from app.services.models.leakage import LeakageFilter
from app.services.models.model_columns import with_missing_columns
from app.services.models.registry import Version
from app.services.runtime.context import Context
from app.services.runtime.memory import MANY_KEYS, release_memory
from app.services.serving.duplicate_ids import DuplicateIdCheck
from app.services.serving.micro_batch import BatchHandler
from app.services.serving.refusals import count_causes, refusals_of, times_of_refused
from app.services.serving.results import PredictionResult, Replay
from app.services.serving.row_errors import RowErrors, needs_column, no_such_column
from app.services.serving.subjects import read_subjects, subject_field
from app.services.serving.unmerged import ReadTable
from app.stats.models.model import Model
from app.stats.models.scoring import score
from app.storage.db.sql import now
from app.storage.db.transaction import Transaction
from app.storage.ledger import refusals, writer
from app.storage.ledger.blocks import pick
from app.storage.ledger.ids import NOT_FOUND, locate
from app.storage.ledger.new_entries import NewEntries
from app.storage.models import ModelRow
from app.tabular.ids import blank_for_none
from app.tabular.request_table import absent_keys

# Microseconds since 1970 are exact in a float64 only for some 285 years either way.
EARLIEST, LATEST = (np.datetime64(f"{year}-01-01", "us").astype(np.int64) for year in (1900, 2200))


class PredictionJob:
    """A table of rows, read and scored."""

    def __init__(self, context: Context, version: Version, options: PredictionOptions, read: ReadTable) -> None:
        self._context, self._version, self._options = context, version, options
        model = version.model
        fields, time_column = _fields(model, options.time_column)
        subject = subject_field(model, options.subject_column) if options.subject_column and options.record else None
        if subject and time_column and subject.type != "datetime" and match_name(subject.name, [time_column]):
            raise Invalid("bad_options", "`subject_column` and `time_column` must be two columns.")
        if subject and all(field.name != subject.name for field in fields):
            fields = [*fields, subject]
        self._interval = options.interval or model.interval
        self._id_column = options.id_column or "id"
        table = self._table = read(fields, self._id_column if options.record else None)
        count = self.count = table.count
        self._is_large = count > MANY_KEYS and (table.ids is not None or subject is not None)
        if self._is_large:
            release_memory()
        if options.id_column and options.record and table.ids is None:
            raise needs_column(table, options.id_column, "id_column")

        # A row with an error in its inputs may yet be answered from the ledger; one with a bad id or time can't.
        self._input_errors, self._id_time_errors = RowErrors(count, table.lines), RowErrors(count, table.lines)
        if table.errors:
            own = [error["column"] == time_column or error["column"] not in table.frame for error in table.errors]
            self._id_time_errors.add_each(error for error, is_own in zip(table.errors, own, strict=True) if is_own)
            self._input_errors.add_each(error for error, is_own in zip(table.errors, own, strict=True) if not is_own)
        if table.ids is not None and None in table.ids:
            empty = np.array([text is None for text in table.ids])
            detail = "The id is empty, or a word for missing such as NA. Give every row one, or none."
            self._id_time_errors.add_same(empty, self._id_column, detail)
        self._times = None if time_column is None else self._read_times(time_column)
        self._subjects = None if subject is None else self._read_subjects(subject)
        self.has_subjects = subject is not None
        self._bad_id_or_time = self._id_time_errors.bad

        frame = table.frame
        if len(frame) < len(fields):
            frame = with_missing_columns(frame, model.inputs, count)
            for name in model.required:
                if name not in table.frame:
                    self._input_errors.add_same(np.ones(count, bool), name, no_such_column(table, name))
        scores = self._scores = score(model, frame, count, options.level, self._interval, options.include)
        if scores.filled:
            self._refuse_absent_keys(model)
        if scores.bad is not None:
            self._input_errors.add(scores.bad, scores.error_of)
        if self._is_large:
            release_memory()
        if table.ids is None:
            self._id_time_errors.add_all(self._input_errors, True)
            self._check(self._id_time_errors)
        self._save_fingerprints = None
        if time_column and options.record:
            with context.database.read() as tx:
                leakage = LeakageFilter(context, tx, version)
            self._save_fingerprints = leakage.fingerprint_writer(list(table.cells))

    def _refuse_absent_keys(self, model: Model) -> None:
        """Any input may be null, but only one that had missing values in training may be left out of a row."""
        filled = list({name for names in (self._scores.filled or {}).values() for name in names})
        for name, (absent, respelt) in absent_keys(self._table, filled).items():
            self._input_errors.add_same(respelt, name, "Other rows spell this key differently. Use one spelling.")
            if name in model.required:
                detail = (
                    "The row has no such key, and every training row had this input. For a missing value, send null."
                )
                self._input_errors.add_same(absent, name, detail)

    def _read_times(self, column: str) -> Ints:
        if column not in self._table.frame:
            raise needs_column(self._table, column, "time_column")
        times: Floats = self._table.frame[column].values
        self._id_time_errors.add_same(np.isnan(times), column, "The time of the prediction is missing.")
        self._id_time_errors.add_same((times < EARLIEST) | (times >= LATEST), column, "The year must be 1900 to 2199.")
        return np.nan_to_num(times).astype(np.int64)

    def _read_subjects(self, field: Field) -> list[str]:
        names, errors = read_subjects(self._table, field)
        if "" in names:
            self._id_time_errors.add_each(errors)
            detail = "The subject is empty, or a word for missing such as NA. Give every row one."
            self._id_time_errors.add_same(np.array([not name for name in names]), field.name, detail)
        return names

    def _check(self, row_errors: RowErrors) -> None:
        if self._options.on_error == "fail" and row_errors.bad is not None:
            raise self._counted(bad_rows(row_errors.first()), row_errors.bad)

    def _counted(self, problem: Problem, bad: Mask) -> Problem:
        if self._options.record:
            problem.rejected_rows = count_causes(self._version.model, self._table, bad, self._id_or_time_faults())
        return problem

    def _id_or_time_faults(self) -> Mask:
        """A row whose inputs are sound can only have been refused for its id."""
        none = np.zeros(self.count, bool)
        own, in_inputs = (none if bad is None else bad for bad in (self._bad_id_or_time, self._input_errors.bad))
        return own | ~in_inputs

    @property
    def unrecorded(self) -> PredictionResult | None:
        return None if self._options.record else self._result([None] * self.count, self._id_time_errors, [])

    def commit(self, tx: Transaction, model_row: ModelRow) -> PredictionResult:
        # The time is taken under the lock, so that times follow positions.
        self._now = now()
        result = self._commit_predictions(tx, model_row)
        if result.skipped.bad is not None:
            self._record_refused(tx, model_row, result.skipped)
        if self._is_large:
            release_memory()
        return result

    def _record_refused(self, tx: Transaction, model_row: ModelRow, skipped: RowErrors) -> None:
        times = np.full(self.count, self._now)
        if self._times is not None:
            readable = np.ones(self.count, bool) if self._bad_id_or_time is None else ~self._bad_id_or_time
            times = times_of_refused(self._times, readable, self._now)
        found = refusals_of(self._version.model, self._table, skipped, self._id_or_time_faults(), times)
        if self._is_large:
            del times
            release_memory()
        refusals.record(tx, model_row, self._version.number, found)

    def _commit_predictions(self, tx: Transaction, model_row: ModelRow) -> PredictionResult:
        if self._table.ids is not None:
            return self._commit_by_ids(tx, model_row, blank_for_none(self._table.ids))
        row_errors = self._id_time_errors
        if row_errors.bad is None and self._times is None:
            return self._result(self._append(tx, model_row, None, None), row_errors, [])
        rows = self._in_order(row_errors.good_rows())
        ids = np.full(self.count, None)
        ids[rows] = list(self._append(tx, model_row, rows, None))
        return self._result(ids.tolist(), row_errors, [])

    def _commit_by_ids(self, tx: Transaction, model_row: ModelRow, ids: list[str]) -> PredictionResult:
        positions = locate(tx, model_row.id, ids)
        unknown = positions == NOT_FOUND
        row_errors = RowErrors(self.count, self._table.lines)
        row_errors.add_all(self._id_time_errors, True)
        row_errors.add_all(self._input_errors, unknown)
        self._check(row_errors)
        distinct = all_distinct(ids)
        if distinct and row_errors.bad is None and self._times is None and unknown.all():
            return self._result(self._append(tx, model_row, None, ids), row_errors, [])

        good = row_errors.good_rows()
        firsts = {ids[row]: row for row in reversed(good[unknown[good]].tolist())}
        new = self._in_order(np.array(sorted(firsts.values()), np.int64))
        again = np.setdiff1d(good, new)
        with tx.savepoint(Problem):
            self._append(tx, model_row, new, [ids[row] for row in new.tolist()])
            if not distinct:
                positions = locate(tx, model_row.id, ids)
            duplicates = DuplicateIdCheck(
                self._context, tx, model_row, self._version, self._options, self._table, self._times, self._subjects
            )
            replays = duplicates.replay(again, positions[again], new)
            if duplicates.conflicts.bad is not None and self._options.on_error == "fail":
                raise self._counted(_id_taken(duplicates.conflicts), duplicates.conflicts.bad)
        row_errors.add_all(duplicates.conflicts, True)
        return self._result(self._table.ids or [], row_errors, replays)

    def _in_order(self, rows: Ints) -> Ints:
        """History is recorded in order of time, so that a partition of the ledger covers few periods."""
        return rows if self._times is None else rows[np.argsort(self._times[rows], kind="stable")]

    def _append(self, tx: Transaction, model_row: ModelRow, rows: Ints | None, ids: list[str] | None) -> Iterable[str]:
        """Records these rows, or all for None."""
        if rows is not None and not len(rows):
            return []
        scores, cells = self._scores, self._table.cells
        shared = self._version.number, self._options.level, self._interval == "conformal", self._now
        entries = NewEntries(*shared, scores.prediction, scores.lower, scores.upper, scores.extrapolated, self._times)
        if self._save_fingerprints:
            self._save_fingerprints(tx)
        if rows is not None and not np.array_equal(rows, np.arange(self.count)):
            entries, cells = entries.take(rows), pick(cells, rows)
        names = self._subjects
        if names is not None and rows is not None:
            names = [names[row] for row in rows.tolist()]
        if self._is_large:
            release_memory()
        return writer.append(tx, model_row, entries, cells, ids, names, self._context.late_admit)

    def _result(self, ids: Iterable[str | None], skipped: RowErrors, replays: list[Replay]) -> PredictionResult:
        return PredictionResult(self._version, self._table, ids, self._scores, skipped, replays)


def _fields(model: Model, time_column: str | None) -> tuple[Sequence[Field], str | None]:
    """The columns to read, and the name that the times have among them."""
    if model.weights is None and time_column is None:
        return model.inputs, None
    fields = {field.name: field for field in model.inputs}
    if model.weights is not None:
        fields.setdefault(model.weights, Field(model.weights, "number"))
    if time_column is not None:
        time_column = match_name(time_column, fields) or time_column
        if fields.setdefault(time_column, Field(time_column, "datetime")).type != "datetime":
            raise Invalid(
                "bad_options", f"`time_column` is {quoted(time_column)}, which the model does not take as a time."
            )
    return list(fields.values()), time_column


def _id_taken(conflicts: RowErrors) -> Conflict:
    errors = conflicts.first()
    return Conflict(
        "id_taken",
        f"{errors[0]['detail']} An id names one prediction, not a customer or a house. Use a new id; ask a what-if "
        "with `record=false`; or judge another version on the same rows with POST /v1/evaluations.",
        errors,
    )


PREDICTIONS = BatchHandler(PredictionOptions, PredictionJob)
