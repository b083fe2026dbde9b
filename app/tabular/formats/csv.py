"""A CSV's cells as text, a block of lines at a time and two blocks at once."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from app.columns import Ints
from app.errors import Invalid
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.csv_dialect import Dialect, sniff_dialect
from app.tabular.formats.csv_syntax import BLANKS, open_quote, whole_lines
from app.tabular.formats.header import long_row, row_length
from app.tabular.types.arrow_arrays import mask_of
from app.tabular.types.batches import Batch, RawTable, column_names, reading_of, row_error
from app.tabular.types.cells import EXACT_WHOLE, QUOTED_NA, unescaped
from app.tabular.types.chunks import Raw
from app.tabular.upload import Source

_THREADS = 2
_SAMPLE_BYTES = 2**20
_CACHED_BYTES = 2**19  # Arrow parses fastest in blocks that fit the processor's cache.
_LONG_BYTES = 64 * 2**20
_SCANNED_BYTES = 2**18
# A last row added to each block that has quotes. It is swallowed if the block ends inside one.
_END = "\x1e"
_QUOTED_CODE = re.compile(rb'"(?<!"")[A-Z][A-Z0-9]+"')


class _Parsed(NamedTuple):
    """One block's rows, the place of each among the block's `lines`, and the first that is too long or too short."""

    batches: list[Batch]
    places: Ints
    lines: int
    long: tuple[int, str] | None
    short: int | None


class _OpenQuote(Exception):
    """Its argument is the text, from a row's start, in which a quote is left open."""


_Parse = Callable[[bytes], _Parsed | None]


def read_csv(source: Source, options: ReadOptions, settings: Settings) -> RawTable:
    encoding = text_encoding.encoding_of(source.file, source.charset)
    start = _decoded(next(text_encoding.blocks(source.file, encoding, _SAMPLE_BYTES)))
    dialect = sniff_dialect(start, options, settings)
    names = column_names([unescaped(name) for name in dialect.header.texts], settings)

    # Each column of each block has a fixed cost, so wide and long files take larger blocks.
    is_long = source.file.seek(0, io.SEEK_END) > _LONG_BYTES
    size = text_encoding.BLOCK_BYTES * min(3, 1 + max(len(names) // 250, is_long))
    # The blocks that are under way before the types are known are parsed as text, which takes longer.
    first_sizes = [size // 8] * (_THREADS + 2) * is_long

    def batches() -> Iterator[Batch]:
        row, line = 0, dialect.header.place + 2
        body = text_encoding.blocks(source.file, encoding, size, len(start[: dialect.length].encode()), first_sizes)
        try:
            for parsed in _whole_rows(lambda block: _parse(names, dialect, table.decimal_columns, block), body):
                table.lines.extend(row, line + parsed.places)
                if parsed.long:
                    raise long_row(row + parsed.long[0], parsed.long[1], len(names))
                if parsed.short is not None:
                    _note_short_row(table, row + parsed.short)
                yield from parsed.batches
                row, line = row + len(parsed.places), line + parsed.lines
        except _OpenQuote as error:
            raise open_quote(line + whole_lines(dialect.syntax.standard(error.args[0]), dialect.separator)) from None

    table = RawTable(batches, reading_of("csv"), small_batches=len(first_sizes))
    table.reading.update({"encoding": encoding, "separator": dialect.separator})
    dialect.header.describe(table, names)
    return table


def _note_short_row(table: RawTable, row: int) -> None:
    if table.reading["separator"] == BLANKS:  # Which of its cells are missing is unknown.
        detail = "The row has fewer cells than the header. Write NA for a missing value, or set `separator`."
        raise row_error("short_rows", row, None, detail)
    detail = f"Row {row} is the first with fewer cells than the header, so some are missing."
    table.warnings.setdefault("short_rows", table.lines.warning("short_rows", detail, row))


def _decoded(block: bytes) -> str:
    try:
        return block.decode()
    except UnicodeError:
        raise text_encoding.not_text() from None


def _whole_rows(parse: _Parse, blocks: Iterator[bytes]) -> Iterator[_Parsed]:
    """Each block parsed. One that was cut inside quotes is parsed again, together with the next."""
    unfinished = b""
    for block, result in _prefetch(parse, blocks):
        parsed = parse(unfinished + block) if unfinished else result()
        unfinished = b"" if parsed else unfinished + block
        if parsed:
            yield parsed
        elif len(unfinished) > 4 * text_encoding.MAX_ROW_BYTES:
            break
    if unfinished:
        raise _OpenQuote(unfinished)


def _prefetch(parse: _Parse, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, Callable[[], _Parsed | None]]]:
    first = list(islice(blocks, 2))
    if len(first) < 2:
        yield from ((block, partial(parse, block)) for block in first)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        started = ((block, pool.submit(parse, block).result) for block in _cut_outside_quotes(chain(first, blocks)))
        waiting = deque(islice(started, _THREADS))
        for job in started:
            waiting.append(job)
            yield waiting.popleft()
        yield from waiting


def _cut_outside_quotes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Moves each cut back to a line end after an even number of quotes, which is nearly always a row's end."""
    rest = b""
    for block in blocks:
        block, rest = rest + block, b""
        if b'"' in block and sum(np.count_nonzero(part == ord('"')) for part in _parts(block)) % 2:
            end, quotes = len(block), 0
            while end and quotes % 2 == 0 and len(block) - end < _SAMPLE_BYTES:
                start = block.rfind(b"\n", 0, end - 1) + 1
                end, quotes = start, quotes + block.count(b'"', start, end)
            if end and quotes % 2:
                block, rest = block[:end], block[end:]
        yield block
    if rest:
        yield rest


def _parse(names: list[str], dialect: Dialect, decimals: frozenset[str], block: bytes) -> _Parsed | None:
    """A block's rows without the blank ones, or None if it ends inside quotes."""
    block = dialect.syntax.standard(written := block)
    separator, width, has_quotes = dialect.separator, dialect.width, b'"' in block
    spaced, may_have_codes = _beside_quotes(block, separator) if has_quotes else (False, False)
    quoted = may_have_codes and bool(_QUOTED_CODE.search(block))
    if may_have_codes:
        edge = re.escape(separator).encode() + rb"\r\n "
        block = re.sub(rb'"NA"(?<![^%b]"NA")(?![^%b])' % (edge, edge), f'"{QUOTED_NA}"'.encode(), block)
    if has_quotes:
        block += b"\n" * (not block.endswith((b"\n", b"\r"))) + f"{_END}{separator * (width - 1)}".encode()
    # Arrow takes rows of one length, with quotes right after the separator. The csv module takes the rest.
    as_floats = decimals - {names[0]} if has_quotes else decimals
    floats = {at for at, name in enumerate(names) if name in as_floats}
    columns = _arrow_columns(block, separator, width, floats) if floats and not spaced else None
    if columns is None or any(_may_be_long(columns[at]) for at in floats):
        columns, as_floats = None if spaced else _arrow_columns(block, separator, width, set()), frozenset()
    if columns is not None and has_quotes:
        if columns[0][-1].as_py() != _END:
            return None
        if any(map(_may_swallow_rows, columns)) and whole_lines(block, separator) < len(columns[0]):
            raise _OpenQuote(written)
        columns = [column[:-1] for column in columns]
    long = short = None
    if columns is None:
        rows = _rows(block, separator, written)
        if has_quotes and (not rows or rows.pop()[:1] != [_END]):
            return None
        may_swallow = has_quotes and any('"' in cell and ("\n" in cell or "\r" in cell) for row in rows for cell in row)
        if may_swallow and whole_lines(block, separator) < len(rows):
            raise _OpenQuote(written)
        lines, places = len(rows), np.flatnonzero([bool("".join(row).strip()) for row in rows])
        rows = [rows[place] for place in places.tolist()]
        long = next(((at, row[end - 1]) for at, row in enumerate(rows) if (end := row_length(row)) > len(names)), None)
        short = next((at for at, row in enumerate(rows) if len(row) < len(names)), None)
        if len(rows) * len(names) > 4 * len(block) + 2**20:
            raise Invalid("short_rows", "Most rows have far fewer cells than the header. Check `separator`.")
        cells = islice(zip_longest(names, *(row[: len(names)] for row in rows)), len(names))
        columns = [pa.array([cell or None for cell in column[1:]], pa.string()) for column in cells]
    else:
        lines, places = len(columns[0]), _filled_rows(columns)
        columns = columns if len(places) == lines else [column.take(places) for column in columns]
        for column in columns[len(names) :]:
            if column.null_count < len(column) and (at := pc.index(_is_blank(column), False).as_py()) >= 0:
                long = min(long or (at, column[at].as_py()), (at, column[at].as_py()))
    batches = Batch(len(columns[0]), dict(zip(names, columns, strict=False)), quoted, as_floats).chunked()
    return _Parsed([batch.converted() for batch in batches], places, lines, long, short)


def _beside_quotes(block: bytes, separator: str) -> tuple[bool, bool]:
    """Whether some quote follows the separator and a space, and whether one may open a code such as "EU".

    A search of the bytes would take longer, and hold up the other thread.
    """
    spaced = coded = False
    for part in _parts(block, overlap=2):
        quotes = part == ord('"')
        spaced = spaced or bool((quotes[1:] & (part[:-1] == ord(" "))).any())
        if not coded and (capital := quotes[:-2] & (part[1:-1] - np.uint8(ord("A")) < 26)).any():
            coded = bool((capital & (part[2:] >= ord("0")) & (part[2:] <= ord("Z"))).any())
    return spaced and f'{separator} "'.encode() in block, coded


def _parts(block: bytes, overlap: int = 0) -> Iterator[NDArray[np.uint8]]:
    """Of a size at which what NumPy makes of them stays in the processor's cache."""
    data = np.frombuffer(block, np.uint8)
    return (data[start : start + _SCANNED_BYTES + overlap] for start in range(0, len(data), _SCANNED_BYTES))


def _arrow_columns(block: bytes, separator: str, width: int, floats: set[int]) -> list[Raw] | None:
    places, block_size = [str(place) for place in range(width)], max(_CACHED_BYTES, 1024 * width)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),  # type: ignore[arg-type]
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in block, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types={place: pa.float64() if at in floats else pa.string() for at, place in enumerate(places)},
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not text_encoding.is_ascii(block),
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _may_be_long(floats: Raw) -> bool:
    """Whether a column may hold whole numbers that lost digits, which only their text can tell."""
    if (floats[0].as_py() or 0) % 1 > 0:
        return False
    return bool((pc.max(pc.abs(floats)).as_py() or 0) >= EXACT_WHOLE)


def _rows(block: bytes, separator: str, written: bytes) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(_decoded(block), newline=""), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        raise _OpenQuote(written) from None


def _may_swallow_rows(column: Raw) -> bool:
    """Whether some cell has a line break and then a quote."""
    has_quote = column.type == pa.string() and b'"' in bytes(column.buffers()[2] or b"")
    return has_quote and bool(pc.any(pc.match_substring_regex(column, '(?s)[\r\n].*"')).as_py())


def _is_blank(column: Raw) -> Raw:
    return pc.or_kleene(column.is_null(), pc.utf8_is_space(column)) if column.type == pa.string() else column.is_null()


def _filled_rows(columns: list[Raw]) -> Ints:
    blank: Raw = None
    for column in columns:
        blank = _is_blank(column) if blank is None else pc.and_(blank, _is_blank(column))
        if not pc.any(blank).as_py():
            return np.arange(len(column))
    return np.flatnonzero(~mask_of(blank))
