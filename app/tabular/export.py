"""Typed chunks out as CSV or Parquet, so that the reader gives the same table back."""

import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from app.columns import Column, Field, Frame, take
from app.schemas.reading import ReadOptions
from app.tabular.types.batches import reading_of
from app.tabular.types.cells import EXACT_WHOLE, MISSING_WORDS, is_escaped, is_formula, read_text, total_label
from app.tabular.types.chunks import FormatCount, Raw
from app.tabular.types.infer import FormatCounts, TypeInferrer, among_codes, forms_of

MAX_TEXT_BYTES = 8 * 2**20

_ARROW_TYPES: dict[str, Any] = {
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "datetime": pa.timestamp("us", "UTC"),
    "text": pa.string(),
}


def write_table(
    format: Literal["csv", "parquet"], fields: Sequence[Field], chunks: Iterable[Frame], integers: Collection[str] = ()
) -> Iterator[bytes]:
    """The file, a chunk at a time. A text field's `levels`, where given, tell if it could pass for another type.

    `integers` names the numbers that are always whole.
    """
    filled = (part for frame in chunks if fields and len(frame[fields[0].name]) for part in _within_bytes(frame))
    return _csv(fields, filled) if format == "csv" else _parquet(fields, filled, integers)


def _within_bytes(frame: Frame) -> list[Frame]:
    """A text that a column holds once is written at each use, so a small chunk may need cutting."""
    lengths = [column.text_lengths() for column in frame.values() if column.type == "text"]
    if sum(each.sum() for each in lengths) <= MAX_TEXT_BYTES:
        return [frame]
    part_of_row = reduce(np.add, lengths).cumsum() // MAX_TEXT_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(part_of_row)) + 1).tolist(), len(part_of_row)]
    return [take(frame, slice(start, stop)) for start, stop in pairwise(bounds)]


def _array(column: Column) -> Raw:
    missing = column.missing()
    if column.type == "text":
        return pa.array(list(column.levels), pa.string()).take(pa.array(column.values, mask=missing))
    dtype = {"number": np.float64, "boolean": np.bool_, "datetime": np.int64}[column.type]
    return pa.array(np.where(missing, 0, column.values).astype(dtype), _ARROW_TYPES[column.type], mask=missing)


class _StreamingSink(io.BytesIO):
    """A sink that is emptied as it fills. pyarrow counts the position itself."""

    def drain(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


def _parquet(fields: Sequence[Field], chunks: Iterator[Frame], integers: Collection[str]) -> Iterator[bytes]:
    schema = pa.schema((f.name, pa.int64() if f.name in integers else _ARROW_TYPES[f.type]) for f in fields)
    sink = _StreamingSink()
    with pq.ParquetWriter(sink, schema, use_dictionary=[f.name for f in fields if f.type == "text"]) as writer:  # type: ignore[arg-type]
        for frame in chunks:
            writer.write_batch(pa.record_batch([_array(frame[field.name]) for field in fields], schema=schema))
            yield sink.drain()
    yield sink.drain()


def _csv(fields: Sequence[Field], chunks: Iterator[Frame]) -> Iterator[bytes]:
    yield (",".join(_header_cell(field.name) for field in fields) + "\n").encode()
    mistakable = {field.name for field in fields if _passes_for_another_type(field)}
    frame = next(chunks, None)
    while frame is not None:
        following = next(chunks, None)
        if following is None:  # A last row that says Total would be taken for one.
            yield _csv_rows(fields, take(frame, slice(-1)), mistakable, last=False)
            frame = take(frame, slice(-1, None))
        yield _csv_rows(fields, frame, mistakable, last=following is None)
        frame = following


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


def _csv_rows(fields: Sequence[Field], frame: Frame, mistakable: set[str], last: bool) -> bytes:
    arrays = [_csv_array(frame[field.name], field, field.name in mistakable, last) for field in fields]
    empty = reduce(np.logical_and, (frame[field.name].missing() for field in fields))
    if empty.any():  # A row of empty cells would be skipped as blank.
        arrays[0] = pc.if_else(pa.array(empty), "NaN", arrays[0].cast(pa.string()))
    sink = io.BytesIO()
    table = pa.table(arrays, [field.name for field in fields])
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


def _csv_array(column: Column, field: Field, mistakable: bool, last: bool) -> Raw:
    if column.type == "datetime":
        return pa.array(column.cells(), pa.string())
    if column.type == "text":
        used, codes = np.unique(column.values, return_inverse=True)
        levels = [column.levels[code] if code >= 0 else None for code in used.tolist()]
        words = MISSING_WORDS
        if "NA" in levels and among_codes(forms_of(field.levels or column.levels)):
            words -= {"NA"}

        def needs_escape(text: str) -> bool:
            if text in words or (last and total_label(text)) or (mistakable and is_escaped(f"'{text}")):
                return True
            # Text that starts with a letter is no formula and is not escaped, which spares ids the closer look.
            return not text[0].isalpha() and (is_formula(text) or is_escaped(text))

        escaped = [f"'{text}" if text and needs_escape(text) else text for text in levels]
        return pa.array(escaped, pa.string()).take(codes)
    array = _array(column)
    values = column.values[~column.missing()]
    whole = column.type == "number" and (values == np.trunc(values)).all() and (np.abs(values) < EXACT_WHOLE).all()
    return array.cast(pa.int64()) if whole else array
