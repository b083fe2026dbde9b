"""Data frames to Parquet and back. No library is imported before a caller has used it or asked for it."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol

from aftercast.files import CHUNK_BYTES, Stream

Library = Literal["pandas", "polars", "arrow"]

ROW_GROUP_BYTES, MIN_ROW_GROUP_ROWS = 2**23, 10_000


class Frame(Protocol):
    """A pandas or Polars DataFrame, or an Arrow table."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, int]: ...


def library_of(table: object) -> Library | None:
    """Anything else that offers an Arrow stream, such as a DuckDB relation, counts as Arrow."""
    classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(table).__mro__}
    if ("pandas", "DataFrame") in classes:
        return "pandas"
    if classes & {("polars", "DataFrame"), ("polars", "LazyFrame")}:
        return "polars"
    return "arrow" if hasattr(type(table), "__arrow_c_stream__") else None


def reads_parquet(library: Library) -> bool:
    """Raises ImportError for a library that is not installed, before any request is made for it."""
    import_module("pyarrow" if library == "arrow" else library)
    return library != "pandas" or find_spec("pyarrow") is not None


def to_parquet(frame: Any, library: Library) -> bytes | Stream | None:
    """None for a pandas frame where pyarrow is absent, or where a column mixes types."""
    if library == "polars":
        frame.lazy().collect().write_parquet(file := io.BytesIO(), compression="snappy", statistics=False)
        return file.getvalue()
    if not reads_parquet(library):
        return None
    import pyarrow as pa

    try:
        table = pa.table(frame) if library == "arrow" else _arrow_table(frame)
    except (pa.ArrowException, OverflowError):
        if library == "arrow":
            raise
        return None
    return Stream(lambda: _parquet(table)) if table.nbytes > ROW_GROUP_BYTES else b"".join(_parquet(table))


class _Sink(io.RawIOBase):
    """Keeps what is written until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> Iterator[bytes]:
        pieces, self._pieces = self._pieces, []
        for piece in pieces:
            yield from (piece[at : at + CHUNK_BYTES] for at in range(0, len(piece), CHUNK_BYTES))


def _parquet(table: Any) -> Iterator[bytes]:
    """A row group at a time, so that a large frame is never held twice, and is sent while it is encoded."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Measured numbers seldom repeat or compress, and trying takes most of the time.
    repeating: Any = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    codecs: Any = {name: "snappy" if name in repeating else "none" for name in table.column_names}
    rows = max(MIN_ROW_GROUP_ROWS, len(table) * ROW_GROUP_BYTES // max(table.nbytes, 1))
    sink: Any = _Sink()
    with pq.ParquetWriter(
        sink, table.schema, compression=codecs, use_dictionary=repeating, write_statistics=False
    ) as writer:
        for start in range(0, len(table), rows):
            writer.write_table(table.slice(start, rows))
            yield from sink.take()
    yield from sink.take()


def _arrow_table(frame: Any) -> Any:
    import pyarrow as pa

    return pa.table({name: pa.array(column, from_pandas=True) for name, column in _pandas_columns(frame).items()})


def _pandas_columns(frame: Any) -> dict[str, Any]:
    """A level of the index that has a name counts as a column."""
    columns = {str(name): column for name, column in frame.items()}
    if len(columns) < frame.shape[1]:
        names = [str(name) for name in frame.columns]
        raise ValueError(f"The frame has two columns named {max(names, key=names.count)!r}. Rename or drop one.")
    levels = {
        str(name): frame.index.get_level_values(place)
        for place, name in enumerate(frame.index.names)
        if name is not None and str(name) not in columns
    }
    return {name: _plain_column(column) for name, column in (levels | columns).items()}


def _plain_column(column: Any) -> Any:
    """Durations are seconds, and the bins of `pandas.cut` are their names."""
    if column.dtype.kind == "m":
        return column / import_module("pandas").Timedelta(seconds=1)
    if getattr(column.dtype, "categories", column).dtype.name == "interval":
        return column.astype("category").map(str, na_action="ignore")
    return column


def to_lists(frame: Any) -> dict[str, list[Any]]:
    """A pandas frame's columns, with None for each missing value."""
    lists = {}
    for name, column in _pandas_columns(frame).items():
        cells = column.to_numpy(dtype=object, copy=True)
        cells[import_module("numpy").asarray(column.isna())] = None
        lists[name] = cells.tolist()
    return lists


def from_parquet(file: io.BytesIO, library: Library) -> Any:
    file.seek(0)
    if library == "polars":
        return import_module("polars").read_parquet(file)
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.ParquetFile(pa.BufferReader(pa.py_buffer(file.getbuffer()))).read()
    return table.to_pandas() if library == "pandas" else table


def from_rows(rows: Iterable[Mapping[str, Any]], first: Collection[str] = (), times: Collection[str] = ()) -> Any:
    """A pandas frame, where there is no pyarrow. The columns `first` are there even with no rows."""
    pandas, rows = import_module("pandas"), list(rows)
    frame = pandas.DataFrame(rows, columns=list(dict.fromkeys([*first, *(name for row in rows for name in row)])))
    for name in frame.columns.intersection(list(times)):
        frame[name] = pandas.to_datetime(frame[name], utc=True, format="ISO8601")
    return frame
