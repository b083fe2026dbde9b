"""A column as the text of a JSON list, from which Arrow takes texts without a Python string for each."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from app.columns import Ints
from app.tabular.types.chunks import Raw

# With fewer cells, Arrow is not worth its import.
MIN_ARROW_CELLS = 4096


@dataclass
class JsonCells:
    """`text` is a list of `count` values, with no white space between them. The column is its `rows`, or all."""

    text: str
    count: int
    rows: Ints | None = None

    def __getitem__(self, rows: Ints) -> "JsonCells":
        return JsonCells(self.text, self.count, rows if self.rows is None else self.rows[rows])

    def values(self) -> list[Any]:
        values: list[Any] = msgspec.json.decode(self.text)
        return values if self.rows is None else list(map(values.__getitem__, self.rows.tolist()))

    @cached_property
    def texts(self) -> Raw | None:
        """An Arrow array, where the cells are many and each is a string or null."""
        if self.count < MIN_ARROW_CELLS:
            return None
        import pyarrow as pa
        import pyarrow.compute as pc

        found: Raw = None
        if self.text.startswith('["') and self.text.endswith('"]') and "\\" not in self.text:
            found = pc.split_pattern(pa.array([self.text[2:-2]]), '","').values
        # A piece with a quote in it spans a value that is no string.
        if found is None or len(found) != self.count or b'"' in found.buffers()[2].to_pybytes():
            found = None
            with suppress(pa.ArrowException):
                found = pa.array(msgspec.json.decode(self.text), pa.string())
        return found if found is None or self.rows is None else found.take(self.rows)
