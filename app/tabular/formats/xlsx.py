"""A workbook's one sheet of data as batches."""

import re
import zipfile
import zlib
from functools import reduce
from typing import IO, Any

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.columns import Floats, Ints, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.header import SAMPLE_ROWS, Row, find_header, long_row
from app.tabular.types.arrow import mask_of
from app.tabular.types.batches import Batch, RawTable, check_width, column_names, no_rows, reading_of
from app.tabular.types.chunks import Raw
from app.tabular.upload import Source, check_size

_CELL_PLACE = re.compile(rb"""r=["']([A-Za-z]{0,7})(\d{1,10})["'][^>/]{0,200}>""")
_SHARED_TEXT = re.compile(rb"""t=["']s["'][^>]{0,200}>\s*<(?:\w+:)?v>(\d{1,10})<""")
_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_CELL_BYTES = 16
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}


class _Sheet:
    """A sheet's cells from its first row on. fastexcel gives a column one type, so it is asked for several."""

    def __init__(self, book: fastexcel.ExcelReader, name: str) -> None:
        self.book, self.name = book, name
        loaded = self._load("string")
        self.visible = loaded.visible == "visible"
        texts, errors = loaded.to_arrow_with_errors()
        self.texts: list[Raw] = list(texts.columns)
        with_errors: dict[int, list[Any]] = {}
        for error in errors.errors if errors else ():
            row, column = error.offset_position
            if column not in with_errors:
                with_errors[column] = self.texts[column].to_pylist()
            kind = error.detail.rpartition("(")[2].partition(")")[0]
            with_errors[column][row] = _ERRORS.get(kind, f"#{kind.upper()}!")
        for column, cells in with_errors.items():
            self.texts[column] = pa.array(cells, pa.string())
        self.filled = [mask_of(pc.match_substring_regex(column, r"[^\s\pZ]")) for column in self.texts]
        self.rows: Ints = np.flatnonzero(reduce(np.logical_or, self.filled, np.zeros(texts.num_rows, bool)))

    def _load(self, dtype: fastexcel.DType) -> fastexcel.ExcelSheet:
        return self.book.load_sheet(self.name, header_row=None, skip_rows=0, schema_sample_rows=None, dtypes=dtype)

    def holds_table(self) -> bool:
        """Notes are one column of words."""
        used = [texts for texts, filled in zip(self.texts, self.filled, strict=True) if filled.any()]
        has_numbers = (mask_of(pc.match_substring_regex(texts, r"^-?[\d.]+$")).any() for texts in used)
        return len(self.rows) > 1 and (len(used) > 1 or any(has_numbers))

    def numbers(self) -> list[Floats]:
        """The cells that are stored as numbers, with every digit (as text they have nine decimals); else NaN."""
        # Read as floats, text such as 007 is a number too. Read as booleans, only numbers and booleans are not null.
        floats, flags = self._load("float").to_arrow().columns, self._load("boolean").to_arrow().columns
        return [
            np.where(
                mask_of(flag.is_valid()) & ~mask_of(pc.is_in(text, pa.array(["true", "false"]))),
                number.to_numpy(zero_copy_only=False),
                np.nan,
            )
            for text, number, flag in zip(self.texts, floats, flags, strict=True)
        ]


def read_xlsx(source: Source, options: ReadOptions, settings: Settings) -> RawTable:
    try:
        uncalculated = _inspect(source.file, settings)
        source.file.seek(0)
        sheet, others = _choose_sheet(fastexcel.read_excel(source.file.read()), options.sheet)
        numbers = sheet.numbers()
    except BaseException as error:
        damage = (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError)
        # A panic in fastexcel's Rust arrives as a BaseException of a class that can't be imported.
        if not isinstance(error, damage) and type(error).__name__ != "PanicException":
            raise
        cause = str(error).partition("\n")[0][:200]
        raise Invalid("bad_xlsx", f"The file is not a whole xlsx workbook ({cause}). Save it as .xlsx again.") from None

    used = [column for column, filled in enumerate(sheet.filled) if filled.any()]
    check_width(len(used), settings)

    def cells(column: int, rows: Ints) -> Raw:
        values, texts = numbers[column][rows], sheet.texts[column].take(rows)
        is_number = ~np.isnan(values)
        if (is_number == sheet.filled[column][rows]).all():
            return values
        texts = pc.replace_substring_regex(texts, "^1899-12-31 ", "")  # A time of day has this date.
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
    for column in used[len(names) :]:
        if (filled := sheet.filled[column][body]).any():
            raise long_row(int(filled.argmax()), sheet.texts[column][body[filled.argmax()]].as_py(), len(names))
    batches = Batch(len(body), {name: cells(column, body) for name, column in zip(names, used, strict=False)}).chunked()

    unnamed = [name for name, given in zip(names, header.texts, strict=True) if not given]
    table = RawTable(lambda: iter(batches), reading_of("xlsx"), unnamed)
    table.reading.update({"header_row": header.place + 1, "sheet": sheet.name})
    if uncalculated:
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


def _inspect(file: IO[bytes], settings: Settings) -> bool:
    """Holds to the limit the XML, the rectangle that a sheet's cells span, and shared text at each of its uses.

    fastexcel builds all three in memory, and a failed allocation would end the process.
    Returns whether a formula lacks its result, which fastexcel takes for an empty cell.
    """
    with zipfile.ZipFile(file) as archive:
        parts = sorted(archive.infolist(), key=lambda part: "sharedstrings" not in part.filename.lower())
        check_size(sum(part.file_size for part in parts), "max_body_bytes", settings)
        lengths: list[int] = []
        cell_bytes = text_bytes = 0
        uncalculated = False
        for part in parts:
            if "sharedstrings" in part.filename.lower():
                lengths = [len(text) for text in re.findall(rb"(?s)si>(.*?)si>", archive.read(part))]
                lengths = lengths if max(lengths, default=0) > 200 else []
                continue
            height = width = 0
            with archive.open(part) as content:  # Reading to the end also proves the declared size.
                rest = b""
                while chunk := content.read(2**20):
                    xml, rest = rest + chunk, chunk[-300:]
                    uncalculated |= any(
                        b't="str"' not in xml[xml.rfind(b"<c ", 0, found.start()) : found.start()]
                        for found in _NO_RESULT.finditer(xml)
                    )
                    places = _CELL_PLACE.findall(xml)
                    height = max([height, *map(int, {row for _, row in places})])
                    width = max([width, *map(_column_number, {letters for letters, _ in places})])
                    check_size(cell_bytes + _CELL_BYTES * height * width, "max_body_bytes", settings)
                    shared = map(int, _SHARED_TEXT.findall(xml) if lengths else ())
                    text_bytes += sum(lengths[at] for at in shared if at < len(lengths))
                    check_size(text_bytes, "max_body_bytes", settings)
            cell_bytes += _CELL_BYTES * height * width
    return uncalculated


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters.upper(), 0)
