"""Finds training rows among rows with many different sets of columns, without a pass over the dataset for each set.

Callers who leave out their null keys send up to 2ⁿ sets for n optional columns. A row can repeat a training row only
if it does so in the columns that all sets have, so one index on those finds the few rows that need comparing in full.
"""

from collections.abc import Callable, Sequence

import numpy as np

from app.columns import Column, Floats, Frame, Mask
from app.stats.monitoring.fingerprints import Fingerprints, combined, fingerprints, hashes, identifying, is_in_sorted

# The most hashes of training cells that are kept in memory.
MAX_CELLS = 8_000_000

# One pass over the training rows. It gives their fingerprints in these columns, or each cell's hash, a row a column.
Scan = Callable[[Sequence[str]], Fingerprints]


class TrainingIndex:
    def __init__(self, columns: Sequence[str], rows: int, scan_rows: Scan, scan_cells: Scan) -> None:
        self._columns, self._scan_rows, self._scan_cells = list(columns), scan_rows, scan_cells
        self._fits = rows * (len(columns) + 1) <= MAX_CELLS
        self._common: list[str] | None = None
        self._cells: Fingerprints | None = None

    def duplicates(self, frame: Frame, outcomes: Floats) -> Mask | None:
        """Which rows repeat a training row in all the frame's columns. None where only a pass can tell."""
        common = [name for name in (frame if self._common is None else self._common) if name in frame]
        if common != self._common:
            self._index(common)
        sent = fingerprints([frame[name] for name in common], outcomes)
        if not len(self._sorted) or not is_in_sorted(sent, self._sorted).any():
            return np.zeros(len(outcomes), bool)
        if not self._fits:
            return None
        if self._cells is None:
            self._cells = self._scan_cells(self._columns)
        if self._distinct:
            cells = self._cells[np.ix_(self._places(frame), self._candidates(sent))]
            known = combined(cells, cells.shape[1])
        else:
            known = identifying(combined(self._cells[self._places(frame)], self._cells.shape[1]))
        return np.isin(fingerprints(frame.values(), outcomes), known)

    def _index(self, common: list[str]) -> None:
        found = self._scan_rows(common)
        self._common, self._order = common, np.argsort(found) if self._fits else np.empty(0, np.int64)
        # This sorts them. Rows that are distinct in these columns are so in any more.
        self._sorted, self._distinct = found, bool(len(identifying(found)))

    def _places(self, frame: Frame) -> list[int]:
        return [0, *(1 + self._columns.index(name) for name in frame)]

    def _candidates(self, sent: Fingerprints) -> list[int]:
        distinct = np.unique(sent)
        bounds = self._sorted.searchsorted(distinct).tolist(), self._sorted.searchsorted(distinct, "right").tolist()
        return [row for start, stop in zip(*bounds, strict=True) for row in self._order[start:stop].tolist()]


def cell_hashes(columns: Sequence[Column], outcomes: Floats) -> Fingerprints:
    cells = np.empty((1 + len(columns), len(outcomes)), np.uint64)
    for place, column in enumerate((Column("number", outcomes), *columns)):
        cells[place] = hashes(column)
    return cells
