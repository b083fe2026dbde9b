"""JSON and NDJSON tables as batches."""

from collections.abc import Iterator
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec

from app.errors import Invalid, bad_rows, quoted
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.json_body import check_nesting, too_deep
from app.tabular.types.batches import Batch, Grid, check_width, column_names, reading_of
from app.tabular.types.cells import text_of
from app.tabular.upload import Source, check_size

_decoder = msgspec.json.Decoder()


def json_batch(source: Source, settings: Settings) -> Batch:
    """A whole JSON table, with its cells as they were sent."""
    if isinstance(source.decoded, list):
        return _from_rows(source.decoded, 0, settings)
    columns = dict(zip(column_names(list(source.decoded), settings), source.decoded.values(), strict=True))
    count = None
    for name, cells in columns.items():
        if not isinstance(cells, list):
            raise Invalid("bad_table", f"The column {quoted(name)} must be a list of values, not {quoted(cells)}.")
        if count not in (None, len(cells)):
            raise Invalid("bad_table", f"The column {quoted(name)} has {len(cells)} values, and those before {count}.")
        count = len(cells)
    return Batch(count or 0, columns)


def json_grid(batch: Batch) -> Grid:
    return Grid(lambda: iter(batch.chunked()), reading_of("json"))


def ndjson_grid(source: Source, settings: Settings) -> Grid:
    encoding = text_encoding.encoding_of(source.file, source.charset)

    def batches() -> Iterator[Batch]:
        row = 0
        for block in text_encoding.blocks(source.file, encoding, text_encoding.BLOCK_BYTES):
            rows = _decode_lines(block, row, settings)
            yield from _from_rows(rows, row, settings).chunked()
            row += len(rows)

    grid = Grid(batches, reading_of("ndjson"))
    grid.reading["encoding"] = encoding
    return grid


def _decode_lines(block: bytes, first_row: int, settings: Settings) -> list[Any]:
    rows: list[Any] = []
    try:
        for line in filter(bytes.strip, block.splitlines()):
            rows.append(_decoder.decode(line))
    except RecursionError:
        raise too_deep(settings) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        detail = (
            f"The line is not valid JSON: {error}. NDJSON has one object a line, with null for a missing value; "
            "send a JSON list as application/json."
        )
        raise Invalid(
            "bad_json",
            f"In row {first_row + len(rows)}: {detail}",
            [{"row": first_row + len(rows), "column": None, "detail": detail}],
        ) from None
    check_nesting(block, block.count(b"{") + block.count(b"["), rows, settings)
    return rows


def _from_rows(rows: list[Any], first_row: int, settings: Settings) -> Batch:
    if set(map(type, rows)) - {dict}:
        row = next(row for row, cells in enumerate(rows) if type(cells) is not dict)
        detail = f'A row must be an object such as {{"x": 1}}, not {quoted(rows[row])}.'
        raise bad_rows([{"row": first_row + row, "column": None, "detail": detail}])
    if rows and len(set(map(len, rows))) == 1:
        try:
            names = column_names(list(rows[0]), settings)
            columns = [list(map(itemgetter(key), rows)) for key in rows[0]]
            return Batch(len(rows), dict(zip(names, columns, strict=True)))
        except KeyError:
            pass

    spellings: dict[str, list[str]] = {}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        spellings.setdefault(text_of(key), []).append(key)
        check_width(len(spellings), settings)
    # Keys that rows leave out take no room in the body, but do in a table.
    check_size(2 * len(rows) * len(spellings), "max_body_bytes", settings)
    if any(len(keys) > 1 for keys in spellings.values()):
        rows = [dict(zip(column_names(list(row), settings), row.values(), strict=True)) for row in rows]
        spellings = {key: [key] for key in dict.fromkeys(chain.from_iterable(rows))}
    columns = [[row.get(key) for row in rows] for key, *_ in spellings.values()]
    return Batch(len(rows), dict(zip(column_names(list(spellings), settings), columns, strict=True)))
