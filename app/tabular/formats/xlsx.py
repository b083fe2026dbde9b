"""A workbook's one sheet of data as batches."""

import zipfile
import zlib
from functools import reduce

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import Floats, Ints, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.header import SAMPLE_ROWS, Row, find_header, long_row
from app.tabular.formats.xlsx_archive import Archive
from app.tabular.types.arrow_arrays import floats_of, mask_of
from app.tabular.types.batches import Batch, RawTable, check_width, column_names, no_rows, reading_of
from app.tabular.types.chunks import Raw
from app.tabular.upload import Source

_DAY = 86_400


class _Sheet:
    """A sheet's cells from its first row on. fastexcel gives a column one type, so it is asked for several."""

    def __init__(self, book: fastexcel.ExcelReader, name: str) -> None:
        self.book, self.name = book, name
        loaded = _load(book, name, "string")
        self.visible = loaded.visible == "visible"
        texts = loaded.to_arrow()
        self.texts: list[Raw] = list(texts.columns)
        self.filled = [mask_of(pc.match_substring_regex(column, r"[^\s\pZ]")) for column in self.texts]
        self.rows: Ints = np.flatnonzero(reduce(np.logical_or, self.filled, np.zeros(texts.num_rows, bool)))

    def holds_table(self) -> bool:
        """Notes are one column of words."""
        used = [texts for texts, filled in zip(self.texts, self.filled, strict=True) if filled.any()]
        has_numbers = (mask_of(pc.match_substring_regex(texts, r"^-?[\d.]+$")).any() for texts in used)
        return len(self.rows) > 1 and (len(used) > 1 or any(has_numbers))

    def numbers(self, archive: Archive) -> list[Floats]:
        """The cells that are stored as numbers, with every digit (as text they have nine decimals); else NaN."""
        # Read as floats, text such as 007 is a number too. Read as booleans, only numbers and booleans are not null.
        floats, flags = _floats(self.book, self.name), _load(self.book, self.name, "boolean").to_arrow().columns
        numbers = [
            np.where(mask_of(flag.is_valid()) & ~mask_of(pc.is_in(text, pa.array(["true", "false"]))), values, np.nan)
            for text, values, flag in zip(self.texts, floats, flags, strict=True)
        ]
        if archive.has_durations:  # They are the cells that become numbers once their format is gone.
            with_days = _floats(fastexcel.read_excel(archive.with_durations_as_days()), self.name)
            for values, before, days in zip(numbers, floats, with_days, strict=True):
                durations = np.isnan(before) & ~np.isnan(days)
                values[durations] = np.round(days[durations] * _DAY, 6)
        return numbers


def _load(book: fastexcel.ExcelReader, name: str, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
    return book.load_sheet(name, header_row=None, skip_rows=0, schema_sample_rows=None, dtypes=dtype)


def _floats(book: fastexcel.ExcelReader, name: str) -> list[Floats]:
    return [floats_of(column) for column in _load(book, name, "float").to_arrow().columns]


def read_xlsx(source: Source, options: ReadOptions, settings: Settings) -> RawTable:
    archive = Archive(source.file.read())
    try:
        archive.inspect(settings)
        sheet, others = _choose_sheet(fastexcel.read_excel(archive.content), options.sheet)
        numbers = sheet.numbers(archive)
    except BaseException as error:
        damage = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)
        # A panic in fastexcel's Rust arrives as a BaseException of a class that can't be imported.
        if not isinstance(error, damage) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:200]
        raise Invalid("bad_xlsx", f"The file is not a whole xlsx workbook ({cause}). Save it as .xlsx again.") from None

    used = [column for column, filled in enumerate(sheet.filled) if filled.any()]
    check_width(len(used), settings)

    day_zero = "1904-01-01" if archive.from_1904 else "1899-12-31"  # The date that a time of day is given.

    def cells(column: int, rows: Ints) -> Raw:
        values, texts = numbers[column][rows], sheet.texts[column].take(rows)
        is_number = ~np.isnan(values)
        if (is_number == sheet.filled[column][rows]).all():
            return values
        texts = pc.replace_substring_regex(texts, f"^{day_zero} ", "")
        if not is_number.any():
            return texts
        pairs = zip(values.tolist(), texts.to_pylist(), strict=True)
        return [text if number != number else number for number, text in pairs]

    first = sheet.rows[sheet.rows >= (options.header_row or 1) - 1][:SAMPLE_ROWS]
    columns = [cells(column, first) for column in used]
    sample = zip(*(raw if isinstance(raw, list) else raw.tolist() for raw in columns), strict=True)
    rows = [Row.of(place, row) for place, row in zip(first.tolist(), sample, strict=False)]
    header = find_header([row for row in rows if row.filled], options.header_row)
    body = sheet.rows[sheet.rows > header.place]
    names = column_names(header.texts, settings)
    table = RawTable(lambda: iter(batches), reading_of("xlsx"))
    table.lines.extend(0, body + 1)
    for column in used[len(names) :]:
        if (filled := sheet.filled[column][body]).any():
            with table.lines.in_errors():
                raise long_row(int(filled.argmax()), sheet.texts[column][body[filled.argmax()]].as_py(), len(names))
    batches = Batch(len(body), {name: cells(column, body) for name, column in zip(names, used, strict=False)}).chunked()

    table.reading["sheet"] = sheet.name
    header.describe(table, names)
    if archive.uncalculated:
        detail = "The workbook has formulas with no stored result, which count as missing. Open it and save it again."
        table.warnings["uncalculated"] = {"code": "uncalculated_formulas", "detail": detail}
    if others:
        detail = f"The sheet {quoted(sheet.name)} was read, and not {listed(others)}. `sheet` picks another."
        table.warnings["other_sheets"] = {"code": "other_sheets", "detail": detail}
    return table


def _choose_sheet(book: fastexcel.ExcelReader, wanted: str | None) -> tuple[_Sheet, list[str]]:
    """The sheet to read, and the names of the others that are not empty."""
    names = book.sheet_names
    if wanted is not None:
        places = {str(place): name for place, name in enumerate(names, 1)}
        name = wanted if wanted in names else match_name(wanted, names) or places.get(wanted)
        if name is None:
            detail = f"There is no sheet {quoted(wanted)}. Set `sheet` to one of {listed(names)}."
            raise Invalid("unknown_sheet", detail)
        return _Sheet(book, name), []
    sheets = [sheet for name in names if len((sheet := _Sheet(book, name)).rows)]
    shown = [sheet for sheet in sheets if sheet.visible] or sheets
    tables = [sheet for sheet in shown if sheet.holds_table()] or shown
    if not tables:
        raise no_rows()
    if len(tables) > 1:
        names = [sheet.name for sheet in tables]
        raise Invalid("ambiguous_sheet", f"Several sheets hold data: {listed(names)}. Name one with `sheet`.")
    return tables[0], [sheet.name for sheet in sheets if sheet is not tables[0]]
