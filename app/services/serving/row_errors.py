"""What is wrong with the rows of a request, gathered from each step that reads them."""

from collections.abc import Callable, Iterable

import numpy as np

from app.columns import Ints, Mask, match_name
from app.errors import ERRORS_SHOWN, Invalid, RowError, bad_rows, listed, quoted
from app.tabular.lines import Lines
from app.tabular.request_table import RequestTable

_ROWS_SEARCHED = 5


class RowErrors:
    """Rows are explained only when asked for, as a million may be bad. The first error noted in a cell stands."""

    __slots__ = ("_count", "_lines", "_sources", "bad")

    def __init__(self, count: int, lines: Lines | None = None) -> None:
        self._count, self._lines = count, lines
        self._sources: list[tuple[Mask, Callable[[int], list[RowError]]]] = []
        self.bad: Mask | None = None

    def add(self, rows: Mask, explain: Callable[[int], RowError]) -> None:
        self._add(rows, lambda row: [explain(row)])

    def add_same(self, rows: Mask, column: str, detail: str) -> None:
        self.add(rows, lambda row: {"row": row, "column": column, "detail": detail})

    def add_each(self, errors: Iterable[RowError]) -> None:
        by_row: dict[int, list[RowError]] = {}
        for error in errors:
            by_row.setdefault(error["row"] or 0, []).append(error)
        rows = np.zeros(self._count, bool)
        rows[list(by_row)] = True
        self._add(rows, by_row.__getitem__)

    def add_all(self, other: "RowErrors", rows: Mask | bool) -> None:
        """The errors that `other` has in these rows."""
        for mask, explain in other._sources:
            self._add(mask & rows, explain)

    def _add(self, rows: Mask, explain: Callable[[int], list[RowError]]) -> None:
        if rows.any():
            self._sources.append((rows, explain))
            self.bad = rows if self.bad is None else self.bad | rows

    def good_rows(self) -> Ints:
        return np.arange(self._count) if self.bad is None else np.flatnonzero(~self.bad)

    def of_row(self, row: int) -> list[RowError]:
        by_column: dict[str | None, RowError] = {}
        for rows, explain in self._sources:
            for error in explain(row) if rows[row] else ():
                by_column.setdefault(error["column"], error)
        return list(map(self._lines.error, by_column.values()) if self._lines else by_column.values())

    def first_of_row(self, row: int) -> RowError:
        """Of a bad row."""
        for rows, explain in self._sources:
            if rows[row]:
                return self._lines.error(explain(row)[0]) if self._lines else explain(row)[0]
        raise ValueError("the row has no error")

    def first(self) -> list[RowError]:
        rows = [] if self.bad is None else np.flatnonzero(self.bad)[:ERRORS_SHOWN].tolist()
        return [error for row in rows for error in self.of_row(row)][:ERRORS_SHOWN]

    def raise_any(self) -> None:
        if self.bad is not None:
            raise bad_rows(self.first())


def no_such_column(table: RequestTable, column: str) -> str:
    detail = f"The table has no column {quoted(column)}; it has {listed(list(table.cells)) or 'none'}."
    if table.lines and table.lines.knots:
        for cells in table.cells.values():  # Labels of groups, above the names, may have been taken for them.
            for row, cell in enumerate(cells[:_ROWS_SEARCHED] if isinstance(cells, list) else ()):
                if isinstance(cell, str) and match_name(cell, [column]) and (line := table.lines.of(row)):
                    return f"{detail} Line {line} has that name: set `header_row={line}` if it is the header."
    return detail


def needs_column(table: RequestTable, column: str, option: str) -> Invalid:
    detail = f"{no_such_column(table, column)} Add it, or name another with `{option}`."
    return Invalid("missing_column", detail, [{"row": None, "column": column, "detail": detail}])
