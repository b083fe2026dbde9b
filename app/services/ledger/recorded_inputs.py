"""The inputs of recorded predictions as typed columns. A column is decoded only when it is asked for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.columns import Column, Field, Floats, Frame, Ints, SparseCells, match_names
from app.storage.ledger.inputs import join_column, join_json
from app.storage.ledger.reader import Choose, LedgerSlice
from app.tabular.formats.json_cells import JsonCells
from app.tabular.request_table import read_cells
from app.tabular.types.cells import text_of
from app.tabular.types.chunks import Raw
from app.tabular.types.dates import EARLIEST

# A time that names its moment.
MOMENT = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)")
_DAY = 86_400_000_000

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
        found, frame = match_names((field.name for field in fields), self.cells), {}
        others: dict[str, Raw] = {}
        for field in (field for field in fields if field.name in found):
            cells = self.cells[given := found[field.name]]
            if field.type == "number" and isinstance(cells, np.ndarray):
                frame[field.name] = Column("number", cells)
            elif not isinstance(cells, JsonCells):
                others[field.name] = cells
            elif field.type == "text":
                frame[field.name] = self._texts[given] = self._texts.get(given) or _text_column(cells, field)
            elif cells.texts is None:
                others[field.name] = cells.values()
            elif field.type == "datetime" and (times := moments_of(cells.texts)) is not None:
                frame[field.name] = Column("datetime", times)
            else:
                others[field.name] = cells.texts
        return frame | read_cells(others, len(self.rows), [field for field in fields if field.name in others]).frame

    def decode_texts(self, fields: Sequence[Field]) -> None:
        """Does ahead of time the part of `read` whose results are kept."""
        found = match_names((field.name for field in fields if field.type == "text"), self.cells)
        self.read([Field(name, "text") for name, given in found.items() if isinstance(self.cells[given], JsonCells)])


def _text_column(cells: JsonCells, field: Field) -> Column:
    """Each distinct text is tidied once."""
    if not cells.has_texts:
        values = cells.values()
        return read_cells({field.name: values}, len(values), [field]).frame[field.name]
    encoded = cells.dictionary()
    if all(encoded.distinct) and list(map(text_of, encoded.distinct)) == encoded.distinct:
        return Column("text", encoded.codes, encoded.distinct)
    distinct = Column.of_text(text_of(text) or None for text in encoded.distinct)
    return Column("text", distinct.values.take(encoded.codes), distinct.levels)


def moments_of(texts: Raw) -> Floats | None:
    """The times in an Arrow array, if it has any texts and each is a `MOMENT` after the first day of the year 1."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from app.tabular.types.arrow_arrays import cast_or_none, microseconds_of

    present = texts.drop_null()
    if not len(present) or (times := cast_or_none(texts, pa.timestamp("us", "UTC"))) is None:
        return None
    # Arrow takes more spellings. The service's own two are quicker to tell by their length, T and Z.
    _, offsets, data = present.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(present) + 1, 4 * present.offset)
    lengths, characters = np.diff(bounds), np.frombuffer(data, np.uint8)
    own = ((lengths == 20) | (lengths == 27)) & (characters[bounds[:-1] + 10] == ord("T"))
    own &= characters[bounds[1:] - 1] == ord("Z")
    if not (own.all() or pc.all(pc.match_substring_regex(present, f"^{MOMENT.pattern}$")).as_py()):
        return None
    values = microseconds_of(times)
    return None if (values < EARLIEST + _DAY).any() else values


def inputs_of(loaded: LedgerSlice, rows: Ints, choose: Choose = list) -> Iterator[RecordedInputs]:
    """As `LedgerSlice.inputs`, with sparse columns left so."""
    done = 0
    for piece in loaded.pieces(rows):
        for group in loaded.sparse_inputs(piece, choose, _join):
            yield RecordedInputs(group.rows + done, group.names, dict(group.cells))
        done += len(piece)


def _join(parts: Sequence[Any], counts: Sequence[int]) -> StoredCells:
    return JsonCells(join_json(parts), sum(counts)) if isinstance(parts[0], str) else join_column(parts, counts)
