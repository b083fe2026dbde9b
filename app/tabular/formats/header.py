"""Where a table starts among the first rows of a CSV or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Self

from app.errors import Invalid, quoted
from app.tabular.types.batches import no_rows, row_error
from app.tabular.types.cells import read_cell, text_of

SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 100
_YEAR = re.compile(r"(19|20)\d\d")


@dataclass
class Row:
    """A row that is not blank: its place among all rows, and which of its first cells hold what."""

    place: int
    texts: list[str]
    filled: set[int]
    typed: set[int]
    numbers: set[int]
    words: set[int]

    @classmethod
    def of(cls, place: int, cells: Sequence[Any]) -> Self:
        texts = [text_of(cell) for cell in cells[: row_length(cells)]]
        filled = {column for column, text in enumerate(texts) if text}
        kinds = {column: read_cell(cells[column]).form.kind for column in sorted(filled)[:_SAMPLE_COLUMNS]}
        typed = {column for column, kind in kinds.items() if kind in ("number", "datetime", "boolean")}
        numbers, words = ({column for column in kinds if kinds[column] == kind} for kind in ("number", "text"))
        return cls(place, texts, filled, typed, numbers, words)

    @property
    def is_comment(self) -> bool:
        first = self.texts[min(self.filled)]
        return first.endswith(":") or first.startswith("# ")

    @property
    def values(self) -> set[int]:
        """The typed cells, but for years, which may be names."""
        return {column for column in self.typed if not _YEAR.fullmatch(self.texts[column])}


def row_length(cells: Sequence[Any]) -> int:
    """The length of a row without its trailing empty cells."""
    return next((end for end in range(len(cells), 0, -1) if text_of(cells[end - 1])), 0)


def find_header(rows: Sequence[Row], header_row: int | None) -> Row:
    """The row of column names: the first, unless a later one fits the rows below it better."""
    if header_row is not None:
        chosen = next((row for row in rows if row.place == header_row - 1), None)
        if chosen is None:
            raise Invalid("bad_header_row", f"Row {header_row} holds no names. `header_row` counts all rows from 1.")
        return chosen
    if not rows:
        raise no_rows()
    best = 0
    data = rows[len(rows) // 2 :]
    width = median_low(len(row.filled) for row in data)
    numbers = _mostly([row.numbers for row in data])
    for index, row in enumerate(rows[1:-1], 1):
        if row.words and not row.values and _is_better_header(rows, index, rows[best]):
            best = index
        elif row.typed and row.numbers >= numbers and len(row.filled) >= width and not row.is_comment:
            break  # The data have begun, and none of them may be taken for a title.
    header = rows[best]
    numeric = _mostly([row.numbers for row in rows[best + 1 :]])
    if numeric and numeric <= header.numbers and numeric & header.values:
        raise _ambiguous(f"Row {header.place + 1} holds numbers, such as {quoted(header.texts[min(numeric)])}", header)
    return header


def _is_better_header(rows: Sequence[Row], index: int, header: Row) -> bool:
    """Whether the row at `index` holds the names, so that `header` is only a title. Refuses where it can't tell."""
    row, below = rows[index], rows[index + 1 :]
    used = _mostly([later.filled for later in below])
    words_over_values = len(_mostly([later.typed for later in below]) & row.words)
    set_apart = rows[index - 1].place + 1 < row.place == below[0].place - 1
    if len(row.filled) > len(header.filled):
        unnamed = row.filled - header.filled
        if unnamed == {min(row.filled)} and not words_over_values:
            return False  # pandas and R leave the column of row labels unnamed.
        if not unnamed & used:
            return False
        sure = bool(len(header.filled) == 1 or words_over_values or set_apart or header.is_comment)
    elif not words_over_values or not used <= row.filled:
        return False
    elif set_apart or header.is_comment:
        sure = header.is_comment or words_over_values > 1 or len(row.filled) == 1
    elif words_over_values > 1 and any(" " in text for text in header.texts):  # a title that holds the separator
        sure = len(header.texts) > max(len(later.texts) for later in (row, *below))
    else:
        return False
    if not sure:
        raise _ambiguous(f"Rows {header.place + 1} and {row.place + 1} could each hold the column names", row)
    return True


def _mostly(rows: Sequence[set[int]]) -> set[int]:
    """The columns that at least half of the rows have."""
    return {column for column in set().union(*rows) if 2 * sum(column in row for row in rows) >= len(rows)}


def _ambiguous(cause: str, row: Row) -> Invalid:
    return Invalid(
        "ambiguous_header",
        f"{cause}. Put a row of names right above the data, or say which it is, as in `header_row={row.place + 1}`.",
    )


def long_row(row: int, value: str, width: int) -> Invalid:
    detail = f"The row has more cells than the header's {width}: {quoted(value)} is under no name."
    advice = "Quote values that hold the separator, or set `separator` or `header_row`."
    return row_error("long_row", row, None, f"{detail} {advice}")
