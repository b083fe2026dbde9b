"""The fast path for tables that need no type inference, with the same result as `read_request_table`.

All rows have the same keys, and each field that they have under its exact name with a value of its own JSON type,
an ISO time, null, or for text a whole number or a boolean. So no row's reading depends on another's, and the rows of
several requests can be read together. msgspec checks keys and types, against a class made for each shape of row.
"""

import struct
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, starmap
from operator import attrgetter, itemgetter
from typing import Any

import msgspec
import numpy as np

from app.columns import Cells, Column, Field, Floats, Frame, match_names
from app.tabular.formats.json_body import check_unique_keys
from app.tabular.formats.json_numbers import MIN_BYTES, parse_numbers, parse_rows_of_numbers
from app.tabular.formats.json_pieces import span_of_rows
from app.tabular.ids import plain_ids
from app.tabular.request_table import RequestTable, as_sent
from app.tabular.types.cells import EXACT_WHOLE, text_of
from app.tabular.types.chunks import exact_numbers
from app.tabular.types.dates import iso_time

_WHOLE = frozenset((bool, int))
_SCALAR = str | bool | int | float | None

# Rows with more columns than this, besides their numbers, take the general path.
_MAX_OTHERS = 64
# Keys are kept in caches.
MAX_KEY_LENGTH = 100
# Rows of numbers are parsed without objects where a body has this many bytes for each key: some hundred rows.
_MIN_BYTES_PER_KEY = 1500


class _Columns(msgspec.Struct, forbid_unknown_fields=True):
    columns: dict[str, msgspec.Raw]


_decode_columns = msgspec.json.Decoder(_Columns).decode
_decode_scalars = msgspec.json.Decoder(list[_SCALAR]).decode


class RowDecoder:
    """Rows with these keys, of which `numbers` hold numbers."""

    def __init__(self, keys: tuple[str, ...], numbers: tuple[str, ...]) -> None:
        others = sorted(set(keys) - set(numbers))
        slots = {key: f"cell{place}" for place, key in enumerate((*numbers, *others))}
        cells = [(slot, _SCALAR if key in others else float | None) for key, slot in slots.items()]
        names = {slot: key for key, slot in slots.items()}
        namespace = {"decoder": self}
        row: Any = msgspec.defstruct(
            "Row", cells, rename=names, namespace=namespace, forbid_unknown_fields=True, gc=False
        )
        self._rows: Any = list[row]
        table = msgspec.defstruct("Table", [("rows", self._rows)], forbid_unknown_fields=True)
        self._decode = msgspec.json.Decoder(self._rows | table).decode
        self.keys, self.numbers = keys, numbers
        self._others = {key: attrgetter(slots[key]) for key in others}
        self._numbers_of = itemgetter(slice(len(numbers)))
        self._pack = struct.Struct(f"{len(numbers)}d").pack

    def decode(self, body: bytes) -> list[Any] | None:
        """The rows of a body that holds rows of this shape and nothing else, twice as fast as into dicts."""
        try:
            table = self._decode(body)
        except (msgspec.DecodeError, UnicodeError):
            return None
        rows, envelope_keys = (table, 0) if type(table) is list else (table.rows, 1)
        check_unique_keys(body, len(rows) * len(self.keys) + envelope_keys)
        return rows or None

    def decode_numbers(self, body: bytes) -> Cells | None:
        """The columns of a long body whose rows hold only numbers, in half the time of `decode` and `cells`."""
        if self._others or len(body) < _MIN_BYTES_PER_KEY * len(self.keys) or not (span := span_of_rows(body)):
            return None
        numbers = parse_rows_of_numbers(memoryview(body)[slice(*span)], self.keys)
        if numbers is None or _may_have_lost_digits(numbers):
            return None
        return dict(zip(self.keys, numbers.T.copy(), strict=True))

    def read(self, rows: list[Any], fields: Sequence[Field], id_column: str | None) -> RequestTable | None:
        """`rows` are from `decode`, or dicts."""
        if type(rows[0]) is dict:
            try:
                rows = msgspec.convert(rows, self._rows)
            except (msgspec.ValidationError, OverflowError):
                return None
        return read_plain(self.cells(rows), len(rows), fields, id_column)

    def cells(self, rows: list[Any]) -> Cells:
        """The columns of rows from `decode`."""
        cells: Cells = dict.fromkeys(self.keys)  # type: ignore[assignment]
        if width := len(self.numbers):
            values = map(msgspec.structs.astuple, rows)
            try:
                doubles = starmap(self._pack, map(self._numbers_of, values) if self._others else values)
                numbers = np.frombuffer(b"".join(doubles)).reshape(-1, width).T
            except struct.error:  # One is null.
                numbers = np.array([msgspec.structs.astuple(row)[:width] for row in rows], np.float64).T
            cells.update(zip(self.numbers, numbers.copy() if len(rows) > 1 else numbers))  # noqa: B905
        for key, get in self._others.items():
            cells[key] = list(map(get, rows))
        return cells


def join_cells(parts: Sequence[Cells]) -> Cells:
    """Tables with the same columns of the same types, end to end."""
    if len(parts) == 1:
        return parts[0]
    columns: dict[str, list[Any]] = {name: [part[name] for part in parts] for name in parts[0]}
    return {
        name: np.concatenate(own) if type(own[0]) is np.ndarray else list(chain.from_iterable(own))
        for name, own in columns.items()
    }


def read_plain(sent: Cells, count: int, fields: Sequence[Field], id_column: str | None) -> RequestTable | None:
    """Columns of float64 or of JSON's scalars. None where they need the general reader."""
    ids = None
    if id_column in sent:
        if type(given := sent[id_column]) is not list or (ids := plain_ids(given)) is None:
            return None
    elif id_column and id_column.strip().casefold() in "".join(sent).casefold() and match_names([id_column], sent):
        return None
    frame: Frame = {}
    cells = sent.copy()
    for field in fields:
        values = sent.get(name := field.name)
        if type(values) is np.ndarray and field.type == "number":
            frame[name] = Column("number", values)
        elif type(values) is list and (found := _column(values, field)):
            frame[name], cells[name] = found
        elif values is not None or _spelt_otherwise(name, tuple(sent)):
            return None
    for name in sent.keys() - frame.keys() if len(frame) < len(sent) else ():
        if type(values := sent[name]) is list and _has_rounded_float(values):
            return None
        cells[name] = as_sent(values)
    return RequestTable(count, frame, [], ids, cells, [], None)


def decode_columns(body: bytes) -> Cells | None:
    """The columns of a body that holds nothing else, for `read_plain`."""
    try:
        texts = _decode_columns(body).columns
        cells: Cells = {name: _decode_column(bytes(text)) for name, text in texts.items()}
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    check_unique_keys(body, len(cells) + 1)
    lengths = {len(values) for values in cells.values()}  # type: ignore[arg-type]
    return cells if len(lengths) == 1 and 0 not in lengths and all(map(_is_plain_key, cells)) else None


def _decode_column(text: bytes) -> Floats | list[Any]:
    """Whole numbers stay as they are, since they may be ids or categories."""
    numbers = parse_numbers(text) if len(text) >= MIN_BYTES and b"." in text and b'"' not in text else None
    return _decode_scalars(text) if numbers is None or _may_have_lost_digits(numbers) else numbers


def _may_have_lost_digits(numbers: Floats) -> bool:
    """That would matter in a column that is no input of the model, and is recorded as it was sent."""
    return bool(np.count_nonzero(np.abs(numbers) >= EXACT_WHOLE))


def _has_rounded_float(cells: list[Any]) -> bool:
    """It may be a long key that was written as `123.00`, whose digits only the general reader keeps."""
    return float in map(type, cells) and any(type(cell) is float and abs(cell) >= EXACT_WHOLE for cell in cells)


def decoder_for(row: Any, fields: Sequence[Field]) -> RowDecoder | None:
    """The decoder for rows like this one, if they can take the fast path."""
    numbers = tuple([field.name for field in fields if field.type == "number"])
    decoder: RowDecoder | None = getattr(row, "decoder", None)
    if decoder and decoder.numbers == numbers:
        return decoder
    numbers = tuple(filter((decoder.keys if decoder else row if type(row) is dict else ()).__contains__, numbers))
    if type(row) is dict:
        plain = len(row) <= len(numbers) + _MAX_OTHERS and max(map(len, row), default=0) <= MAX_KEY_LENGTH
        return _decoder(tuple(row), numbers) if plain else None
    return decoder if decoder and decoder.numbers == numbers else None


@lru_cache(maxsize=2048)
def _spelt_otherwise(name: str, keys: tuple[str, ...]) -> bool:
    return bool(match_names([name], keys))


@lru_cache(maxsize=2048)
def _decoder(keys: tuple[str, ...], numbers: tuple[str, ...]) -> RowDecoder | None:
    return RowDecoder(keys, numbers) if keys and all(map(_is_plain_key, keys)) else None


def _is_plain_key(key: str) -> bool:
    """Whether it is in its normal form. msgspec takes no key that JSON must escape."""
    return 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable() and key == text_of(key) and {'"', "\\"}.isdisjoint(key)


def _column(sent: list[Any], field: Field) -> tuple[Column, Floats | list[Any]] | None:
    """The column, and its cells for the ledger."""
    if field.type == "number":
        numbers = exact_numbers(sent)
        return None if numbers is None else (Column("number", numbers), numbers)
    types = set(map(type, sent))
    types.discard(type(None))
    if field.type == "text" and types <= _WHOLE:
        sent, types = [None if cell is None else text_of(cell) for cell in sent], {str}
    if not types <= {bool if field.type == "boolean" else str}:
        return None
    if field.type == "text":
        column = Column.of_text(sent)
        tidied = [text_of(level) or None for level in column.levels]
        if tidied == column.levels:
            return column, sent
        column = Column.of_text([*tidied, None])[column.values]
        return column, column.cells()
    if field.type == "boolean":
        return Column("boolean", np.array(sent, np.float64)), sent
    column = Column("datetime", np.array([np.nan if cell is None else iso_time(cell) for cell in sent]))
    return None if np.count_nonzero(column.missing()) > sent.count(None) else (column, column.cells())
