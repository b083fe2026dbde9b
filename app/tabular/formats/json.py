"""JSON and NDJSON tables as batches."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, repeat
from operator import itemgetter
from typing import Any

import msgspec

from app.columns import SparseCells
from app.errors import Invalid, quoted
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.json_body import (
    check_nesting,
    check_unique,
    check_unique_keys,
    decode_table,
    decoder_for,
    may_repeat_keys,
    too_deep,
)
from app.tabular.formats.json_pieces import pieces_of, span_of_rows
from app.tabular.types.batches import Batch, RawTable, column_names, reading_of, row_error
from app.tabular.types.cells import text_of
from app.tabular.upload import Source, check_rows, check_size

# A table is sparse with this many cells for each that is filled, unless it is small.
_SPARSITY = 4
_SMALL_CELLS = 1000
_CACHED_ROWS = 256


def json_batch(source: Source, settings: Settings) -> Batch:
    """A whole JSON table, with its cells as they were sent."""
    if isinstance(source.decoded, list):
        return _from_rows(source.decoded, 0, settings, {})
    columns = dict(zip(column_names(list(source.decoded), settings), source.decoded.values(), strict=True))
    count = None
    for name, cells in columns.items():
        if not isinstance(cells, list):
            raise Invalid("bad_table", f"The column {quoted(name)} must be a list of values, not {quoted(cells)}.")
        if count not in (None, len(cells)):
            raise Invalid("bad_table", f"The column {quoted(name)} has {len(cells)} values, and those before {count}.")
        count = len(cells)
    return Batch(count or 0, columns)


def json_table(batch: Batch) -> RawTable:
    return RawTable(lambda: iter(batch.chunked()), reading_of("json"))


def read_json(source: Source, settings: Settings) -> RawTable:
    if isinstance(source.decoded, bytes):
        return RawTable(partial(_in_pieces, source.decoded, settings), reading_of("json"))
    return json_table(json_batch(source, settings))


def _in_pieces(body: bytes, settings: Settings) -> Iterator[Batch]:
    """Decoded rows take up to 15 times the memory of their text, so a long list is decoded a piece at a time."""
    span = span_of_rows(body)
    assert span is not None
    head, tail = body[: span[0]].rstrip()[:-1], body[span[1] :].lstrip()[1:]
    row, named = 0, dict[str, str]()
    for piece in pieces_of(body, *span, text_encoding.BLOCK_BYTES):
        try:
            rows, _ = decode_table(head + piece + tail, settings)
        except Invalid:
            decode_table(body, settings)  # Its message counts rows and bytes from the body's start.
            raise
        batch = _from_rows(list(rows), row, settings, named)
        row += batch.count
        _check_cells(row, len(named), settings)
        yield from batch.chunked()


def read_ndjson(source: Source, settings: Settings) -> RawTable:
    encoding = text_encoding.encoding_of(source.file, source.charset)

    def batches() -> Iterator[Batch]:
        row, named = 0, dict[str, str]()
        for block in text_encoding.blocks(source.file, encoding, text_encoding.BLOCK_BYTES):
            rows = _decode_lines(block, row, settings)
            yield from _from_rows(rows, row, settings, named).chunked()
            row += len(rows)

    table = RawTable(batches, reading_of("ndjson"))
    table.reading["encoding"] = encoding
    return table


def ndjson_batch(source: Source, settings: Settings) -> Batch:
    """A whole NDJSON table, with its cells as they were sent."""
    rows: list[Any] = []
    encoding = text_encoding.encoding_of(source.file, source.charset)
    for block in text_encoding.blocks(source.file, encoding, text_encoding.BLOCK_BYTES):
        rows += _decode_lines(block, len(rows), settings)
        check_rows(len(rows), settings)
    return _from_rows(rows, 0, settings, {})


def _decode_lines(block: bytes, first_row: int, settings: Settings) -> list[Any]:
    rows: list[Any] = []
    lines, decode = list(filter(bytes.strip, block.splitlines())), decoder_for(block)
    try:
        for line in lines:
            rows.append(decode(line))
    except RecursionError:
        raise too_deep(settings) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        detail = (
            f"The line is not valid JSON: {error}. NDJSON has one object a line, with null for a missing value; "
            "send a JSON list as application/json."
        )
        raise row_error("bad_json", first_row + len(rows), None, detail) from None
    check_nesting(block, rows, settings)
    if may_repeat_keys(block, sum(len(row) for row in rows if type(row) is dict)):
        for line, row in zip(lines, rows, strict=True):
            check_unique_keys(line, len(row) if type(row) is dict else 0)
    return rows


def _from_rows(rows: list[Any], first_row: int, settings: Settings, named: dict[str, str]) -> Batch:
    """`named` has the column of each key in the table's earlier rows, and gets those of these rows."""
    if set(map(type, rows)) - {dict}:
        row = next(row for row, cells in enumerate(rows) if type(cells) is not dict)
        detail = f'A row must be an object such as {{"x": 1}}, not {quoted(rows[row])}.'
        raise row_error("bad_rows", first_row + row, None, detail)
    if rows and len(set(map(len, rows))) == 1:
        try:
            names = _names(list(rows[0]), named, settings)
            return Batch(len(rows), dict(zip(names, _transposed(rows), strict=True)))
        except KeyError:
            pass

    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(set(map(text_of, keys))) < len(keys):  # Rows spell one name in several ways.
        rows = [dict(zip(_normal_keys(row), row.values(), strict=True)) for row in rows]
        keys = list(dict.fromkeys(chain.from_iterable(rows)))
    names = _names(keys, named, settings)
    _check_cells(len(rows), len(keys), settings)
    if not is_sparse(len(rows), len(keys), sum(map(len, rows))):
        columns = [[row.get(key) for row in rows] for key in keys]
        return Batch(len(rows), dict(zip(names, columns, strict=True)), uneven_rows=rows)
    by_key = {key: SparseCells(len(rows), [], []) for key in keys}
    for place, row in enumerate(rows):
        for key, value in row.items():
            by_key[key].rows.append(place)
            by_key[key].values.append(value)
    held = [cells if _SPARSITY * len(cells.rows) < len(rows) else cells.dense() for cells in by_key.values()]
    return Batch(len(rows), dict(zip(names, held, strict=True)), uneven_rows=rows)


def _names(keys: list[str], named: dict[str, str], settings: Settings) -> list[str]:
    """A blank key is named by its place among all the table's keys, whichever of them these rows have."""
    spelt = _normal_keys(keys)
    if new := [key for key in spelt if key not in named]:
        named |= zip(new, column_names([*named.values(), *new], settings)[len(named) :], strict=True)
    return [named[key] for key in spelt]


def _normal_keys(keys: Iterable[str]) -> list[str]:
    """The first blank key becomes "", the second " ", and so on, so that rows agree on them too."""
    blanks = accumulate(repeat(" "), initial="")
    normal = [text_of(key) or next(blanks) for key in keys]
    check_unique(normal)
    return normal


def _check_cells(rows: int, width: int, settings: Settings) -> None:
    """Keys that rows leave out take no room in the body, but do in a table."""
    check_size(2 * rows * width, "max_body_bytes", settings)


def _transposed(rows: list[dict[str, Any]]) -> list[list[Any]]:
    """A few rows at a time, so that each stays in the processor's cache for all of its columns."""
    columns: dict[str, list[Any]] = {key: [] for key in rows[0]}
    for start in range(0, len(rows), _CACHED_ROWS):
        part = rows[start : start + _CACHED_ROWS]
        for key, cells in columns.items():
            cells += map(itemgetter(key), part)
    return list(columns.values())


def is_sparse(rows: int, width: int, filled: int) -> bool:
    """Whether the keys that rows leave out would take most of a table's room."""
    return rows * width > max(_SPARSITY * filled, _SMALL_CELLS)
