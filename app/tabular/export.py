"""Typed chunks out as CSV or Parquet, so that the reader gives the same table back."""

import io
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, islice, pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from app.columns import AsciiTexts, Column, Field, Frame, take
from app.schemas.reading import ReadOptions
from app.tabular.threads import map_in_threads
from app.tabular.types.batches import reading_of
from app.tabular.types.cells import EXACT_WHOLE, MISSING_WORDS, is_escaped, is_formula, read_text, total_label
from app.tabular.types.chunks import FormatCount, Raw
from app.tabular.types.infer import FormatCounts, TypeInferrer, among_codes, forms_of

# What is written at a time.
MAX_TEXT_BYTES = 4 * 2**20
MAX_CSV_CELLS = 2**18
MAX_GROUP_CELLS = 2**21
MAX_ROWS = 2**17

_SAMPLE_ROWS = 4096
_SINK_BYTES = 2**21
_WORDS = pa.array(sorted(MISSING_WORDS))

_ARROW_TYPES: dict[str, Any] = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "datetime": pa.timestamp("us", "UTC"),
    "text": pa.string(),
}


def write_table(
    format: Literal["csv", "parquet"], fields: Sequence[Field], chunks: Iterable[Frame], integers: Collection[str] = ()
) -> Generator[bytes]:
    """The file, a chunk at a time. A text field's `levels`, where given, tell if it could pass for another type.

    `integers` names the numbers that are always whole.
    """
    most_rows = rows_at_once(format, len(fields))
    filled = (frame for frame in chunks if fields and len(frame[fields[0].name]))
    parts = (part for frame in filled for part in _parts(frame, most_rows))
    return _csv(fields, parts) if format == "csv" else _parquet(fields, parts, integers)


def rows_at_once(format: Literal["csv", "parquet"], width: int) -> int:
    """Parquet's parts are larger, as its writer keeps a description of each column of each part to the end."""
    cells = MAX_CSV_CELLS if format == "csv" else MAX_GROUP_CELLS
    return max(1, min(MAX_ROWS, cells // max(width, 1)))


def _parts(frame: Frame, most_rows: int) -> list[Frame]:
    """A text that a column holds once is written at each use, so a small chunk may need cutting."""
    count = len(next(iter(frame.values())))
    starts = set(range(0, count, most_rows))
    texts = [column for column in frame.values() if column.type == "text"]
    lengths = [] if count * sum(map(_longest, texts)) <= MAX_TEXT_BYTES else [each.text_lengths() for each in texts]
    if sum(each.sum() for each in lengths) > MAX_TEXT_BYTES:
        part_of_row = reduce(np.add, lengths).cumsum() // MAX_TEXT_BYTES
        starts.update((np.flatnonzero(np.diff(part_of_row)) + 1).tolist())
    if len(starts) == 1:
        return [frame]
    return [take(frame, slice(start, stop)) for start, stop in pairwise([*sorted(starts), count])]


def _longest(column: Column) -> int:
    levels = column.levels
    return levels.characters.shape[1] if isinstance(levels, AsciiTexts) else max(map(len, levels), default=0)


def _array(column: Column, whole: bool = False) -> Raw:
    """Numbers are not copied, unless they are to be `whole`."""
    missing = column.missing()
    nulls = missing if missing.any() else None
    if column.type == "text":
        levels, codes = _levels(column)
        in_order = len(levels) == len(codes) and np.array_equal(codes, np.arange(len(codes))) and nulls is None
        return levels if in_order else levels.take(pa.array(codes, mask=nulls))
    if column.type == "number" and not whole:
        return pa.array(np.asarray(column.values, np.float64), mask=nulls)
    values = column.values if nulls is None else np.where(nulls, 0, column.values)
    if column.type == "boolean":
        return pa.array(values != 0, mask=nulls)
    return pa.array(values.astype(np.int64), pa.int64() if whole else _ARROW_TYPES["datetime"], mask=nulls)


def _levels(column: Column) -> tuple[Raw, Raw]:
    """A text column's levels, without most of those that its rows don't use, and the codes into them."""
    levels, codes = column.levels, column.values
    if len(levels) > len(codes):  # A part of a longer column.
        low, high = int(codes.min(initial=len(levels), where=codes >= 0)), int(codes.max()) + 1
        if high - low <= len(codes):
            levels, codes = levels[low:high], np.maximum(codes - low, -1)
        else:
            used, codes = np.unique(codes, return_inverse=True)
            levels = [levels[code] for code in used.tolist()]
    if not isinstance(levels, AsciiTexts):
        return pa.array(levels, pa.string()), codes
    count, width = levels.characters.shape
    starts = np.arange(0, (count + 1) * width, width, dtype=np.int32)
    buffers: Any = [None, pa.py_buffer(starts.data), pa.py_buffer(np.ascontiguousarray(levels.characters).data)]
    return pa.Array.from_buffers(pa.string(), count, buffers), codes


class _StreamingSink(io.RawIOBase):
    """Keeps what is written until it is drained. pyarrow counts the position itself."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _parquet(fields: Sequence[Field], chunks: Iterator[Frame], integers: Collection[str]) -> Generator[bytes]:
    sink, first = _StreamingSink(), list(islice(chunks, 1))
    repeating = {name for frame in first for name, column in frame.items() if _repeats(column)}
    types = dict.fromkeys(integers, pa.int64()) | dict.fromkeys(repeating, pa.dictionary(pa.int32(), pa.string()))
    schema = pa.schema((field.name, types.get(field.name, _ARROW_TYPES[field.type])) for field in fields)
    # Without Arrow's own schema in the file, readers take a dictionary for plain text.
    options: dict[str, Any] = {"use_dictionary": list(repeating), "store_schema": False, "write_batch_size": 2**14}
    options["write_statistics"] = [field.name for field in fields if field.type != "text"]

    def arrays(frame: Frame) -> list[Raw]:
        return [_encoded(frame[name]) if name in repeating else _array(frame[name], name in integers) for name in names]

    def write(arrays: list[Raw]) -> bytes:
        writer.write_batch(pa.record_batch(arrays, schema=schema))
        return sink.drain()

    # Each call of the sink waits for the GIL, and pyarrow makes two for each page.
    buffered: Any = pa.BufferedOutputStream(pa.PythonFile(sink, "w"), _SINK_BYTES)
    names, frames = schema.names, chain((first.pop() for _ in range(len(first))), chunks)
    with pq.ParquetWriter(buffered, schema, **options) as writer:
        yield from map_in_threads(write, map(arrays, frames))
    buffered.close()
    yield sink.drain()


def _encoded(column: Column) -> Raw:
    """Parquet writes the whole dictionary, so it must hold no text of any other row."""
    used = np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:] > 0
    levels, codes, missing = column.levels, column.values, column.missing()
    if not used.all():
        levels = [levels[code] for code in np.flatnonzero(used).tolist()]
        codes = (used.cumsum(dtype=np.int32) - 1).take(codes)
    indices = pa.array(codes, pa.int32(), mask=missing if missing.any() else None)
    return pa.DictionaryArray.from_arrays(indices, pa.array(list(levels), pa.string()), safe=False)


def _repeats(column: Column) -> bool:
    """Whether Parquet's dictionary encoding may pay. On ids it takes three times as long, for a larger file."""
    if column.type != "text" or isinstance(column.levels, AsciiTexts):
        return False
    codes = column.values[:_SAMPLE_ROWS]
    return len(codes) < _SAMPLE_ROWS or len(np.unique(codes)) < 0.99 * len(codes)


def _csv(fields: Sequence[Field], chunks: Iterator[Frame]) -> Generator[bytes]:
    yield (",".join(_header_cell(field.name) for field in fields) + "\n").encode()
    mistakable = {field.name for field in fields if _passes_for_another_type(field)}

    def tables() -> Iterator[pa.Table]:
        frame = next(chunks, None)
        while frame is not None:
            following = next(chunks, None)
            yield _csv_table(fields, frame, mistakable, ends=following is None)
            frame = following

    yield from map_in_threads(_csv_rows, tables(), threads=2)


def _header_cell(name: str) -> str:
    no_name = read_text(name).form.kind in ("number", "datetime", "boolean") or name.lower().startswith("sep=")
    if no_name or is_formula(name) or is_escaped(name):
        name = "'" + name
    return '"' + name.replace('"', '""') + '"' if re.search(r'[",;|#\t\r\n]', name) else name


def _passes_for_another_type(field: Field) -> bool:
    """Whether the column would, were its levels that look like numbers or dates the commonest."""
    if field.type != "text" or field.stray or not field.levels:
        return False
    weights = {form: 1 if form.kind == "text" and form.style != "measure" else 10**9 for form in forms_of(field.levels)}
    seen = FormatCounts().add(FormatCount(form, cells, 0, "") for form, cells in weights.items())
    plan = TypeInferrer(ReadOptions(), reading_of("csv")).plans({field.name: seen}, {})[field.name]
    return plan.type != "text" or plan.stray is not None


def _csv_rows(table: pa.Table) -> bytes:
    sink = io.BytesIO()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def _csv_table(fields: Sequence[Field], frame: Frame, mistakable: set[str], ends: bool) -> pa.Table:
    """`ends` says that the file ends with these rows."""
    arrays = [_csv_array(frame[field.name], field, field.name in mistakable, ends) for field in fields]
    empty = reduce(np.logical_and, (frame[field.name].missing() for field in fields))
    if empty.any():  # A row of empty cells would be skipped as blank.
        arrays[0] = pc.if_else(pa.array(empty), "NaN", arrays[0].cast(pa.string()))
    return pa.table(arrays, [field.name for field in fields])


def _csv_array(column: Column, field: Field, mistakable: bool, ends: bool) -> Raw:
    if column.type == "datetime":
        return _time_texts(_array(column))
    if column.type == "text":
        return _escaped(column, field, mistakable, ends)
    values = column.values
    with np.errstate(invalid="ignore"):
        inexact = (np.abs(values - np.trunc(values)) > 0) | (np.abs(values) >= EXACT_WHOLE)
    return _array(column, whole=column.type == "number" and not inexact.any())


def _time_texts(times: Raw) -> Raw:
    """As `columns.time_texts`, five times as fast."""
    texts = pc.binary_replace_slice(times.view(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
    return pc.replace_substring(pc.binary_replace_slice(texts, 26, 26, "Z"), ".000000", "")


def _escaped(column: Column, field: Field, mistakable: bool, ends: bool) -> Raw:
    """With an apostrophe before each text that would be read as anything else."""
    levels, codes = _levels(column)
    # Other text is no formula, is not escaped and is not missing, which spares ids the closer look.
    doubtful = pc.or_(pc.invert(pc.ascii_is_alnum(pc.utf8_slice_codeunits(levels, 0, 1))), pc.is_in(levels, _WORDS))
    doubtful = pa.repeat(True, len(levels)) if mistakable else doubtful
    texts, words = levels.filter(doubtful).to_pylist(), MISSING_WORDS
    if "NA" in texts and among_codes(forms_of(field.levels or column.levels)):
        words -= {"NA"}

    def needs_escape(text: str) -> bool:
        return text in words or (mistakable and is_escaped(f"'{text}")) or is_formula(text) or is_escaped(text)

    escaped = [f"'{text}" if text and needs_escape(text) else text for text in texts]
    if escaped != texts:
        levels = pc.replace_with_mask(levels, doubtful, pa.array(escaped, pa.string()))
    cells = levels.take(pa.array(codes, mask=column.missing()))
    if ends and total_label(last := cells[-1].as_py() or ""):  # A last row that says Total would be taken for one.
        return pa.concat_arrays([cells[:-1], pa.array([f"'{last}"])])
    return cells
