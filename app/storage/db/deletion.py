"""Deletes any number of rows, a few at a time. SQLite overwrites what it deletes, while every other writer waits."""

from itertools import accumulate
from typing import Any

from sqlalchemy import ColumnElement, LargeBinary, Table, delete, func, literal_column, select, true, tuple_

from app.storage.db.sql import given
from app.storage.db.transaction import Transaction

STEP_ROWS = 2000
STEP_BYTES = 2 * 2**20

Condition = ColumnElement[bool]
_ALWAYS = true()


class StepwiseDelete:
    """Of the rows for which `where` holds. `order` is the rest of an index that it begins, and tells them apart.

    `below` is any upper bound on the first of `order`. In `where`, SQLite would read up to it at every step.
    """

    def __init__(
        self, table: Table, where: Condition, *order: str, below: Condition = _ALWAYS, rows: int = STEP_ROWS
    ) -> None:
        keys = [table.c[name] for name in order]
        lengths = [func.coalesce(func.length(each), 0) for each in table.c if isinstance(each.type, LargeBinary)]
        self._first = select(sum(lengths, literal_column("0")), *keys).where(where, below).order_by(*keys).limit(rows)
        # A range, as SQLite reads the whole table to match keys of several columns with a subquery that has a limit.
        self._bounds = [f"last_{name}" for name in order]
        last = (given(name, type(key.type)) for name, key in zip(self._bounds, keys, strict=True))
        self._delete = delete(table).where(where, tuple_(*keys) <= tuple_(*last))

    def step(self, tx: Transaction, **parameters: Any) -> int:
        """Deletes the first of them, and says how many: 0 when none is left."""
        if not (first := tx.raw.rows(self._first, **parameters)):
            return 0
        count = max(1, sum(total <= STEP_BYTES for total in accumulate(row[0] for row in first)))
        tx.raw.run(self._delete, **dict(zip(self._bounds, first[count - 1][1:], strict=True)), **parameters)
        return count
