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
        self._sizes = (
            select(sum(lengths, literal_column("0"))).select_from(table).where(where).order_by(*keys).limit(rows)
        )
        first = select(*table.primary_key).where(where).order_by(*keys).limit(given("count")).correlate(None)
        self._delete = delete(table).where(tuple_(*table.primary_key).in_(first))

    def step(self, tx: Transaction, **parameters: Any) -> int:
        """Deletes the first of them, and says how many: 0 when none is left."""
        sizes = [size for (size,) in tx.raw.rows(self._sizes, **parameters)]
        fitting = sum(total <= STEP_BYTES for total in accumulate(sizes))
        return tx.raw.run(self._delete, count=max(fitting, 1), **parameters) if sizes else 0
