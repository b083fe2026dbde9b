"""Tables from files to the service, and back to a file, a pipe or the terminal."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from typer import BadParameter

from aftercast import File
from app.cli.connection import Api
from app.cli.display import note, progress, table
from app.cli.parameters import Reading

ROWS_SHOWN = 50


def source_of(path: str, reading: Reading, progress: Callable[[int, int], None] | None = None) -> File:
    return File(sys.stdin.buffer if path == "-" else path, reading.format, progress)


@contextmanager
def sending(path: str, reading: Reading) -> Iterator[File]:
    with progress(f"Sending {Path(path).name}", 1) as advance:
        yield source_of(path, reading, lambda sent, size: advance(sent / size))


def wants_table(api: Api, output: Path | None) -> bool:
    """Whether rows are for a file or for another program, which get them all."""
    if output and api.json:
        raise BadParameter("Give --output or --json, not both.")
    return output is not None or not (api.json or sys.stdout.isatty())


@contextmanager
def receiving(output: Path | None) -> Iterator[File]:
    """The file to write, or standard output, which gets CSV."""
    if output and output.suffix.lower() not in (".csv", ".parquet"):
        raise BadParameter("--output takes a file that ends in .csv or .parquet.")
    yield File(output or sys.stdout.buffer)
    if output:
        note(f"Wrote {output}.")


def list_rows(
    api: Api,
    items: Callable[..., Iterator[Any]],
    export: Callable[..., object],
    name: str,
    output: Path | None,
    columns: list[str] | None = None,
    /,
    **options: Any,
) -> None:
    """A list that may be of any length. `items` and `export` are the client's two calls for it."""
    if wants_table(api, output):
        with receiving(output) as file, progress(f"Writing {output}") if output else ExitStack():
            export(name, file, **options)
    elif api.json:
        sys.stdout.writelines(json.dumps(item) + "\n" for item in items(name, **options))
    else:
        first = list(items(name, **options | {"limit": options.get("limit") or ROWS_SHOWN + 1}))
        table(first[:ROWS_SHOWN], columns)
        if len(first) > ROWS_SHOWN:
            note(f"These are the first {ROWS_SHOWN}. --output FILE, or a pipe, gets them all.")
