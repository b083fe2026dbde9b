"""Tables that need no type inference, as JSON or as tensors, so that several requests can be read as one table."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from app.columns import Cells, Field
from app.errors import Problem
from app.schemas.common import RawOptions, parse_options
from app.schemas.predictions import RowOptions
from app.services.models.registry import MAX_CACHED_REFS, Version
from app.services.runtime.context import Context
from app.settings import Settings
from app.tabular.formats.json_body import decode_table
from app.tabular.formats.json_fast import MAX_KEY_LENGTH, decode_columns, decoder_for, join_cells, read_plain
from app.tabular.formats.json_long import read_long_rows
from app.tabular.formats.json_numbers import MIN_BYTES
from app.tabular.request_table import RequestTable
from app.tabular.upload import Upload, check_rows

_COLUMNS = re.compile(rb'\s*\{\s*"columns"')
_JSON_TYPES = {"application/json"} | {
    f"application/json;{gap}charset={name}-8" for gap in ("", " ") for name in ("utf", "UTF")
}


class Columns(NamedTuple):
    """A table that the transport has decoded itself, perhaps `for_version`. Another version must `decode_again`.

    That gives a new `BatchRequest`.
    """

    cells: Cells
    rows: int
    for_version: tuple[int, int] | None = None
    decode_again: Callable[[Version], Any] | None = None


class PlainTable(msgspec.Struct, gc=False):
    """A list of rows, or columns. Those of requests with the same `merge_key` may be joined."""

    data: list[Any] | Cells
    count: int
    options: RowOptions
    merge_key: Hashable


class NeedsInference(Exception):
    """The rows must go through the general reader, one request at a time."""


def bare_json(upload: Upload) -> bytes | None:
    """The body, where it is JSON that is in memory, in UTF-8 and not compressed."""
    body = upload.content
    return body if type(body) is bytes and upload.content_type in _JSON_TYPES and not upload.content_encoding else None


def estimated_rows(body: bytes) -> int:
    """At a glance: the objects of a JSON table, or the values in its first column."""
    if _COLUMNS.match(body):
        return body.count(b",", 0, body.find(b"]")) + 1
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("{")))


def parse_table(
    context: Context, kind: type[RowOptions], ref: str, table: Upload | Columns, query: RawOptions
) -> PlainTable | None:
    """None for a table that only the general reader can read, or explain."""
    if isinstance(table, Columns):
        return _plain_columns(context, kind, ref, table.cells, table.rows, query, table.for_version)
    return _parse_json(context, kind, ref, body, query) if (body := bare_json(table)) else None


def _parse_json(
    context: Context, kind: type[RowOptions], ref: str, body: bytes, query: RawOptions
) -> PlainTable | None:
    # A caller's rows mostly have the keys that they had last time.
    decoder = context.row_decoders.get((kind, ref))
    cells: Any = decoder.decode_numbers(body) if decoder and len(body) > MIN_BYTES else None
    if cells:
        return _plain_columns(context, kind, ref, cells, _length(cells), query)
    rows: Any = decoder.decode(body) if decoder else None
    in_body = None
    if rows is None:
        if _COLUMNS.match(body):
            cells = decode_columns(body)
            return _plain_columns(context, kind, ref, cells, _length(cells), query) if cells else None
        try:
            decoder, (rows, in_body) = None, decode_table(body, context.settings)
        except Problem:
            return None
        if type(rows) is not list or not rows or type(rows[0]) is not dict:
            return None
    options, given = options_of(kind, query, in_body)
    if not options.plain or len(rows) > context.settings.max_request_rows:
        return None
    return PlainTable(rows, len(rows), options, (ref, given, decoder))


def _plain_columns(
    context: Context,
    kind: type[RowOptions],
    ref: str,
    cells: Cells,
    count: int,
    query: RawOptions,
    tag: Hashable = None,
) -> PlainTable | None:
    """Columns are joined with those of the same names and types, and the same `tag`."""
    options, given = options_of(kind, query, None)
    if not options.plain or count > context.settings.max_request_rows or len(cells) > context.settings.max_columns:
        return None
    if max(map(len, cells), default=0) > MAX_KEY_LENGTH:
        return None
    return PlainTable(cells, count, options, (ref, given, tag, *cells, *map(type, cells.values())))


def read_tables(
    context: Context,
    kind: type[RowOptions],
    ref: str,
    tables: list[PlainTable],
    fields: Sequence[Field],
    id_column: str | None,
) -> RequestTable:
    """Reads tables with the same `merge_key` as one."""
    parts: list[Any] = [table.data for table in tables]
    if type(parts[0]) is list:
        return _read_rows(context, kind, ref, [row for part in parts for row in part], fields, id_column)
    if (table := read_plain(join_cells(parts), sum(table.count for table in tables), fields, id_column)) is None:
        context.row_decoders.pop((kind, ref), None)
        raise NeedsInference
    return table


def json_file(upload: Upload) -> Path | None:
    """As `bare_json`, for a body that is too long to wait in memory."""
    path = upload.content
    return (
        path if isinstance(path, Path) and upload.content_type in _JSON_TYPES and not upload.content_encoding else None
    )


def read_file(settings: Settings, path: Path, fields: Sequence[Field], id_column: str | None) -> RequestTable:
    """Reads a `json_file` that holds a plain table and no options."""
    body, table = path.read_bytes(), None
    if not _COLUMNS.match(body):
        table = read_long_rows(body, settings, fields, id_column)
    elif (cells := decode_columns(body)) and len(cells) <= settings.max_columns:
        check_rows(_length(cells), settings)
        table = read_plain(cells, _length(cells), fields, id_column)
    if table is None:
        raise NeedsInference
    return table


def _length(cells: Any) -> int:
    return len(next(iter(cells.values())))


def _read_rows(
    context: Context, kind: type[RowOptions], ref: str, rows: list[Any], fields: Sequence[Field], id_column: str | None
) -> RequestTable:
    """Also caches their decoder for the model's next request."""
    decoders, decoder = context.row_decoders, decoder_for(rows[0], fields)
    table = decoder.read(rows, fields, id_column) if decoder else None
    if decoder is None or table is None or len(decoder.keys) > context.settings.max_columns:
        decoders.pop((kind, ref), None)
        raise NeedsInference
    if len(decoders) >= MAX_CACHED_REFS:
        decoders.clear()
    decoders[kind, ref] = decoder
    return table


def options_of(kind: type[RowOptions], query: RawOptions, in_body: RawOptions | None) -> tuple[RowOptions, bytes]:
    """The options, and their JSON. Those seen before cost a lookup and not a validation."""
    given = msgspec.json.encode((query, in_body)) if query or in_body else b"[{},null]"
    return _cached_options(kind, given) if len(given) < 1000 else parse_options(kind, query, in_body), given


@lru_cache(maxsize=256)
def _cached_options(kind: type[RowOptions], given: bytes) -> RowOptions:
    return parse_options(kind, *msgspec.json.decode(given))
