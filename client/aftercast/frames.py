"""Data frames to Parquet and back. No library is imported before a caller has used it or asked for it."""

import io
from collections.abc import Collection, Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, Protocol

Library = Literal["pandas", "polars", "arrow"]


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


def to_parquet(frame: Any, library: Library) -> io.BytesIO | None:
    """None for a pandas frame where pyarrow is absent, or where a column mixes types."""
    file = io.BytesIO()
    if library == "polars":
        frame.lazy().collect().write_parquet(file, compression="snappy", statistics=False)
    elif not reads_parquet(library):
        return None
    else:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            table = pa.table(frame) if library == "arrow" else _arrow_table(frame)
        except (pa.ArrowException, OverflowError):
            if library == "arrow":
                raise
            return None
        # Measured numbers seldom repeat or compress, and trying takes most of the time.
        repeating = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
        codecs: Any = {name: "snappy" if name in repeating else "none" for name in table.column_names}
        pq.write_table(table, file, compression=codecs, use_dictionary=repeating, write_statistics=False)  # type: ignore[arg-type]
    file.seek(0)
    return file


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
    return levels | columns


def to_lists(frame: Any) -> dict[str, list[Any]]:
    """A pandas frame's columns, with None for each gap."""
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
