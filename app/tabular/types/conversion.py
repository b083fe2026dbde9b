"""One batch's column: surveyed for the plan, then converted by it."""

from functools import cached_property
from itertools import compress
from math import nan

import numpy as np

from app.columns import Column
from app.errors import quoted
from app.schemas.reading import ReadOptions, date_order
from app.tabular.types.batches import Clean, ColumnChunk, DictionaryColumn, FormatCount
from app.tabular.types.cells import BLANK, MISSING_WORDS, QUOTED_NA, Cell, Form, Nested, read_cell, text_of, unguarded
from app.tabular.types.dates import patterned_time
from app.tabular.types.infer import Plan

_SAMPLE = 256
_EXPECTED = {
    "number": "a number",
    "boolean": "true or false",
    "datetime": "a date or time, such as 2026-01-31 or 2026-01-31T12:00:00Z",
}


class Reader:
    """The options as they bear on single cells. `guarded` is for CSV, where an apostrophe may mark text."""

    def __init__(self, options: ReadOptions, guarded: bool) -> None:
        self.guarded = guarded
        given = options.missing_values or ()
        self.missing = {"", *map(text_of, given), *([QUOTED_NA] if "NA" in given else [])}
        cells = [read_cell(text) for text in given]
        self.missing_numbers = [value for form, value, other in cells if form.kind == "number" and other != other]
        self.pattern = options.date_format if "%" in (options.date_format or "") else None
        self.year_first = bool(options.date_format and date_order(options.date_format) == "ymd")

        # Whole columns are converted with no regard to the options. These types must be read cell by cell.
        self.by_cell = {form.kind for form, _, other in cells if form.kind != "number" or other == other}
        self.by_cell |= {"datetime"} if self.pattern else set()

    def cell(self, value: object) -> Cell:
        if len(self.missing) > 1 and text_of(value) in self.missing:
            return BLANK
        cell = read_cell(value, self.year_first)
        if self.pattern and cell.form.kind in ("text", "datetime"):
            moment = patterned_time(text_of(value), self.pattern)
            return Cell(Form("datetime"), moment) if moment == moment else cell
        return cell


class Survey:
    """A piece with its distinct cells read, once for both uses."""

    def __init__(self, piece: ColumnChunk, reader: Reader) -> None:
        self.piece = piece.spelt() if isinstance(piece, Clean) and piece.type in reader.by_cell else piece
        self.reader = reader

    @cached_property
    def spelt(self) -> DictionaryColumn:
        return self.piece.spelt() if isinstance(self.piece, Clean) else self.piece

    @cached_property
    def cells(self) -> list[Cell]:
        return list(map(self.reader.cell, self.spelt.distinct))

    @cached_property
    def texts(self) -> list[str]:
        """The text of each distinct value: the values' own list, where that changes none of them."""
        distinct = self.spelt.distinct
        if set(map(type, distinct)) == {str}:
            joined = "".join(distinct)
            if joined.isascii() and "\0" not in joined and list(map(str.strip, distinct)) == distinct:
                return distinct
        return list(map(text_of, distinct))

    def sightings(self) -> list[FormatCount]:
        if isinstance(self.piece, Clean):
            return self.piece.sightings
        codes, distinct = self.spelt.codes, self.spelt.distinct
        if len(distinct) > 4 * _SAMPLE:
            # One cell of text settles the type. Of ids and notes, all that is left to learn is that few are numbers.
            sample = [self.reader.cell(distinct[code]).form for code in codes[:: len(codes) // _SAMPLE].tolist()]
            values = [form for form in sample if form.kind not in ("blank", "word")]
            if sum(form.kind == "text" and form.style != "measure" for form in values) > 0.9 * len(values):
                first = next(row for row, form in enumerate(sample) if form.kind == "text") * (len(codes) // _SAMPLE)
                cells = len(codes) * len(values) // len(sample)
                return [FormatCount(Form("text"), cells, first, self.texts[codes[first]][:200])]
        forms = [cell.form for cell in self.cells]
        places = {form: place for place, form in enumerate(dict.fromkeys(forms))}
        by_row = np.fromiter(map(places.__getitem__, forms), np.int32, len(forms))[codes]
        sightings = []
        for form, place in places.items():
            if cells := int(np.count_nonzero(rows := by_row == place)):
                row = int(rows.argmax())
                sightings.append(FormatCount(form, cells, row, text_of(distinct[codes[row]])[:200]))
        return sightings

    def has_na(self) -> bool:
        """Whether a column that is known to be text needs its sightings at all."""
        return "NA" in self.texts or QUOTED_NA in self.texts

    def convert(self, plan: Plan, nested_as_text: bool = False) -> tuple[Column, dict[int, str]]:
        """The column, with its bad cells missing, and what is wrong with each of them."""
        piece = self.piece
        faults: dict[int, str] = {}
        if plan.type == "text":
            column = self._texts(plan, faults, nested_as_text)
        elif isinstance(piece, Clean) and _converts_alike(piece, plan):
            column = Column(plan.type, piece.values)
        else:
            values = [self._value(code, plan, faults) for code in range(len(self.cells))]
            column = Column(plan.type, np.array(values, dtype=np.float64)[self.spelt.codes])
        if plan.type == "number" and self.reader.missing_numbers:
            column.values = np.where(np.isin(column.values, self.reader.missing_numbers), nan, column.values)
        if not faults:
            return column, {}
        rows = np.flatnonzero(np.isin(self.spelt.codes, list(faults)))
        return column, dict(zip(rows.tolist(), map(faults.__getitem__, self.spelt.codes[rows].tolist()), strict=True))

    def _texts(self, plan: Plan, faults: dict[int, str], nested_as_text: bool) -> Column:
        texts, distinct = self.texts, self.spelt.distinct
        missing = self.reader.missing | (MISSING_WORDS - plan.kept)
        present = ~np.fromiter(map(missing.__contains__, texts), np.bool_, len(texts))
        if texts is not distinct and not nested_as_text:
            faults.update((code, _nested(value)) for code, value in enumerate(distinct) if type(value) is Nested)
            present[list(faults)] = False
        levels = list(compress(texts, present.tolist()))
        codes = np.arange(len(levels), dtype=np.int32)
        if texts is not distinct or (self.reader.guarded and "'" in "".join(levels)):  # Some may now be the same.
            merged = Column.of_text(map(unguarded, levels) if self.reader.guarded else levels)
            levels, codes = list(merged.levels), merged.values
        recoded = np.full(len(texts), -1, np.int32)
        recoded[present] = codes
        return Column("text", recoded[self.spelt.codes], levels)

    def _value(self, code: int, plan: Plan, faults: dict[int, str]) -> float:
        form, value, other = self.cells[code]
        if plan.accepts(form):
            return other if other == other and plan.style in (",", "mdy") else value
        if form.kind in ("blank", "word"):
            return nan
        text = text_of(self.spelt.distinct[code])
        if plan.type == "boolean" and ((form.kind == "number" and value in (0, 1)) or text == "NO"):
            return float(value == 1)
        pattern = self.reader.pattern
        if plan.type == "datetime" and pattern and (moment := patterned_time(text, pattern)) == moment:
            return moment
        if form.kind == "nested":
            faults[code] = _nested(text)
        elif form.kind == "infinite":
            faults[code] = f"{quoted(text)} is infinite. Give a finite number, or leave the cell empty."
        elif form.kind == plan.type and plan.style == "?":
            faults[code] = f"{quoted(text)} can be read in two ways. Write it as 1234.5 or 2026-01-31 is written."
        elif form.kind == plan.type:
            convention = f"the unit {plan.unit!r}" if plan.unit else "no unit"
            convention = convention if form.unit != plan.unit else f"the convention {plan.style!r}"
            faults[code] = f"{quoted(text)} does not fit its column, which is read with {convention}."
        else:
            faults[code] = f"{quoted(text)} is not {_EXPECTED[plan.type]}."
        return nan


def _converts_alike(piece: Clean, plan: Plan) -> bool:
    forms = [sighting.form for sighting in piece.sightings if sighting.form.kind != "word"]
    return all(plan.accepts(form) and (not form.style.endswith("?") or form.style[0] == plan.style) for form in forms)


def _nested(text: str) -> str:
    return f"{quoted(str(text))} is a list or an object. A cell holds one value: flatten the column, or leave it out."
