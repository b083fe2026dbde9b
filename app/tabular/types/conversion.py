"""One column chunk: its formats are counted for type inference, and it is converted by the resulting plan."""

import re
from functools import cached_property
from itertools import compress
from math import nan

import numpy as np

from app.columns import Column
from app.errors import quoted
from app.schemas.reading import ReadOptions, date_order
from app.tabular.types.cells import BLANK, MISSING_WORDS, QUOTED_NA, Cell, Form, Nested, read_cell, text_of, unescaped
from app.tabular.types.chunks import ColumnChunk, DictionaryColumn, FormatCount, TypedColumn, count_formats
from app.tabular.types.dates import patterned_time, zone_of
from app.tabular.types.infer import Plan

_SAMPLE = 256
_MAX_KEPT, _MAX_KEPT_LENGTH = 20_000, 100
# Times in these patterns are read the same without them, once the order of day and month is known.
_USUAL_PATTERN = re.compile("(?:(?:d[mbB]|[mbB]d)[Yy]|Ymd)(?:[HI]MS?f?p?z?)?")
_EXPECTED = {
    "number": "a number",
    "boolean": "true or false",
    "datetime": "a date or time, such as 2026-01-31 or 2026-01-31T12:00:00Z",
}


class CellParser:
    """The options as they bear on single cells. `escaped` is for CSV, where an apostrophe may mark text."""

    def __init__(self, options: ReadOptions, escaped: bool) -> None:
        self.escaped = escaped
        self._kept: dict[str, Cell] = {}
        given = options.missing_values or ()
        self.missing = {"", *map(text_of, given), *([QUOTED_NA] if "NA" in given else [])}
        cells = [read_cell(text) for text in given]
        self.missing_numbers = [value for form, value, other in cells if form.kind == "number" and other != other]
        self.pattern = options.date_format if "%" in (options.date_format or "") else None
        self.year_first = bool(options.date_format and date_order(options.date_format) == "ymd")

        # Whole columns are converted with no regard to the options. These types must be read cell by cell.
        self.by_cell = {form.kind for form, _, other in cells if form.kind != "number" or other == other}
        directives = "".join(re.findall("%(.)", self.pattern or ""))
        if self.pattern and not _USUAL_PATTERN.fullmatch(directives):
            self.by_cell.add("datetime")

    def needs_cells(self, chunk: TypedColumn) -> bool:
        """Whether the options may change what a column that was converted whole means."""
        may_have_year_last = chunk.month_first is not None and any(
            count.form.kind == "datetime" and count.form.style != "ymd" for count in chunk.format_counts
        )
        return chunk.type in self.by_cell or (self.year_first and may_have_year_last)

    def cell(self, value: object) -> Cell:
        """The same categories come in every batch, so the first short texts are read only once."""
        if type(value) is not str or len(value) > _MAX_KEPT_LENGTH:
            return self._read(value)
        if (cell := self._kept.get(value)) is None:
            cell = self._read(value)
            if len(self._kept) < _MAX_KEPT:
                self._kept[value] = cell
        return cell

    def _read(self, value: object) -> Cell:
        if len(self.missing) > 1 and text_of(value) in self.missing:
            return BLANK
        cell = read_cell(value, self.year_first)
        if self.pattern and cell.form.kind in ("text", "datetime"):
            date = patterned_time(text_of(value), self.pattern)
            return Cell(Form("datetime", note=date.note, zone=zone_of(text_of(value))), date.value) if date else cell
        return cell


class ParsedChunk:
    """A chunk whose distinct cells are parsed once, for counting and for converting."""

    def __init__(self, chunk: ColumnChunk, parser: CellParser) -> None:
        self.chunk, self.parser = chunk, parser
        if isinstance(chunk, TypedColumn) and parser.needs_cells(chunk):
            self.chunk = chunk.dictionary()

    @cached_property
    def dictionary(self) -> DictionaryColumn:
        return self.chunk.dictionary() if isinstance(self.chunk, TypedColumn) else self.chunk

    @cached_property
    def cells(self) -> list[Cell]:
        return list(map(self.parser.cell, self.dictionary.distinct))

    @cached_property
    def texts(self) -> list[str]:
        """The text of each distinct value: the values' own list, where that changes none of them."""
        distinct = self.dictionary.distinct
        if set(map(type, distinct)) == {str}:
            joined = "".join(distinct)
            if joined.isascii() and "\0" not in joined and list(map(str.strip, distinct)) == distinct:
                return distinct
        return list(map(text_of, distinct))

    def format_counts(self) -> list[FormatCount]:
        if isinstance(self.chunk, TypedColumn):
            return self.chunk.format_counts
        codes, distinct = self.dictionary.codes, self.dictionary.distinct
        if len(distinct) > 4 * _SAMPLE:
            # One cell of text settles the type. Of ids and notes, all that is left to learn is that few are numbers.
            sample = [self.parser.cell(distinct[code]).form for code in codes[:: len(codes) // _SAMPLE].tolist()]
            values = [form for form in sample if form.kind not in ("blank", "word") and form.style != "mark"]
            if sum(form.kind == "text" and form.style not in ("measure", "clock") for form in values) > 0.9 * len(
                values
            ):
                first = next(row for row, form in enumerate(sample) if form.kind == "text") * (len(codes) // _SAMPLE)
                cells = len(codes) * len(values) // len(sample)
                return [FormatCount(Form("text"), cells, first, self.texts[codes[first]][:200])]
        return count_formats([cell.form for cell in self.cells], codes, lambda row: text_of(distinct[codes[row]]))

    def has_na(self) -> bool:
        """Whether a column that is known to be text needs its formats counted at all."""
        return "NA" in self.texts or QUOTED_NA in self.texts

    def convert(self, plan: Plan, nested_as_text: bool = False) -> tuple[Column, dict[int, str]]:
        """The column, with its bad cells missing, and what is wrong with each of them."""
        chunk = self.chunk
        errors: dict[int, str] = {}
        if plan.type == "text":
            column = self._texts(plan, errors, nested_as_text)
        elif isinstance(chunk, TypedColumn) and _converts_alike(chunk, plan):
            other = chunk.month_first if plan.style == "mdy" else None
            column = Column(plan.type, chunk.values if other is None else np.where(other == other, other, chunk.values))
        else:
            values = [self._value(code, plan, errors) for code in range(len(self.cells))]
            column = Column(plan.type, np.array(values, dtype=np.float64)[self.dictionary.codes])
        if plan.type == "number" and self.parser.missing_numbers:
            column.values = np.where(np.isin(column.values, self.parser.missing_numbers), nan, column.values)
        if not errors:
            return column, {}
        rows = np.flatnonzero(np.isin(self.dictionary.codes, list(errors)))
        details = map(errors.__getitem__, self.dictionary.codes[rows].tolist())
        return column, dict(zip(rows.tolist(), details, strict=True))

    def _texts(self, plan: Plan, errors: dict[int, str], nested_as_text: bool) -> Column:
        texts, distinct = self.texts, self.dictionary.distinct
        missing = self.parser.missing | (MISSING_WORDS - plan.kept)
        present = ~np.fromiter(map(missing.__contains__, texts), np.bool_, len(texts))
        if texts is not distinct and not nested_as_text:
            errors.update((code, _nested(value)) for code, value in enumerate(distinct) if type(value) is Nested)
            present[list(errors)] = False
        levels = list(compress(texts, present.tolist()))
        codes = np.arange(len(levels), dtype=np.int32)
        if texts is not distinct or (self.parser.escaped and "'" in "".join(levels)):  # Some may now be the same.
            merged = Column.of_text(map(unescaped, levels) if self.parser.escaped else levels)
            levels, codes = list(merged.levels), merged.values
        recoded = np.full(len(texts), -1, np.int32)
        recoded[present] = codes
        return Column("text", recoded[self.dictionary.codes], levels)

    def _value(self, code: int, plan: Plan, errors: dict[int, str]) -> float:
        form, value, other = self.cells[code]
        if plan.accepts(form):
            return other if other == other and plan.style in (",", "mdy") else value
        if form.kind in ("blank", "word"):
            return nan
        text = text_of(self.dictionary.distinct[code])
        if plan.type == "boolean" and ((form.kind == "number" and value in (0, 1)) or text == "NO"):
            return float(value == 1)
        pattern = self.parser.pattern
        if plan.type == "datetime" and pattern and (date := patterned_time(text, pattern)):
            return date.value
        if form.kind == "nested":
            errors[code] = _nested(text)
        elif form.kind == "infinite":
            errors[code] = f"{quoted(text)} is infinite. Give a finite number, or leave the cell empty."
        elif form.kind == plan.type and plan.style == "?":
            errors[code] = f"{quoted(text)} can be read in two ways. Write it as 1234.5 or 2026-01-31 is written."
        elif form.kind == plan.type:
            convention = f"the unit {plan.unit!r}" if plan.unit else "no unit"
            convention = convention if form.unit != plan.unit else f"the convention {plan.style!r}"
            errors[code] = f"{quoted(text)} does not fit its column, which is read with {convention}."
        else:
            errors[code] = f"{quoted(text)} is not {_EXPECTED[plan.type]}."
        return nan


def _converts_alike(chunk: TypedColumn, plan: Plan) -> bool:
    forms = [count.form for count in chunk.format_counts if count.form.kind != "word"]
    marks = {form.style[0] for form in forms if form.kind == "number" and form.style.endswith("?")}
    return all(map(plan.accepts, forms)) and marks <= {plan.style}


def _nested(text: str) -> str:
    return f"{quoted(str(text))} is a list or an object. A cell holds one value: flatten the column, or leave it out."
