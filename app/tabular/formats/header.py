"""Where a table starts among the first rows of a CSV or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import median_low
from typing import Any, Self

from app.errors import Invalid, quoted
from app.tabular.types.batches import RawTable, no_rows, row_error
from app.tabular.types.cells import NUMBER, SECONDS, read_cell, text_of

SAMPLE_ROWS = 60
_SAMPLE_COLUMNS = 100
_FEW_CELLS = 4
_NUMBERED_NAME = re.compile(r"[^\W\d]+[ ._]?\d{1,4}")
# Most cells are such, and need no closer look.
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]{1,20})?")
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
        forms = {
            column: NUMBER if _PLAIN_NUMBER.fullmatch(texts[column]) else read_cell(cells[column]).form
            for column in sorted(filled)[:_SAMPLE_COLUMNS]
        }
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
    _check_is_header(header, below)
    return Header(header.place, header.texts, like_data=_is_like_data(header, below))


def _check_is_header(header: Row, below: Sequence[Row]) -> None:
    """Refuses a first row that is plainly data: it has values where the rows do, or its words are theirs."""
    numeric, typed = mostly([row.numbers for row in below]), mostly([row.typed for row in below])
    numbers, others = numeric & header.values, (typed - numeric) & (header.values - header.numbers)
    if typed & header.words:  # A stray word may stand among the numbers of a first row too.
        different = [row for row in below if row.texts != header.texts]
        is_data = not numeric & header.words or any(_recurs(header, different, at) for at in header.words - typed)
    else:
        is_data = True
        alike = sum(_recurs(header, below, at) or _is_code(header, below, at) for at in header.words | header.typed)
        repeats = len({header.texts[column] for column in header.filled}) < len(header.filled)
        if not numbers and (alike >= min(2, len(header.filled)) or (repeats and _is_like_data(header, below))):
            raise _no_header(header, "looks like the lines below it")
    if numbers and is_data and not _is_beside_row_labels(header, below, numeric):
        raise _no_header(header, f"holds numbers, such as {quoted(header.texts[min(numbers)])}")
    if others and not typed & header.words:
        raise _no_header(header, f"holds values, such as {quoted(header.texts[min(others)])}")


def _is_beside_row_labels(header: Row, below: Sequence[Row], numeric: set[int]) -> bool:
    """Whether only the corner is empty, above numbers that all differ, as pandas writes its index."""
    labels = {row.texts[0] for row in below} - {""}
    return numeric - header.filled == {0} and len(labels) == len(below)


def _cells(rows: Sequence[Row], column: int) -> list[str]:
    return [row.texts[column] for row in rows if column in row.filled]


def _recurs(header: Row, below: Sequence[Row], column: int) -> bool:
    return header.texts[column] in _cells(below, column)


def _is_code(header: Row, below: Sequence[Row], column: int) -> bool:
    """Whether a name has digits, as no numbered name (V1) has them, and is as long as its column's codes (#7F3B08)."""
    name = header.texts[column]
    has_digits = column in header.words and _DIGITS.search(name) and not _NUMBERED_NAME.fullmatch(name)
    return bool(has_digits) and _is_like_codes(name, _cells(below, column))


def _is_like_codes(name: str, cells: list[str]) -> bool:
    alike = sum(len(cell) == len(name) and cell == cell.upper() for cell in cells)
    return name == name.upper() and alike >= max(_FEW_CELLS, 0.8 * len(cells))


def _is_first_in_order(name: str, cells: list[str]) -> bool:
    """Whether a name leads an alphabetical list, with the same initial as the next."""
    words = [text.casefold() for text in (name, *cells)]
    return len(cells) >= 2 * _FEW_CELLS and words[0][0] == words[1][0] != words[-1][0] and words == sorted(set(words))


def _is_like_data(header: Row, below: Sequence[Row]) -> bool:
    """Whether no name stands above values, and some name recurs in its column or could be one of its cells."""
    if not below or mostly([row.typed for row in below]) & header.words:
        return False
    for column in header.words | header.typed:
        name, cells = header.texts[column], _cells(below, column)
        if _YEAR.fullmatch(name):
            if cells and all(map(_YEAR.fullmatch, cells)):
                return True
        elif (
            name in cells
            or (_DIGITS.search(name) and set(map(_pattern, cells)) == {_pattern(name)})
            or (column in header.words and (_is_like_codes(name, cells) or _is_first_in_order(name, cells)))
        ):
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
    return {column for column, count in Counter(chain.from_iterable(rows)).items() if 2 * count >= len(rows)}


def _no_header(row: Row, cause: str) -> Invalid:
    line = row.place + 1
    advice = f"Set `header_row=0` if the file has no column names, or `header_row={line}` if these are the names."
    return Invalid("ambiguous_header", f"Line {line} {cause}. {advice}")


def long_row(row: int, value: str, width: int) -> Invalid:
    detail = f"The row has more cells than the header's {width}: {quoted(value)} is under no name."
    advice = "Quote values that hold the separator, or set `separator` or `header_row`."
    return row_error("long_row", row, None, f"{detail} {advice}")
