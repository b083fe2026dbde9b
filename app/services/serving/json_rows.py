"""Parses small JSON bodies whose rows need no type inference, so that several requests can be read as one table."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from app.columns import Field
from app.errors import Problem
from app.schemas.common import RawOptions, parse_options
from app.schemas.predictions import RowOptions
from app.services.models.registry import MAX_CACHED_REFS
from app.services.runtime.context import Context
from app.tabular.formats.json_body import decode_table
from app.tabular.formats.json_fast import decoder_for
from app.tabular.request_table import RequestTable
from app.tabular.upload import Upload

_JSON_TYPES = {"application/json"} | {
    f"application/json;{gap}charset={name}-8" for gap in ("", " ") for name in ("utf", "UTF")
}


@dataclass(slots=True)
class JsonRows:
    """The rows of requests with the same `merge_key` may be joined."""

    rows: list[Any]
    options: RowOptions
    merge_key: Hashable


class NeedsInference(Exception):
    """The rows must go through the general reader, one request at a time."""


def bare_json(upload: Upload) -> bytes | None:
    """The body, where it is JSON that is in memory, in UTF-8 and not compressed."""
    body = upload.content
    return body if type(body) is bytes and upload.content_type in _JSON_TYPES and not upload.content_encoding else None


def parse_rows(context: Context, kind: type[RowOptions], ref: str, body: bytes, query: RawOptions) -> JsonRows | None:
    """None for a body that only the general reader can read, or explain."""
    # A caller's rows mostly have the keys that they had last time.
    decoder = context.row_decoders.get((kind, ref))
    rows: Any = decoder.decode(body) if decoder else None
    in_body = None
    if rows is None:
        if body.startswith(b'{"columns"'):
            return None
        try:
            decoder, (rows, in_body) = None, decode_table(body, context.settings)
        except Problem:
            return None
        if type(rows) is not list or not rows or type(rows[0]) is not dict:
            return None
    options, given = options_of(kind, query, in_body)
    if not options.plain or len(rows) > context.settings.max_request_rows:
        return None
    return JsonRows(rows, options, (ref, given, decoder))


def read_rows(
    context: Context, kind: type[RowOptions], ref: str, rows: list[Any], fields: Sequence[Field], id_column: str | None
) -> RequestTable:
    """Reads rows from `parse_rows`, and caches their decoder for the model's next request."""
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
