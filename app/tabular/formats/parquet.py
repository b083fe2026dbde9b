"""A Parquet file as batches, one row group open at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from app.errors import Invalid
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.types.batches import CHUNK_BYTES, Batch, RawTable, chunk_rows, column_names, reading_of
from app.tabular.upload import Source, check_size

# Marks an exported column as text, whatever its values look like.
TEXT_MARK = {b"aftercast.type": b"text"}


def read_parquet(source: Source, _options: ReadOptions, settings: Settings) -> RawTable:
    with _readable():
        file = pq.ParquetFile(source.file)
        metadata, schema = file.metadata, file.schema_arrow
        # pandas stores row labels that have no name as a column.
        kept = [field for field in schema if not field.name.startswith("__index_level_")]
        names = column_names([field.name for field in kept], settings)
        # Only the groups' own figures: asking for a damaged column's ends the process.
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        check_size(max(sum(group.total_byte_size for group in groups), 8 * rows * len(names)), source.limit, settings)
    strings = [field.name for field in kept if field.type in (pa.string(), pa.large_string())]

    def batches() -> Iterator[Batch]:
        with _readable():
            for place, group in enumerate(groups):
                # Text that is stored once stays so in memory. A dictionary grows until its group ends, though.
                repeated = strings if group.total_byte_size < 2 * CHUNK_BYTES else None
                reader = pq.ParquetFile(
                    source.file, metadata=metadata, read_dictionary=repeated, pre_buffer=False, buffer_size=2**16
                )
                fitting = CHUNK_BYTES * group.num_rows // max(1, group.total_byte_size)
                step = max(1, min(chunk_rows(len(names)), fitting))
                for batch in reader.iter_batches(step, [place], use_threads=False):
                    batch.validate(full=True)
                    columns = {name: batch.column(field.name) for name, field in zip(names, kept, strict=True)}
                    converted = Batch(batch.num_rows, columns)
                    _ = converted.chunks  # Its errors are the file's.
                    yield converted

    texts = [name for name, field in zip(names, kept, strict=True) if field.metadata == TEXT_MARK]
    return RawTable(batches, reading_of("parquet"), rows=rows, texts=texts)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise Invalid("bad_parquet", f"The file is not whole, valid Parquet ({cause}). Export it again.") from None
