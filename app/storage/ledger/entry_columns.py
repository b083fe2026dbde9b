"""Very many new entries, held as the arrays that they came in rather than as a copy of 56 bytes each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.columns import Ints
from app.storage.ledger.blocks import ENTRY, Entries


class EntryColumns:
    """Its fields are set as those of `Entries` are. Any other field is that of the one entry in `shared`."""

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
