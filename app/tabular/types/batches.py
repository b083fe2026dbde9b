"""What every format's reader hands to type inference: batches of untyped columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from app.columns import ColumnType, SparseCells
from app.errors import Invalid, Notice, bad_rows, quoted
from app.schemas.reading import Format, Reading
from app.settings import Settings
from app.tabular.formats.json_body import check_unique
from app.tabular.lines import Lines
from app.tabular.types.cells import text_of
from app.tabular.types.chunks import ColumnChunk, DictionaryColumn, Raw, exact_numbers, number_chunk

CHUNK_ROWS = 65_536
CHUNK_BYTES = 32 * 2**20
# Arrow converts a column of times or numbers in text at once. With more cells than this, that is worth its import.
_WORTH_ARROW = 4096


def chunk_of(raw: Raw) -> ColumnChunk:
    if isinstance(raw, SparseCells):
        raw = _densified(raw)
    if isinstance(raw, np.ndarray):
        return number_chunk(raw)
    if isinstance(raw, list):
        if (numbers := exact_numbers(raw)) is not None:
            return number_chunk(numbers)
        if len(raw) <= _WORTH_ARROW or set(map(type, raw)) - {type(None)} != {str} or _is_long_text(raw):
            return DictionaryColumn.of(raw)

    from app.tabular.types.arrow import arrow_chunk

    return arrow_chunk(raw)


def _densified(cells: SparseCells) -> Raw:
    if (numbers := exact_numbers(cells.values)) is None:
        return cells.dense()
    dense = np.full(cells.count, np.nan)
    dense[cells.rows] = numbers
    return dense


def _is_long_text(texts: list[str | None]) -> bool:
    """Such text is no number or time, and Arrow would copy it at each use."""
    return any(len(text or "") > 100 for text in texts[:: len(texts) // 32])


@dataclass
class Batch:
    """Up to a chunk of rows.

    `quoted` says that the file puts quotes around short codes. The columns in `as_floats` were parsed straight to
    floats, and must be read again if they turn out to be anything else. JSON rows that differ in their keys are kept
    as `uneven_rows`.
    """

    count: int
    columns: dict[str, Raw]
    quoted: bool = False
    as_floats: frozenset[str] = frozenset()
    uneven_rows: Sequence[dict[str, Any]] = ()
    _chunks: dict[str, ColumnChunk] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def chunks(self) -> dict[str, ColumnChunk]:
        """Before Python 3.12, `cached_property` would let only one thread at a time convert any batch."""
        if self._chunks is None:
            self._chunks = {name: chunk_of(raw) for name, raw in self.columns.items()}
        return self._chunks

    def converted(self) -> "Batch":
        """The same, with its plain columns converted here and now."""
        _ = self.chunks
        return self

    def part(self, start: int, stop: int) -> "Batch":
        columns = {name: raw[start:stop] for name, raw in self.columns.items()}
        return Batch(min(stop, self.count) - start, columns, self.quoted, self.as_floats)

    def chunked(self) -> list["Batch"]:
        step = chunk_rows(len(self.columns))
        if 0 < self.count <= step:
            return [self]
        return [self.part(start, start + step) for start in range(0, self.count, step)]


@dataclass
class RawTable:
    """A table whose batches can be read more than once. Columns that are `unnamed` go if they hold nothing."""

    batches: Callable[[], Iterator[Batch]]
    reading: Reading
    unnamed: Sequence[str] = ()
    warnings: dict[str, Notice] = field(default_factory=dict)
    rows: int = 0  # where the file says so before it is read
    small_batches: int = 0  # how many of the first are far smaller than the rest
    decimal_columns: frozenset[str] = frozenset()  # known to have a decimal point, so a CSV may parse them to floats
    types: dict[str, ColumnType] = field(default_factory=dict)  # where the file declares them
    lines: Lines = field(default_factory=Lines)  # of the rows that have been read


def reading_of(format: Format) -> Reading:
    return Reading(
        format=format, encoding=None, separator=None, decimal=None, date_format=None, header_row=None, sheet=None
    )


def chunk_rows(width: int) -> int:
    return max(1, min(CHUNK_ROWS, CHUNK_BYTES // (8 * max(width, 1))))


def check_width(width: int, settings: Settings) -> None:
    if width > settings.max_columns:
        raise Invalid("too_many_columns", f"The table has more columns than {settings.limit('max_columns')}.")


def column_names(given: Sequence[str], settings: Settings) -> list[str]:
    """Names in their normal form. An empty one becomes `column_` and its place."""
    check_width(len(given), settings)
    names = [text_of(name) or f"column_{place}" for place, name in enumerate(given, 1)]
    check_unique(names)
    for name in names:
        if "\0" in name or len(name) > 1_000:
            raise Invalid("bad_column_name", f"The column name {quoted(name)} holds a NUL or over 1,000 characters.")
    return names


def row_error(code: str, row: int, column: str | None, detail: str) -> Invalid:
    error = bad_rows([{"row": row, "column": column, "detail": detail}])
    return Invalid(code, error.detail, error.errors)


def no_rows() -> Invalid:
    return Invalid("no_rows", "The table has no data rows. Send column names and at least one row.")
