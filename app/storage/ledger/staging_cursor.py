"""Sorts the statements of a large write on SQLite by when each is run."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from sqlalchemy import ClauseElement, Delete, Insert, Update

from app.storage.dataset_chunks import PIECE_BYTES, SPARE_BYTES
from app.storage.db import redo_log, tables
from app.storage.db.database import Database
from app.storage.db.redo_log import Record, records_of
from app.storage.db.tables import blocks, caller_ids
from app.storage.db.transaction import RawCursor, Transaction, compiled, positional

_Write = Callable[[Transaction], object]
_EVERYTHING = 2**62
IDS_AT_ONCE = 2000
# Up to so many records' worth of changes need no log, and are made in the last transaction.
MAX_UNLOGGED_WORK = 4
# Only a `LedgerSnapshot` or the model's writer reads these, and neither exists while a log is being applied.
_LOGGED = {
    tables.actuals,
    tables.pending_actuals,
    tables.subjects,
    tables.subject_pages,
    tables.refusals,
    tables.refused_ids,
    tables.refusal_totals,
}


class StagingCursor(RawCursor):
    """Reads at once, stores new blocks and ids in steps, logs other writes of many rows, and defers the rest."""

    def __init__(
        self, database: Database, model_id: int, step: Callable[[], AbstractContextManager[Transaction]]
    ) -> None:
        super().__init__(None, "sqlite")
        self._database, self._model_id, self._step = database, model_id, step
        self._deferred: list[_Write] = []
        self._blocks: list[_Write] = []
        self._waiting_bytes = self._stored_bytes = 0
        self._unlogged: list[Record] = []
        self._logged = self._logged_bytes = 0

    def rows(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        assert not statement.is_dml, "a deferred write can give no rows"
        self._flush_blocks()
        with self._database.read() as tx:
            return tx.raw.rows(statement, ahead=_EVERYTHING, **parameters)

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None

    def run(self, statement: ClauseElement, /, **parameters: Any) -> int:
        if isinstance(statement, Insert | Update | Delete) and statement.table in _LOGGED:
            sql, constants = compiled(self.dialect, statement, tuple(parameters))
            # It may change any number of rows, and so counts as a whole record.
            self._log(each._replace(rows=redo_log.RECORD_ROWS) for each in records_of(sql, [constants | parameters]))
            return 0
        is_block = isinstance(statement, Insert) and statement.table is blocks
        (self._blocks if is_block else self._deferred).append(lambda tx: tx.raw.run(statement, **parameters))
        if is_block:
            self._waiting_bytes += len(parameters["entries"]) + len(parameters["inputs"])
            if self._waiting_bytes >= PIECE_BYTES:
                self._flush_blocks()
        return 0

    def many(self, statement: Insert, rows: Iterable[Sequence[Any]]) -> None:
        if statement.table in _LOGGED:
            self._log(records_of(positional(self.dialect, statement), rows))
        elif statement.table is caller_ids:
            self._flush_blocks()
            left = iter(rows)
            while some := list(islice(left, IDS_AT_ONCE)):
                with self._step() as tx:
                    tx.raw.many(statement, some)
        else:
            held = list(rows)
            self._deferred.append(lambda tx: tx.raw.many(statement, held))

    def _log(self, records: Iterable[Record]) -> None:
        for record in records:
            self._unlogged.append(record)
            if self._logged:
                is_due = sum(len(each.data) for each in self._unlogged) >= PIECE_BYTES
            else:
                is_due = sum(each.work for each in self._unlogged) > MAX_UNLOGGED_WORK
            if is_due:
                self._flush_log()

    def _flush_log(self) -> None:
        self._logged_bytes += sum(len(each.data) for each in self._unlogged)
        # A log that is committed must have room to be applied, with the tables' indexes and half-filled pages.
        self._database.check_free_space(4 * self._logged_bytes)
        with self._step() as tx:
            for number, record in enumerate(self._unlogged, self._logged):
                redo_log.append(tx.raw, self._model_id, number, record)
        self._logged, self._unlogged = self._logged + len(self._unlogged), []

    def _flush_blocks(self) -> None:
        if self._blocks:
            self._stored_bytes += self._waiting_bytes
            self._database.check_free_space(min(self._stored_bytes, SPARE_BYTES) + self._waiting_bytes)
            with self._step() as tx:
                for write in self._blocks:
                    write(tx)
            self._blocks, self._waiting_bytes = [], 0

    def prepare(self) -> None:
        """Stores all that the last transaction should not have to."""
        self._flush_blocks()
        if self._logged:
            self._flush_log()

    def publish(self, tx: Transaction) -> None:
        for write in self._deferred:
            write(tx)
        for record in self._unlogged:
            redo_log.execute(tx.raw, record.statement, record.data)
        if self._logged:
            redo_log.commit(tx.raw, self._model_id)
