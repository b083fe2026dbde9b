"""The ledger's stored format, but for its `inputs`.

Each prediction of a model has a position, which grows and is never used again. Predictions that were committed together
are one block: one database row, whatever their number. Small blocks are later merged. A block never crosses the end of
a partition, the range of positions that readers load and summarise at a time.

A block's entries are run-length encoded, in three arrays of fixed-size records. So any number of blocks are read or
merged by joining their bytes.

- `runs` has a `RUN` for consecutive positions that were committed together, with all that they share;
- `entries` has each one's prediction, lower and upper bound as float64, and a byte for whether it is extrapolated;
- `times` has the time of each entry of history, as int64.
"""

import re
import struct
from binascii import hexlify
from collections.abc import Iterator, Sequence
from itertools import chain, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.columns import AsciiTexts, Cells, Ints, SparseCells

BLOCK_ROWS = 4096
PARTITION_ROWS = 16384
# A block's inputs stay within this, unless one row is larger. Those that release 0.1 stored may be of any size.
BLOCK_BYTES = 2 * 2**20

# An entry in memory. `take` picks rows of it some 20 times as fast as indexing does.
ENTRY = np.dtype(
    [
        ("position", "<i8"),
        ("time", "<i8"),
        ("level", "<f8"),
        ("prediction", "<f8"),
        ("lower", "<f8"),
        ("upper", "<f8"),
        ("extrapolated", "?"),
        ("conformal", "?"),
        ("history", "?"),
        ("version", "<i4"),
    ],
    align=True,
)
Entries = NDArray[np.void]
# The part of an entry that is stored for each, from `prediction` to `extrapolated`.
_OWN = np.dtype({"names": ["own"], "formats": ["V25"], "offsets": [24], "itemsize": ENTRY.itemsize})

# `token` and `offset` are those in the issued id of the run's first entry. For history, `time` is 0.
RUN = np.dtype(
    [
        ("position", "<i8"),
        ("time", "<i8"),
        ("level", "<f8"),
        ("token", "<i8"),
        ("version", "<i4"),
        ("rows", "<u2"),
        ("offset", "<u2"),
        ("conformal", "?"),
        ("history", "?"),
    ]
)
Runs = NDArray[np.void]
pack_run = struct.Struct("<qqdqiHH??").pack

# An issued id names the first position of the block as it was committed, and an offset, so it needs no index. It also
# carries that block's random token, so that an id from a restored backup or a deleted model matches nothing. The letter
# keeps a spreadsheet from reading a number.
_ISSUED = re.compile(r"p[0-9a-f]{26}")
_ID_LENGTH = 27
_OFFSETS = [f"{offset:04x}" for offset in range(BLOCK_ROWS)]
_ENDINGS = np.frombuffer("".join(_OFFSETS).encode(), np.uint32)
TOKEN_BITS = 48


class IssuedIds(NamedTuple):
    tokens: Ints
    firsts: Ints
    offsets: Ints

    def texts(self) -> AsciiTexts:
        new = np.ones(len(self.tokens), bool)
        new[1:] = (self.tokens[1:] != self.tokens[:-1]) | (self.firsts[1:] != self.firsts[:-1])
        starts = np.flatnonzero(new)
        return _spelt(self.tokens[starts], self.firsts[starts], np.diff(starts, append=len(new)), self.offsets)


def _spelt(tokens: Ints, firsts: Ints, counts: Ints, offsets: Ints) -> AsciiTexts:
    """So many ids of each of these blocks, with these offsets."""
    high, low = tokens.astype(np.uint64), firsts.astype(np.uint64)
    numbers = np.column_stack([high >> 8, high << 56 | low << 16]).astype(">u8")
    digits = np.frombuffer(hexlify(numbers.tobytes()), np.uint8).reshape(-1, 32)[:, 5:].copy()
    digits[:, 0] = ord("p")
    characters = digits.repeat(counts, axis=0)
    characters[:, -4:].view(np.uint32)[:, 0] = _ENDINGS[offsets]
    return AsciiTexts(characters)


class NewIds:
    """The ids of new blocks, spelt only when they are read, as a reply of tensors may have no use for them."""

    __slots__ = ("blocks",)

    def __init__(self) -> None:
        self.blocks: list[tuple[int, int, int]] = []  # The token, the first position and the rows of each.

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(starmap(new_ids, self.blocks))

    def texts(self) -> AsciiTexts:
        tokens, firsts, counts = np.array(self.blocks, np.int64).reshape(-1, 3).T
        return _spelt(tokens, firsts, counts, np.concatenate([counts[:0], *map(np.arange, counts)]))


def bounds_of(partition: int) -> dict[str, int]:
    return {"start": partition * PARTITION_ROWS, "stop": (partition + 1) * PARTITION_ROWS}


def by_partition(positions: Ints) -> dict[int, Ints]:
    """The places of these positions, for each partition that has any. Those of one position stay in order."""
    order = np.argsort(positions, kind="stable")
    partitions = positions[order]
    partitions //= PARTITION_ROWS
    parts = np.split(order, np.flatnonzero(partitions[1:] != partitions[:-1]) + 1)
    return {int(positions[part[0]]) // PARTITION_ROWS: part for part in parts if len(part)}


def encode_kept(runs: Runs, entries: Entries, kept: Ints) -> dict[str, object]:
    """The columns that change in a block of which only these rows are kept."""
    left = entries.take(kept)
    positions, times = left["position"], left["time"]
    run_of_row = _run_of(runs, positions)
    starts = np.flatnonzero(np.r_[True, (np.diff(positions) > 1) | (np.diff(run_of_row) > 0)])
    split = runs.take(run_of_row[starts])
    split["offset"] = split["offset"] + (positions[starts] - split["position"])
    split["position"], split["rows"] = positions[starts], np.diff(starts, append=len(left))
    return {
        "rows": len(left),
        "version": only_version(split),
        "earliest": int(times.min()),
        "latest": int(times.max()),
        "runs": split.tobytes(),
        "entries": left.view(_OWN)["own"].tobytes(),
        "times": times[left["history"]].tobytes(),
    }


def only_version(runs: Runs) -> int | None:
    """None where they are of several."""
    versions = runs["version"]
    return int(versions[0]) if (versions == versions[0]).all() else None


def decode(stored: Sequence[Sequence[bytes]]) -> tuple[Runs, Entries]:
    """From the `runs`, `entries` and `times` of each of some blocks."""
    run_bytes, own, times = map(b"".join, zip(*stored, strict=True)) if stored else (b"", b"", b"")
    runs = np.frombuffer(run_bytes, RUN)
    counts, shared = runs["rows"].astype(np.int64), np.zeros(len(runs), ENTRY)
    for name in ("time", "level", "conformal", "history", "version"):
        shared[name] = runs[name]
    shared["position"] = runs["position"] - (counts.cumsum() - counts)
    entries = shared.repeat(counts)
    entries["position"] += np.arange(len(entries))
    entries.view(_OWN)["own"] = np.frombuffer(own, "V25")
    if times:
        entries["time"][entries["history"]] = np.frombuffer(times, "<i8")
    return runs, entries


def new_ids(token: int, first: int, count: int) -> list[str]:
    prefix = f"p{token:012x}{first:010x}"
    return [prefix + ending for ending in _OFFSETS[:count]]


def ids_at(runs: Runs, positions: Ints) -> IssuedIds:
    """The ids that were issued for these positions. Where the runs do not hold one, its token is -1."""
    which = _run_of(runs, positions)
    starts = runs["position"][which]
    held = (starts <= positions) & (positions < starts + runs["rows"][which])
    firsts = starts - runs["offset"][which]
    return IssuedIds(np.where(held, runs["token"][which], -1), firsts, positions - firsts)


def _run_of(runs: Runs, positions: Ints) -> Ints:
    return np.searchsorted(runs["position"], positions, "right") - 1


def parse_issued(ids: Sequence[str]) -> tuple[Ints, IssuedIds]:
    """Which of the ids have the issued form, and their parts."""
    matches, joined = _ISSUED.fullmatch, "".join(ids)
    if len(ids) > 100 and _all_issued(ids, joined):
        rows: Any = np.arange(len(ids))
    else:
        rows = [row for row, text in enumerate(ids) if matches(text)]
        joined = joined if len(rows) == len(ids) else "".join([ids[row] for row in rows])
    digits = joined.replace("p", "000000")
    high, low = np.frombuffer(bytes.fromhex(digits), ">u8").reshape(-1, 2).astype(np.uint64).T
    parts = (high << 8) | (low >> 56), (low >> 16) & (2**40 - 1), low & 0xFFFF
    return np.array(rows, np.int64), IssuedIds(*(each.astype(np.int64) for each in parts))


def _all_issued(ids: Sequence[str], joined: str) -> bool:
    """As matching each against `_ISSUED`, in a fifth of the time."""
    letters = "p" * len(ids)
    if len(joined) != _ID_LENGTH * len(ids) or joined[::_ID_LENGTH] != letters or not joined.isascii():
        return False
    return joined.encode().translate(None, b"0123456789abcdef") == letters.encode() and max(map(len, ids)) == _ID_LENGTH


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
