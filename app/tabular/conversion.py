"""One batch's column: surveyed for the plan, then converted by it."""

from collections import Counter
from functools import cached_property
from math import nan

import numpy as np

from app.errors import quoted
from app.stats.columns import Column
from app.tabular.batches import Clean, Piece, Sighting, Spelt
from app.tabular.dates import patterned_time
from app.tabular.options import ReadOptions, date_order
from app.tabular.plans import Plan
from app.tabular.spelling import BLANK, MISSING_WORDS, QUOTED_NA, Cell, Form, Nested, read_cell, text_of, unguarded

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
        numbers = (read_cell(text) for text in given)
        self.missing_numbers = [cell.value for cell in numbers if cell.form.kind == "number"]
        self.pattern = options.date_format if "%" in (options.date_format or "") else None
        self.year_first = bool(options.date_format and date_order(options.date_format) == "ymd")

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

    def __init__(self, piece: Piece, reader: Reader) -> None:
        self.piece, self.reader = piece, reader

    @cached_property
    def spelt(self) -> Spelt:
        return self.piece.spelt() if isinstance(self.piece, Clean) else self.piece

    @cached_property
    def cells(self) -> list[Cell]:
        return list(map(self.reader.cell, self.spelt.distinct))

    def sightings(self) -> list[Sighting]:
        if isinstance(self.piece, Clean):
            return self.piece.sightings
        forms = [cell.form for cell in self.cells]
        places = {form: place for place, form in enumerate(Counter(forms))}
        by_row = np.fromiter(map(places.__getitem__, forms), np.int32, len(forms))[self.spelt.codes]
        sightings = []
        for form, place in places.items():
            if cells := int(np.count_nonzero(rows := by_row == place)):
                row = int(rows.argmax())
                text = text_of(self.spelt.distinct[self.spelt.codes[row]])
                sightings.append(Sighting(form, cells, row, text[:200]))
        return sightings

    def has_na(self) -> bool:
        """Whether a column that is known to be text needs its sightings at all."""
        return not {"NA", QUOTED_NA}.isdisjoint(map(text_of, self.spelt.distinct))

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
        distinct = self.spelt.distinct
        texts: list[str | None] = list(map(text_of, distinct))
        missing = self.reader.missing | (MISSING_WORDS - plan.kept)
        for code, text in enumerate(texts):
            if text in missing:
                texts[code] = None
            elif type(distinct[code]) is Nested and not nested_as_text:
                texts[code], faults[code] = None, _nested(distinct[code])
            elif self.reader.guarded and text and (text[0] == "'" or text == QUOTED_NA):
                texts[code] = unguarded(text)
        levels = Column.of_text(texts)
        return Column("text", levels.values[self.spelt.codes], levels.levels)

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
