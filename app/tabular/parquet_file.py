"""A Parquet file as batches, one row group open at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from app.errors import Invalid
from app.settings import Settings
from app.tabular.batches import CHUNK_BYTES, Batch, Grid, chunk_rows, column_names, reading_of
from app.tabular.upload import Source, check_size

# Marks an exported column as text, whatever its values look like.
TEXT_MARK = {b"aftercast.type": b"text"}


def parquet_grid(source: Source, settings: Settings) -> Grid:
    with _readable():
        file = pq.ParquetFile(source.file)
        metadata, schema = file.metadata, file.schema_arrow
        # pandas stores row labels that have no name as a column.
        kept = [field for field in schema if not field.name.startswith("__index_level_")]
        names = column_names([field.name for field in kept], settings)
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        sizes = [[group.column(at).total_uncompressed_size for at in range(group.num_columns)] for group in groups]
        rows = sum(group.num_rows for group in groups)
        check_size(max(sum(map(sum, sizes)), 8 * rows * len(names)), source.limit, settings)

    def batches() -> Iterator[Batch]:
        with _readable():
            for place, (group, size) in enumerate(zip(groups, sizes, strict=True)):
                # Text that is stored once and repeated stays so in memory.
                small = [group.column(at).path_in_schema for at in range(len(size)) if size[at] < CHUNK_BYTES // 8]
                texts = {field.name for field in kept if field.type in (pa.string(), pa.large_string())}
                reader = pq.ParquetFile(
                    source.file,
                    metadata=metadata,
                    read_dictionary=[name for name in small if name in texts],
                    pre_buffer=False,
                    buffer_size=2**16,
                )
                step = min(chunk_rows(len(names)), 1 + CHUNK_BYTES * group.num_rows // (1 + sum(size)))
                for batch in reader.iter_batches(step, [place], use_threads=False):
                    batch.validate(full=True)
                    columns = {name: batch.column(field.name) for name, field in zip(names, kept, strict=True)}
                    converted = Batch(batch.num_rows, columns)
                    _ = converted.pieces
                    yield converted

    texts = [name for name, field in zip(names, kept, strict=True) if field.metadata == TEXT_MARK]
    return Grid(batches, reading_of("parquet"), rows=rows, texts=texts)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise Invalid("bad_parquet", f"The file is not whole, valid Parquet ({cause}). Export it again.") from None
