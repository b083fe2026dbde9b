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

from app.columns import Cells, Floats, Ints

BLOCK_ROWS = 4096
PARTITION_ROWS = 16384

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
    """A MessagePack map: a column of numbers as float64 bytes, any other as the text of a JSON list."""
    return msgspec.msgpack.encode(
        {
            name: msgspec.json.encode(values).decode() if isinstance(values, list) else values.tobytes()
            for name, values in cells.items()
        }
    )


def open_inputs(data: bytes) -> dict[str, bytes | str]:
    columns: dict[str, bytes | str] = msgspec.msgpack.decode(data)
    return columns


def join_column(parts: Sequence[Any]) -> Floats | list[Any]:
    """One column of several blocks, in each of which it is of the same kind."""
    if isinstance(parts[0], bytes):
        return np.frombuffer(b"".join(parts), "<f8")
    values: list[Any] = msgspec.json.decode(f"[{','.join(part[1:-1] for part in parts)}]")
    return values


def pick(cells: Cells, rows: slice | Ints) -> Cells:
    if isinstance(rows, slice):
        return {name: values[rows] for name, values in cells.items()}
    places = rows.tolist()
    return {
        name: [values[place] for place in places] if isinstance(values, list) else values[rows]
        for name, values in cells.items()
    }
