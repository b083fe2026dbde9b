"""A column as the text of a JSON list, from which Arrow takes texts without a Python string for each."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from app.columns import Ints
from app.tabular.types.chunks import DictionaryColumn, Raw

# With fewer cells, Arrow is not worth its import.
MIN_ARROW_CELLS = 4096
_BETWEEN = b'","'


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

    @property
    def has_texts(self) -> bool:
        """Whether it has `texts`, told where possible without making them."""
        return self._plain is not None or self.texts is not None

    @cached_property
    def texts(self) -> Raw | None:
        """An Arrow array, where the cells are many and each is a string or null."""
        if self.count < MIN_ARROW_CELLS:
            return None
        import pyarrow as pa

        if self._plain is not None:
            return _cut(*self._plain).take(np.arange(0, 2 * self.count, 2) if self.rows is None else 2 * self.rows)
        with suppress(pa.ArrowException):
            found = pa.array(msgspec.json.decode(self.text), pa.string())
            return found if self.rows is None else found.take(self.rows)
        return None

    def dictionary(self) -> DictionaryColumn:
        """Of a column that `has_texts`. Null is the empty text."""
        from app.tabular.types.arrow_arrays import dictionary_of

        if self._plain is None or self.rows is not None:
            return dictionary_of(self.texts)
        # With the `","` after it, each cell ends where the next starts, and none need be copied.
        data, bounds = self._plain
        encoded = dictionary_of(_cut(data, np.append(bounds[::2], np.int32(len(data)))))
        return DictionaryColumn(encoded.codes, [text[: -len(_BETWEEN)] for text in encoded.distinct])

    @cached_property
    def _plain(self) -> tuple[bytes, Raw] | None:
        """Of many strings with no escape: their bytes, each followed by `","`, and where each starts and ends."""
        text = self.text
        if self.count < MIN_ARROW_CELLS or not (text.startswith('["') and text.endswith('"]')) or "\\" in text:
            return None
        data = text.encode()[:-2] + _BETWEEN
        bounds = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))[:-1].astype(np.int32)
        bounds[::2] += 1
        return None if (bounds[2::2] - bounds[1:-1:2] != len(_BETWEEN)).any() else (data, bounds)


def _cut(data: bytes, bounds: Raw) -> Raw:
    import pyarrow as pa

    buffers: Any = [None, pa.py_buffer(bounds.data), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)
