"""One column of one batch: converted as a whole, or dictionary-encoded so that each distinct cell is parsed once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.columns import ColumnType, Floats
from app.tabular.types.cells import DIGITS, EXACT_WHOLE, NUMBER, Form, Nested, text_of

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
class TypedColumn:
    """Cells of one plain form, converted at once. `dictionary` gives the cells as written, for a column of another."""

    type: ColumnType
    values: Floats
    format_counts: list[FormatCount]
    dictionary: Callable[[], DictionaryColumn]
    month_first: Floats | None = None  # the second reading of the dates that have one

    @classmethod
    def of(cls, type: ColumnType, values: Floats, form: Form, dictionary: Callable[[], DictionaryColumn]) -> Self:
        missing = np.isnan(values)
        present = len(values) - int(np.count_nonzero(missing))
        row = int(missing.argmin()) if present else 0
        shown = text_of(float(values[row])) if type == "number" else f"a {type}"
        return cls(type, values, [FormatCount(form, present, row, shown)] if present else [], dictionary)


ColumnChunk = TypedColumn | DictionaryColumn


def count_formats(forms: list[Form], codes: NDArray[Any], text_at: Callable[[int], str]) -> list[FormatCount]:
    """The counts of the rows' forms, where `codes` gives each row's place in `forms`."""
    places = {form: place for place, form in enumerate(dict.fromkeys(forms))}
    by_row = np.fromiter(map(places.__getitem__, forms), np.int32, len(forms))[codes]
    counts = []
    for form, place in places.items():
        if cells := int(np.count_nonzero(rows := by_row == place)):
            row = int(rows.argmax())
            counts.append(FormatCount(form, cells, row, text_at(row)[:200]))
    return counts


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


def number_chunk(values: Floats) -> ColumnChunk:
    """Numbers that their format has typed."""
    if np.isinf(values).any():
        return DictionaryColumn.of(values.tolist())
    whole = not values[0] % 1 > 0 and not ((np.abs(values - np.trunc(values)) > 0) | (abs(values) >= EXACT_WHOLE)).any()
    return TypedColumn.of("number", values, DIGITS if whole else NUMBER, lambda: DictionaryColumn.of(values.tolist()))
