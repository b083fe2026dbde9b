"""The commands for datasets."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from app.cli.connection import Api
from app.cli.display import Record, say, show, span, table, text
from app.cli.files import list_rows, sending
from app.cli.parameters import TABLE_HELP, IdempotencyKey, Name, Output, Reading
from app.services.names import NAME, check_name

LEVELS_SHOWN = 5


def upload(
    api: Api,
    reading: Reading,
    file: Annotated[str, Argument(help=TABLE_HELP)],
    name: Annotated[str | None, Option(help="The dataset's name. Default: the file's.")] = None,
    append: Annotated[bool, Option("--append", help="Add the rows to a dataset that exists.")] = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Store a file as a dataset, and show how it was read."""
    if name is None:
        name = re.sub(r"\s+", "-", Path(re.sub(r"(?i)\.gz$", "", file)).stem)
        if not NAME.fullmatch(name):
            raise BadParameter("The file's name makes no name for a dataset. Give one with --name.")
    check_name(name)
    with sending(file, reading) as source:
        if append:
            stored = api.client.append(name, source, idempotency_key=idempotency_key, **reading.query())
        else:
            stored = api.client.upload(name, source, **reading.query())
    show(stored, api.json, _describe)


def datasets(api: Api) -> None:
    """List the datasets."""

    def render(found: list[Record]) -> None:
        rows = [{**each, "columns": len(each["columns"])} for each in found]
        table(rows, ["name", "rows", "columns", "created_at"], "There is no dataset yet. `aftercast upload` adds one.")

    show(list(api.client.datasets()), api.json, render)


def dataset(api: Api, name: Name) -> None:
    """Show a dataset's columns."""
    show(api.client.dataset(name), api.json, _describe)


def rows(api: Api, name: Name, output: Output = None) -> None:
    """Read a dataset back."""
    list_rows(api, api.client.rows, api.client.export_rows, name, output)


def _describe(stored: Record) -> None:
    say(f"{stored['name']}: {stored['rows']:,} rows, {len(stored['columns']):,} columns")
    reading = [f"{name} {value!r}" for name, value in stored["reading"].items() if value is not None]
    say(f"Read with {', '.join(reading)}.")
    say()
    columns = [{**column, "values": values_of(column)} for column in stored["columns"]]
    table(columns, ["name", "type", "missing", "mean", "values"])


def values_of(column: Record) -> str | None:
    """The range of a dataset's column or a model's input, or its first levels."""
    if levels := [each["level"] if isinstance(each, dict) else each for each in column.get("levels", ())]:
        return text(levels[:LEVELS_SHOWN]) + (", ..." if len(levels) > LEVELS_SHOWN else "")
    return None if column.get("min") is None else span([column["min"], column["max"]])
