"""What every format's reader hands to the typing: batches of untyped columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.columns import ColumnType, Floats
from app.errors import Invalid, Notice, quoted
from app.schemas.reading import Format, Reading
from app.settings import Settings
from app.tabular.formats.json_body import repeated_column
from app.tabular.types.cells import DIGITS, EXACT_WHOLE, NUMBER, Form, Nested, text_of

CHUNK_ROWS = 65_536
CHUNK_BYTES = 32 * 2**20
# Arrow converts a column of times or numbers in text at once. With more cells than this, that is worth its import.
_WORTH_ARROW = 4096

# One column's cells: a list of JSON values, a float64 array, or an Arrow array.
Raw = Any


class FormatCount(NamedTuple):
    """How many cells have a form, and the first that does."""

    form: Form
    cells: int
    row: int
    text: str


@dataclass
class DictionaryColumn:
    """Cells as their distinct values, which are read one by one."""

    codes: NDArray[np.integer[Any]]
    distinct: list[Any]

    @classmethod
    def of(cls, values: list[Any]) -> Self:
        types = set(map(type, values)) - {type(None)}
        if types & {list, dict}:
            values = [Nested(msgspec.json.encode(v).decode()) if type(v) in (list, dict) else v for v in values]
        # True, 1 and 1.0 are one key to a dict.
        keys = values if len(types) < 2 else list(zip(map(type, values), values, strict=True))
        places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
        codes = np.fromiter(map(places.__getitem__, keys), np.int32, len(keys))
        return cls(codes, list(places) if keys is values else [value for _, value in places])


@dataclass
class Clean:
    """Cells of one plain form, converted at once. `spelt` gives them back where their column is of another."""

    type: ColumnType
    values: Floats
    sightings: list[FormatCount]
    spelt: Callable[[], DictionaryColumn]

    @classmethod
    def of(cls, type: ColumnType, values: Floats, form: Form, spelt: Callable[[], DictionaryColumn]) -> Self:
        missing = np.isnan(values)
        present = len(values) - int(np.count_nonzero(missing))
        row = int(missing.argmin()) if present else 0
        shown = text_of(float(values[row])) if type == "number" else f"a {type}"
        return cls(type, values, [FormatCount(form, present, row, shown)] if present else [], spelt)


ColumnChunk = Clean | DictionaryColumn


def exact_numbers(values: list[Any]) -> Floats | None:
    """JSON values as floats, if all are numbers or null and none loses a digit."""
    types = set(map(type, values))
    if not types <= {float, int, type(None)}:
        return None
    try:
        numbers = np.array(values, dtype=np.float64)
    except OverflowError:
        return None
    return None if int in types and (np.abs(numbers) >= EXACT_WHOLE).any() else numbers


def number_piece(values: Floats) -> ColumnChunk:
    """Numbers that their format has typed."""
    if np.isinf(values).any():
        return DictionaryColumn.of(values.tolist())
    whole = (
        not values[0] % 1 > 0 and not ((np.abs(values - np.trunc(values)) > 0) | (np.abs(values) >= EXACT_WHOLE)).any()
    )
    return Clean.of("number", values, DIGITS if whole else NUMBER, lambda: DictionaryColumn.of(values.tolist()))


def piece_of(raw: Raw) -> ColumnChunk:
    if isinstance(raw, np.ndarray):
        return number_piece(raw)
    if isinstance(raw, list):
        if (numbers := exact_numbers(raw)) is not None:
            return number_piece(numbers)
        if len(raw) <= _WORTH_ARROW or set(map(type, raw)) - {type(None)} != {str}:
            return DictionaryColumn.of(raw)

    from app.tabular.types.arrow import arrow_piece, texts_in_arrow

    return arrow_piece(texts_in_arrow(raw) if isinstance(raw, list) else raw)


@dataclass
class Batch:
    """Up to a chunk of rows.

    `quoted` says that the file puts quotes around short codes. Columns that are `unspelt` were parsed straight to
    floats, and must be read again if they turn out to be anything else.
    """

    count: int
    columns: dict[str, Raw]
    quoted: bool = False
    unspelt: frozenset[str] = frozenset()

    @cached_property
    def pieces(self) -> dict[str, ColumnChunk]:
        return {name: piece_of(raw) for name, raw in self.columns.items()}

    def part(self, start: int, stop: int) -> "Batch":
        columns = {name: raw[start:stop] for name, raw in self.columns.items()}
        return Batch(min(stop, self.count) - start, columns, self.quoted, self.unspelt)

    def chunked(self) -> list["Batch"]:
        step = chunk_rows(len(self.columns))
        if 0 < self.count <= step:
            return [self]
        return [self.part(start, start + step) for start in range(0, self.count, step)]


@dataclass
class Grid:
    """A table whose batches can be read more than once. Columns that are `unnamed` go if they hold nothing."""

    batches: Callable[[], Iterator[Batch]]
    reading: Reading
    unnamed: Sequence[str] = ()
    warnings: dict[str, Notice] = field(default_factory=dict)
    rows: int = 0  # where the file says so before it is read
    settled: frozenset[str] = frozenset()  # columns known to have a decimal point, which a CSV may parse to floats
    texts: Sequence[str] = ()  # columns that the file declares to be text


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
    for name, count in Counter(names).items():
        if count > 1:
            raise repeated_column(name)
        if "\0" in name or len(name) > 1_000:
            raise Invalid("bad_column_name", f"The column name {quoted(name)} holds a NUL or over 1,000 characters.")
    return names


def no_rows() -> Invalid:
    return Invalid("no_rows", "The table has no data rows. Send column names and at least one row.")
