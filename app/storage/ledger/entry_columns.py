"""Lets a write of very many entries work on a part of them at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Ints
from app.storage.ledger.blocks import ENTRY, PARTITION_ROWS, Entries


class EntryColumns:
    """New entries, held as the arrays that they came in rather than as a copy of 56 bytes each.

    Its fields are set as those of `Entries` are. Any other field is that of the one entry in `shared`.
    """

    def __init__(self, count: int, shared: Entries) -> None:
        self._count, self._shared = count, shared
        self._columns: dict[str, NDArray[Any]] = {}

    def __len__(self) -> int:
        return self._count

    def __setitem__(self, field: str, values: Any) -> None:
        self._columns[field] = np.broadcast_to(values, self._count)

    def __getitem__(self, rows: slice | Ints) -> Entries:
        count = len(range(self._count)[rows] if isinstance(rows, slice) else rows)
        entries = np.frombuffer(bytearray(self._shared.tobytes()) * count, ENTRY)
        for field, values in self._columns.items():
            entries[field] = values[rows]
        return entries


def by_partition(positions: Ints) -> dict[int, Ints]:
    """The places of these positions, for each partition that has any. Those of one position stay in order."""
    order = np.argsort(positions, kind="stable")
    partitions = positions[order]
    partitions //= PARTITION_ROWS
    parts = np.split(order, np.flatnonzero(partitions[1:] != partitions[:-1]) + 1)
    return {int(positions[part[0]]) // PARTITION_ROWS: part for part in parts if len(part)}
