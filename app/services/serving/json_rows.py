"""Tables that need no type inference, as JSON or as tensors, so that several requests can be read as one table."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from app.columns import Cells, Field
from app.errors import Problem
from app.schemas.common import RawOptions, parse_options
from app.schemas.predictions import RowOptions
from app.services.models.registry import MAX_CACHED_REFS
from app.services.runtime.context import Context
from app.tabular.formats.json_body import decode_table
from app.tabular.formats.json_fast import MAX_KEY_LENGTH, decode_columns, decoder_for, read_plain
from app.tabular.request_table import RequestTable
from app.tabular.upload import Upload

_COLUMNS = re.compile(rb'\s*\{\s*"columns"')
_JSON_TYPES = {"application/json"} | {
    f"application/json;{gap}charset={name}-8" for gap in ("", " ") for name in ("utf", "UTF")
}


@dataclass(slots=True)
class PlainTable:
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


def parse_rows(context: Context, kind: type[RowOptions], ref: str, body: bytes, query: RawOptions) -> PlainTable | None:
    """None for a body that only the general reader can read, or explain."""
    # A caller's rows mostly have the keys that they had last time.
    decoder = context.row_decoders.get((kind, ref))
    rows: Any = decoder.decode(body) if decoder else None
    in_body = None
    if rows is None:
        if _COLUMNS.match(body):
            cells: Any = decode_columns(body)
            return plain_columns(context, kind, ref, cells, len(next(iter(cells.values()))), query) if cells else None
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


def plain_columns(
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
    cells = parts[0] if len(parts) == 1 else {name: _joined([part[name] for part in parts]) for name in parts[0]}
    if (table := read_plain(cells, sum(table.count for table in tables), fields, id_column)) is None:
        raise NeedsInference
    return table


def _joined(columns: list[Any]) -> Any:
    return np.concatenate(columns) if type(columns[0]) is np.ndarray else list(chain.from_iterable(columns))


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
