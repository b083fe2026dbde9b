"""A Parquet file as batches, one row group open at a time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import mul
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.errors import Invalid, TooLarge, listed
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular import memory_limit
from app.tabular.formats.parquet_pages import footer_bounds_memory
from app.tabular.formats.parquet_sizes import TEXT_TYPES, column_chunks, text_bytes
from app.tabular.formats.parquet_types import declared_types, range_indexes
from app.tabular.threads import map_in_threads
from app.tabular.types.batches import CHUNK_BYTES, Batch, RawTable, chunk_rows, column_names, reading_of
from app.tabular.types.chunks import Raw
from app.tabular.upload import Source, check_size

_NO_DICTIONARY = (OSError, pa.ArrowNotImplementedError)  # pyarrow can't read the delta encodings into a dictionary.
_MAX_DECODED_BYTES = 8 * CHUNK_BYTES
_MIN_DELTA_ROWS = 4
_MAX_DICTIONARY = 50_000


def read_parquet(source: Source, _options: ReadOptions, settings: Settings) -> RawTable:
    # In nanoseconds, Spark's INT96 times overflow outside the years 1677 to 2262.
    open_file = partial(pq.ParquetFile, source.file, coerce_int96_timestamp_unit="us", pre_buffer=False)
    with _readable():
        # Room for a list in the footer is taken by its stated length, which can't exceed the file's.
        file = open_file(thrift_container_size_limit=min(max(1, source.file.seek(0, io.SEEK_END)), 1_000_000))
        metadata, schema, declared = file.metadata, file.schema_arrow, declared_types(file)
        # Only the groups' own figures: asking for a damaged column's ends the process.
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        rows = sum(group.num_rows for group in groups)
        # pandas stores row labels that have no name as a column.
        kept = [field.name for field in schema if not field.name.startswith("__index_level_")]
        indexes = range_indexes(schema, rows)
        names = column_names([*kept, *indexes], settings)
        check_size(max(sum(group.total_byte_size for group in groups), 8 * rows * len(names)), source.limit, settings)
        nested = [field.name for field in schema if pa.types.is_nested(getattr(field.type, "storage_type", field.type))]
        leaves = [metadata.schema.column(leaf) for leaf in range(metadata.num_columns)]
        texts = [field.name for field in schema if field.type in TEXT_TYPES]
        inner_texts = [
            leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path not in schema.names
        ]
        # The bytes of each group's values, but for text.
        widths = [max(8, leaf.length or 0) for leaf in leaves]
        sizes = [group.num_rows * sum(widths) for group in groups]
        in_lists = 0
        for place in (place for place, group in enumerate(groups) if nested and group.num_rows):
            counts = [max(0, chunk.num_values - groups[place].num_rows) for chunk in column_chunks(metadata, place)]
            in_lists += (size := sum(map(mul, counts, widths)))
            sizes[place] += size
        _check_nested(in_lists, nested, settings)
        check_size(sum(sizes), source.limit, settings)
    if memory_limit.is_serving() and (nested or not footer_bounds_memory(source.file, metadata)):
        raise TooLarge("too_large", "This file must be read in a process of its own.")

    def read(place: int, step: int, as_dictionaries: list[str], only: list[str] | None = None) -> Iterator[Any]:
        reader = open_file(metadata=metadata, read_dictionary=as_dictionaries, buffer_size=2**16)
        return reader.iter_batches(step, [place], only, use_threads=False)

    def longest_text(place: int, name: str) -> int:
        """The most bytes that a cell may have, beyond those that it takes in the file."""
        with suppress(*_NO_DICTIONARY, StopIteration):
            first: Raw = next(read(place, 1, [name], [name]))[0]
            return pc.max(pc.binary_length(first.dictionary)).as_py() or 0 if pa.types.is_dictionary(first.type) else 0
        # A delta encoding can repeat any text of its column, and only decoding shows which it does.
        own = [chunk for chunk in column_chunks(metadata, place) if chunk.path_in_schema == name]
        if not any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in own):
            return 0
        stored, longest, total = max(1, *(chunk.total_uncompressed_size for chunk in own)), 0, 0
        for batch in read(place, max(_MIN_DELTA_ROWS, _MAX_DECODED_BYTES // stored), [], [name]):
            size = batch.get_total_buffer_size()
            longest, total = max(longest, size), total + size
            check_size(total // 2, source.limit, settings)  # A buffer may be half empty.
        return longest if name in inner_texts else min(stored, longest)

    def group_batches(place: int) -> Iterator[pa.RecordBatch]:
        size, count, done = groups[place].total_byte_size, groups[place].num_rows, 0
        step = max(1, min(chunk_rows(len(names)), CHUNK_BYTES * count // max(1, size, sizes[place])))
        # Text that is stored once stays so in memory. Each batch copies the dictionary so far, though, so a column
        # of mostly distinct texts is read plainly.
        repeating: list[str] = []
        if size < 2 * CHUNK_BYTES or not count:
            with suppress(*_NO_DICTIONARY):
                for batch in read(place, step, texts + inner_texts):
                    yield batch
                    done += batch.num_rows
                    few = [name for name in texts if _distinct(batch[name]) <= _MAX_DICTIONARY]
                    if len(few) < len(texts) and count > 3 * done:
                        repeating = few
                        break
                else:
                    return
        for path in inner_texts:
            with suppress(*_NO_DICTIONARY, StopIteration):
                next(read(place, 1, [path], [path]))
                repeating.append(path)
        plain = [name for name in texts + inner_texts if name not in repeating]
        step = max(1, min(step, _MAX_DECODED_BYTES // max(1, sum(longest_text(place, name) for name in plain))))
        for batch in read(place, step, repeating):
            if done < batch.num_rows:
                yield batch[done:]
            done = max(0, done - batch.num_rows)

    def bounded_batches(place: int) -> Iterator[pa.RecordBatch]:
        """Arrow's buffers grow by doubling, and are copied as they do."""
        allowance = 4 * max(_MAX_DECODED_BYTES, settings.max_body_bytes) + 2 * max(0, groups[place].total_byte_size)
        detail = (
            "A part of the file unpacks to far more than its footer says, and than "
            f"{settings.limit('max_body_bytes')}. Export it again, without very long lists or texts."
        )
        return memory_limit.each_within(group_batches(place), allowance, detail)

    def decoded_batches() -> Iterator[Batch]:
        row, decoded, decoded_nested = 0, 0, in_lists
        for batch in (batch for place in range(len(groups)) for batch in bounded_batches(place)):
            batch.validate(full=True)
            decoded += sum(column.nbytes for column in batch.columns if column.type in TEXT_TYPES)
            decoded_nested += sum(text_bytes(batch[name]) for name in nested)
            _check_nested(decoded_nested, nested, settings)
            check_size(decoded + decoded_nested, source.limit, settings)
            columns = [decode(batch[name]) if (decode := declared[name][1]) else batch[name] for name in kept]
            labels = (index[row : row + batch.num_rows] for index in indexes.values())
            columns += (pa.array(np.arange(part.start, part.stop, part.step)) for part in labels)
            yield Batch(batch.num_rows, dict(zip(names, columns, strict=True)))
            row += batch.num_rows
        if row != rows:
            raise ValueError(f"it declares {rows:,} rows, and has {row:,}")

    def batches() -> Iterator[Batch]:
        """Converting plain numbers takes little memory, so it may go on beside the decoding and under its limit."""
        convert = map if texts or nested else map_in_threads
        with _readable():  # The errors of converting are the file's too.
            yield from convert(Batch.converted, decoded_batches())

    types = {name: type for name, given in zip(names, kept, strict=False) if (type := declared[given][0])}
    return RawTable(batches, reading_of("parquet"), rows=rows, types=types)


def _check_nested(size: int, nested: list[str], settings: Settings) -> None:
    """One cell may hold all of it, so the limit of a table in memory holds for a dataset too."""
    if size > settings.max_body_bytes:
        detail = f"The lists or objects in {listed(nested)} unpack to more than {settings.limit('max_body_bytes')}."
        raise TooLarge("too_large", f"{detail} Leave them out, or flatten them.")


def _distinct(column: Raw) -> int:
    return len(column.dictionary) if pa.types.is_dictionary(column.type) else 0


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0][:200]
        detail = f"The file is not whole, valid Parquet ({cause}). Export it again."
        if isinstance(error, pa.ArrowNotImplementedError):
            detail = f"The file has a type or an encoding that can't be read ({cause}). Export it without that."
        raise Invalid("bad_parquet", detail) from None
