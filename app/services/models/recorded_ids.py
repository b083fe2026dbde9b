"""A refit numbers its recorded rows after the dataset's. Its messages name them by their predictions' ids instead."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from app.errors import Notice, Problem, RowError, quoted
from app.services.datasets.stored_rows import StoredRows, StoredTable
from app.services.models.leakage import POSITION
from app.services.runtime.context import Context
from app.storage.ledger.reader import LedgerSlice


@dataclass(frozen=True)
class RecordedIds:
    """`copy` is the refit's copy of the ledger's rows, and `first_row` the number of the dataset's rows before it."""

    context: Context
    model_id: int
    copy: StoredTable
    first_row: int

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            names = self._names([error["row"] for error in problem.errors])
            if not names:
                raise
            errors: list[RowError] = [
                {**error, "row": None, "detail": f"In {names[row]}: {error['detail']}"} if row in names else error
                for error in problem.errors
                for row in [error["row"]]
            ]
            detail, first = problem.detail, problem.errors[0]["row"]
            if first in names:
                advice = "Correct or withdraw that prediction's actual, or refit with a later `since`."
                detail = f"{detail.replace(f'row {first}', names[first], 1)} {advice}"
            raise type(problem)(problem.code, detail, errors) from None

    def in_warning(self, warning: Notice) -> Notice:
        found = re.match(r"Row (\d+)", warning["detail"])
        if found and (name := self._names([int(found[1])]).get(int(found[1]))):
            return {**warning, "detail": name[0].upper() + name[1:] + warning["detail"][found.end() :]}
        return warning

    def _names(self, rows: list[int | None]) -> dict[int | None, str]:
        recorded = [row for row in rows if row is not None and row >= self.first_row]
        chunks = StoredRows(self.context, [self.copy]).frames([POSITION]) if recorded else ()
        positions = {
            row: int(frame[POSITION].values[row - self.first_row - start])
            for start, count, frame in chunks
            for row in recorded
            if 0 <= row - self.first_row - start < count
        }
        with self.context.database.read() as tx:
            names: dict[int | None, str] = {}
            for row, position in positions.items():
                loaded = LedgerSlice(tx, self.model_id, position, position + 1)
                ids = loaded.ids(np.flatnonzero(loaded.positions == position))
                names[row] = f"the prediction {quoted(ids[0])}" if ids else "a prediction that has since been pruned"
            return names
