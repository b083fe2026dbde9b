"""A column as the text of a JSON list, from which Arrow takes texts without a Python string for each."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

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

        found = _plain_texts(self.text.encode())
        if found is None:
            with suppress(pa.ArrowException):
                found = pa.array(msgspec.json.decode(self.text), pa.string())
        return found if found is None or self.rows is None else found.take(self.rows)


def _plain_texts(data: bytes) -> Raw | None:
    """The strings of a list that has nothing else and no escape, cut out at their quotes."""
    import pyarrow as pa

    if not (data.startswith(b'["') and data.endswith(b'"]')) or b"\\" in data:
        return None
    bounds = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"')).astype(np.int32)
    bounds[::2] += 1
    if (bounds[2::2] - bounds[1:-1:2] != len('","')).any():
        return None
    buffers: Any = [None, pa.py_buffer(bounds.data), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers).take(np.arange(0, len(bounds), 2))
