"""Reads a table that is joined with no other request's: a long one, or one that needs type inference."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from app.columns import Cells, Field
from app.errors import TooLarge
from app.schemas.common import RawOptions
from app.schemas.predictions import RowOptions
from app.services.runtime.context import Context
from app.services.serving.plain_tables import NeedsInference, json_file, options_of, read_file
from app.services.serving.work import admit
from app.stats.models.model import Model
from app.tabular.request_table import RequestTable, read_cells, read_request_table
from app.tabular.upload import Upload, opened

J = TypeVar("J")

# Reads the request's table by these fields, with the ids in this column.
ReadTable = Callable[[Sequence[Field], str | None], RequestTable]


def prepare_upload(
    context: Context,
    model: Model,
    kind: type[RowOptions],
    query: RawOptions,
    upload: Upload,
    prepare: Callable[[RowOptions, ReadTable], J],
) -> J:
    """Calls `prepare` with the options and the table's reader."""

    def admitted(options: RowOptions, read: ReadTable) -> J:
        def read_and_admit(fields: Sequence[Field], id_column: str | None) -> RequestTable:
            found = read(fields, id_column)
            admit(context, model, options, found.count)
            return found

        return prepare(options, read_and_admit)

    if (path := json_file(upload)) and (options := options_of(kind, query, None)[0]).plain:
        with suppress(NeedsInference):
            return admitted(options, partial(read_file, context.settings, path))
    with opened(upload, context.settings, dataset=False) as source:
        options, _ = options_of(kind, query, source.options)
        return admitted(options, partial(read_request_table, source, options, context.settings))


def prepare_cells(
    context: Context,
    model: Model,
    options: RowOptions,
    cells: Cells,
    rows: int,
    prepare: Callable[[RowOptions, ReadTable], J],
) -> J:
    if rows > context.settings.max_request_rows:
        raise TooLarge("too_many_rows", f"The rows are more than {context.settings.limit('max_request_rows')}.")
    if rows > 1:
        admit(context, model, options, rows)
    return prepare(options, partial(read_cells, cells, rows, keep_cells=True))
