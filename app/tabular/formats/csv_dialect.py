"""The separator and the header of a CSV, from its first rows."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse, pairwise, takewhile
from statistics import median_high

from app.errors import Invalid, Problem
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats.csv_syntax import BLANKS, TIME, Syntax
from app.tabular.formats.header import SAMPLE_ROWS, Header, Row, find_header, mostly, row_length
from app.tabular.formats.text_encoding import MAX_ROW_BYTES, row_too_long
from app.tabular.types.batches import check_width
from app.tabular.types.cells import read_text

SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=([!#-/:-@|~^\t])"?[,;\t ]*(?:\r\n?|\n)', re.IGNORECASE)
_QUOTED = re.compile(r'"(?<![^,;\t|\r\n ]")(?:\\"(?![,;\t|\r\n])|[^"\\]++|\\|"")*+"')
_COMMENT = re.compile(r"# +(?!of\b)|#\s*$")  # "# of rooms" is a name.
_SEVERAL_NUMBERS = re.compile(r"[-+.\deE]+(?: +[-+.\deE]+)+")

csv.field_size_limit(MAX_ROW_BYTES)


@dataclass
class Dialect:
    """`length` is that of the text before the data, and `width` counts a data row's trailing empty cells too.

    `fit` is the share of rows that are as wide as the header, and `typed` the share of their cells that are not text.
    """

    syntax: Syntax
    header: Header
    length: int
    width: int
    fit: float
    typed: float
    rows: list[Row]

    @property
    def separator(self) -> str:
        return self.syntax.separator


@dataclass
class _Record:
    """A row as it is written: its text, where that starts, and its number of cells, trailing empty ones too."""

    row: Row
    text: str
    start: int
    width: int


def sniff_dialect(text: str, options: ReadOptions, settings: Settings) -> Dialect:
    announced = _SEPARATOR_LINE.match(text)

    def sample(separator: str) -> tuple[Syntax, list[_Record]]:
        syntax, start = Syntax.of(text, separator), announced.end() if announced else 0
        records = _records(text, start, syntax, options.header_row, settings)
        if separator == BLANKS and _splits_times(records):
            syntax = syntax._replace(spaced_times=True)
            records = _records(text, start, syntax, options.header_row, settings)
        return syntax, records

    if separator := options.separator or (announced and announced[1]):
        return _dialect(*sample(separator), options.header_row)

    dialects, errors = [], {}
    unquoted = _QUOTED.sub("", text)
    for separator in (separator for separator in SEPARATORS if separator in unquoted):
        try:
            dialects.append(_dialect(*sample(separator), options.header_row))
        except Problem as error:
            errors[separator] = error
    first_line = text.lstrip("\r\n").partition("\n")[0]
    split = [one for one in dialects if len(one.header.texts) > 1 and (one.fit >= 0.5 or one.separator in first_line)]
    split.sort(key=lambda dialect: (dialect.fit, dialect.typed, dialect.separator == "\t"), reverse=True)
    may_be_blanks = _may_be_blanks(split[0], first_line) if split else errors.keys() <= {"\t"} or " " in first_line
    if may_be_blanks and (by_blanks := _by_blanks(*sample(BLANKS), options.header_row)):
        return by_blanks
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
    return _dialect(*sample(";" if decimal else ","), options.header_row)


def _records(text: str, start: int, syntax: Syntax, header_row: int | None, settings: Settings) -> list[_Record]:
    """The first rows that are not blank. A comment's first cell starts with its `# `."""

    records: list[_Record] = []

    def standard(lines: Iterator[str]) -> Iterator[str]:
        opening = ""  # A quote, while a cell runs on from the line before.
        for line in lines:
            comment = None if opening else _COMMENT.match(line.lstrip())
            if comment and syntax.separator == BLANKS:  # NumPy writes its header as it was given: often with commas.
                line = '"# ' + '" "'.join(re.findall(r'[^\s,"]+', line.lstrip()[comment.end() :])) + '"'
            elif comment and line.count('"') % 2 and all(map(_is_comment, records)):
                line = line.replace('"', "")  # A quote in a comment opens no cell.
            rewritten = syntax.standard((opening + line).encode()).decode()
            yield rewritten[len(opening) :]
            opening = '"' * (rewritten.count('"') % 2)

    lines = io.StringIO(text, newline="")
    lines.seek(start)
    try:
        rows = csv.reader(standard(lines), delimiter=syntax.separator, skipinitialspace=True)
        for place, cells in enumerate(rows, bool(start)):
            if place + 1 >= (header_row or 0) and "".join(cells).strip():
                if not records and syntax.separator != BLANKS:
                    check_width(row_length(cells), settings)
                if (row := Row.of(place, cells[: settings.max_columns + 1])).filled:
                    records.append(_Record(row, text[start : lines.tell()], start, len(cells)))
            if len(records) == SAMPLE_ROWS:
                break
            start = lines.tell()
    except csv.Error:
        raise row_too_long() from None
    return _without_comments(records, syntax.separator, header_row)


def _without_comments(records: list[_Record], separator: str, header_row: int | None) -> list[_Record]:
    """Of the comments at the top, only the last may be the header, if it has a name for each column.

    Further down there are comments only in a file with blanks between its columns.
    """
    count = len(list(takewhile(_is_comment, records)))
    if separator == BLANKS:
        records = [*records[:count], *filterfalse(_is_comment, records[count:])]
    if header_row or count in (0, len(records)):
        return records
    names, cells = len(records[count - 1].row.texts), len(records[count].row.texts)
    may_be_header = header_row is None and (names == cells or (names > cells and separator != BLANKS))
    return records[count - may_be_header :]


def _splits_times(records: list[_Record]) -> bool:
    """Whether a row with a date and a time of day, which R leaves without quotes, is wider than the names above."""
    names = list(takewhile(lambda record: not record.row.values, records))
    with_time = (record for record in records[len(names) :] if re.search(rf"(?<!\S){TIME}", record.text))
    return bool(names) and any(record.width > names[-1].width for record in with_time)


def _is_quoted(record: _Record) -> bool:
    return record.text.lstrip().startswith('"')


def _is_comment(record: _Record) -> bool:
    return bool(_COMMENT.match(record.text.lstrip()))


def _dialect(syntax: Syntax, records: list[_Record], header_row: int | None) -> Dialect:
    if syntax.separator == BLANKS and header_row is None and records:  # A title has any number of words.
        width = _data_width(records)
        titles = list(takewhile(lambda one: one.width not in (width, width - 1), records))
        if len(titles) < len(records) and not records[len(titles)].row.values:
            records = records[len(titles) :]
    if header_row != 0:
        records = _with_row_names(records, syntax.separator, header_row)
    header = find_header([record.row for record in records], header_row)
    body = [record for record in records if record.row.place > header.place]
    length = records[0].start
    for record in records:
        if record.row.place == header.place:
            length, body = record.start + len(record.text), body or [record]
            if _is_comment(record) and len(header.texts[0]) > 1 and record.text.count("#") == 1:
                header = replace(header, texts=[header.texts[0][1:].lstrip(), *header.texts[1:]])
    named = len(header.texts)
    fit = sum(len(record.row.texts) <= named <= record.width for record in body) / len(body)
    typed = sum(len(record.row.typed) / len(record.row.filled) for record in body) / len(body)
    width = min(max(named, body[len(body) // 2].width), named + 100)
    return Dialect(syntax, header, length, width, fit, typed, [record.row for record in body])


def _data_width(records: list[_Record]) -> int:
    return median_high(record.width for record in records[len(records) // 2 :])


def _with_row_names(records: list[_Record], separator: str, header_row: int | None) -> list[_Record]:
    """Where a header is one name short of every row, as R writes it, it gets an empty name for the row names."""
    at = max((at for at, record in enumerate(records) if record.width != records[-1].width), default=None)
    if at is None or records[at].width != records[-1].width - 1 or (header_row and at):
        return records
    header, body = records[at], records[at + 1 :]
    rows = [record.row for record in body]
    quoted = all(map(_is_quoted, (header, *body)))
    is_header = (
        (header_row or not (header.row.values or header.row.is_comment))
        and not any(record.width == records[-1].width for record in records[:at])
        and len(header.row.filled) == header.width
        and header.row.place + 1 == rows[0].place
        and not mostly([row.typed for row in rows[1:]]) & rows[0].words  # Else it is a title above the names.
        and (header.width > 1 or (_is_quoted(header) if separator == BLANKS else quoted and rows[0].values))
    )
    are_names = len({row.texts[0] for row in rows}) == len(rows) and header.width in mostly([r.filled for r in rows])
    # A comma too many is more often one inside a number or a name that lacks its quotes.
    is_stray_comma = separator == "," and not quoted and any(re.search(r"\d,\d|, ", one.text) for one in body)
    if not is_header or not are_names or is_stray_comma:
        return records
    return [replace(header, row=Row.of(header.row.place, ["", *header.row.texts]), width=header.width + 1), *body]


def _may_be_blanks(best: Dialect, first_line: str) -> bool:
    """Whether the best other separator leaves room for doubt. Tabs often stand among the blanks that align columns."""
    if best.separator != "\t":
        return best.fit < 0.5 or best.separator not in first_line
    return best.fit < 1 or all(any(_SEVERAL_NUMBERS.fullmatch(row.texts[at]) for at in row.words) for row in best.rows)


def _has_other_separator(record: _Record) -> bool:
    words = _QUOTED.sub("", record.text).split()
    return any(re.search("[,;|]", word) and (word[-1] == "," or read_text(word).form.kind == "text") for word in words)


def _by_blanks(syntax: Syntax, records: list[_Record], header_row: int | None) -> Dialect | None:
    """The dialect, if blanks part columns and not the words of one column: rows are even, and not just prose."""
    if not records or (width := _data_width(records)) < 2:
        return None
    data = records[len(records) // 2 :]
    forms = [read_text(record.text.strip()).form for record in data]
    if any(form.kind == "datetime" or form.unit or form.style == "measure" for form in forms):
        return None  # 31 Jan 2026, 5 €, 12 kg
    if 2 * sum(map(_has_other_separator, data)) > len(data):
        return None
    has_values = bool(mostly([record.row.typed for record in data]))
    all_values = not any(record.row.words for record in data)
    is_even = all(one.width == other.width for one, other in pairwise(data))
    laid_out = all(re.search(r'^"|\S\s\s+\S', record.text.strip()) for record in data) or width * len(data) >= 10
    if not (all_values or (is_even and (has_values or laid_out))):
        return None
    dialect = _dialect(syntax, records, header_row)
    if dialect.fit >= (0.5 if all_values else 0.9) and (has_values or dialect.header.place <= records[0].row.place):
        return dialect
    if all_values and is_even and records[0].width > 1 and not any("\t" in record.text for record in records):
        raise Invalid(
            "ambiguous_separator",
            f"Blanks part the rows into {width} numbers, but the header into {len(dialect.header.texts)} names. Quote "
            "the names that hold a space, or set `separator` to a comma if there is just one column.",
        )
    return None
