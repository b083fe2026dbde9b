"""Whatever a caller gives as a table, as the body of a request."""

import os
from collections.abc import Iterable, Mapping, Sized
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from aftercast import frames
from aftercast.encoding import to_json
from aftercast.files import MEDIA_TYPES, File, Location, Stream, open_body
from aftercast.frames import Frame, Library
from aftercast.steps import Steps, computed

Row = Mapping[str, Any]
Table = Frame | Row | Iterable[Row] | Location | File

# More rows than this are encoded off an event loop.
MAX_INLINE_ROWS = 1000

_JSON = {"Content-Type": MEDIA_TYPES["json"]}


@dataclass(slots=True)
class Body:
    """`digits` names a frame's text columns that went as JSON, where the service would take them for numbers."""

    content: bytes | Stream
    headers: dict[str, str]
    library: Library | None = None
    one_row: bool = False
    digits: tuple[str, ...] = ()


def table_body(table: Any, stack: ExitStack) -> Steps[Body]:
    """A mapping is one row, unless all its values are lists, which makes them columns."""
    if not isinstance(table, dict | list):
        if type(table).__name__ == "Series" and hasattr(table, "to_dict"):
            table = table.to_dict()
        elif library := frames.library_of(table):
            return (yield from computed(lambda: _frame_body(table, library)))
        elif isinstance(table, File | str | os.PathLike) or hasattr(table, "read"):
            source = table if isinstance(table, File) else File(table)
            return Body(*(yield from computed(lambda: open_body(source, stack))))
    if isinstance(table, Mapping):
        if table and all(map(_is_column, table.values())):
            return Body((yield from computed(lambda: to_json({"columns": table}))), _JSON)
        return Body(to_json({"rows": [table]}), _JSON, one_row=True)
    if not isinstance(table, Iterable) or isinstance(table, bytes | bytearray):
        raise TypeError(f"A table is a frame, a dict, a list of dicts, a path or a file, not {type(table).__name__}.")
    if isinstance(table, list) and len(table) <= MAX_INLINE_ROWS:
        return Body(to_json({"rows": table}), _JSON)
    rows = list(table)  # Here, as a database's cursor may not be read from another thread.
    return Body((yield from computed(lambda: to_json({"rows": rows}))), _JSON)


def _is_column(value: object) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping)


def _frame_body(frame: Any, library: Library) -> Body:
    if parquet := frames.to_parquet(frame, library):
        return Body(parquet, {"Content-Type": MEDIA_TYPES["parquet"]}, library)
    columns = frames.to_lists(frame)
    digits = tuple(name for name, cells in columns.items() if _is_text_of_digits(cells))
    return Body(to_json({"columns": columns}), _JSON, library, digits=digits)


def _is_text_of_digits(cells: list[Any]) -> bool:
    """Such as zip codes. Text with no number in it is left to the service, which may find dates."""
    if set(map(type, cells)) - {type(None)} != {str}:
        return False
    return any(cell.strip().lstrip("+-").replace(".", "", 1).isdigit() for cell in set(cells) - {None})
