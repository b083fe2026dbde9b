"""Where a table starts among the first rows of a CSV or a sheet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Any, Self

from app.errors import Invalid, quoted
from app.tabular.types.batches import RawTable, no_rows, row_error
from app.tabular.types.cells import SECONDS, read_cell, text_of

SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 100
_YEAR = re.compile(r"(19|20)\d\d")
_DIGITS, _LETTERS = re.compile(r"\d"), re.compile(r"[^\W\d]")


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
        forms = {column: read_cell(cells[column]).form for column in sorted(filled)[:_SAMPLE_COLUMNS]}
        # A month is often a column's name. A mark for a missing value is neither a name nor a value.
        kinds = {
            column: "text" if form.note in ("month", "season") or form.unit == SECONDS else form.kind
            for column, form in forms.items()
            if form.style != "mark" or texts[column].isalpha()
        }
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


@dataclass
class Header:
    """`place` is just above the first row where there is no header. `like_data` says that it resembles the rows."""

    place: int
    texts: list[str]
    absent: bool = False
    like_data: bool = False

    def describe(self, table: RawTable, names: list[str]) -> None:
        """Notes in the table what the reply will say of its header."""
        line = table.reading["header_row"] = 0 if self.absent else self.place + 1
        table.unnamed = [name for name, given in zip(names, self.texts, strict=True) if not (given or self.absent)]
        if self.like_data:
            detail = f"Line {line} was read as the column names, but looks like data. `header_row=0` says that it is."
            table.warnings["header_like_data"] = {"code": "header_like_data", "detail": detail, "line": line}


def row_length(cells: Sequence[Any]) -> int:
    """The length of a row without its trailing empty cells."""
    return next((end for end in range(len(cells), 0, -1) if text_of(cells[end - 1])), 0)


def find_header(rows: Sequence[Row], header_row: int | None) -> Header:
    """The row of column names: the first, unless a later one fits the rows below it better."""
    if header_row:
        chosen = next((row for row in rows if row.place == header_row - 1), None)
        if chosen is None:
            raise Invalid("bad_header_row", f"Line {header_row} holds no names. `header_row` counts all lines from 1.")
        return Header(chosen.place, chosen.texts)
    if not rows:
        raise no_rows()
    if header_row == 0:
        return Header(rows[0].place - 1, [""] * max(len(row.texts) for row in rows), absent=True)
    best = 0
    data = rows[len(rows) // 2 :]
    width = median_low(len(row.filled) for row in data)
    numbers = mostly([row.numbers for row in data])
    for index, row in enumerate(rows[1:-1], 1):
        may_be_names = row.words or (len(row.filled) > 1 and not row.texts[0])  # Years, beside an empty corner.
        if may_be_names and not row.values and _is_better_header(rows, index, rows[best]):
            best = index
        elif row.typed and row.numbers >= numbers and len(row.filled) >= width and not row.is_comment:
            break  # The data have begun, and none of them may be taken for a title.
    header, below = rows[best], rows[best + 1 :]
    numeric = mostly([row.numbers for row in below])
    if numeric & header.values and not numeric & header.words and numeric <= header.filled:
        raise _no_header(header, f"holds numbers, such as {quoted(header.texts[min(numeric & header.values)])}")
    like_data = _is_like_data(header, below)
    if like_data and len({header.texts[column] for column in header.filled}) < len(header.filled):
        raise _no_header(header, "looks like the lines below it")
    return Header(header.place, header.texts, like_data=like_data)


def _is_like_data(header: Row, below: Sequence[Row]) -> bool:
    """Whether no name stands above values, and some name recurs in its column or is written like its codes (A17)."""
    if not below or mostly([row.typed for row in below]) & header.words:
        return False
    for column in header.words | header.typed:
        name, cells = header.texts[column], [row.texts[column] for row in below if column in row.filled]
        if _YEAR.fullmatch(name):
            if cells and all(map(_YEAR.fullmatch, cells)):
                return True
        elif name in cells or (_DIGITS.search(name) and set(map(_pattern, cells)) == {_pattern(name)}):
            return True
    return False


def _pattern(text: str) -> str:
    return re.sub(r"(.)\1+", r"\1", _LETTERS.sub("a", _DIGITS.sub("9", text[:100])))


def _is_better_header(rows: Sequence[Row], index: int, header: Row) -> bool:
    """Whether the row at `index` holds the names, so that `header` is only a title. Refuses where it can't tell."""
    row, below = rows[index], rows[index + 1 :]
    used = mostly([later.filled for later in below])
    words_over_values = len(mostly([later.typed for later in below]) & row.words)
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
        cause = f"Lines {header.place + 1} and {row.place + 1} could each hold the column names."
        advice = f"Put the names right above the data, or say which it is, as in `header_row={row.place + 1}`."
        raise Invalid("ambiguous_header", f"{cause} {advice}")
    return True


def mostly(rows: Sequence[set[int]]) -> set[int]:
    """The columns that at least half of the rows have."""
    return {column for column in set().union(*rows) if 2 * sum(column in row for row in rows) >= len(rows)}


def _no_header(row: Row, cause: str) -> Invalid:
    line = row.place + 1
    advice = f"Set `header_row=0` if the file has no column names, or `header_row={line}` if these are the names."
    return Invalid("ambiguous_header", f"Line {line} {cause}. {advice}")


def long_row(row: int, value: str, width: int) -> Invalid:
    detail = f"The row has more cells than the header's {width}: {quoted(value)} is under no name."
    advice = "Quote values that hold the separator, or set `separator` or `header_row`."
    return row_error("long_row", row, None, f"{detail} {advice}")
