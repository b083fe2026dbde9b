"""The ledger's stored format.

Each prediction of a model has a position, which grows and is never used again. Predictions that were committed together
are one block: one database row, whatever their number. A block never crosses the end of a partition, the range of
positions that readers load and summarise at a time.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.columns import Cells, Floats, Ints, SparseCells
from app.storage.db.sql import as_json

BLOCK_ROWS = 4096
PARTITION_ROWS = 16384
# A block's inputs stay within this, unless one row is larger. Those that release 0.1 stored may be of any size.
BLOCK_BYTES = 2 * 2**20
# Texts of this many characters, on average, are stored once where they repeat.
LONG_TEXT = 32

StoredColumn = bytes | str | list[Any]

# Records of a fixed size, so that any number of blocks are read as one array by joining their bytes.
ENTRY = np.dtype(
    [
        ("position", "<i8"),
        ("time", "<i8"),
        ("prediction", "<f8"),
        ("lower", "<f8"),
        ("upper", "<f8"),
        ("level", "<f8"),
        ("version", "<i4"),
        ("extrapolated", "?"),
        ("conformal", "?"),
        ("history", "?"),
    ]
)
Entries = NDArray[np.void]

# An issued id names its block and offset, so it needs no index. It also carries the block's random token, so that an id
# from a restored backup or a deleted model matches nothing. The letter keeps a spreadsheet from reading a number.
_ISSUED = re.compile(r"p[0-9a-f]{26}")
_OFFSETS = [f"{offset:04x}" for offset in range(BLOCK_ROWS)]
TOKEN_BITS = 48


def bounds_of(partition: int) -> dict[str, int]:
    return {"start": partition * PARTITION_ROWS, "stop": (partition + 1) * PARTITION_ROWS}


def blank_entries(count: int, time: int, level: float, version: int, conformal: bool) -> Entries:
    """With what all the entries of a request share. Repeating one's bytes is quicker than filling each field."""
    first = np.array((0, time, 0, 0, 0, level, version, False, conformal, False), ENTRY)
    return np.frombuffer(bytearray(first.tobytes()) * count, ENTRY)


def issued_ids(token: int, first: int, offsets: slice | Sequence[int]) -> list[str]:
    prefix = f"p{token:012x}{first:010x}"
    endings = _OFFSETS[offsets] if isinstance(offsets, slice) else [_OFFSETS[offset] for offset in offsets]
    return [prefix + ending for ending in endings]


def parse_issued(ids: Sequence[str]) -> tuple[Ints, Ints, Ints, Ints]:
    """Which of the ids have the issued form, and the token, the block's first position and the offset of each."""
    matches = _ISSUED.fullmatch
    rows = [row for row, text in enumerate(ids) if matches(text)]
    digits = "".join(ids if len(rows) == len(ids) else [ids[row] for row in rows]).replace("p", "000000")
    high, low = np.frombuffer(bytes.fromhex(digits), ">u8").reshape(-1, 2).astype(np.uint64).T
    token = (high << 8) | (low >> 56)
    first = (low >> 16) & (2**40 - 1)
    return np.array(rows, np.int64), token.astype(np.int64), first.astype(np.int64), (low & 0xFFFF).astype(np.int64)


def encode_inputs(cells: Cells) -> bytes:
    """A MessagePack map of the columns. Each is one of:

    - float64 bytes, for numbers;
    - the text of a JSON list;
    - ["dictionary", uint16 codes, the JSON list of the distinct values], for long texts that repeat;
    - ["sparse", uint16 rows, the JSON list of their values], for a key that few rows have.
    """
    return msgspec.msgpack.encode(
        {
            name: values.tobytes() if isinstance(values, np.ndarray) else _encode_values(values)
            for name, values in cells.items()
        }
    )


def _encode_values(values: list[Any] | SparseCells) -> StoredColumn:
    if isinstance(values, SparseCells):
        return ["sparse", np.array(values.rows, "<u2").tobytes(), as_json(values.values)]
    text = as_json(values)
    if len(values) > 1 and len(text) > LONG_TEXT * len(values) and set(map(type, values)) <= {str, type(None)}:
        codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
        if len(codes) < len(values):
            return ["dictionary", np.array([codes[value] for value in values], "<u2").tobytes(), as_json(list(codes))]
    return text


def open_inputs(data: bytes) -> dict[str, StoredColumn]:
    columns: dict[str, StoredColumn] = msgspec.msgpack.decode(data)
    return columns


def decode_column(stored: StoredColumn, count: int) -> Floats | list[Any] | SparseCells:
    """One column of a block of `count` rows."""
    if isinstance(stored, bytes):
        return np.frombuffer(stored, "<f8")
    values: list[Any] = msgspec.json.decode(stored if isinstance(stored, str) else stored[2])
    if isinstance(stored, str):
        return values
    numbers = np.frombuffer(stored[1], "<u2").tolist()
    return SparseCells(count, numbers, values) if stored[0] == "sparse" else [values[code] for code in numbers]


def join_column(parts: Sequence[Any], counts: Sequence[int]) -> Floats | list[Any] | SparseCells:
    """One column of several blocks, which `open_inputs` gives as one type. That of one block may be sparse."""
    if isinstance(parts[0], bytes):
        return np.frombuffer(b"".join(parts), "<f8")
    if isinstance(parts[0], str):
        return decode_column(f"[{','.join(part[1:-1] for part in parts)}]", 0)
    columns = list(map(decode_column, parts, counts))
    if len(columns) == 1:
        return columns[0]
    return [value for column in columns for value in (column.dense() if isinstance(column, SparseCells) else column)]


def pick(cells: Cells, rows: slice | Ints) -> Cells:
    """These rows, without the sparse columns that none of them has."""
    picked: Cells = {}
    places = [] if isinstance(rows, slice) else rows.tolist()
    moved: dict[int, list[int]] = {}
    if SparseCells in map(type, cells.values()):
        for place, row in enumerate(places):
            moved.setdefault(row, []).append(place)
    for name, values in cells.items():
        if isinstance(values, SparseCells):
            left = values[rows] if isinstance(rows, slice) else _rearranged(values, moved, len(places))
            if left.rows:
                picked[name] = left
        elif isinstance(values, list):
            picked[name] = values[rows] if isinstance(rows, slice) else [values[place] for place in places]
        else:
            picked[name] = values[rows]
    return picked


def _rearranged(cells: SparseCells, moved: dict[int, list[int]], count: int) -> SparseCells:
    pairs = sorted((place, at) for at, row in enumerate(cells.rows) for place in moved.get(row, ()))
    return SparseCells(count, [place for place, _ in pairs], [cells.values[at] for _, at in pairs])
