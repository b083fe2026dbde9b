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

from app.columns import Ints
from app.errors import Invalid
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.csv_dialect import Dialect, sniff_dialect
from app.tabular.formats.header import long_row, row_length
from app.tabular.types.batches import Batch, RawTable, column_names, reading_of
from app.tabular.types.cells import QUOTED_NA, unescaped
from app.tabular.types.chunks import Raw
from app.tabular.upload import Source

_THREADS = 2
_SAMPLE_BYTES = 2**20
_CACHED_BYTES = 2**19  # Arrow parses fastest in blocks that fit the processor's cache.
# A last row added to each block that has quotes. It is swallowed if the block ends inside one.
_END = "\x1e"
_QUOTED_CODE = re.compile(rb'"(?<!"")[A-Z][A-Z0-9]+"')


class _Parsed(NamedTuple):
    """One block's rows, and the first of them that is too long or too short."""

    batches: list[Batch]
    long: tuple[int, str] | None
    short: int | None


_Parse = Callable[[bytes], _Parsed | None]


def read_csv(source: Source, options: ReadOptions, settings: Settings) -> RawTable:
    encoding = text_encoding.encoding_of(source.file, source.charset)
    start = _decoded(next(text_encoding.blocks(source.file, encoding, _SAMPLE_BYTES)))
    dialect = sniff_dialect(start, options, settings)
    names = column_names([unescaped(name) for name in dialect.header.texts], settings)

    # Each column of each block has a fixed cost, so wide files take larger blocks.
    size = text_encoding.BLOCK_BYTES * min(3, 1 + len(names) // 250)

    def batches() -> Iterator[Batch]:
        row = 0
        body = text_encoding.blocks(source.file, encoding, size, skip=len(start[: dialect.length].encode()))
        for parsed in _whole_rows(lambda block: _parse(names, dialect, table.decimal_columns, block), body):
            if parsed.long:
                raise long_row(row + parsed.long[0], parsed.long[1], len(names))
            if parsed.short is not None:
                detail = f"Row {row + parsed.short} is the first with fewer cells than the header, so some are missing."
                table.warnings.setdefault("short_rows", {"code": "short_rows", "detail": detail})
            yield from parsed.batches
            row += sum(batch.count for batch in parsed.batches)

    unnamed = [name for name, given in zip(names, dialect.header.texts, strict=True) if not given]
    table = RawTable(batches, reading_of("csv"), unnamed)
    table.reading.update({"encoding": encoding, "separator": dialect.separator, "header_row": dialect.header.place + 1})
    return table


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
        raise _open_quote()


def _prefetch(parse: _Parse, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, Callable[[], _Parsed | None]]]:
    first = list(islice(blocks, 2))
    if len(first) < 2:
        yield from ((block, partial(parse, block)) for block in first)
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        started = ((block, pool.submit(parse, block).result) for block in _cut_outside_quotes(chain(first, blocks)))
        waiting = deque(islice(started, 2 * _THREADS))
        for job in started:
            waiting.append(job)
            yield waiting.popleft()
        yield from waiting


def _cut_outside_quotes(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Moves each cut back to a line end after an even number of quotes, which is nearly always a row's end."""
    rest = b""
    for block in blocks:
        block, rest = rest + block, b""
        if b'"' in block and np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')) % 2:
            end, quotes = len(block), 0
            while end and quotes % 2 == 0 and len(block) - end < _SAMPLE_BYTES:
                start = block.rfind(b"\n", 0, end - 1) + 1
                end, quotes = start, quotes + block.count(b'"', start, end)
            if end and quotes % 2:
                block, rest = block[:end], block[end:]
        yield block
    if rest:
        yield rest


def _open_quote() -> Invalid:
    return Invalid("open_quote", 'A cell opens a quote that it does not close. Inside quotes, write a quote as "".')


def _parse(names: list[str], dialect: Dialect, decimals: frozenset[str], block: bytes) -> _Parsed | None:
    """A block's rows without the blank ones, or None if it ends inside quotes."""
    separator, width, has_quotes = dialect.separator, dialect.width, b'"' in block
    spaced, may_have_codes = _beside_quotes(block, separator) if has_quotes else (False, False)
    quoted = may_have_codes and bool(_QUOTED_CODE.search(block))
    if may_have_codes:
        edge = re.escape(separator).encode() + rb"\r\n "
        block = re.sub(rb'"NA"(?<![^%b]"NA")(?![^%b])' % (edge, edge), f'"{QUOTED_NA}"'.encode(), block)
    if has_quotes:
        block = block.rstrip(b"\r\n") + f"\n{_END}{separator * (width - 1)}".encode()
    # Arrow takes rows of one length, with quotes right after the separator. The csv module takes the rest.
    as_floats = decimals - {names[0]} if has_quotes else decimals
    floats = {at for at, name in enumerate(names) if name in as_floats}
    columns = _arrow_columns(block, separator, width, floats) if floats and not spaced else None
    if columns is None:
        columns, as_floats = None if spaced else _arrow_columns(block, separator, width, set()), frozenset()
    if columns is not None and has_quotes:
        if columns[0][-1].as_py() != _END:
            return None
        if any(map(_may_swallow_rows, columns)):
            _rows(block, separator, strict=True)
        columns = [column[:-1] for column in columns]
    long = short = None
    if columns is None:
        rows = _rows(block, separator)
        if has_quotes and (not rows or rows.pop()[0] != _END):
            return None
        if has_quotes and any('"' in cell and ("\n" in cell or "\r" in cell) for row in rows for cell in row):
            _rows(block, separator, strict=True)
        long = next(((at, row[end - 1]) for at, row in enumerate(rows) if (end := row_length(row)) > len(names)), None)
        short = next((at for at, row in enumerate(rows) if len(row) < len(names)), None)
        if len(rows) * len(names) > 4 * len(block) + 2**20:
            raise Invalid("short_rows", "Most rows have far fewer cells than the header. Check `separator`.")
        cells = islice(zip_longest(names, *(row[: len(names)] for row in rows)), len(names))
        columns = [pa.array([cell or None for cell in column[1:]], pa.string()) for column in cells]
    else:
        columns = _without_blank_rows(columns)
        for column in columns[len(names) :]:
            if column.null_count < len(column) and (at := pc.index(_is_blank(column), False).as_py()) >= 0:
                long = min(long or (at, column[at].as_py()), (at, column[at].as_py()))
    batches = Batch(len(columns[0]), dict(zip(names, columns, strict=False)), quoted, as_floats).chunked()
    for batch in batches:
        _ = batch.chunks  # Converts the plain columns in this thread.
    return _Parsed(batches, long, short)


def _beside_quotes(block: bytes, separator: str) -> tuple[bool, bool]:
    """Whether some quote follows the separator and a space, and whether one may open a code such as "EU".

    A search of the bytes would take longer, and hold up the other thread.
    """
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))

    def beside(places: Ints, step: int, low: str, high: str) -> Ints:
        found = data.take(places + step, mode="clip")
        return places[(ord(low) <= found) & (found <= ord(high))]

    spaced = len(beside(quotes, -1, " ", " ")) > 0 and f'{separator} "'.encode() in block
    return spaced, len(beside(beside(quotes, 1, "A", "Z"), 2, "0", "Z")) > 0


def _arrow_columns(block: bytes, separator: str, width: int, floats: set[int]) -> list[Raw] | None:
    places, block_size = [str(place) for place in range(width)], max(_CACHED_BYTES, 1024 * width)
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),  # type: ignore[arg-type]
            pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=block_size),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=b'"' in block),
            pyarrow.csv.ConvertOptions(
                column_types={place: pa.float64() if at in floats else pa.string() for at, place in enumerate(places)},
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not block.isascii(),
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _rows(block: bytes, separator: str, strict: bool = False) -> list[list[str]]:
    """A quote left open swallows rows up to the next quote. Only a `strict` reading tells that from a long text."""
    lines = io.StringIO(_decoded(block), newline="")
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        return [row for row in rows if "".join(row).strip() or row[:1] == [_END]]
    except csv.Error:
        raise _open_quote() from None


def _may_swallow_rows(column: Raw) -> bool:
    """Whether some cell has a line break and then a quote."""
    has_quote = column.type == pa.string() and b'"' in bytes(column.buffers()[2] or b"")
    return has_quote and bool(pc.any(pc.match_substring_regex(column, '(?s)[\r\n].*"')).as_py())


def _is_blank(column: Raw) -> Raw:
    return pc.or_kleene(column.is_null(), pc.utf8_is_space(column)) if column.type == pa.string() else column.is_null()


def _without_blank_rows(columns: list[Raw]) -> list[Raw]:
    blank: Raw = None
    for column in columns:
        blank = _is_blank(column) if blank is None else pc.and_(blank, _is_blank(column))
        if not pc.any(blank).as_py():
            return columns
    return [column.filter(pc.invert(blank)) for column in columns]
