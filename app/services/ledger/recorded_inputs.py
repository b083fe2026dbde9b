"""The inputs of recorded predictions as typed columns. A column is decoded only when it is asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.columns import Column, Field, Floats, Frame, Ints, SparseCells
from app.storage.ledger.inputs import join_column, join_json
from app.storage.ledger.reader import Choose, LedgerSlice
from app.tabular.formats.json_cells import JsonCells
from app.tabular.request_table import read_cells
from app.tabular.types.batches import matches
from app.tabular.types.chunks import Raw

StoredCells = Floats | list[Any] | SparseCells | JsonCells


@dataclass
class RecordedInputs:
    """An `InputGroup` whose JSON is not yet decoded. Callers must not change the columns that they read."""

    rows: Ints
    names: Sequence[str]
    cells: dict[str, StoredCells]

    def __post_init__(self) -> None:
        self._texts: dict[str, Column] = {}

    def read(self, fields: Sequence[Field]) -> Frame:
        """The same as `read_cells` gives for the decoded cells."""
        found, frame = matches((field.name for field in fields), self.cells), {}
        others: dict[str, Raw] = {}
        for field in (field for field in fields if field.name in found):
            cells = self.cells[given := found[field.name]]
            if field.type == "number" and isinstance(cells, np.ndarray):
                frame[field.name] = Column("number", cells)
            elif not isinstance(cells, JsonCells):
                others[field.name] = cells
            elif field.type == "text":
                frame[field.name] = self._texts[given] = self._texts.get(given) or _text_column(cells, field)
            else:
                others[field.name] = cells.values() if cells.texts is None else cells.texts
        return frame | read_cells(others, len(self.rows), [field for field in fields if field.name in others]).frame


def _text_column(cells: JsonCells, field: Field) -> Column:
    """Only the distinct texts go through the reader."""
    if cells.texts is None:
        values = cells.values()
        return read_cells({field.name: values}, len(values), [field]).frame[field.name]
    from app.tabular.types.arrow_arrays import dictionary_of

    encoded = dictionary_of(cells.texts)
    distinct = read_cells({field.name: encoded.distinct}, len(encoded.distinct), [field]).frame[field.name]
    return Column("text", distinct.values.take(encoded.codes), distinct.levels)


def inputs_of(loaded: LedgerSlice, rows: Ints, choose: Choose = list) -> Iterator[RecordedInputs]:
    """As `LedgerSlice.inputs`, with sparse columns left so."""
    done = 0
    for piece in loaded.pieces(rows):
        for group in loaded.sparse_inputs(piece, choose, _join):
            yield RecordedInputs(group.rows + done, group.names, dict(group.cells))
        done += len(piece)


def _join(parts: Sequence[Any], counts: Sequence[int]) -> StoredCells:
    return JsonCells(join_json(parts), sum(counts)) if isinstance(parts[0], str) else join_column(parts, counts)
