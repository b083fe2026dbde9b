"""How large a Parquet file's values are once decoded. A few bytes of it can stand for any number of them."""

import io
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.tabular.types.arrow_arrays import floats_of
from app.tabular.types.chunks import Raw

TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


class _EmptyFile(io.BytesIO):
    """Has a file's length and none of its bytes."""

    was_read = False

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(2**60 if whence == io.SEEK_END else offset)

    def read(self, size: int | None = -1) -> bytes:
        self.was_read = True
        return b""


def column_chunks(metadata: pq.FileMetaData, place: int) -> list[Any]:
    """The description of each leaf column of a row group that has rows.

    Asking pyarrow for a damaged one ends the process. Its reader raises an error instead, and looks at them all before
    it reads any values, so that is tried first.
    """
    empty = _EmptyFile()
    reader = pq.ParquetFile(empty, metadata=metadata, buffer_size=64, pre_buffer=False)
    with suppress(pa.ArrowException, OSError):
        next(reader.iter_batches(1, [place], use_threads=False), None)
    if not empty.was_read:
        raise ValueError("the description of a column is damaged")
    group = metadata.row_group(place)
    return [group.column(leaf) for leaf in range(group.num_columns)]


def text_bytes(array: Raw) -> int:
    """Of all the text within lists and objects. What a dictionary holds once counts at each use."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return text_bytes(array.storage)
    if pa.types.is_dictionary(kind):
        if array.null_count == len(array) or kind.value_type not in TEXT_TYPES:
            return 0
        return int(floats_of(pc.binary_length(array.dictionary).take(array.indices.drop_null())).sum())
    if pa.types.is_struct(kind):
        return sum(map(text_bytes, array.flatten()))
    if pa.types.is_nested(kind):
        return text_bytes(array.values)
    return int(array.nbytes) if kind in TEXT_TYPES else 0
