"""The stored format of a block's inputs, in MessagePack.

Rows that were sent with the same columns are one part: a map of those columns. Each is one of:

- float64 bytes, for numbers, or `packed_numbers` of four bytes each;
- the text of a JSON list;
- ["dictionary", uint16 codes, the JSON list of the distinct values], for long texts that repeat;
- ["sparse", uint16 rows, the JSON list of their values], for a key that few rows have.

A block is stored as its one part. A merged block with several is [the part of each row as uint16, the list of parts].
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from app.columns import Cells, Floats, Ints, SparseCells
from app.storage.db.sql import as_json
from app.storage.ledger.blocks import pick
from app.storage.packed_numbers import as_floats, packed_quickly

# Texts of this many characters, on average, are stored once where they repeat.
LONG_TEXT = 32
# In fewer rows, packing numbers would save less time than it takes.
MIN_PACKED_ROWS = 600

StoredColumn = bytes | str | list[Any]
StoredColumns = dict[str, StoredColumn]


def encode_inputs(cells: Cells, count: int) -> bytes:
    return msgspec.msgpack.encode(_stored(cells, count))


def _stored(cells: Cells, count: int) -> StoredColumns:
    packed = _packed(cells) if count >= MIN_PACKED_ROWS else {}
    return {
        name: packed.get(name) or values.tobytes() if isinstance(values, np.ndarray) else _encode_values(values)
        for name, values in cells.items()
    }


def _packed(cells: Cells) -> dict[str, bytes | None]:
    """A column's first value mostly shows where it has too many digits, which spares the try."""
    hopeful = {
        name: values
        for name, values in cells.items()
        if isinstance(values, np.ndarray) and round(first := values.item(0), 9) == first
    }
    return dict(zip(hopeful, packed_quickly(list(hopeful.values())), strict=True)) if hopeful else {}


def _encode_values(values: list[Any] | SparseCells) -> StoredColumn:
    if isinstance(values, SparseCells):
        return ["sparse", np.array(values.rows, "<u2").tobytes(), as_json(values.values)]
    text = as_json(values)
    if len(values) > 1 and len(text) > LONG_TEXT * len(values) and set(map(type, values)) <= {str, type(None)}:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        if len(codes) < len(values):
            return ["dictionary", np.array([codes[value] for value in values], "<u2").tobytes(), as_json(list(codes))]
    return text


def open_inputs(data: bytes, count: int) -> tuple[list[StoredColumns], list[int], Ints | None]:
    """The parts of a block of `count` rows, the rows in each, and where there are several, the part of each row."""
    stored = msgspec.msgpack.decode(data)
    if type(stored) is dict:
        return [stored], [count], None
    part_of_row = np.frombuffer(stored[0], "<u2").astype(np.int64)
    return stored[1], np.bincount(part_of_row).tolist(), part_of_row


def _encode_parts(parts: list[StoredColumns], part_of_row: Ints) -> bytes:
    return msgspec.msgpack.encode(parts[0] if len(parts) == 1 else [part_of_row.astype("<u2").tobytes(), parts])


def merge_inputs(blocks: Iterable[tuple[bytes, int]]) -> bytes:
    """The inputs of consecutive blocks, each given with its rows, as those of one. No value is decoded."""
    numbers: dict[Hashable, int] = {}
    alike: dict[int, list[StoredColumns]] = {}
    part_of_row: list[int] = []
    for data, count in blocks:
        parts, _, within = open_inputs(data, count)
        moved: list[int] = []
        for columns in parts:
            layout = (*columns, *map(type, columns.values()))
            # An erasure can leave two parts of one block alike. Joined end to end, their rows would change places.
            stands_alone = list in layout or numbers.get(layout) in moved
            moved.append(numbers.setdefault(len(numbers) if stands_alone else layout, len(numbers)))
            alike.setdefault(moved[-1], []).append(columns)
        part_of_row += moved * count if within is None else [moved[part] for part in within.tolist()]
    merged = [{name: _joined([each[name] for each in same]) for name in same[0]} for same in alike.values()]
    return _encode_parts(merged, np.array(part_of_row))


def _joined(columns: Sequence[Any]) -> StoredColumn:
    """Several are all numbers, or all JSON lists."""
    if isinstance(columns[0], bytes):
        return as_floats(*columns).tobytes()
    if isinstance(columns[0], str):
        return join_json(columns)
    (encoded,) = columns
    return list(encoded)


def join_json(lists: Sequence[str]) -> str:
    return f"[{','.join(text[1:-1] for text in lists)}]"


def keep_inputs(data: bytes, count: int, kept: Ints) -> bytes:
    """The inputs of just these of a block's rows."""
    parts, counts, part_of_row = open_inputs(data, count)
    part_of_row = np.zeros(count, np.int64) if part_of_row is None else part_of_row
    numbers, renumbered = np.unique(part_of_row[kept], return_inverse=True)
    left = []
    for number in numbers.tolist():
        columns, rows = parts[number], np.flatnonzero(np.isin(np.flatnonzero(part_of_row == number), kept))
        if len(rows) < counts[number]:
            cells = {name: decode_column(each, counts[number]) for name, each in columns.items()}
            columns = _stored(pick(cells, rows), len(rows))
        left.append(columns)
    return _encode_parts(left, renumbered)


def decode_column(stored: StoredColumn, count: int) -> Floats | list[Any] | SparseCells:
    """One column of a part of `count` rows."""
    if isinstance(stored, bytes):
        return as_floats(stored)
    values: list[Any] = msgspec.json.decode(stored if isinstance(stored, str) else stored[2])
    if isinstance(stored, str):
        return values
    numbers = np.frombuffer(stored[1], "<u2").tolist()
    return SparseCells(count, numbers, values) if stored[0] == "sparse" else [values[code] for code in numbers]


def join_column(parts: Sequence[Any], counts: Sequence[int]) -> Floats | list[Any] | SparseCells:
    """One column of several parts, which store it as one type. That of one part may be sparse."""
    if isinstance(parts[0], bytes):
        return as_floats(*parts)
    if isinstance(parts[0], str):
        return decode_column(join_json(parts), 0)
    columns = list(map(decode_column, parts, counts))
    if len(columns) == 1:
        return columns[0]
    return [value for column in columns for value in (column.dense() if isinstance(column, SparseCells) else column)]
