"""The columns of a file, so that a page can ask what they mean before anything is recorded."""

import re
from typing import NamedTuple

from app.columns import SparseCells
from app.schemas.common import RawOptions, parse_options
from app.schemas.reading import ReadOptions
from app.services.runtime.context import Context
from app.tabular.request_table import read_request_table
from app.tabular.upload import Upload, opened

_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|uuid|key))$|[a-z]I[dD]$")


class FileColumns(NamedTuple):
    """`ids` are those that are named like an id, and have another value in each row."""

    rows: int
    names: list[str]
    ids: list[str]


def file_columns(context: Context, upload: Upload, query: RawOptions) -> FileColumns:
    options = parse_options(ReadOptions, {name: query[name] for name in query.keys() & ReadOptions.model_fields})
    with opened(upload, context.settings, dataset=False) as source:
        table = read_request_table(source, options, context.settings, [], None)
    ids = [
        name
        for name, cells in table.cells.items()
        if _NAMED_AS_ID.search(name) and not isinstance(cells, SparseCells) and len(set(map(str, cells))) == table.count
    ]
    return FileColumns(table.count, list(table.cells), ids)
