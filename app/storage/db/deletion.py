"""Deletes any number of rows, a few at a time. SQLite overwrites what it deletes, while every other writer waits."""

from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, LargeBinary, Table, delete, func, literal_column, select, tuple_

from app.storage.db.sql import given
from app.storage.db.transaction import Transaction

STEP_ROWS = 2000
STEP_BYTES = 2 * 2**20


class StepwiseDelete:
    """Of the rows for which `where` holds. `order` is the rest of an index that it begins, and tells them apart."""

    def __init__(self, table: Table, where: ColumnElement[bool], *order: str, rows: int = STEP_ROWS) -> None:
        keys = [table.c[name] for name in order]
        lengths = [func.coalesce(func.length(each), 0) for each in table.c if isinstance(each.type, LargeBinary)]
        self._first = select(sum(lengths, literal_column("0")), *keys).where(where).order_by(*keys).limit(rows)
        self._names = [f"last_{name}" for name in order]
        last = [given(name, key.type) for name, key in zip(self._names, keys, strict=True)]
        self._delete = delete(table).where(where, keys[0] <= last[0], tuple_(*keys) <= tuple_(*last))

    def step(self, tx: Transaction, **parameters: Any) -> int:
        """Deletes the first of them, and says how many: 0 when none is left."""
        first = tx.raw.rows(self._first, **parameters)
        if not first:
            return 0
        fitting = sum(size <= STEP_BYTES for size in accumulate(row[0] for row in first))
        last = dict(zip(self._names, first[max(fitting, 1) - 1][1:], strict=True))
        return tx.raw.run(self._delete, **parameters, **last)
