"""The separator and the header of a CSV, from its first rows."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice

from app.errors import Invalid, Problem
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.header import SAMPLE_ROWS, Row, find_header, row_length
from app.tabular.formats.text_encoding import MAX_ROW_BYTES, row_too_long
from app.tabular.types.batches import check_width
from app.tabular.types.cells import read_text

SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([!#-/:-@|~^\t])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)

_QUOTED = re.compile(r'"(?<![^,;\t|\r\n ]")(?:[^"]++|"")*+"')

csv.field_size_limit(MAX_ROW_BYTES)


@dataclass
class Dialect:
    """`length` is that of the text up to the header's end; `width` counts a data row's trailing empty cells too."""

    separator: str
    header: Row
    length: int
    width: int
    fit: float
    typed: float


def sniff_dialect(text: str, options: ReadOptions, settings: Settings) -> Dialect:
    announced = _SEPARATOR_LINE.match(text)
    start = announced.end() if announced else 0
    if separator := options.separator or (announced and announced[1]):
        return _dialect(text, start, separator, options, settings)

    dialects, errors = [], {}
    unquoted = _QUOTED.sub("", text)
    for separator in (separator for separator in SEPARATORS if separator in unquoted):
        try:
            dialects.append(_dialect(text, start, separator, options, settings))
        except Problem as error:
            errors[separator] = error
    first_line = text.lstrip("\r\n").partition("\n")[0]
    split = [one for one in dialects if len(one.header.texts) > 1 and (one.fit >= 0.5 or one.separator in first_line)]
    split.sort(key=lambda dialect: (dialect.fit, dialect.typed, dialect.separator == "\t"), reverse=True)
    if len(split) > 1 and (split[0].fit, split[0].typed) == (split[1].fit, split[1].typed) and "\t" not in text:
        detail = f"Both {split[0].separator!r} and {split[1].separator!r} split the rows evenly. Set `separator`."
        raise Invalid("ambiguous_separator", detail)
    for separator, cause in errors.items():
        if not split or separator in "".join(split[0].header.texts):
            raise cause
    if split:
        return split[0]
    # One column. Its commas may be decimal marks.
    with_comma = [line.strip() for line in text[: 2**16].splitlines()[1:SAMPLE_ROWS] if "," in line]
    decimal = with_comma and all(read_text(line).form.kind == "number" for line in with_comma)
    return _dialect(text, start, ";" if decimal else ",", options, settings)


def _dialect(text: str, start: int, separator: str, options: ReadOptions, settings: Settings) -> Dialect:
    lines = io.StringIO(text, newline="")
    lines.seek(start)
    records = enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True), bool(start))
    rows: list[Row] = []
    ends, widths = {}, {}
    try:
        wanted = (pair for pair in records if pair[0] + 1 >= (options.header_row or 0) and "".join(pair[1]).strip())
        for place, cells in islice(wanted, SAMPLE_ROWS):
            if not rows:
                check_width(row_length(cells), settings)
            if (row := Row.of(place, cells[: settings.max_columns + 1])).filled:
                rows.append(row)
                ends[place], widths[place] = lines.tell(), len(cells)
    except csv.Error:
        raise row_too_long() from None
    header = find_header(rows, options.header_row)
    named = len(header.texts)
    body = [row for row in rows if row.place > header.place] or [header]
    fit = sum(len(row.texts) <= named <= widths[row.place] for row in body) / len(body)
    typed = sum(len(row.typed) / len(row.filled) for row in body) / len(body)
    width = min(max(named, widths[body[len(body) // 2].place]), named + 100)
    return Dialect(separator, header, ends[header.place], width, fit, typed)
